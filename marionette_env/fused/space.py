"""The twins of ``state.geometry`` and ``state.noise``, on single numbers."""

import math
from typing import Any

import numpy as np

from marionette_env.fused.jit import helper, inlined
from marionette_env.state.geometry import EPSILON

Vector = tuple[Any, Any, Any]
f32, u64 = np.float32, np.uint64


@inlined
def wrap_angle(angle: Any) -> Any:
    return angle - 2 * math.pi * np.floor((angle + math.pi) / (2 * math.pi))


@helper
def facing(heading: Any) -> tuple[Any, Any]:
    return np.sin(f32(heading)), np.cos(f32(heading))


@inlined
def rotate(x: Any, z: Any, turn: tuple[Any, Any]) -> tuple[Any, Any]:
    """From a body's frame to the world's. ``turn`` is ``facing`` of its heading."""
    return x * turn[1] + z * turn[0], z * turn[1] - x * turn[0]


@inlined
def unrotate(x: Any, z: Any, turn: tuple[Any, Any]) -> tuple[Any, Any]:
    return x * turn[1] - z * turn[0], z * turn[1] + x * turn[0]


@inlined
def clamp(value: Any, low: Any, high: Any) -> Any:
    """NaN stays NaN."""
    return low if value < low else high if value > high else value


@inlined
def plus(a: Vector, b: Vector, factor: Any) -> Vector:
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor


@inlined
def dot(a: Vector, b: Vector) -> Any:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@inlined
def vector(values: Any) -> Vector:
    return np.float64(values[0]), np.float64(values[1]), np.float64(values[2])


@helper
def segment_gap(start_a: Vector, end_a: Vector, start_b: Vector, end_b: Vector) -> Vector:
    along_a, along_b = plus(end_a, start_a, -1.0), plus(end_b, start_b, -1.0)
    between = plus(start_a, start_b, -1.0)
    aa, bb = max(dot(along_a, along_a), EPSILON), max(dot(along_b, along_b), EPSILON)
    ab, a_between, b_between = dot(along_a, along_b), dot(along_a, between), dot(along_b, between)
    on_a = clamp((ab * b_between - bb * a_between) / max(aa * bb - ab * ab, EPSILON), 0.0, 1.0)
    on_b = clamp((ab * on_a + b_between) / bb, 0.0, 1.0)
    on_a = clamp((ab * on_b - a_between) / aa, 0.0, 1.0)
    return plus(plus(between, along_a, on_a), along_b, -on_b)


@helper
def uniform(row: Any, purpose: int, slot: int) -> Any:
    stream = _scramble(_scramble(u64(row.seed)) + u64(row.episode))
    bits = _scramble(stream ^ u64((row.frame << 24) + (purpose << 16) + slot))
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
