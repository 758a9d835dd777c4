"""Bodies do not pass through the ground or walk up cliffs."""

import math
from dataclasses import dataclass, replace
from typing import Any

import torch

from marionette_env.checks import real_number
from marionette_env.kernels.jit import helper, variable
from marionette_env.kernels.lanes import LANES, larger, largest, spread
from marionette_env.rules.base import Rule, shift_roots
from marionette_env.state.geometry import EPSILON, horizontal, with_height
from marionette_env.state.kernels import f32, facing
from marionette_env.state.stage import Kernel, Offer
from marionette_env.state.world_state import WorldState
from marionette_env.terrain.kernels import ground_of, height, heights_under, shift_root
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

    def cpu_kernels(self, example: WorldState, world: World) -> dict[str, Offer]:
        return {"apply": [Kernel(_refuse_climb, {"max_slope": float(self.max_slope)}), LIFT]}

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


@helper
def _refuse_climb(own: Any, frame: Any, world: Any) -> None:
    ground, cell = ground_of(frame.state, world), world.cell_size
    for body in range(world.body_count):
        root, earlier = frame.state.roots[body], frame.previous.roots[body]
        x, z, half = root[0], root[2], cell * f32(0.5)
        up_x = (height(ground, x + half, z) - height(ground, x - half, z)) / cell
        up_z = (height(ground, x, z + half) - height(ground, x, z - half)) / cell
        slope = math.sqrt(up_x * up_x + up_z * up_z)
        climb = ((x - earlier[0]) * up_x + (z - earlier[2]) * up_z) / max(slope, EPSILON) ** 2
        if slope > own.max_slope and climb > 0:
            shift_root(ground, root, -up_x * climb, -up_z * climb)


@helper
def _lift(own: Any, frame: Any, world: Any) -> None:
    ground = ground_of(frame.state, world)
    for index in range(world.body_count):
        body, rig = frame.state[index], world.rigs[index]
        root, joints = body.roots, frame.state.pose[rig.first_point : rig.last_joint]
        turn, needed = facing(body.headings), spread(max(root[1], height(ground, root[0], root[2])))
        for first in range(1, len(joints), LANES):
            under, above_root = heights_under(ground, root, turn, joints, first, variable(1))
            needed = larger(under - above_root, needed)
        root[1] = largest(needed)


LIFT = Kernel(_lift)
