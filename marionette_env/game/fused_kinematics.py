"""The twins of ``kinematics`` and ``keyframes``, on one row. Angles are in degrees."""

import math
from typing import Any, NamedTuple

import numpy as np

from marionette_env.fused.ground import height
from marionette_env.fused.jit import helper, inlined
from marionette_env.fused.space import Vector, clamp, dot, facing, plus, rotate, vector
from marionette_env.game.keyframes import BLEND_FRAMES, MAX_CLIP_FRAMES, Controls
from marionette_env.state.geometry import EPSILON

Axes = tuple[Vector, Vector, Vector]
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
def ground_at(field: np.ndarray, cell_size: Any, body: Any) -> tuple:
    """``Ground``, for a body that has been placed."""
    x, z = body.roots[0], body.roots[2]
    return field, cell_size, x, z, facing(body.headings), height(field, cell_size, x, z)


@helper
def under(ground: tuple, point: Vector) -> float:
    field, cell_size, root_x, root_z, turn, level = ground
    x, z = rotate(np.float32(point[0]), np.float32(point[2]), turn)
    return np.float64(height(field, cell_size, root_x + x, root_z + z) - level)


@helper
def put(pose: np.ndarray, point: int, value: Vector) -> None:
    pose[point, 0], pose[point, 1], pose[point, 2] = value


@helper
def direction(yaw: float, pitch: float) -> Vector:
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
def along(base: Vector, frame: Axes, offset: Vector, factor: float) -> Vector:
    """``base + factor * offset @ frame``."""
    base = plus(plus(base, frame[0], factor * offset[0]), frame[1], factor * offset[1])
    return plus(base, frame[2], factor * offset[2])


@inlined
def mirrored(offset: Vector, side: int) -> Vector:
    """``offset`` is for the left side, which is 0."""
    return (-offset[0] if side else offset[0]), offset[1], offset[2]


@helper
def unit(value: Vector) -> Vector:
    return plus((0.0, 0.0, 0.0), value, 1 / max(math.sqrt(dot(value, value)), EPSILON))


@helper
def reach(base: Vector, target: Vector, pole: Vector, bone: float) -> tuple[Vector, Vector]:
    gap = plus(target, base, -1.0)
    line, half = unit(gap), clamp(math.sqrt(dot(gap, gap)), 0.3 * bone, 1.96 * bone) / 2
    outward, middle = unit(plus(pole, line, -dot(pole, line))), plus(base, line, half)
    return plus(middle, outward, math.sqrt(bone**2 - half**2)), plus(middle, line, half)


@helper
def drape(base: Vector, bones: np.ndarray, ground: tuple, clearance: float) -> None:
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
