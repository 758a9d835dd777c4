"""The twins of ``state.geometry`` and ``state.noise``, on single numbers."""

import math
from typing import Any

import numpy as np

from marionette_env.kernels.formulas import Triple, clamp, dot, plus, rotate
from marionette_env.kernels.jit import helper, inlined
from marionette_env.state.geometry import EPSILON
from marionette_env.state.noise import Purpose

f32, u64 = np.float32, np.uint64
TEMPERAMENT = int(Purpose.TEMPERAMENT)


@inlined
def wrap_angle(angle: Any) -> Any:
    return angle - 2 * math.pi * np.floor((angle + math.pi) / (2 * math.pi))


@inlined
def turned(heading: Any, turn: Any) -> Any:
    """``wrap_angle(heading + turn)``, rounded as torch rounds it."""
    return (heading + turn + f32(math.pi)) % f32(2 * math.pi) - f32(math.pi)


@helper
def facing(heading: Any) -> tuple[Any, Any]:
    return np.sin(f32(heading)), np.cos(f32(heading))


@inlined
def vector(values: Any) -> Triple:
    return np.float64(values[0]), np.float64(values[1]), np.float64(values[2])


@helper
def put(array: np.ndarray, first: int, values: tuple) -> None:
    for at, value in enumerate(values):
        array[first + at] = value


@helper
def world_point(state: Any, body: int, point: int, root_point: int) -> Triple:
    """``Skeleton.world_points``, for one point of ``body``."""
    root = vector(state.roots[body])
    if point == root_point:
        return root
    x, y, z = vector(state.pose[point])
    x, z = rotate(x, z, facing(state.headings[body]))
    return plus(root, (x, y, z), 1.0)


@helper
def segment_gap(start_a: Triple, end_a: Triple, start_b: Triple, end_b: Triple) -> Triple:
    along_a, along_b = plus(end_a, start_a, -1.0), plus(end_b, start_b, -1.0)
    between = plus(start_a, start_b, -1.0)
    aa, bb = max(dot(along_a, along_a), EPSILON), max(dot(along_b, along_b), EPSILON)
    ab, a_between, b_between = dot(along_a, along_b), dot(along_a, between), dot(along_b, between)
    on_a = clamp((ab * b_between - bb * a_between) / max(aa * bb - ab * ab, EPSILON), 0.0, 1.0)
    on_b = clamp((ab * on_a + b_between) / bb, 0.0, 1.0)
    on_a = clamp((ab * on_b - a_between) / aa, 0.0, 1.0)
    return plus(plus(between, along_a, on_a), along_b, -on_b)


@helper
def random_bits(state: Any, purpose: int, slot: int) -> Any:
    return _bits(state, (state.frame << 24) + (purpose << 16) + slot)


@inlined
def uniform(state: Any, purpose: int, slot: int) -> Any:
    return _share(random_bits(state, purpose, slot))


@helper
def temperament(state: Any, count: int) -> int:
    """The twin of ``World.temperaments``."""
    return int(_share(_bits(state, TEMPERAMENT << 16)) * f32(count))


@inlined
def _bits(state: Any, counter: int) -> Any:
    return _scramble(_scramble(_scramble(u64(state.seed)) + u64(state.episode)) ^ u64(counter))


@inlined
def _share(bits: Any) -> Any:
    return f32(bits & u64(0xFFFFFF)) / f32(2**24)


@helper
def pick(weights: np.ndarray, count: int, draw: Any) -> int:
    """Among the first ``count`` of ``weights``."""
    whole = f32(0)
    for index in range(count):
        whole += weights[index]
    so_far, chosen = f32(0), 0
    for index in range(count - 1):
        so_far += weights[index]
        chosen += so_far <= draw * whole
    return chosen


@inlined
def _scramble(bits: Any) -> Any:
    bits += u64(0x9E3779B97F4A7C15)
    bits = (bits ^ (bits >> u64(30))) * u64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> u64(27))) * u64(0x94D049BB133111EB)
    return bits ^ (bits >> u64(31))
