"""Arithmetic that runs on tensors as it stands, and on numbers or lanes inside a kernel.

A function marked ``@formula`` and written with these is the definition and the kernel at once.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba.extending import overload

from marionette_env.kernels import lane_memory, lanes  # noqa: F401  (lanes can index arrays)
from marionette_env.kernels.activations import arctangent
from marionette_env.kernels.jit import OPTIONS, inlined

Value = Any  # a tensor, a number or lanes
Pair = tuple[Value, Value]
Triple = tuple[Value, Value, Value]

formula = inlined


def twin_of(function: Callable, on_lanes: Callable | None = None) -> Callable[[Callable], None]:
    """A decorator for what a kernel runs where a formula calls ``function``."""

    def register(twin: Callable) -> None:
        options: Any = OPTIONS | {"forceinline": True}
        overload(function, strict=False, jit_options=options)(
            lambda *kinds: on_lanes if {lanes.LANES_TYPE, lanes.MASK_TYPE} & {*kinds} else twin
        )

    return register


def _either(
    on_tensors: Callable, on_numbers: Callable, on_lanes: Callable | None = None
) -> Callable[..., Value]:
    def function(*values: Value) -> Value:
        return on_tensors(*values)

    twin_of(function, on_lanes)(on_numbers)
    return function


where = _either(
    torch.where,
    lambda condition, chosen, other: chosen if condition else other,
    lambda condition, chosen, other: lanes.select(condition, chosen, other),
)
sqrt = _either(torch.sqrt, lambda value: math.sqrt(value), lambda value: lanes.sqrt(value))
floor = _either(torch.floor, lambda value: np.floor(value), lambda value: lanes.floor(value))
sign = _either(torch.sign, lambda value: np.sign(value))
sin = _either(torch.sin, lambda value: np.sin(value))
cos = _either(torch.cos, lambda value: np.cos(value))
atan2 = _either(torch.atan2, lambda y, x: math.atan2(y, x), lambda y, x: arctangent(y, x))
to_index = _either(
    torch.Tensor.long,
    lambda value: np.uint32(value),
    lambda value: lanes.floor(lanes.larger(value, 0)),
)
# In a kernel, Python's own numbers would make the result a float64.
single = _either(lambda value: value, lambda value: np.float32(value))
# These three keep a NaN in their first argument.
at_least = _either(torch.clamp_min, lambda value, low: low if value < low else value)
at_most = _either(torch.clamp_max, lambda value, high: high if value > high else value)
clamp = _either(torch.clamp, lambda value, low, high: at_most(at_least(value, low), high))


@formula
def length(x: Value, z: Value) -> Value:
    return sqrt(x * x + z * z)


@formula
def rotate(x: Value, z: Value, turn: Pair) -> Pair:
    """From a body's frame to the world's. ``turn`` is the sine and cosine of its heading."""
    return x * turn[1] + z * turn[0], z * turn[1] - x * turn[0]


@formula
def unrotate(x: Value, z: Value, turn: Pair) -> Pair:
    return x * turn[1] - z * turn[0], z * turn[1] + x * turn[0]


@formula
def dot(a: Triple, b: Triple) -> Value:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@formula
def cross(a: Triple, b: Triple) -> Triple:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@formula
def plus(a: Triple, b: Triple, factor: Value) -> Triple:
    """``a + b * factor``."""
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor
