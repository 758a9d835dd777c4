"""One recorded episode, and its layout in a file."""

from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from marionette_env.state.skeleton import Skeleton
from marionette_env.state.trees import named_tensors, pop_branch
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

NO_COMMAND = -1
FOOTAGE = "footage."
TYPE_NAMES = {
    torch.float32: "F32",
    torch.int64: "I64",
    torch.bool: "BOOL",
}  # as safetensors has them


@dataclass
class Episode:
    """Every tensor has one row per frame. Frame 0 is the start; the command and the reward of any
    later frame are those of the transition that led to it."""

    frames: WorldState  # without the dynamics' memory
    commands: Tensor  # the actions; -1 at frame 0
    rewards: Tensor  # of each frame
    labels: dict[str, Tensor]  # bool (frames, bodies)
    info: dict[str, Any]  # the file's header: the dynamics, task, rules and outcome
    # Imported pictures: `picture`, and with a recorded camera, `camera` and `lift`.
    footage: dict[str, Tensor] = field(default_factory=dict)

    def __len__(self) -> int:
        return len(self.commands)

    @property
    def tokens(self) -> Tensor:
        """Each body's move, ``(frames, bodies)``."""
        return self.frames.ledger.move

    def to_tensors(self, skeleton: Skeleton) -> dict[str, Tensor]:
        tensors = named_tensors(self.frames) | named_tensors(self.labels, "labels.")
        tensors |= named_tensors(self.footage, FOOTAGE)
        explicit = skeleton.explicit_state(tensors.pop("pose"), tensors.pop("headings"))
        return tensors | {"state": explicit, "commands": self.commands, "rewards": self.rewards}

    @classmethod
    def from_tensors(
        cls, tensors: dict[str, Tensor], info: dict[str, Any], skeleton: Skeleton
    ) -> "Episode":
        rest = dict(tensors)
        labels, footage = pop_branch(rest, "labels."), pop_branch(rest, FOOTAGE)
        commands, rewards = rest.pop("commands"), rest.pop("rewards")
        rest["pose"], rest["headings"] = skeleton.split_explicit_state(rest.pop("state"))
        return cls(WorldState.from_tensors(rest), commands, rewards, labels, info, footage)


@lru_cache(maxsize=4)
def frame_layout(world: World) -> dict[str, tuple]:
    """The type and shape in one frame of each tensor that every episode's file has."""
    bodies, points = len(world.bodies), world.skeleton.point_count
    ledger = named_tensors(world.moves.fresh_ledger(1), "ledger.")
    return {
        **{name: (TYPE_NAMES[each.dtype], *each.shape[1:]) for name, each in ledger.items()},
        **dict.fromkeys(("commands", "terrain", "look", "seed", "episode", "frame"), ("I64",)),
        **dict.fromkeys(("rewards", "camera_yaw"), ("F32",)),
        **dict.fromkeys(("roots", "repair"), ("F32", bodies, 3)),
        "turns": ("F32", bodies),
        "state": ("F32", 3 * points + 6 * bodies),
        "ended": ("BOOL",),
    }
