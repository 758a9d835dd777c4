"""The gate: which move each body is in at the next frame."""

from dataclasses import replace

import torch
from torch import Tensor

from marionette_env.state.world_state import NO_MOVE, Ledger
from marionette_env.worlds.world import PLAYER, World


class Gate:
    """Lets a free body start a move that it can pay for. Only an interrupt cuts a move short."""

    def __init__(self, world: World) -> None:
        self.moves = world.moves
        names = world.bodies[PLAYER].move_names
        tokens = [names.index(move) for move in world.manifest.commands.values()]
        self.command_tokens = torch.tensor(tokens, device=world.device)

    def admit(self, ledger: Ledger, wanted: Tensor) -> Ledger:
        """The ledger one frame on, given the token ``(rows, bodies)`` that each body wants."""
        moves = self.moves
        wanted, allowed = self._resolve(ledger, wanted)
        wanted = torch.where(allowed, wanted, 0)
        interrupted = ledger.interrupt != NO_MOVE
        free = (moves.frames_left(ledger) == 0) & (ledger.health > 0)
        starts = interrupted | (free & ~self._holds(ledger, wanted))
        move = torch.where(interrupted, ledger.interrupt, torch.where(starts, wanted, ledger.move))
        entry = moves.entry(move)
        return replace(
            ledger,
            move=move,
            phase=torch.where(starts, 0, ledger.phase + 1),
            interrupt=torch.full_like(move, NO_MOVE),
            landed=ledger.landed & ~starts,
            stamina=ledger.stamina - moves.stamina_cost[entry] * starts,
            potions=ledger.potions - moves.potion_cost[entry] * starts,
        )

    def obeyed(self, ledger: Ledger, frames: int) -> Tensor:
        """Mask ``(rows, commands)``: the player can pay now, and is free within ``frames``.

        The first command is always set, so that a masked policy has something to choose.
        """
        moves = self.moves
        wanted = ledger.move.repeat(len(self.command_tokens), 1, 1)
        wanted[..., PLAYER] = self.command_tokens[:, None]
        _, allowed = self._resolve(ledger, wanted)
        interruption = moves.duration[moves.entry(ledger.interrupt.clamp_min(0))]
        busy = torch.where(ledger.interrupt != NO_MOVE, interruption, moves.frames_left(ledger))
        mask = (allowed & (busy < frames) & (ledger.health > 0))[..., PLAYER].T.contiguous()
        mask[:, 0] = True
        return mask

    def _resolve(self, ledger: Ledger, wanted: Tensor) -> tuple[Tensor, Tensor]:
        """``wanted`` with combos continued, and whether each body can pay for it."""
        moves, current = self.moves, self.moves.entry(ledger.move)
        follow_up = moves.combo_next[current]
        chains = (follow_up != NO_MOVE) & (wanted == moves.combo_opener[current])
        wanted = torch.where(chains, follow_up, wanted)
        entry = moves.entry(wanted)
        has_stamina = ledger.stamina >= moves.stamina_cost[entry]
        has_potion = ledger.potions >= moves.potion_cost[entry]
        return wanted, (has_stamina & has_potion) | self._holds(ledger, wanted)

    def _holds(self, ledger: Ledger, wanted: Tensor) -> Tensor:
        return (wanted == ledger.move) & (self.moves.duration[self.moves.entry(ledger.move)] == 0)
