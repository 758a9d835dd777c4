"""Steps of an env, episode after episode."""

from dataclasses import dataclass

import torch
from torch import Tensor

from marionette_env.flat.source import Source, StoredDiscrete

TORCH_TYPES = {"<f4": torch.float32, "<i8": torch.int64, "?": torch.bool}


def layout(source: Source) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The NumPy type and the shape of one row of each tensor, in the order of a journal's row."""
    seen, action = ("<f4", source.observation.shape), source.action
    return {
        "observations": seen,
        "actions": ("<i8", ()) if isinstance(action, StoredDiscrete) else ("<f4", action.shape),
        "rewards": ("<f4", ()),
        "next_observations": seen,
        **dict.fromkeys(("has_next", "terminated", "ends"), ("?", ())),
    }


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

    def between(self, first: int, end: int) -> "Transitions":
        """Those steps, without a copy."""
        return Transitions(**{name: values[first:end] for name, values in vars(self).items()})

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
        action, steps = source.action, max(self.rewards.numel(), 1)
        for name, (dtype, shape) in layout(source).items():
            values, wanted = getattr(self, name), (steps, *shape)
            if values.shape != wanted or values.dtype != TORCH_TYPES[dtype]:
                return f"{name} has shape {tuple(values.shape)}, and {wanted} is needed"
            if len(rows := (~values.isfinite()).nonzero()):
                return f"{name} has NaN or infinity in row {int(rows[0, 0])}"
        if isinstance(action, StoredDiscrete):
            unknown = (self.actions < action.start) | (self.actions >= action.start + action.n)
            if len(rows := unknown.nonzero()):
                return f"actions has one outside {action.space()} in row {int(rows[0, 0])}"
        return None
