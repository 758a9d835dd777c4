"""More motion from a little: takes played faster or slower, mirrored, or with the roles swapped."""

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


@dataclass(frozen=True)
class Variant:
    speed: float = 1.0
    mirrored: bool = False
    swapped: bool = False

    def length(self, frames: int) -> int:
        return int((frames - 1) / self.speed) + 1

    def of(self, frames: WorldState, world: World) -> WorldState:
        if self == AS_RECORDED:
            return frames
        places = torch.arange(self.length(frames.rows)) * self.speed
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
    choices = product(SPEEDS, (False, True)[: 1 + can_mirror], (False, True)[: 1 + can_swap])
    return [Variant(*each) for each in choices]


def _between(values: Tensor, places: Tensor) -> Tensor:
    low = places.long().clamp_max(len(values) - 1)
    share = (places - low).view(-1, *[1] * (values.dim() - 1))
    return values[low].lerp(values[(low + 1).clamp_max(len(values) - 1)], share)


def _sides_swapped(names: tuple[str, ...]) -> list[int]:
    order = list(range(len(names)))
    for left, right in mirrored_pairs(names):
        order[left], order[right] = right, left
    return order
