"""The one solid that bodies and props are made of: two spheres and the cone that joins them.

A cone is 8 numbers: its start and end in view space, then their radii. A radius of 0 hides it.
"""

import math

import torch
from torch import Tensor

from marionette_env.bridge.camera import NEAR
from marionette_env.bridge.pixel_math import per_pixel, saturate, triple, unit
from marionette_env.kernels.formulas import Triple, Value, dot, plus, sqrt, where

START, END, START_RADIUS, END_RADIUS = 0, 3, 6, 7
CONE_SIZE = 8


def pack_cones(ends: Tensor, radii: Tensor) -> Tensor:
    """``(rows, K, 8)`` from ends ``(rows, K, 2, 3)`` and radii broadcast to ``(rows, K, 2)``."""
    return torch.cat([ends.flatten(2), radii.expand(ends.shape[:3])], -1)


@per_pixel
def cone_depth(cone: Value, ray: Triple) -> Value:
    """The least depth from ``NEAR`` on at which ``ray`` (with z = 1) is inside; infinity if none.

    The solid is convex, so the ray is inside from its first crossing of the surface to its last.
    """
    start, radius = triple(cone, START), cone[START_RADIUS]
    axis, growth = plus(triple(cone, END), start, -1.0), cone[END_RADIUS] - radius
    enter, leave = _through_sphere(start, radius, ray)
    enter_end, leave_end = _through_sphere(triple(cone, END), cone[END_RADIUS], ray)
    enter, leave = (
        where(enter_end < enter, enter_end, enter),
        where(leave_end > leave, leave_end, leave),
    )

    # The side is the envelope of the spheres along the axis. At depth t, the sphere that touches
    # it lies (t * pace + lead) / span of the way from start to end.
    span, pace = dot(axis, axis) - growth * growth, dot(ray, axis)
    lead = radius * growth - dot(start, axis)
    a = span * dot(ray, ray) - pace * pace
    b = span * dot(ray, start) + pace * lead
    root = sqrt(b * b - a * (span * (dot(start, start) - radius * radius) - lead * lead))
    enter, leave = _widened(enter, leave, (b - root) / a, (pace, lead, span))
    enter, leave = _widened(enter, leave, (b + root) / a, (pace, lead, span))
    enter = where(leave >= NEAR, where(enter > NEAR, enter, NEAR), math.inf)
    return where(radius > 0, enter, math.inf)


@per_pixel
def surface_at(cone: Value, point: Triple) -> tuple[Value, Triple]:
    """For a ``point`` on the cone: its share of the way from start to end, and the normal."""
    start, radius = triple(cone, START), cone[START_RADIUS]
    axis, growth = plus(triple(cone, END), start, -1.0), cone[END_RADIUS] - radius
    from_start = plus(point, start, -1.0)
    along = saturate(
        (dot(from_start, axis) + radius * growth) / (dot(axis, axis) - growth * growth)
    )
    return along, unit(plus(from_start, axis, -along))


@per_pixel
def _widened(enter: Value, leave: Value, depth: Value, side: Triple) -> tuple[Value, Value]:
    """To take in ``depth``, if that crossing lies between the cone's ends."""
    pace, lead, span = side
    on_side = (depth * pace + lead > 0) & (depth * pace + lead < span)
    enter = where(on_side & (depth < enter), depth, enter)
    return enter, where(on_side & (depth > leave), depth, leave)


@per_pixel
def _through_sphere(centre: Triple, radius: Value, ray: Triple) -> tuple[Value, Value]:
    closest = dot(ray, centre) / dot(ray, ray)
    miss = plus(centre, ray, -closest)
    room = (radius * radius - dot(miss, miss)) / dot(ray, ray)
    half = where(room >= 0, sqrt(abs(room)), -math.inf)
    return closest - half, closest + half
