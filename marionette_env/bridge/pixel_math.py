"""Arithmetic that runs on torch tensors as it stands, and on numbers inside a Numba kernel.

A formula marked ``@per_pixel`` and written with these serves both paths from one definition.
Numba renews a cached kernel only when its own file changes: touch it after editing a formula.
"""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from numba.extending import overload, register_jitable
from torch import Tensor

from marionette_env.threads import cached_kernel, over_rows

Value = Any  # a tensor or a number
Triple = tuple[Value, Value, Value]

# NaN and infinity keep their meaning: a ray that misses is told by them.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "arcp", "nsz"}}
per_pixel = register_jitable(forceinline=True, **_OPTIONS)
kernel = cached_kernel(**_OPTIONS)


def where(condition: Value, chosen: Value, otherwise: Value) -> Value:
    return torch.where(condition, chosen, otherwise)


def sqrt(value: Value) -> Value:
    return torch.sqrt(value)


def floor(value: Value) -> Value:
    return torch.floor(value)


def to_index(value: Value) -> Value:
    return value.long()


def _in_kernels(function: Callable, scalar_form: Callable) -> None:
    overload(function, strict=False, jit_options={"forceinline": True})(lambda *_: scalar_form)


_in_kernels(where, lambda condition, chosen, otherwise: chosen if condition else otherwise)
_in_kernels(sqrt, lambda value: math.sqrt(value))
_in_kernels(floor, lambda value: np.floor(value))
_in_kernels(to_index, lambda value: np.uint32(value))


@per_pixel
def saturate(value: Value) -> Value:
    """``value`` held within 0 and 1. NaN gives 0."""
    return where(value > 0, where(value < 1, value, 1.0), 0.0)


@per_pixel
def smooth(low: float, high: float, value: Value) -> Value:
    """Rises from 0 at ``low`` to 1 at ``high``, with level ends."""
    ramp = saturate((value - low) / (high - low))
    return ramp * ramp * (3 - 2 * ramp)


@per_pixel
def dot(a: Triple, b: Triple) -> Value:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@per_pixel
def scaled(a: Triple, factor: Value) -> Triple:
    return a[0] * factor, a[1] * factor, a[2] * factor


@per_pixel
def plus(a: Triple, b: Triple, factor: Value) -> Triple:
    """``a + b * factor``."""
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor


@per_pixel
def mix(a: Triple, b: Triple, share: Value) -> Triple:
    return plus(a, plus(b, a, -1.0), share)


@per_pixel
def triple(values: Value, first: int) -> Triple:
    return values[first], values[first + 1], values[first + 2]


def run_over_rows(function: Callable, shared: tuple, per_row: tuple[Tensor, ...]) -> None:
    """Call a kernel with ``shared`` and slices of ``per_row``, on as many threads as torch has."""
    shared = tuple(
        item.contiguous().numpy() if isinstance(item, Tensor) else item for item in shared
    )
    arrays = [each.contiguous().numpy() for each in per_row]

    def span(first: int, last: int) -> None:
        function(*shared, *(array[first:last] for array in arrays))

    over_rows(span, len(arrays[0]), least=2, most=8)
