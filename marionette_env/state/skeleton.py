"""Where each body's points lie in the explicit state, and how to place them in the world."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Protocol

import torch
from torch import Tensor

from marionette_env.state.bodies import Body
from marionette_env.state.geometry import heading_from_6d, heading_to_6d, rotate
from marionette_env.state.world_state import WorldState


class Placed(Protocol):
    pose: Tensor
    headings: Tensor
    roots: Tensor


class Skeleton:
    """The points of all bodies in one list: each body's joints, then its attachment's points."""

    def __init__(self, bodies: Sequence[Body], device: torch.device) -> None:
        counts = [len(body.points) for body in bodies]
        firsts = [0, *accumulate(counts)]
        self.point_count = firsts.pop()
        self.body_count = len(bodies)
        self.width = 3 * self.point_count + 6 * self.body_count
        self.point_slices = [slice(at, at + n) for at, n in zip(firsts, counts, strict=True)]
        self.groups: dict[str, slice] = {}  # the points of each body and each attachment, by name
        self.bones: dict[str, Tensor] = {}  # (bones, 2) point indices; none touches the root
        for body, first in zip(bodies, firsts, strict=True):
            end = first + len(body.joints)
            self.groups[body.name] = slice(first, end)
            if body.attachment:
                self.groups[body.attachment.name] = slice(end, first + len(body.points))
            pairs = [(joint, parent) for joint, parent in enumerate(body.parents) if parent > 0]
            self.bones[body.name] = torch.tensor(pairs, device=device).long().view(-1, 2) + first
        self.root_points = torch.tensor(firsts, device=device)
        self._is_root = torch.tensor(
            [[at in firsts] for at in range(self.point_count)], device=device
        )
        owners = [index for index, count in enumerate(counts) for _ in range(count)]
        self.owner = torch.tensor(owners, device=device)

    def explicit_state(self, pose: Tensor, headings: Tensor) -> Tensor:
        """The paper's layout, ``(..., width)``: every point, then each body's 6D orientation."""
        return torch.cat([pose.flatten(-2), heading_to_6d(headings).flatten(-2)], -1)

    def split_explicit_state(self, explicit: Tensor) -> tuple[Tensor, Tensor]:
        """The pose ``(..., points, 3)`` and headings ``(..., bodies)`` of ``(..., width)``."""
        pose, orientations = explicit.split([3 * self.point_count, 6 * self.body_count], -1)
        return pose.unflatten(-1, (-1, 3)), heading_from_6d(orientations.unflatten(-1, (-1, 6)))

    def root_steps(self, pose: Tensor) -> Tensor:
        """``(..., bodies, 3)``, each in its body's frame."""
        return pose.index_select(-2, self.root_points)

    def with_root_steps(self, pose: Tensor, steps: Tensor) -> Tensor:
        return pose.index_copy(-2, self.root_points, steps)

    def offsets(self, pose: Tensor) -> Tensor:
        """Every point's offset from its root, which is zero for the root itself."""
        return pose.masked_fill(self._is_root, 0.0)

    def world_points(self, state: Placed) -> Tensor:
        """World positions ``(rows, points, 3)``."""
        turned = rotate(self.offsets(state.pose), state.headings.index_select(1, self.owner))
        return turned + state.roots.index_select(1, self.owner)

    def joints(self, state: WorldState) -> dict[str, Tensor]:
        """World positions ``(rows, joints, 3)`` by body or attachment name, root first."""
        points = self.world_points(state)
        return {name: points[:, group] for name, group in self.groups.items()}

    def bone_lengths(self, pose: Tensor, body_name: str) -> Tensor:
        """``(..., bones)`` in metres."""
        child, parent = self.bones[body_name].unbind(-1)
        return (pose[..., child, :] - pose[..., parent, :]).norm(dim=-1)
