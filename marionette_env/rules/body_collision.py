"""Bodies do not pass through each other."""

import math
from typing import Any

import numpy as np
import torch

from marionette_env.kernels.formulas import Triple, rotate
from marionette_env.kernels.jit import helper
from marionette_env.rules.base import Rule, shift_roots
from marionette_env.state import kernels as space
from marionette_env.state.bodies import Footprint
from marionette_env.state.geometry import facing, horizontal, segment_gap
from marionette_env.state.stage import Kernel, Offer
from marionette_env.state.world_state import WorldState
from marionette_env.terrain.kernels import ground_of, shift_root
from marionette_env.worlds.world import World

COINCIDENT = 1e-4  # metres


class BodyCollisionRule(Rule):
    """Pushes overlapping footprints apart. The lighter body gives more way."""

    name = "body_collision"

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        if len(world.bodies) < 2:
            return state
        first, second = (body.footprint for body in world.bodies)
        xz, forward = horizontal(state.roots), facing(state.headings)
        ends = [
            xz[:, body].add(forward[:, body], alpha=along)
            for body, footprint in enumerate((first, second))
            for along in (footprint.back, footprint.front)
        ]
        gap = segment_gap(*ends)
        distance = gap.norm(dim=-1, keepdim=True)
        sideways = torch.stack([forward[:, 0, 1], -forward[:, 0, 0]], -1)
        apart = torch.where(distance > COINCIDENT, gap / distance.clamp_min(COINCIDENT), sideways)
        push = apart * (first.radius + second.radius - distance).clamp_min(0)
        share = second.mass / (first.mass + second.mass)
        return shift_roots(state, torch.stack([push * share, push * (share - 1)], 1), world)

    def cpu_kernels(self, example: WorldState, world: World) -> dict[str, Offer]:
        columns = {
            name: np.array([getattr(body.footprint, name) for body in world.bodies], np.float32)
            for name in Footprint.model_fields
        }
        return {"apply": [Kernel(_part_bodies, columns)] if len(world.bodies) == 2 else []}


@helper
def _end(body: Any, along: Any) -> Triple:
    x, z = space.facing(body.headings)
    return np.float64(body.roots[0] + along * x), 0.0, np.float64(body.roots[2] + along * z)


@helper
def _part_bodies(footprints: Any, frame: Any, world: Any) -> None:
    first, second, one, other = footprints[0], footprints[1], frame.state[0], frame.state[1]
    x, _, z = space.segment_gap(
        _end(one, first.back),
        _end(one, first.front),
        _end(other, second.back),
        _end(other, second.front),
    )
    distance = math.sqrt(x * x + z * z)
    overlap = first.radius + second.radius - distance
    if not overlap > 0:
        return
    if distance > COINCIDENT:
        x, z = x * overlap / distance, z * overlap / distance
    else:
        x, z = rotate(overlap, 0.0, space.facing(one.headings))
    ground, share = (
        ground_of(frame.state, world),
        np.float64(second.mass) / (first.mass + second.mass),
    )
    shift_root(ground, one.roots, x * share, z * share)
    shift_root(ground, other.roots, x * (share - 1), z * (share - 1))
