"""The stages around each rule, which measure how far it moved the bodies and catch its NaNs."""

import math
from typing import Any

import numpy as np
import torch

from marionette_env.kernels.formulas import Triple, dot, plus, rotate
from marionette_env.kernels.jit import helper, inlined
from marionette_env.kernels.programs import copy_rows, pointer, row_address
from marionette_env.rules.checked import sound_rows
from marionette_env.state.kernels import facing, vector
from marionette_env.state.layout import Layout
from marionette_env.state.stage import Frame, Kernel, Stage, all_at_once
from marionette_env.state.trees import where_rows
from marionette_env.state.world_state import RANGE_LIMIT, WorldState
from marionette_env.worlds.world import World

# In a float's highest 16 bits. All of them are set only in NaN and infinity.
EXPONENTS = {
    torch.float64: 0x7FF0,
    torch.float32: 0x7F80,
    torch.bfloat16: 0x7F80,
    torch.half: 0x7C00,
}


def _mark(frame: Frame) -> None:
    frame.unruled = frame.state


@helper
def _mark_envs(own: Any, frames: Any, world: Any, count: int) -> None:
    copy_rows(frames.unruled, frames.state, 0, count)


MARK = Stage("", _mark, [Kernel(_mark_envs, loop=all_at_once)])


def measure(rule: str, world: World) -> Stage:
    """Adds the farthest that any point has moved since ``MARK`` to the rule's correction."""

    def run(frame: Frame) -> None:
        before, after = frame.unruled, frame.state
        if after.pose is before.pose and after.headings is before.headings:
            shifts = after.roots - before.roots
        else:
            shifts = world.skeleton.world_points(after) - world.skeleton.world_points(before)
        moved = shifts.norm(dim=-1).amax(1)
        counts = (moved < RANGE_LIMIT).masked_fill_(frame.previous.ended, False)
        total = frame.corrections[rule]
        frame.corrections[rule] = torch.where(counts, total + moved, total)

    return Stage("", run, [Kernel(_measure, correction=rule)])


@helper
def _measure(own: Any, frame: Any, world: Any) -> None:
    before, after, farthest = frame.unruled, frame.state, 0.0
    bent, old, new = np.int32(0), before.pose.reshape(-1), after.pose.reshape(-1)
    for at in range(len(new)):
        bent |= np.int32(old[at] != new[at])
    for body in range(world.body_count):
        rig, shift = (
            world.rigs[body],
            plus(vector(after.roots[body]), vector(before.roots[body]), -1.0),
        )
        farthest = max(farthest, dot(shift, shift))
        if bent or after.headings[body] != before.headings[body]:
            turn, earlier = facing(after.headings[body]), facing(before.headings[body])
            for point in range(rig.first_point + 1, rig.last_point):
                moved = plus(shift, _turned(after.pose[point], turn), 1.0)
                moved = plus(moved, _turned(before.pose[point], earlier), -1.0)
                farthest = max(farthest, dot(moved, moved))
    frame.correction += math.sqrt(farthest) if farthest < RANGE_LIMIT**2 else 0.0


@helper
def _turned(offset: np.ndarray, turn: tuple) -> Triple:
    x, z = rotate(offset[0], offset[2], turn)
    return x, offset[1], z


def audit(rule: str, example: WorldState, world: World) -> Stage:
    """Where a user's rule has spoilt a state: undoes it, makes its correction NaN, and lets the
    env diverge."""

    def run(frame: Frame) -> None:
        spoilt = sound_rows(frame.unruled, world) & ~sound_rows(frame.state, world)
        frame.state = where_rows(spoilt, frame.unruled, frame.state)
        counts = spoilt & ~frame.previous.ended
        frame.corrections[rule] = torch.where(counts, torch.nan, frame.corrections[rule])
        frame.diverged = frame.diverged | counts

    def floats() -> dict[str, np.ndarray]:
        lines = [
            (slot, dtype.itemsize // 2, math.prod(shape), EXPONENTS[dtype])
            for slot, (dtype, shape, _, _) in enumerate(Layout(example).places.values())
            if dtype in EXPONENTS
        ]
        return {"floats": np.array(lines)}

    return Stage("", run, [Kernel(_audit, floats, all_at_once, correction=rule)])


@helper
def _audit(own: Any, frames: Any, world: Any, count: int) -> None:
    for row in range(count):
        if frames.previous.ended[row] or _is_finite(own.floats, frames.state, row):
            continue
        if _is_finite(own.floats, frames.unruled, row):
            copy_rows(frames.state, frames.unruled, row, 1)
            frames.correction[row], frames.diverged[row] = np.nan, True


@helper
def _is_finite(floats: np.ndarray, states: Any, row: int) -> bool:
    spoilt = False
    for line in floats:
        slot, stride, count, exponent = line[0], line[1], line[2], line[3]
        halves = pointer(row_address(states, slot, row), np.uint16)
        if stride == 2:  # float32, with a stride that the compiler knows
            spoilt |= _has_exponent(halves, count, 2, exponent)
        else:
            spoilt |= _has_exponent(halves, count, stride, exponent)
    return not spoilt


@inlined
def _has_exponent(halves: Any, count: int, stride: int, exponent: int) -> bool:
    found, bits = np.uint16(0), np.uint16(exponent)
    for at in range(count):
        found |= np.uint16(np.uint16(halves[(at + 1) * stride - 1] & bits) == bits)
    return found != 0
