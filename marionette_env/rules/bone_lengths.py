"""Bones keep their lengths."""

import copy
import math
from dataclasses import replace
from typing import Any

import torch

from marionette_env.kernels.formulas import dot, plus
from marionette_env.kernels.jit import helper
from marionette_env.rules.base import Rule
from marionette_env.state.geometry import EPSILON
from marionette_env.state.kernels import vector
from marionette_env.state.skeleton import Skeleton
from marionette_env.state.stage import Kernel, Offer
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

    def cpu_kernels(self, example: WorldState, world: World) -> dict[str, Offer]:
        return {"apply": [Kernel(_restore_lengths, {"ends": self.ends, "lengths": self.lengths})]}


@helper
def _restore_lengths(own: Any, frame: Any, world: Any) -> None:
    """Parents come first, so a joint's parent has been moved when its own turn comes."""
    old, new = frame.unruled.pose, frame.state.pose
    for bone in range(len(own.lengths)):
        child, parent = own.ends[bone, 0], own.ends[bone, 1]
        along = plus(vector(old[child]), vector(old[parent]), -1.0)
        scale = own.lengths[bone] / max(math.sqrt(dot(along, along)), EPSILON)
        new[child, 0], new[child, 1], new[child, 2] = plus(vector(new[parent]), along, scale)
