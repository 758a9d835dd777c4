"""One recorded episode, and its layout in a file."""

from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from marionette_env.state.rows import named_tensors, pop_branch
from marionette_env.state.skeleton import Skeleton
from marionette_env.state.world_state import WorldState

NO_COMMAND = -1
FOOTAGE = "footage."


@dataclass
class Episode:
    """Every tensor has one row per frame. Frame 0 is the start; the command and the reward of any
    later frame are those of the transition that led to it."""

    frames: WorldState  # without the dynamics' memory
    commands: Tensor
    rewards: Tensor
    labels: dict[str, Tensor]  # bool (frames, bodies)
    info: dict[str, Any]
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
