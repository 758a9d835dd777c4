"""The twins of ``kinematics`` and ``keyframes``, on one env. Angles are in degrees."""

import math
from typing import Any, NamedTuple

import numpy as np

from marionette_env.game.keyframes import BLEND_FRAMES, MAX_CLIP_FRAMES, Controls
from marionette_env.kernels.formulas import Triple, clamp, dot, plus, rotate
from marionette_env.kernels.jit import helper, inlined
from marionette_env.state.geometry import EPSILON
from marionette_env.state.kernels import f32, facing, turned, vector
from marionette_env.terrain.kernels import ground_of, height

Axes = tuple[Triple, Triple, Triple]
UP = (0.0, 1.0, 0.0)


def control_places(rest: Controls) -> Any:
    """A named tuple of where each control begins in a row of controls."""
    widths = [np.size(value) for value in rest.values()]
    starts = (np.cumsum(widths) - widths).tolist()
    return NamedTuple("Places", [(name, int) for name in rest])(*starts)  # type: ignore[operator]


@helper
def read_clip(clips: np.ndarray, move: int, frame: int, target: np.ndarray) -> None:
    for at in range(clips.shape[2]):
        target[at] = clips[move, min(frame, MAX_CLIP_FRAMES - 1), at]


@helper
def blend(controls: np.ndarray, target: np.ndarray, phase: int) -> None:
    """In place."""
    weight = min((phase + 1.5) / (BLEND_FRAMES + 0.5), 1.0)
    for at in range(len(controls)):
        controls[at] += (target[at] - controls[at]) * weight


@helper
def set_out(frame: Any, world: Any, body: int, x: Any, z: Any, altitude: Any, turn: Any) -> tuple:
    """Note a body's part of the ``Motion``. Gives the ``Ground`` where it arrives."""
    frame.travel[body, 0], frame.travel[body, 1] = x, z
    frame.altitude[body], frame.turns[body] = altitude, turn
    start, ground = frame.previous[body], ground_of(frame.previous, world)
    root_x, root_z = start.roots[0] + f32(x), start.roots[2] + f32(z)
    heading = turned(start.headings, f32(turn))
    return ground, root_x, root_z, facing(heading), height(ground, root_x, root_z)


@helper
def under(arrival: tuple, point: Triple) -> float:
    ground, root_x, root_z, turn, level = arrival
    x, z = rotate(np.float32(point[0]), np.float32(point[2]), turn)
    return np.float64(height(ground, root_x + x, root_z + z) - level)


@helper
def put(pose: np.ndarray, point: int, value: Triple) -> None:
    pose[point, 0], pose[point, 1], pose[point, 2] = value


@helper
def direction(yaw: float, pitch: float) -> Triple:
    (x, z), (rise, flat) = facing(math.radians(yaw)), facing(math.radians(pitch))
    return np.float64(x * flat), np.float64(rise), np.float64(z * flat)


@helper
def axes(yaw: float, pitch: float, roll: float) -> Axes:
    (x, z), (rise, flat) = facing(math.radians(yaw)), facing(math.radians(pitch))
    left, up = vector((z, np.float32(0), -x)), vector((-x * rise, flat, -z * rise))
    sin, cos = facing(math.radians(roll))
    origin = (0.0, 0.0, 0.0)
    return (
        plus(plus(origin, left, cos), up, sin),
        plus(plus(origin, up, cos), left, -sin),
        vector((x * flat, rise, z * flat)),
    )


@helper
def along(base: Triple, frame: Axes, offset: Triple, factor: float) -> Triple:
    """``base + factor * offset @ frame``."""
    base = plus(plus(base, frame[0], factor * offset[0]), frame[1], factor * offset[1])
    return plus(base, frame[2], factor * offset[2])


@inlined
def mirrored(offset: Triple, side: int) -> Triple:
    """``offset`` is for the left side, which is 0."""
    return (-offset[0] if side else offset[0]), offset[1], offset[2]


@helper
def unit(value: Triple) -> Triple:
    return plus((0.0, 0.0, 0.0), value, 1 / max(math.sqrt(dot(value, value)), EPSILON))


@helper
def reach(base: Triple, target: Triple, pole: Triple, bone: float) -> tuple[Triple, Triple]:
    gap = plus(target, base, -1.0)
    line, half = unit(gap), clamp(math.sqrt(dot(gap, gap)), 0.3 * bone, 1.96 * bone) / 2
    outward, middle = unit(plus(pole, line, -dot(pole, line))), plus(base, line, half)
    return plus(middle, outward, math.sqrt(bone**2 - half**2)), plus(middle, line, half)


@helper
def drape(base: Triple, bones: np.ndarray, ground: tuple, clearance: float) -> None:
    """Turns ``bones`` ``(K, 3)`` into their joints, in place."""
    straight, draped, last_height = base, base, base[1]
    for link in range(len(bones)):
        x, y, z = bone = vector(bones[link])
        straight, length = plus(straight, bone, 1.0), math.sqrt(dot(bone, bone))
        wanted, limit = (
            max(straight[1], under(ground, straight) + clearance),
            max(0.9 * length, abs(y)),
        )
        rise, last_height = clamp(wanted - last_height, -limit, limit), wanted
        run = math.sqrt(max(length**2 - rise**2, 0.0))
        draped = plus(plus(draped, unit((x, 0.0, z)), run), UP, rise)
        put(bones, link, draped)
