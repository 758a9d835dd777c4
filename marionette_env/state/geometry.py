"""Rotations and distances. Y is up; in a body's frame +Z is forward and +X is its left.

A heading is an angle about Y in radians: 0 faces +Z, and a positive turn goes left.
"""

import math

import torch
from torch import Tensor

EPSILON = 1e-8


def wrap_angle(angle: Tensor) -> Tensor:
    """The same angle in [-pi, pi)."""
    return torch.remainder(angle + math.pi, 2 * math.pi) - math.pi


def rotate(vectors: Tensor, heading: Tensor) -> Tensor:
    """Turn xyz ``(..., 3)`` or xz ``(..., 2)`` vectors by ``heading`` ``(...)``: body to world."""
    turned, sin = vectors * heading.cos()[..., None], heading.sin()
    turned[..., 0].addcmul_(vectors[..., -1], sin)
    turned[..., -1].addcmul_(vectors[..., 0], sin, value=-1)
    if vectors.shape[-1] == 3:
        turned[..., 1] = vectors[..., 1]
    return turned


def bearing(vectors: Tensor) -> Tensor:
    """The heading that faces along xyz or xz ``vectors``."""
    return torch.atan2(vectors[..., 0], vectors[..., -1])


def horizontal(vectors: Tensor) -> Tensor:
    """The xz part ``(..., 2)`` of ``(..., 3)``, as a view."""
    return vectors[..., ::2]


def with_height(xz: Tensor, y: Tensor) -> Tensor:
    """``(..., 3)`` from xz ``(..., 2)`` and y ``(...)``."""
    return torch.stack([xz[..., 0], y, xz[..., 1]], -1)


def facing(heading: Tensor) -> Tensor:
    """The unit xz vector ``(..., 2)`` of a heading: its sine and cosine."""
    return torch.stack([heading.sin(), heading.cos()], -1)


def heading_to_6d(heading: Tensor) -> Tensor:
    """The first two columns of the body-to-world rotation, ``(..., 6)``."""
    zero = torch.zeros_like(heading)
    return torch.stack([heading.cos(), zero, -heading.sin(), zero, zero + 1, zero], -1)


def heading_from_6d(columns: Tensor) -> Tensor:
    return torch.atan2(-columns[..., 2], columns[..., 0])


def segment_gap(start_a: Tensor, end_a: Tensor, start_b: Tensor, end_b: Tensor) -> Tensor:
    """The shortest vector from segment b to segment a. Points ``(..., D)`` broadcast."""
    along_a, along_b, between = end_a - start_a, end_b - start_b, start_a - start_b
    three = torch.stack(torch.broadcast_tensors(along_a, along_b, between), -2)
    dots = (three[..., :2, None, :] * three[..., None, :, :]).sum(-1).flatten(-2)
    aa, ab, a_between, _, bb, b_between = dots.split(1, -1)
    aa, bb = aa.clamp_min(EPSILON), bb.clamp_min(EPSILON)
    skew = (aa * bb).addcmul(ab, ab, value=-1).clamp_min(EPSILON)
    on_a = ((ab * b_between).addcmul(bb, a_between, value=-1) / skew).clamp(0, 1)
    on_b = (b_between.addcmul(ab, on_a) / bb).clamp(0, 1)
    on_a = ((ab * on_b - a_between) / aa).clamp(0, 1)
    return between.addcmul(on_a, along_a).addcmul(on_b, along_b, value=-1)


def separation(roots: Tensor) -> Tensor:
    """Metres ``(...)`` along the ground between ``roots`` ``(..., bodies, 3)``; 0 for one body."""
    return horizontal(roots[..., 0, :] - roots[..., -1, :]).norm(dim=-1)
