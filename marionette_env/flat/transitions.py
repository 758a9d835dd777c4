"""Steps of an env, episode after episode."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor

from marionette_env.flat.source import Source, StoredDiscrete
from marionette_env.state.rows import map_tensors


@dataclass
class Transitions:
    """Each tensor has one row for each step."""

    observations: Tensor  # float32 (steps, size)
    actions: Tensor  # float32 with the Box's shape, or int64 for a Discrete
    rewards: Tensor
    next_observations: Tensor
    has_next: Tensor  # bool: False where a log lacks the observation after a termination
    terminated: Tensor  # bool
    ends: Tensor  # bool: the last step of its episode, whatever ended that

    def __len__(self) -> int:
        return len(self.rewards)

    @classmethod
    def joined(cls, parts: Sequence["Transitions"]) -> "Transitions":
        return map_tensors(lambda *each: torch.cat(each), *parts)

    @property
    def begins(self) -> Tensor:
        """Bool: the first step of its episode."""
        return torch.cat([self.ends.new_ones(1), self.ends[:-1]])

    @property
    def episodes(self) -> Tensor:
        """The index of each step's episode."""
        return self.begins.cumsum(0) - 1

    def returns(self) -> Tensor:
        """``(episodes,)``"""
        return self.episodes.bincount(self.rewards.double())

    def fault(self, source: Source) -> str | None:
        """What keeps them from being steps of ``source``, if anything does."""
        action, steps = source.action, self.rewards.numel()
        seen = torch.float32, (steps, source.observation_size)
        is_discrete = isinstance(action, StoredDiscrete)
        wanted = dict.fromkeys(vars(self), (torch.bool, (steps,))) | {
            "observations": seen,
            "next_observations": seen,
            "rewards": (torch.float32, (steps,)),
            "actions": (
                torch.int64 if is_discrete else torch.float32,
                (steps, *getattr(action, "shape", ())),
            ),
        }
        for name, values in vars(self).items():
            if (values.dtype, values.shape) != wanted[name]:
                return f"{name} has shape {tuple(values.shape)}, and {wanted[name][1]} is needed"
            if len(rows := (~values.isfinite()).nonzero()):
                return f"{name} has NaN or infinity in row {int(rows[0, 0])}"
        if isinstance(action, StoredDiscrete):
            unknown = (self.actions < action.start) | (self.actions >= action.start + action.n)
            if len(rows := unknown.nonzero()):
                return f"actions has one outside {action.space()} in row {int(rows[0, 0])}"
        return None
