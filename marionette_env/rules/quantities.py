"""Conditions and edits written as text, such as "hunter.health < 30" or "hunter.potions += 1".

The text is matched against a pattern and a list of names. It is never run as code.
"""

import math
import operator
import re
from collections.abc import Callable
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from marionette_env.checks import one_of
from marionette_env.rules.base import shift_roots, with_facts
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import horizontal, wrap_angle
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import OPPONENT, PLAYER, World

MAX_TEXT_LENGTH = 1000
COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}
ASSIGNMENTS = {"+=": operator.add, "-=": operator.sub, "=": lambda _, value: value}
VITALS = ("health", "stamina", "potions", "enraged")
GENERAL = ("distance", "frame", "seconds")
PLACES = ("x", "z", "heading")


@dataclass(frozen=True)
class Statement:
    """``name sign value``. The value is a number, or for a body's move, the move's name."""

    name: str
    sign: str
    value: float | str

    @classmethod
    def parse(cls, text: object, signs: dict[str, Callable], example: str) -> "Statement":
        pattern = rf"([^<>=!]+?)\s*({'|'.join(map(re.escape, signs))})\s*([^<>=!\s]+)"
        fits = isinstance(text, str) and len(text) <= MAX_TEXT_LENGTH
        if not fits or not (match := re.fullmatch(pattern, str(text).strip())):
            raise ValueError(
                f"Cannot read {text!r:.80}. Write a name, one of {' '.join(signs)}, and a value, "
                f"like {example!r}."
            )
        name, sign, word = match.groups()
        if name.endswith(".move"):
            return cls(name, sign, word)
        try:
            value = float({"true": "1", "false": "0"}.get(word.lower(), word))
        except ValueError:
            value = math.nan
        if not abs(value) <= 1e12:
            raise ValueError(f"In {text!r:.80}, {word!r} must be a number, true or false.")
        return cls(name, sign, value)


def condition(text: object) -> Statement:
    return Statement.parse(text, COMPARISONS, "hunter.health < 30")


def assignment(text: object) -> Statement:
    return Statement.parse(text, ASSIGNMENTS, "hunter.potions += 1")


def holds(statement: Statement, state: WorldState, world: World) -> Tensor:
    """Bool ``(rows,)``: where the condition is true."""
    found, value = read(statement.name, state, world), statement.value
    if isinstance(value, str):
        moves = world.bodies[world.body_index(statement.name.removesuffix(".move"))].move_names
        value = moves.index(one_of("move", value, moves))
    return COMPARISONS[statement.sign](found, value)


def assign(statement: Statement, rows: Tensor, state: WorldState, world: World) -> WorldState:
    """``state`` with the edit made where ``rows`` is set. Vitals stop at zero and at full."""
    name = one_of("quantity to set", statement.name, _writable(state, world))
    old = read(name, state, world)
    new = ASSIGNMENTS[statement.sign](old.double(), torch.full_like(old.double(), statement.value))  # type: ignore[arg-type]
    owner, _, field = name.rpartition(".")
    if name in state.ledger.facts:
        return with_facts(state, {name: torch.where(rows, new.to(old.dtype), old)})
    index = _part_names(world).index(owner) if field == "broken" else world.body_index(owner)
    if field in VITALS or field == "broken":
        most = getattr(world.moves, f"max_{field}", None)
        new = new.clamp(0, 1) if most is None else new.clamp_min(0).minimum(most[index])
    new = torch.where(rows, new.to(old.dtype), old)
    if field == "heading":
        return replace(state, headings=_with_column(state.headings, index, wrap_angle(new)))
    if field in PLACES:
        shift = torch.zeros_like(horizontal(state.roots))
        shift[:, index, PLACES.index(field)] = new - old
        return shift_roots(state, shift, world)
    changes = {field: _with_column(getattr(state.ledger, field), index, new)}
    if field == "health":  # a body that is given back its life gets up
        waits = torch.where((old <= 0) & (new > 0), 0, state.ledger.interrupt[:, index])
        changes["interrupt"] = _with_column(state.ledger.interrupt, index, waits)
    if field == "broken":  # or the damage that it has taken would break a mended part again
        damage = state.ledger.part_damage
        changes["part_damage"] = _with_column(damage, index, damage[:, index] * (new | ~rows))
    return replace(state, ledger=replace(state.ledger, **changes))  # type: ignore[arg-type]


def read(name: str, state: WorldState, world: World) -> Tensor:
    """A quantity's values ``(rows,)``."""
    per_body = [f"{body.name}.{field}" for body in world.bodies for field in ("move", "phase")]
    one_of("quantity", name, [*_writable(state, world), *per_body, *GENERAL])
    owner, _, field = name.rpartition(".")
    if name in state.ledger.facts:
        return state.ledger.facts[name]
    if name == "distance":
        return horizontal(state.roots[:, OPPONENT] - state.roots[:, PLAYER]).norm(dim=-1)
    if not owner:
        return state.frame if name == "frame" else state.frame.double() / FRAMES_PER_SECOND
    if field == "broken":
        return state.ledger.broken[:, _part_names(world).index(owner)]
    body = world.body_index(owner)
    if field == "heading":
        return state.headings[:, body]
    if field in PLACES:
        return horizontal(state.roots)[:, body, PLACES.index(field)]
    return getattr(state.ledger, field)[:, body]


def _writable(state: WorldState, world: World) -> list[str]:
    return [
        *(f"{body.name}.{field}" for body in world.bodies for field in (*VITALS, *PLACES)),
        *(f"{part}.broken" for part in _part_names(world)),
        *(name for name, fact in state.ledger.facts.items() if fact.dim() == 1),
    ]


def _part_names(world: World) -> list[str]:
    return [part.name for _, part in world.moves.parts]


def _with_column(table: Tensor, column: int, values: Tensor) -> Tensor:
    table = table.clone()
    table[:, column] = values
    return table
