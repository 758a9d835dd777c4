"""What the networks read and write. None of it depends on absolute position or heading."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from marionette_env.state.bodies import Body
from marionette_env.state.geometry import (
    bearing,
    horizontal,
    rotate,
    with_height,
    wrap_angle,
)
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

PATCH_SIDE = 4
PROBE_STRIDE = 2  # the ground is sampled under every second point
MAX_RELIEF = 3.0  # metres
NEAR = 6.0  # metres at which a squashed distance is one half
# Of the situation: the first body's rage, and the other's distance and bearing from it.
SIGHT_OF_OTHER = (3, 7, 8, 9)
# The angles that each body turns by: the other's bearing for the first, the camera for the second.
AIMING_ANGLES = (10, 15)


@dataclass
class Features:
    """One frame, ``(envs, size)``, or clips of frames, ``(clips, frames, size)``.

    ``motion`` is also what PoseGPT predicts. For each body in turn it holds the root's step in x,
    its height above the ground and its step in z, the other points' offsets, and the turn. Step and
    height are those from before the rules, and the step is in the frame that the body set out in.
    """

    motion: Tensor
    situation: Tensor  # the other body, the camera, rage, broken parts and any temperament
    ground: Tensor  # heights around and under each body
    view: Tensor  # the camera's yaw in each body's frame


class Encoder:
    """``reaches`` is each body's size in metres, which its patch of ground is scaled to.
    By default it is measured in the world's starts.

    Without ``sees_other``, nothing says where the other body is. That rules out the camera too,
    since it looks along the line between them.
    """

    def __init__(
        self, world: World, reaches: Sequence[float] | None = None, sees_other: bool = True
    ) -> None:
        self.world, self.sees_other = world, sees_other
        axis = torch.linspace(-1, 1, PATCH_SIDE, device=world.device)
        self.patches = [
            reach * torch.cartesian_prod(axis / 2, axis) for reach in reaches or body_reaches(world)
        ]
        owners = [index for index, body in enumerate(world.bodies) for _ in range(_probes(body))]
        self.probe_owner = torch.tensor(owners, device=world.device)
        self.temperaments = torch.arange(len(world.manifest.temperaments), device=world.device)

    def encode(self, state: WorldState) -> Features:
        """What the bundled networks read of ``state``, one row for each env."""
        skeleton, xz, motion, local = self.world.skeleton, horizontal(state.roots), [], []
        for body, points in enumerate(skeleton.point_slices):
            patch = self.patches[body].expand(state.rows, -1, -1)
            local += [patch, horizontal(state.pose[:, points][:, 1::PROBE_STRIDE])]
        turned = rotate(torch.cat(local, 1), state.headings.index_select(1, self.probe_owner))
        unrepaired, probes = (
            state.roots - state.repair,
            xz.index_select(1, self.probe_owner) + turned,
        )
        heights = self.world.terrain.height(
            state.terrain, torch.cat([horizontal(unrepaired), probes], 1)
        )
        level, heights = heights.split([xz.shape[1], probes.shape[1]], 1)
        ground = (heights - level.index_select(1, self.probe_owner)).clamp(-MAX_RELIEF, MAX_RELIEF)

        steps = rotate(horizontal(skeleton.root_steps(state.pose)), state.headings)
        steps = rotate(steps - horizontal(state.repair), state.turns - state.headings)
        roots = with_height(steps, unrepaired[..., 1] - level)
        for body, points in enumerate(skeleton.point_slices):
            offsets = state.pose[:, points][:, 1:]
            motion += [roots[:, body], offsets.flatten(1), state.turns[:, body, None]]
        view = wrap_angle(state.camera_yaw[:, None] - state.headings)
        view = view if self.sees_other else 0 * view
        return Features(torch.cat(motion, 1), self._situation(state, view), ground, view)

    def decode(self, motion: Tensor, state: WorldState) -> dict[str, Tensor]:
        """The fields of ``Motion`` for ``motion`` ``(envs, size)``, setting out from ``state``."""
        sizes = motion_sizes(self.world)
        if motion.shape[1:] != (sum(sizes),):
            raise ValueError(
                f"decode takes motion of shape (envs, {sum(sizes)}), laid out as Features.motion; "
                f"got {tuple(motion.shape)}."
            )
        bodies = motion.split(sizes, 1)
        offsets = torch.cat([body[:, :-1] for body in bodies], 1).unflatten(1, (-1, 3))
        roots = self.world.skeleton.root_steps(offsets)
        return {
            "offsets": offsets,
            "travel": rotate(horizontal(roots), state.headings),
            "altitude": roots[..., 1],
            "turns": torch.stack([body[:, -1] for body in bodies], 1),
        }

    def _situation(self, state: WorldState, view: Tensor) -> Tensor:
        per_body = [*_sin_cos(view), view[..., None] / math.pi, state.ledger.enraged[..., None]]
        if len(self.world.bodies) == 2 and self.sees_other:
            other = rotate(state.roots.flip(1) - state.roots, -state.headings)
            distance, toward = horizontal(other).norm(dim=-1, keepdim=True), bearing(other)
            per_body += [
                torch.cat([other, distance], -1) / (distance + NEAR),
                *_sin_cos(toward),
                toward[..., None] / math.pi,
                *_sin_cos(state.headings.flip(1) - state.headings),
            ]
        parts = [torch.cat(per_body, -1).flatten(1), state.ledger.broken]
        if len(self.temperaments):
            parts.append(self.world.temperaments(state)[:, None] == self.temperaments)
        return torch.cat(parts, 1)


def _sin_cos(angle: Tensor) -> tuple[Tensor, Tensor]:
    return angle.sin()[..., None], angle.cos()[..., None]


def body_reaches(world: World) -> tuple[float, ...]:
    """How far each body extends from its root along the ground, in metres."""
    extent = horizontal(world.skeleton.offsets(world.starts.pose)).norm(dim=-1).mean(0)
    return tuple(round(max(float(extent[at].max()), 0.25), 2) for at in world.skeleton.point_slices)


def context_sizes(world: World, sees_other: bool) -> tuple[int, int]:
    """How many channels ``Features.situation`` and ``Features.ground`` have."""
    situation = _sight_size(world, sees_other) * len(world.bodies) + _flag_count(world)
    return situation, sum(map(_probes, world.bodies))


def second_body_channels(world: World) -> Features:
    """Bool ``(size,)`` each: the channels that describe the second of two bodies that see each
    other. The flags that end the situation count as the first body's."""
    is_second = torch.tensor([False, True])
    sight = is_second.repeat_interleave(_sight_size(world, True))
    return Features(
        motion=is_second.repeat_interleave(torch.tensor(motion_sizes(world))),
        situation=torch.cat([sight, sight.new_zeros(_flag_count(world))]),
        ground=is_second.repeat_interleave(torch.tensor([_probes(each) for each in world.bodies])),
        view=is_second,
    )


def _sight_size(world: World, sees_other: bool) -> int:
    return 13 if sees_other and len(world.bodies) == 2 else 4


def _flag_count(world: World) -> int:
    return len(world.moves.parts) + len(world.manifest.temperaments)


def _probes(body: Body) -> int:
    return PATCH_SIDE**2 + len(body.points[1::PROBE_STRIDE])


def motion_sizes(world: World) -> list[int]:
    """How many channels of ``Features.motion`` each body has."""
    return [3 * len(body.points) + 1 for body in world.bodies]
