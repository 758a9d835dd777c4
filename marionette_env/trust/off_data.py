"""Counts the steps in which a policy, in the model, is where the data never was."""

from typing import Any

import torch
from torch import Tensor

from marionette_env.envs.watcher import Watcher
from marionette_env.flat import FlatWorld

MARGIN = 0.05  # of a column's range in the data


class OffData(Watcher):
    def __init__(self, world: FlatWorld) -> None:
        (low, high), margin = world.model.observed_range, MARGIN * world.model.spans()
        self.low, self.high, self.names = low - margin, high + margin, world.columns
        self.steps, self.off, self.outside = 0, 0, torch.zeros(len(low), device=low.device)

    def frame(self, state: Any, commands: Tensor, rewards: Tensor, plays: Tensor) -> None:
        seen = state.observation[plays]
        outside = (seen < self.low) | (seen > self.high)
        self.off += int((outside.any(1) | (state.uncertainty[plays] > 1)).sum())
        self.steps, self.outside = self.steps + len(seen), self.outside + outside.sum(0)

    @property
    def rate(self) -> float:
        return self.off / max(self.steps, 1)

    @property
    def column(self) -> str | None:
        """The one that is outside its range most often, if that explains much."""
        is_cause = self.outside.max() > self.off / 4
        return self.names[int(self.outside.argmax())] if is_cause else None
