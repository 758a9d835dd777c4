"""Bones keep their lengths."""

import copy
from dataclasses import replace

import torch

from marionette_env.rules.base import Rule
from marionette_env.state.geometry import EPSILON
from marionette_env.state.skeleton import Skeleton
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World


class BoneLengthsRule(Rule):
    """Gives each bone its mean length in the world's starts, and keeps its direction.

    The joints beyond a bone move with its end. Links to the root, and weapons, are not bones.
    """

    name = "bone_lengths"
    ends: torch.Tensor  # (bones, 2): child and parent
    lengths: torch.Tensor
    carries: torch.Tensor  # (points, bones): 1 where the bone lies between the point and its root

    def prepare(self, world: World) -> Rule:
        ready = copy.copy(self)
        ready.ends = torch.cat(list(world.skeleton.bones.values()))
        ready.lengths = torch.cat([world.rest_lengths[body.name] for body in world.bodies])
        carries = torch.zeros(world.skeleton.point_count, len(ready.ends))
        on_host = Skeleton(world.bodies, torch.device("cpu")).bones.values()
        for bone, (child, parent) in enumerate(torch.cat(list(on_host)).tolist()):  # parents first
            carries[child] = carries[parent]
            carries[child, bone] = 1
        ready.carries = carries.to(world.device)
        return ready

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        bones = state.pose[:, self.ends[:, 0]] - state.pose[:, self.ends[:, 1]]
        stretch = self.lengths / bones.norm(dim=-1).clamp_min(EPSILON) - 1
        return replace(state, pose=state.pose + self.carries @ (bones * stretch[..., None]))
