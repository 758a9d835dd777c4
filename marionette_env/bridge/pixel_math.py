"""Formulas for pixels, and how their kernels are compiled and run."""

from collections.abc import Callable
from functools import partial
from typing import Any

from numba.extending import register_jitable
from torch import Tensor

from marionette_env.kernels import jit
from marionette_env.kernels.formulas import Triple, Value, dot, floor, plus, sqrt, to_index, where
from marionette_env.kernels.threads import over_rows

# NaN and infinity keep their meaning: a ray that misses is told by them.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "fastmath": {"contract", "arcp", "nsz"}}
per_pixel = register_jitable(forceinline=True, **_OPTIONS)
kernel: Any = partial(jit.kernel, options=_OPTIONS)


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
def scaled(a: Triple, factor: Value) -> Triple:
    return a[0] * factor, a[1] * factor, a[2] * factor


@per_pixel
def mix(a: Triple, b: Triple, share: Value) -> Triple:
    return plus(a, plus(b, a, -1.0), share)


@per_pixel
def triple(values: Value, first: int) -> Triple:
    return values[first], values[first + 1], values[first + 2]


@per_pixel
def unit(a: Triple) -> Triple:
    return scaled(a, 1 / sqrt(dot(a, a) + 1e-9))


@per_pixel
def sample(fields: Value, layer: Value, u: Value, v: Value) -> Value:
    """A repeating field, bilinearly, at ``u`` and ``v`` in periods. It is padded by two cells."""
    cells = fields.shape[-1] - 2
    x, z = (u - floor(u)) * cells, (v - floor(v)) * cells
    i, j = to_index(x), to_index(z)
    back = fields[layer, j, i] + (fields[layer, j, i + 1] - fields[layer, j, i]) * (x - i)
    front = fields[layer, j + 1, i] + (fields[layer, j + 1, i + 1] - fields[layer, j + 1, i]) * (
        x - i
    )
    return back + (front - back) * (z - j)


def run_over_rows(function: Callable, shared: tuple, per_row: tuple[Tensor, ...]) -> None:
    """Call a kernel with ``shared`` and slices of ``per_row``, on as many threads as torch has."""
    shared = tuple(
        item.contiguous().numpy() if isinstance(item, Tensor) else item for item in shared
    )
    arrays = [each.contiguous().numpy() for each in per_row]

    def span(first: int, last: int) -> None:
        function(*shared, *(array[first:last] for array in arrays))

    over_rows(span, len(arrays[0]), least=2, most=8)
