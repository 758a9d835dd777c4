"""Bodies do not pass through the ground or walk up cliffs."""

import math
from dataclasses import dataclass, replace

import torch

from marionette_env.checks import real_number
from marionette_env.rules.base import Rule, shift_roots
from marionette_env.state.geometry import EPSILON, horizontal, with_height
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World


@dataclass(frozen=True)
class TerrainColliderRule(Rule):
    """Slides a body along ground steeper than ``max_slope`` (rise over run) instead of up it, then
    lifts it until its lowest joint clears the ground.

    It never pulls a body down, so jumps stay intact. A weapon moves along but lifts nothing.
    """

    max_slope: float = 1.0
    name = "terrain_collider"

    def __post_init__(self) -> None:
        real_number("max_slope", self.max_slope, 0.01, math.inf)

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        return lift(self._refuse_climb(state, previous, world), world)

    def _refuse_climb(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        xz = horizontal(state.roots)
        gradient = world.terrain.gradient(state.terrain, xz)
        slope = gradient.norm(dim=-1, keepdim=True)
        uphill = gradient / slope.clamp_min(EPSILON)
        climb = ((xz - horizontal(previous.roots)) * uphill).sum(-1, keepdim=True).clamp_min(0)
        return shift_roots(state, -uphill * climb * (slope > self.max_slope), world)


def lift(state: WorldState, world: World) -> WorldState:
    """Raise each body until its lowest joint is on or above the ground."""
    points = world.skeleton.world_points(state)
    depth = world.terrain.height(state.terrain, horizontal(points)) - points[..., 1]
    deepest = [depth[:, world.skeleton.groups[body.name]].amax(1) for body in world.bodies]
    rise = torch.stack(deepest, 1).clamp_min(0)
    raised = with_height(horizontal(state.roots), state.roots[..., 1] + rise)
    return replace(state, roots=raised)
