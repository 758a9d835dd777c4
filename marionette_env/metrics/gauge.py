"""Reads, frame by frame, how whole the bodies are and how they move."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import chain, pairwise

import torch
from torch import Tensor

from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import horizontal, separation
from marionette_env.state.trees import map_tensors, take_rows, to_device
from marionette_env.state.world_state import NO_MOVE, WorldState
from marionette_env.worlds.world import MIN_BONE, World

PENETRATION_DEPTH = 0.15  # metres
FOOT_SHARE = 0.06  # of a body's height: joints this near its lowest in the starts are its feet
CONTACT_HEIGHT = 0.03  # metres above where a foot rests


@dataclass(frozen=True)
class Readings:
    """On the CPU. Each begins with the axes ``(frame, rollout)``, or ``(frame,)`` for one episode.

    The first frame is the start, in which nothing has moved yet.
    """

    plays: Tensor  # False once a rollout has diverged
    roots: Tensor  # (body, 3): metres
    lowest_joint: Tensor  # (body,): metres above the ground
    lowest_foot: Tensor  # (body,): the same
    bone_error: Tensor  # (body,): mean share of a bone's rest length
    joint_speed: Tensor  # (body,): mean m/s, in the body's own frame
    planted_feet: Tensor  # (body,): how many stayed on the ground since the frame before
    foot_skate: Tensor  # (body,): the sum of their m/s along it
    begun_move: Tensor  # (body,): the move that begins in this frame, or NO_MOVE
    enraged: Tensor  # (body,)

    @property
    def separation(self) -> Tensor:
        return separation(self.roots)

    @property
    def penetrates(self) -> Tensor:
        return (self.lowest_joint < -PENETRATION_DEPTH).any(-1)

    @property
    def diverged(self) -> Tensor:
        """By rollout."""
        return ~self.plays[-1]

    def played(self) -> "Readings":
        """Without the start."""
        return take_rows(self, slice(1, None))


@dataclass(frozen=True)
class _Placed:
    state: WorldState
    points: Tensor  # (rows, points, 3): in the world
    heights: Tensor  # (rows, points): metres above the ground


class Gauge:
    """Rest lengths and feet come from the starts of ``world``. The frames are played on the
    terrain of ``played_in``, which by default is the same world."""

    def __init__(self, world: World, played_in: World | None = None) -> None:
        self.world, self.terrain = world, (played_in or world).terrain
        skeleton, starts = world.skeleton, world.starts
        points = skeleton.world_points(starts)
        ground = world.terrain.height(starts.terrain, horizontal(points))
        self.resting = (points[..., 1] - ground).median(0).values
        self.groups = [skeleton.groups[body.name] for body in world.bodies]
        self.feet, self.bones = [], []
        for body, group in zip(world.bodies, self.groups, strict=True):
            joints = torch.arange(group.start + 1, group.stop, device=world.device)
            heights = self.resting[joints]
            self.feet.append(joints[heights <= heights.min() + FOOT_SHARE * heights.max()])
            # A link to the root is a bone only where the root lies in the body.
            least_parent = 0 if body.root_in_body else 1
            links = [pair for pair in enumerate(body.parents) if pair[1] >= least_parent]
            bones = torch.tensor(links, device=world.device).long().view(-1, 2) + group.start
            rest = self._lengths(starts.pose, bones).mean(0)
            self.bones.append((bones[rest > MIN_BONE], rest[rest > MIN_BONE]))

    def of_rollouts(self, frames: Iterable[WorldState]) -> Readings:
        """From a batch in each of its frames."""
        later = map(self._place, frames)
        start = next(later)
        readings = [self._read(*pair) for pair in pairwise(chain([start, start], later))]
        return map_tensors(lambda *parts: torch.stack(parts), *readings)

    def of_episode(self, frames: WorldState) -> Readings:
        """From a recorded episode, which has a row for each frame."""
        frames = to_device(replace(frames, ended=torch.zeros_like(frames.ended)), self.world.device)
        before = (torch.arange(frames.rows, device=frames.device) - 1).clamp_min(0)
        placed = self._place(frames)
        return self._read(take_rows(placed, before), placed)

    def _read(self, before: _Placed, now: _Placed) -> Readings:
        state, heights = now.state, now.heights
        planted = heights.maximum(before.heights) <= self.resting + CONTACT_HEIGHT
        skates = planted * horizontal(now.points - before.points).norm(dim=-1) * FRAMES_PER_SECOND
        speeds = (state.pose - before.state.pose).norm(dim=-1) * FRAMES_PER_SECOND
        stretches = [self._lengths(state.pose, bones) / rest - 1 for bones, rest in self.bones]
        readings = Readings(
            plays=~state.ended,
            roots=state.roots,
            lowest_joint=torch.stack([heights[:, group].amin(1) for group in self.groups], 1),
            lowest_foot=torch.stack([heights[:, feet].amin(1) for feet in self.feet], 1),
            bone_error=torch.stack([each.abs().mean(1) for each in stretches], 1),
            joint_speed=torch.stack([speeds[:, group][:, 1:].mean(1) for group in self.groups], 1),
            planted_feet=torch.stack([planted[:, feet].sum(1) for feet in self.feet], 1),
            foot_skate=torch.stack([skates[:, feet].sum(1) for feet in self.feet], 1),
            begun_move=torch.where(state.ledger.phase == 0, state.ledger.move, NO_MOVE),
            enraged=state.ledger.enraged,
        )
        # Copies, since a view would keep the whole of its frame alive.
        return map_tensors(lambda each: each.to("cpu", copy=True), readings)

    def _place(self, state: WorldState) -> _Placed:
        points = self.world.skeleton.world_points(state)
        ground = self.terrain.height(state.terrain, horizontal(points))
        return _Placed(state, points, points[..., 1] - ground)

    def _lengths(self, pose: Tensor, bones: Tensor) -> Tensor:
        """Metres ``(rows, bones)``, for pairs of points ``(bones, 2)``."""
        offsets = self.world.skeleton.offsets(pose)
        return (offsets[:, bones[:, 0]] - offsets[:, bones[:, 1]]).norm(dim=-1)


def measured(mean: Tensor) -> float | None:
    """None where there were no samples, as when a short rollout never met a situation."""
    return None if mean.isnan() else float(mean)
