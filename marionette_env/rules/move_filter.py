"""The move filter: which move each body is in at the next frame."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marionette_env.kernels.formulas import Triple, Value, at_most, formula, where
from marionette_env.kernels.jit import helper
from marionette_env.state.stage import Frame, Kernel, Stage
from marionette_env.state.world_state import NO_MOVE, Ledger
from marionette_env.worlds.world import PLAYER, World


class MoveFilter:
    """Lets a free body start a move that it can pay for. Only an interrupt cuts a move short."""

    def __init__(self, world: World) -> None:
        self.moves = world.moves
        names = world.bodies[PLAYER].move_names
        tokens = [names.index(move) for move in world.manifest.commands.values()]
        self.command_tokens = torch.tensor(tokens, device=world.device)

    def action_stage(self) -> Stage:
        def run(frame: Frame) -> None:
            commanded = self.command_tokens[frame.actions, None]
            frame.wanted = torch.cat([frame.proposed[:, :PLAYER], commanded], 1)

        return Stage("action", run, [Kernel(_take_action, {"tokens": self.command_tokens})])

    def stage(self) -> Stage:
        def run(frame: Frame) -> None:
            frame.state = replace(frame.state, ledger=self.admit(frame.state.ledger, frame.wanted))

        return Stage("move filter", run, [Kernel(_admit_bodies)])

    def admit(self, ledger: Ledger, wanted: Tensor) -> Ledger:
        """The ledger one frame on, given the token ``(rows, bodies)`` that each body wants."""
        following = replace(ledger)
        _admit(self.moves, self.moves.first_entry, following, wanted)
        return following

    def obeyed(self, ledger: Ledger, frames: int) -> Tensor:
        """Mask ``(rows, commands)``: the player can pay now, and is free within ``frames``.

        The first command is always set, so that a masked policy has something to choose.
        """
        moves = self.moves
        wanted = ledger.move.repeat(len(self.command_tokens), 1, 1)
        wanted[..., PLAYER] = self.command_tokens[:, None]
        _, allowed, _ = _resolve(moves, moves.first_entry, ledger, wanted)
        interruption = moves.duration[moves.entry(ledger.interrupt.clamp_min(0))]
        busy = torch.where(ledger.interrupt != NO_MOVE, interruption, moves.frames_left(ledger))
        mask = (allowed & (busy < frames) & (ledger.health > 0))[..., PLAYER].T.contiguous()
        mask[:, 0] = True
        return mask


def _replay(frame: Frame) -> None:
    frame.state = replace(frame.state, ledger=replace(frame.given, facts=frame.state.ledger.facts))


REPLAY = Stage("recorded moves", _replay, "they are given as tensors", "The recording")


@formula
def is_free(moves: Any, first_entry: Value, ledger: Any) -> Value:
    """Whether the body's move commits it to no further frame."""
    return ledger.phase >= moves.duration[first_entry + ledger.move] - 1


@formula
def _resolve(moves: Any, first_entry: Value, ledger: Any, wanted: Value) -> Triple:
    """``wanted`` with combos continued, whether the body can pay for it, and whether the move that
    it is in can be held."""
    current = first_entry + ledger.move
    follow_up, is_held = moves.combo_next[current], moves.duration[current] == 0
    chains = (follow_up != NO_MOVE) & (wanted == moves.combo_opener[current])
    token = where(chains, follow_up, wanted)
    entry = first_entry + token
    has_stamina = ledger.stamina >= moves.stamina_cost[entry]
    has_potion = ledger.potions >= moves.potion_cost[entry]
    return token, (has_stamina & has_potion) | (is_held & (token == ledger.move)), is_held


@formula
def _admit(moves: Any, first_entry: Value, ledger: Any, wanted: Value) -> None:
    resolved, allowed, is_held = _resolve(moves, first_entry, ledger, wanted)
    token, interrupted = resolved * allowed, ledger.interrupt != NO_MOVE
    free = is_free(moves, first_entry, ledger) & (ledger.health > 0)
    starts = interrupted | (free & ~(is_held & (token == ledger.move)))
    stays = ~starts
    ledger.move = where(interrupted, ledger.interrupt, where(starts, token, ledger.move))
    ledger.phase, ledger.landed = (ledger.phase + 1) * stays, ledger.landed & stays
    ledger.interrupt = at_most(ledger.interrupt, NO_MOVE)
    entry = first_entry + ledger.move
    ledger.stamina = ledger.stamina - moves.stamina_cost[entry] * starts
    ledger.potions = ledger.potions - moves.potion_cost[entry] * starts


@helper
def _take_action(own: Any, frame: Any, world: Any) -> None:
    frame.wanted[0] = frame.proposed[0]
    frame.wanted[PLAYER] = own.tokens[frame.actions]


@helper
def _admit_bodies(own: Any, frame: Any, world: Any) -> None:
    for body in range(world.body_count):
        _admit(world.moves, world.rigs[body].first_entry, frame.state[body], frame.wanted[body])
