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
from marionette_env.state.geometry import horizontal, separation, wrap_angle
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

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
    return COMPARISONS[statement.sign](read(statement.name, state, world), number(statement, world))


def number(statement: Statement, world: World) -> float:
    """The statement's value, with a move as its token."""
    if not isinstance(statement.value, str):
        return statement.value
    moves = world.bodies[world.body_index(statement.name.removesuffix(".move"))].move_names
    return moves.index(one_of("move", statement.value, moves))


def assign(statement: Statement, rows: Tensor, state: WorldState, world: World) -> WorldState:
    """``state`` with the edit made where ``rows`` is set. Vitals stop at zero and at full."""
    name = one_of("quantity to set", statement.name, _writable(state, world))
    old, (path, column) = read(name, state, world), locate(name, state, world)
    new = ASSIGNMENTS[statement.sign](old.double(), torch.full_like(old.double(), statement.value))  # type: ignore[arg-type]
    new = torch.where(rows, new.clamp(*limits(name, state, world)).to(old.dtype), old)
    if name in state.ledger.facts:
        return with_facts(state, {name: new})
    if path == "headings":
        return replace(state, headings=_with_column(state.headings, column, wrap_angle(new)))
    if path == "roots":
        shift = _with_column(torch.zeros_like(state.roots).flatten(1), column, new - old)
        return shift_roots(state, horizontal(shift.view_as(state.roots)), world)
    field = path.removeprefix("ledger.")
    changes = {field: _with_column(getattr(state.ledger, field), column, new)}
    if field == "health":  # a body that is given back its life gets up
        waits = torch.where((old <= 0) & (new > 0), 0, state.ledger.interrupt[:, column])
        changes["interrupt"] = _with_column(state.ledger.interrupt, column, waits)
    if field == "broken":  # or the damage that it has taken would break a mended part again
        damage = state.ledger.part_damage
        changes["part_damage"] = _with_column(damage, column, damage[:, column] * (new | ~rows))
    return replace(state, ledger=replace(state.ledger, **changes))  # type: ignore[arg-type]


def read(name: str, state: WorldState, world: World) -> Tensor:
    """A quantity's values ``(rows,)``."""
    per_body = [f"{body.name}.{field}" for body in world.bodies for field in ("move", "phase")]
    one_of("quantity", name, [*_writable(state, world), *per_body, *GENERAL])
    if name in state.ledger.facts:
        return state.ledger.facts[name]
    if name == "distance":
        return separation(state.roots)
    if name == "seconds":
        return state.frame.double() / FRAMES_PER_SECOND
    path, column = locate(name, state, world)
    values = state
    for part in path.split("."):
        values = getattr(values, part)
    return values.reshape(state.rows, -1)[:, column]  # type: ignore[attr-defined]


def locate(name: str, state: WorldState, world: World) -> tuple[str, int]:
    """The tensor of ``state`` that holds a quantity, and its column once that is flattened."""
    owner, _, field = name.rpartition(".")
    if name in state.ledger.facts:
        return f"ledger.facts.{name}", 0
    if not owner:
        return name, 0
    if field == "broken":
        return "ledger.broken", _part_names(world).index(owner)
    body = world.body_index(owner)
    if field in ("x", "z"):
        return "roots", 3 * body + "xyz".index(field)
    return "headings" if field == "heading" else f"ledger.{field}", body


def limits(name: str, state: WorldState, world: World) -> tuple[float, float]:
    """The least and most that an edit can give a quantity."""
    owner, _, field = name.rpartition(".")
    if name in state.ledger.facts or field not in (*VITALS, "broken"):
        return -math.inf, math.inf
    if field in ("enraged", "broken"):
        return 0, 1
    return 0, getattr(world.bodies[world.body_index(owner)].vitals, field)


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
