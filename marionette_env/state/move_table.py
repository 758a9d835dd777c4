"""The bodies' moves and vitals as tensors, for batched look-up."""

from collections.abc import Callable, Sequence
from itertools import accumulate
from typing import Any

import torch
from torch import Tensor

from marionette_env.state.bodies import Body, Move
from marionette_env.state.world_state import NO_MOVE, Ledger

_NEVER = (0, -1)


class MoveTable:
    """Per-move columns, indexed by ``entry(tokens)``, and per-body columns ``(bodies,)``."""

    def __init__(self, bodies: Sequence[Body], device: torch.device) -> None:
        def per_move(read: Callable[[Body, Move], Any]) -> Tensor:
            return torch.tensor([read(b, move) for b in bodies for move in b.moves], device=device)

        def per_body(read: Callable[[Body], Any]) -> Tensor:
            return torch.tensor([read(body) for body in bodies], device=device)

        self.device = device
        counts = [len(body.moves) for body in bodies]
        self.first_entry = torch.tensor([0, *accumulate(counts)][:-1], device=device)
        self.move_count = torch.tensor(counts, device=device)

        self.duration = per_move(lambda _, move: move.duration)
        self.stamina_cost = per_move(lambda _, move: move.stamina_cost)
        self.recovers_stamina = per_move(lambda _, move: move.recovers_stamina)
        self.active = per_move(lambda _, move: move.active or _NEVER)
        self.invulnerable = per_move(lambda _, move: move.invulnerable or _NEVER)
        self.strikes = per_move(lambda _, move: move.strike is not None)
        self.damage = per_move(lambda _, move: move.damage)
        self.guards = per_move(lambda _, move: move.guards)
        self.heals = per_move(lambda _, move: move.heals)
        self.potion_cost = (self.heals > 0).long()
        self.is_reaction = per_move(lambda body, move: move.name in body.reactions)
        self.combo_next = per_move(lambda body, move: _token(body, move.combo_next))
        self.combo_opener = per_move(_combo_opener)

        self.max_health = per_body(lambda body: body.vitals.health)
        self.max_stamina = per_body(lambda body: body.vitals.stamina)
        self.stamina_recovery = per_body(lambda body: body.vitals.stamina_recovery)
        self.max_potions = per_body(lambda body: body.vitals.potions)
        self.poise = per_body(lambda body: body.vitals.poise)
        self.rage_health = per_body(lambda body: body.vitals.enrage_below * body.vitals.health)
        self.rage_damage_scale = per_body(lambda body: body.vitals.rage_damage_scale)
        self.stagger_move = per_body(lambda body: _token(body, body.vitals.stagger_move))
        self.death_move = per_body(lambda body: _token(body, body.vitals.death_move))

        self.parts = [(index, part) for index, body in enumerate(bodies) for part in body.parts]
        self.part_durability = torch.tensor([p.durability for _, p in self.parts], device=device)
        self.break_moves = [_token(bodies[index], part.break_move) for index, part in self.parts]

    def entry(self, tokens: Tensor) -> Tensor:
        """The table rows of tokens ``(..., bodies)``."""
        return tokens + self.first_entry

    def frames_left(self, ledger: Ledger) -> Tensor:
        """Frames ``(rows, bodies)`` that each move still commits its body to; 0 when free."""
        return (self.duration[self.entry(ledger.move)] - 1 - ledger.phase).clamp_min(0)

    def within(self, windows: Tensor, ledger: Ledger) -> Tensor:
        """Whether each body's phase lies in its move's entry of ``windows``, ``(rows, bodies)``."""
        first, last = windows[self.entry(ledger.move)].unbind(-1)
        return (ledger.phase >= first) & (ledger.phase <= last)

    def fresh_ledger(self, rows: int) -> Ledger:
        per_body = torch.zeros(rows, len(self.max_health), device=self.device)
        per_part = torch.zeros(rows, len(self.parts), device=self.device)
        return Ledger(
            move=per_body.long(),
            phase=per_body.long(),
            interrupt=per_body.long() + NO_MOVE,
            landed=per_body.bool(),
            health=per_body + self.max_health,
            stamina=per_body + self.max_stamina,
            potions=per_body.long() + self.max_potions,
            strain=per_body,
            enraged=per_body.bool(),
            part_damage=per_part,
            broken=per_part.bool(),
        )


def _token(body: Body, name: str | None) -> int:
    return NO_MOVE if name is None else body.move_names.index(name)


def _combo_opener(body: Body, move: Move) -> int:
    """The token that begins the combo which ``move`` belongs to."""
    earlier = {link.combo_next: link.name for link in body.moves}
    name = move.name
    while name in earlier:
        name = earlier.pop(name)
    return _token(body, name)
