"""Steps of an env, episode after episode."""

import hashlib
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from marionette_env.flat.source import Source
from marionette_env.flat.spaces import StoredBox

TORCH_TYPES = {"<f4": torch.float32, "<i8": torch.int64, "?": torch.bool}


def row_formats(source: Source) -> dict[str, tuple[str, tuple[int, ...]]]:
    """The NumPy type and the shape of one row of each tensor, in the order of a journal's row."""
    seen, action = ("<f4", (source.observation_size,)), source.action
    return {
        "observations": seen,
        "actions": ("<f4" if isinstance(action, StoredBox) else "<i8", action.value_shape),
        "rewards": ("<f4", ()),
        "next_observations": seen,
        **dict.fromkeys(("has_next", "terminated", "ends"), ("?", ())),
    }


@dataclass
class Transitions:
    """Each tensor has one row for each step."""

    observations: Tensor  # float32 (steps, columns)
    actions: Tensor  # with the space's shape: float32 for a Box, or else int64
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

    @property
    def times(self) -> Tensor:
        """The steps that came before each one in its episode."""
        rows = torch.arange(len(self), device=self.ends.device)
        return rows - (rows * self.begins).cummax(0).values

    def returns(self) -> Tensor:
        """``(episodes,)``"""
        return self.episodes.bincount(self.rewards.double())

    def mean_return(self, time_limit: int) -> float:
        """Of the episodes that were played to their end, or of all if none was."""
        returns, lengths = self.returns(), self.episodes.bincount()
        is_whole = self.terminated[self.ends] | (lengths >= time_limit)
        # An episode that outlasts the limit is worth as much as its steps within one.
        returns = returns * (time_limit / lengths).clamp(max=1)
        return float((returns[is_whole] if is_whole.any() else returns).mean())

    def episode_hashes(self) -> list[bytes]:
        columns = [each.numpy() for each in (self.observations, self.actions, self.rewards)]
        bounds = [0, *(self.ends.nonzero()[:, 0] + 1).tolist()]
        return [
            b"".join(hashlib.blake2b(x[first:end].data, digest_size=8).digest() for x in columns)
            for first, end in pairwise(bounds)
        ]

    def fault(self, source: Source) -> str | None:
        """What keeps them from being steps of ``source``, if anything does."""
        action, steps = source.action, max(self.rewards.numel(), 1)
        for name, (dtype, shape) in row_formats(source).items():
            values, wanted = getattr(self, name), (steps, *shape)
            if values.shape != wanted or values.dtype != TORCH_TYPES[dtype]:
                return f"{name} has shape {tuple(values.shape)}, and {wanted} is needed"
            if len(rows := (~values.isfinite()).nonzero()):
                return f"{name} has NaN or infinity in row {int(rows[0, 0])}"
        if not isinstance(action, StoredBox):
            low, high = map(torch.tensor, action.bounds())
            unknown = (self.actions < low) | (self.actions > high)
            if len(rows := unknown.nonzero()):
                return f"actions has one outside {action.space()} in row {int(rows[0, 0])}"
        return None
