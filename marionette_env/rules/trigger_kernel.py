"""The twin of ``TriggerRule.apply`` and of ``quantities``, for a trigger written as text."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch

from marionette_env.kernels.formulas import clamp, length
from marionette_env.kernels.jit import helper
from marionette_env.kernels.programs import pointer, row_address
from marionette_env.rules import quantities
from marionette_env.rules.quantities import ASSIGNMENTS, COMPARISONS, Statement
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.kernels import f32, wrap_angle
from marionette_env.state.layout import paths
from marionette_env.state.stage import Kernel, Offer, all_at_once
from marionette_env.state.world_state import WorldState
from marionette_env.terrain.kernels import ground_of, shift_root
from marionette_env.worlds.world import World

FLOAT, WHOLE, FLAG, DISTANCE, SECONDS = range(5)
KINDS = {torch.float32: FLOAT, torch.int64: WHOLE, torch.bool: FLAG}
SPECIAL = ("headings", "roots", "ledger.health", "ledger.broken")  # an edit to these does more
HEADING, PLACE, HEALTH, BROKEN = range(len(SPECIAL))
STATEMENT = np.dtype(
    [(name, "i8") for name in ("kind", "special", "slot", "column", "sign")]
    + [(name, "f8") for name in ("value", "low", "high")]
)


def trigger_kernels(
    when: Sequence[Statement],
    effect: Sequence[Statement],
    fact: str,
    once: bool,
    example: WorldState,
    world: World,
) -> Offer:
    def encoded(statement: Statement, signs: dict) -> tuple:
        name, sign = statement.name, list(signs).index(statement.sign)
        numbers = (quantities.number(statement, world), *quantities.limits(name, example, world))
        if name not in example.ledger.facts and name in ("distance", "seconds"):
            return (DISTANCE if name == "distance" else SECONDS, -1, 0, 0, sign, *numbers)
        path, column = quantities.locate(name, example, world)
        kind = KINDS.get(quantities.read(name, example, world).dtype, -1)
        special = SPECIAL.index(path) if path in SPECIAL else -1
        return (kind, special, paths(example).index(path), column, sign, *numbers)

    conditions = np.array([encoded(each, COMPARISONS) for each in when], STATEMENT)
    edits = np.array([encoded(each, ASSIGNMENTS) for each in effect], STATEMENT)
    if -1 in (*conditions["kind"], *edits["kind"]):
        return "it names a fact that is not float32, int64 or bool"
    own = {"when": conditions, "effect": edits, "once": once}
    return [Kernel(_fire, own, all_at_once, facts={"fired": fact})]


@helper
def _fire(own: Any, frames: Any, world: Any, count: int) -> None:
    for row in range(count):
        facts, holds = frames[row].state.ledger.facts, not frames.previous.ended[row]
        for statement in own.when:
            holds &= _holds(statement, _read(statement, frames.state, row))
        if holds and not (own.once and facts.fired):
            for statement in own.effect:
                _assign(statement, frames.state, row, world)
        facts.fired |= holds


@helper
def _read(statement: Any, states: Any, row: int) -> float:
    roots, address = states[row].roots, row_address(states, statement.slot, row)
    if statement.kind == DISTANCE:
        return length(roots[0, 0] - roots[-1, 0], roots[0, 2] - roots[-1, 2])
    if statement.kind == SECONDS:
        return states[row].frame / FRAMES_PER_SECOND
    if statement.kind == FLOAT:
        return pointer(address, np.float32)[statement.column]
    if statement.kind == WHOLE:
        return pointer(address, np.int64)[statement.column]
    return pointer(address, np.uint8)[statement.column]


@helper
def _holds(statement: Any, found: Any) -> bool:
    a, b = found, statement.value
    if statement.kind != SECONDS:  # as torch compares a tensor with a Python float
        a, b = f32(a), f32(b)
    return (a <= b, a >= b, a == b, a != b, a < b, a > b)[statement.sign]


@helper
def _assign(statement: Any, states: Any, row: int, world: Any) -> None:
    state, column, old = states[row], statement.column, _read(statement, states, row)
    new = (old + statement.value, old - statement.value, statement.value)[statement.sign]
    new, address = (
        clamp(new, statement.low, statement.high),
        row_address(states, statement.slot, row),
    )
    if statement.special == PLACE:
        shift = np.float64(f32(new)) - old
        x, z = (0.0, shift) if column % 3 else (shift, 0.0)
        shift_root(ground_of(state, world), state.roots[column // 3], x, z)
    elif statement.special == HEADING:
        state.headings[column] = wrap_angle(new)
    elif statement.kind == FLOAT:
        pointer(address, np.float32)[column] = new
    elif statement.kind == WHOLE:
        pointer(address, np.int64)[column] = int(new)
    else:
        pointer(address, np.uint8)[column] = new != 0
    if statement.special == HEALTH and old <= 0 < new:
        state.interrupt[column] = 0
    if statement.special == BROKEN and new == 0:
        state.part_damage[column] = 0
