"""Functions of lanes, to the precision of float32."""

import math
from typing import Any

from marionette_env.kernels.jit import inlined
from marionette_env.kernels.lanes import fma, larger, select, smaller


@inlined
def exp(x: Any) -> Any:
    """For x up to 0, within 1e-6: the series of exp(-x / 8), inverted and squared three times."""
    y = larger(x, -60) * (-1 / 8)
    series = fma(fma(fma(y, 1 / 5040, 1 / 720), y, 1 / 120), y, 1 / 24)
    series = fma(fma(fma(fma(series, y, 1 / 6), y, 1 / 2), y, 1), y, 1)
    root = 1 / series
    root = root * root
    root = root * root
    return root * root


@inlined
def gelu(x: Any) -> Any:
    """With the normal distribution's tail from Abramowitz and Stegun, 26.2.19."""
    size = larger(x, 0 - x)
    series = fma(fma(fma(size, 5.383e-6, 4.88906e-5), size, 3.80036e-5), size, 3.2776263e-3)
    series = fma(fma(fma(series, size, 2.11410061e-2), size, 4.9867347e-2), size, 1)
    series = series * series
    series = series * series
    series = series * series
    return fma(size / (series * series), -0.5, larger(x, 0))


@inlined
def silu(x: Any) -> Any:
    tail = exp(smaller(x, 0 - x))
    return fma(smaller(x, 0), tail, larger(x, 0)) / (tail + 1)


@inlined
def arctangent(y: Any, x: Any) -> Any:
    """``atan2``, with the series of Abramowitz and Stegun, 4.4.49."""
    ratio = smaller(abs(x), abs(y)) / larger(larger(abs(x), abs(y)), 1e-30)
    z = ratio * ratio
    series = fma(fma(fma(z, 0.0028662257, -0.0161657367), z, 0.0429096138), z, -0.0752896400)
    series = fma(fma(fma(series, z, 0.1065626393), z, -0.1420889944), z, 0.1999355085)
    angle = ratio * fma(fma(series, z, -0.3333314528), z, 1)
    angle = select(abs(y) > abs(x), math.pi / 2 - angle, angle)
    angle = select(x < 0, math.pi - angle, angle)
    return select(y < 0, -angle, angle)
