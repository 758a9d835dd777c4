"""The twins of ``Encoder`` and of ``WorldModel.standardise``, on one env."""

import math
from typing import Any

import numpy as np

from marionette_env.dynamics.features import MAX_RELIEF, NEAR, PROBE_STRIDE
from marionette_env.kernels.formulas import rotate, unrotate
from marionette_env.kernels.jit import helper, inlined, variable
from marionette_env.kernels.lane_memory import load, store
from marionette_env.kernels.lanes import LANES, fma, larger, smaller, spread, total
from marionette_env.state.kernels import facing, temperament, wrap_angle
from marionette_env.terrain.kernels import Ground, ground_of, height, heights_under

MEAN, SCALE, INVERSE_SCALE = range(3)  # the lines of ``statistics``


@inlined
def motion_size(rig: Any) -> int:
    return 3 * (rig.last_point - rig.first_point) + 1


@inlined
def view_of(own: Any, state: Any, body: int) -> float:
    return wrap_angle(state.camera_yaw - state.headings[body]) if own.sees_other else 0.0


@helper
def encode(own: Any, frame: Any, world: Any) -> None:
    """Into ``frame.inputs``, standardised."""
    state, inputs, ground = frame.previous, frame.inputs, ground_of(frame.previous, world)
    motion, situation, relief = 0, own.motion_size, own.motion_size + own.situation_size
    for index in range(world.body_count):
        body, rig = state[index], world.rigs[index]
        turn, root, moved, size = facing(body.headings), body.roots, body.repair, motion_size(rig)
        points, channels = state.pose[rig.first_point : rig.last_point], inputs[motion:]
        flat = points.reshape(-1)
        for at in range(len(flat)):
            channels[at] = flat[at]
        x, z = rotate(channels[0], channels[2], turn)
        channels[0], channels[2] = rotate(
            x - moved[0], z - moved[2], facing(body.turns - body.headings)
        )
        level = height(ground, root[0] - moved[0], root[2] - moved[2])
        channels[1], channels[size - 1] = root[1] - moved[1] - level, body.turns
        motion += size

        place, patch = (ground, root, turn, level), own.patches[index]
        relief += _probe(*place, patch, variable(0), variable(1), inputs[relief:])
        relief += _probe(*place, points, variable(1), variable(PROBE_STRIDE), inputs[relief:])

        view, seen = view_of(own, state, index), inputs[situation:]
        seen[0], seen[1] = facing(view)
        seen[2], seen[3] = view / math.pi, body.enraged
        situation += 4
        if world.body_count == 2 and own.sees_other:
            other = state[1 - index]
            x, z = unrotate(other.roots[0] - root[0], other.roots[2] - root[2], turn)
            distance, bearing = math.sqrt(x * x + z * z), math.atan2(x, z)
            squash = 1 / (distance + NEAR)
            seen[4], seen[5], seen[6] = x * squash, (other.roots[1] - root[1]) * squash, z * squash
            seen[7], seen[10] = distance * squash, bearing / math.pi
            seen[8], seen[9] = facing(bearing)
            seen[11], seen[12] = facing(other.headings - body.headings)
            situation += 9
    for part in range(len(state.broken)):
        inputs[situation + part] = state.broken[part]
    for kind in range(world.temperament_count):
        is_drawn = kind == temperament(state, world.temperament_count)
        inputs[situation + len(state.broken) + kind] = is_drawn

    store(inputs, relief, spread(0))
    for at in range(0, relief, LANES):
        centred = load(inputs, at) - load(own.statistics[MEAN], at)
        store(inputs, at, centred * load(own.statistics[INVERSE_SCALE], at))


@helper
def _probe(
    ground: Ground,
    root: np.ndarray,
    turn: tuple[Any, Any],
    level: Any,
    points: np.ndarray,
    first: int,
    stride: int,
    reliefs: np.ndarray,
) -> int:
    """The ground above ``level``, under every ``stride``-th of ``points``. Returns their number."""
    count = (len(points) - first + stride - 1) // stride
    for at in range(0, count, LANES):
        heights, _ = heights_under(ground, root, turn, points, first + at * stride, stride)
        store(reliefs, at, smaller(MAX_RELIEF, larger(-MAX_RELIEF, heights - level)))
    return count


@helper
def score_inputs(own: Any, frame: Any, world: Any) -> None:
    squares = spread(0)
    store(frame.inputs, own.input_size, squares)
    for at in range(0, own.input_size, LANES):
        squares = fma(load(frame.inputs, at), load(frame.inputs, at), squares)
    frame.memory.ood_score = math.sqrt(total(squares) / own.input_size)


@helper
def decode(own: Any, frame: Any, world: Any) -> None:
    """From ``frame.motion``."""
    motion = frame.motion
    for body in range(world.body_count):
        rig, turn = world.rigs[body], facing(frame.previous.headings[body])
        flat = frame.state.pose[rig.first_point : rig.last_point].reshape(-1)
        for at in range(len(flat)):
            flat[at] = motion[at]
        frame.travel[body, 0], frame.travel[body, 1] = rotate(motion[0], motion[2], turn)
        frame.altitude[body], frame.turns[body] = motion[1], motion[len(flat)]
        motion = motion[len(flat) + 1 :]
