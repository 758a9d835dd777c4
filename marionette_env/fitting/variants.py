"""More motion from a little: takes retimed, mirrored, with the roles swapped, or turned back."""

from dataclasses import dataclass
from itertools import product

import numpy as np
import torch
from torch import Tensor

from marionette_env.data.importers.rigs import mirrored_pairs
from marionette_env.data.placing import frames_from_points
from marionette_env.data.tokens import retokenised
from marionette_env.state.geometry import wrap_angle
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

SPEEDS = (1.0, 0.85, 1.15)
ENOUGH_FRAMES = 200_000  # recordings longer than this are not varied
# A take that ends in a bow never shows the way out of one, and rollouts would stay there for good.
TURN_BACK = (-15, 70)  # frames played before its end, and then backward from it
TURN_EASE = 4.0  # frames


@dataclass(frozen=True)
class Variant:
    speed: float = 1.0
    mirrored: bool = False
    swapped: bool = False
    turns_back: bool = False

    def length(self, frames: int) -> int:
        return len(self._places(frames))

    def _places(self, frames: int) -> Tensor:
        """Where each of its frames lies in a take of ``frames``, as a fractional index."""
        if not self.turns_back:
            return torch.arange(int((frames - 1) / self.speed) + 1) * self.speed
        before_end = (torch.arange(*TURN_BACK) ** 2 + TURN_EASE**2).sqrt() - TURN_EASE
        return frames - 1 - before_end[before_end <= frames - 1]

    def of(self, frames: WorldState, world: World) -> WorldState:
        if self == AS_RECORDED:
            return frames
        places = self._places(frames.rows)
        placed = _between(world.skeleton.world_points(frames), places)
        headings = _between(torch.from_numpy(np.unwrap(frames.headings.numpy(), axis=0)), places)
        points = [placed[:, at] for at in world.skeleton.point_slices]
        if self.mirrored:
            flip, headings = torch.tensor([-1.0, 1.0, 1.0]), -headings
            points = [
                own[:, _sides_swapped(b.points)] * flip
                for own, b in zip(points, world.bodies, strict=True)
            ]
        if self.swapped:
            points, headings = points[::-1], headings.flip(1)
        varied = frames_from_points(points, wrap_angle(headings), int(frames.terrain[0]), world)
        return retokenised(varied, world, world)


AS_RECORDED = Variant()


def variants_of(world: World, frames: int) -> list[Variant]:
    """Those that suit ``world``, the recorded one first. Labels and vitals cannot follow them."""
    bodies = world.bodies
    if (
        len(world.codebooks) < len(bodies)
        or world.manifest.learned_vitals
        or frames > ENOUGH_FRAMES
    ):
        return [AS_RECORDED]
    has_sides = all(mirrored_pairs(body.points) and not body.attachment for body in bodies)
    can_mirror = has_sides and not world.heights.any()
    can_swap = len(bodies) == 2 and (bodies[0].points, bodies[0].parents) == (
        bodies[1].points,
        bodies[1].parents,
    )
    sides = list(product((False, True)[: 1 + can_mirror], (False, True)[: 1 + can_swap]))
    retimed = [Variant(speed, *side) for speed in SPEEDS for side in sides]
    return retimed + [Variant(1.0, *side, turns_back=True) for side in sides]


def _between(values: Tensor, places: Tensor) -> Tensor:
    low = places.long().clamp_max(len(values) - 1)
    share = (places - low).view(-1, *[1] * (values.dim() - 1))
    return values[low].lerp(values[(low + 1).clamp_max(len(values) - 1)], share)


def _sides_swapped(names: tuple[str, ...]) -> list[int]:
    order = list(range(len(names)))
    for left, right in mirrored_pairs(names):
        order[left], order[right] = right, left
    return order
