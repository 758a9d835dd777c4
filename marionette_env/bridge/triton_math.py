"""What formulas for pixels call, inside a Triton kernel."""

import math
from functools import partial
from typing import TypeAlias

import triton
import triton.language as tl

from marionette_env.kernels.gpu import in_triton

Block: TypeAlias = tl.tensor  # a number, an address or a block of them; also a tuple of those
PI = tl.constexpr(math.pi)


@triton.jit
def atan2(y: Block, x: Block) -> Block:
    """Within 1e-5, from Abramowitz and Stegun, 4.4.47. The interpreter has no libdevice."""
    t = tl.minimum(tl.abs(x), tl.abs(y)) / tl.maximum(tl.maximum(tl.abs(x), tl.abs(y)), 1e-30)
    s = t * t
    angle = t * (0.999866 + s * (-0.3302995 + s * (0.180141 + s * (-0.085133 + s * 0.0208351))))
    angle = tl.where(tl.abs(y) > tl.abs(x), PI / 2 - angle, angle)
    angle = tl.where(x < 0, PI - angle, angle)
    return tl.where(y < 0, -angle, angle)


@triton.jit
def wrapped(value: Block) -> Block:
    """The fraction, from 0 to 1. It is 0 for NaN, so that an index made of it is safe."""
    fraction = value - tl.floor(value)
    return tl.where(fraction >= 0, fraction, 0.0)


@triton.jit
def bilinear(corner: Block, across: Block, down: Block, right: Block, lower: Block) -> Block:
    """Between the values at ``corner`` and at the strides ``across`` and ``down`` from it."""
    near, far = tl.load(corner), tl.load(corner + down)
    near += (tl.load(corner + across) - near) * right
    far += (tl.load(corner + down + across) - far) * right
    return near + (far - near) * lower


@triton.jit
def sample(fields: Block, layer: Block, u: Block, v: Block) -> Block:
    """``fields`` is the address of the padded fields, and their side."""
    side = fields[1]
    x, z = wrapped(u) * (side - 2), wrapped(v) * (side - 2)
    i, j = x.to(tl.int32), z.to(tl.int32)
    return bilinear(fields[0] + (layer.to(tl.int64) * side + j) * side + i, 1, side, x - i, z - j)


@triton.jit
def numbers(address: Block, count: tl.constexpr) -> Block:
    """A tuple, as a formula indexes a cone or a stand."""
    found = ()
    for at in tl.static_range(count):
        found = found + (tl.load(address + at),)  # type: ignore[assignment]  # noqa: RUF005
    return found


@triton.jit
def _where(condition: Block, chosen: Block, other: Block) -> Block:
    return tl.where(condition, chosen, other)


@triton.jit
def _sqrt(value: Block) -> Block:
    return tl.sqrt(value)


@triton.jit
def _abs(value: Block) -> Block:
    return tl.abs(value)


@triton.jit
def _to_index(value: Block) -> Block:
    return value.to(tl.int32)


_TWINS = {"where": _where, "sqrt": _sqrt, "abs": _abs, "to_index": _to_index}
translated = partial(in_triton, twins=_TWINS | {"atan2": atan2, "sample": sample})
