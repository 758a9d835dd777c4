"""Bodies do not pass through each other."""

import torch

from marionette_env.rules.base import Rule, shift_roots
from marionette_env.state.geometry import facing, horizontal, segment_gap
from marionette_env.state.world_state import WorldState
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
        gap = segment_gap(
            xz[:, 0] + first.back * forward[:, 0],
            xz[:, 0] + first.front * forward[:, 0],
            xz[:, 1] + second.back * forward[:, 1],
            xz[:, 1] + second.front * forward[:, 1],
        )
        distance = gap.norm(dim=-1, keepdim=True)
        sideways = facing(state.headings[:, 0] + torch.pi / 2)
        apart = torch.where(distance > COINCIDENT, gap / distance.clamp_min(COINCIDENT), sideways)
        push = apart * (first.radius + second.radius - distance).clamp_min(0)
        share = second.mass / (first.mass + second.mass)
        return shift_roots(state, torch.stack([push * share, push * (share - 1)], 1), world)
