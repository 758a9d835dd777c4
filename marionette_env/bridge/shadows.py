"""Cones seen from the sun, and how far each point of the ground lies outside their shadows.

A caster is 6 numbers in metres: each end's (u, v) across the light, then the radii. A first radius
of exactly 0 hides it.
"""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from marionette_env.bridge.camera import FAR
from marionette_env.bridge.cones import END_RADIUS, START_RADIUS
from marionette_env.bridge.pixel_math import kernel, per_pixel, saturate, scaled, triple
from marionette_env.kernels.formulas import Value, dot, sqrt, where
from marionette_env.kernels.jit import inlined
from marionette_env.kernels.lane_memory import load
from marionette_env.kernels.lanes import (
    LANES,
    bits,
    largest,
    lowest_bit,
    select,
    smaller,
    smallest,
    spread,
)

RUN = 16  # pixels of a line that are tested against the same casters


def sun_axes(sun: Tensor) -> Tensor:
    """Two directions ``(..., 2, 3)`` square to ``sun`` ``(..., 3)``, all in view space. A line of
    pixels spans little of the second."""
    x, y, z = sun.unbind(-1)
    second = F.normalize(torch.stack([0 * x, z, -y], -1), dim=-1)
    return torch.stack([F.normalize(sun.cross(second, -1), dim=-1), second], -2)


def seen_from_sun(cones: Tensor, axes: Tensor) -> Tensor:
    """Casters ``(rows, K, 6)`` from cones ``(rows, K, 8)`` and ``axes`` ``(rows, 2, 3)``."""
    ends = cones[..., :START_RADIUS].unflatten(-1, (2, 3)) @ axes.mT[:, None]
    return torch.cat([ends.flatten(2), cones[..., START_RADIUS : END_RADIUS + 1]], -1)


@per_pixel
def clearance(caster: Value, u: Value, v: Value) -> Value:
    """The distance from (u, v) to the caster's outline, negative inside it."""
    du, dv, pu, pv = caster[2] - caster[0], caster[3] - caster[1], u - caster[0], v - caster[1]
    along = saturate((pu * du + pv * dv) / (du * du + dv * dv + 1e-6))
    pu, pv = pu - along * du, pv - along * dv
    radius = caster[4] + (caster[5] - caster[4]) * along
    return where(caster[4] != 0, sqrt(pu * pu + pv * pv + 1e-12) - radius, math.inf)


def least_clearance(casters: Tensor, u: Tensor, v: Tensor, reach: float) -> tuple[Tensor, Tensor]:
    """At most ``reach``, and the caster that gives it or -1. All are ``(rows, height, width)``."""
    least, nearest = torch.full_like(u, reach), torch.full_like(u, -1, dtype=torch.int32)
    for index, caster in enumerate(casters.permute(1, 2, 0)[..., None, None]):
        found = clearance(caster, u, v)
        least, nearest = least.fmin(found), nearest.masked_fill(found < least, index)
    return least, nearest


@kernel
def clear_line(
    casters: np.ndarray,
    axes: np.ndarray,
    across: np.ndarray,
    slope: float,
    depths: np.ndarray,
    cones: np.ndarray,
    reach: float,
    scratch: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """``least_clearance`` for the ground on one line, into ``scratch[0]`` and ``nearest``.

    ``axes`` has the sun's 6 numbers, and ``scratch`` is ``(3, width)``. Each run of pixels is
    tested only against the casters whose bounds meet its own.
    """
    least, u, v = scratch[0], scratch[1], scratch[2]
    for first in range(0, len(across), RUN):
        last = min(first + RUN, len(across))
        low_u, high_u, low_v, high_v = math.inf, -math.inf, math.inf, -math.inf
        for at in range(first, last):
            point = scaled((np.float64(across[at]), slope, 1.0), depths[at])
            u[at], v[at] = dot(point, triple(axes, 0)), dot(point, triple(axes, 3))
            least[at], nearest[at] = reach, -1
            if depths[at] < FAR and cones[at] < 0:
                low_u, high_u = min(low_u, u[at]), max(high_u, u[at])
                low_v, high_v = min(low_v, v[at]), max(high_v, v[at])
        for index in range(len(casters) if low_u <= high_u else 0):
            u0, v0 = casters[index, 0], casters[index, 1]
            u1, v1 = casters[index, 2], casters[index, 3]
            caster = (u0, v0, u1, v1, casters[index, 4], casters[index, 5])
            margin = max(caster[4], caster[5]) + reach
            meets = (min(v0, v1) - margin < high_v) & (max(v0, v1) + margin > low_v)
            if meets & (min(u0, u1) - margin < high_u) & (max(u0, u1) + margin > low_u):
                for at in range(np.uint32(first), np.uint32(last)):
                    found = clearance(caster, u[at], v[at])
                    nearest[at] = index if found < least[at] else nearest[at]
                    least[at] = min(least[at], found)


@inlined
def find_bounds(casters: np.ndarray, reach: float, bounds: np.ndarray) -> None:
    """Fills ``bounds`` ``(4, K rounded up to lanes)`` with the least and the greatest u, and then
    v, within ``reach`` of each caster."""
    for index in range(bounds.shape[1]):
        caster = casters[min(index, len(casters) - 1)]
        margin = max(caster[4], caster[5]) + reach if index < len(casters) else -math.inf
        for axis in range(2):
            bounds[2 * axis, index] = min(caster[axis], caster[axis + 2]) - margin
            bounds[2 * axis + 1, index] = max(caster[axis], caster[axis + 2]) + margin


@inlined
def clear_lanes(
    casters: np.ndarray, bounds: np.ndarray, u: Value, v: Value, wanted: Value, reach: float
) -> Value:
    """``least_clearance`` in the ``wanted`` lanes, from the casters within ``bounds``."""
    low_u, high_u = smallest(select(wanted, u, math.inf)), largest(select(wanted, u, -math.inf))
    low_v, high_v = smallest(select(wanted, v, math.inf)), largest(select(wanted, v, -math.inf))
    least = spread(reach)
    for first in range(0, bounds.shape[1], LANES):
        meets = (load(bounds[0], first) < high_u) & (load(bounds[1], first) > low_u)
        near = bits(meets & (load(bounds[2], first) < high_v) & (load(bounds[3], first) > low_v))
        while near:
            least = smaller(clearance(casters[first + lowest_bit(near)], u, v), least)
            near &= near - 1
    return least
