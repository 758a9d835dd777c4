"""Batched building blocks for posing a rig. Angles are in degrees, as in the clips."""

from typing import NamedTuple

import torch
from torch import Tensor

from marionette_env.state.geometry import EPSILON, horizontal, rotate, with_height
from marionette_env.terrain.bank import TerrainBank


class BodyMotion(NamedTuple):
    """One body's share of a ``Motion``."""

    offsets: Tensor
    travel: Tensor
    altitude: Tensor
    turn: Tensor
    memory: dict[str, Tensor]


class Ground:
    """The terrain as a body sees it, from its root's xz ``(rows, 2)`` and its heading."""

    def __init__(self, bank: TerrainBank, terrain: Tensor, xz: Tensor, heading: Tensor) -> None:
        self.bank, self.terrain = bank, terrain
        self.xz, self.heading = xz[:, None], heading[:, None]
        self.level = bank.height(terrain, self.xz)

    def under(self, points: Tensor) -> Tensor:
        """Heights ``(rows, K)`` above the ground at the root, under body-frame ``(rows, K, 3)``."""
        xz = self.xz + rotate(horizontal(points), self.heading)
        return self.bank.height(self.terrain, xz) - self.level


def direction(yaw: Tensor, pitch: Tensor) -> Tensor:
    """Unit vectors ``(..., 3)``: forward, turned left by ``yaw`` and raised by ``pitch``."""
    yaw, pitch = torch.broadcast_tensors(yaw.deg2rad(), pitch.deg2rad())
    flat = pitch.cos()
    return torch.stack([yaw.sin() * flat, pitch.sin(), yaw.cos() * flat], -1)


def axes(yaw: Tensor, pitch: Tensor, roll: Tensor | None = None) -> Tensor:
    """Rows left, up and forward, ``(..., 3, 3)``, so that ``points @ axes`` rotates points."""
    forward, up = direction(yaw, pitch), direction(yaw, pitch + 90)
    left = torch.linalg.cross(up, forward)
    if roll is not None:
        cos, sin = roll.deg2rad().cos()[..., None], roll.deg2rad().sin()[..., None]
        left, up = left * cos + up * sin, up * cos - left * sin
    return torch.stack([left, up, forward], -2)


def unit(vectors: Tensor) -> Tensor:
    return vectors / vectors.norm(dim=-1, keepdim=True).clamp_min(EPSILON)


def reach(base: Tensor, target: Tensor, pole: Tensor, bone: float) -> tuple[Tensor, Tensor]:
    """IK for two bones, each ``bone`` long: the middle joint, bent to ``pole``, and the end."""
    along = unit(target - base)
    half = (target - base).norm(dim=-1, keepdim=True).clamp(0.3 * bone, 1.96 * bone) / 2
    outward = unit(pole - along * (pole * along).sum(-1, keepdim=True))
    middle = base + along * half
    return middle + outward * (bone**2 - half**2).sqrt(), middle + along * half


def drape(base: Tensor, bones: Tensor, ground: Ground, clearance: float) -> Tensor:
    """The joints ``(rows, K, 3)`` of a chain from ``base`` ``(rows, 1, 3)`` along ``bones``,
    tilted up where they would come within ``clearance`` of the ground. Lengths are kept."""
    joints = base + bones.cumsum(1)
    heights = torch.maximum(joints[..., 1], ground.under(joints) + clearance)
    length = bones.norm(dim=-1)
    limit = torch.maximum(0.9 * length, bones[..., 1].abs())
    rise = heights.diff(dim=1, prepend=base[..., 1]).clamp(-limit, limit)
    run = (length**2 - rise**2).clamp_min(0).sqrt()
    return base + with_height(unit(horizontal(bones)) * run[..., None], rise).cumsum(1)
