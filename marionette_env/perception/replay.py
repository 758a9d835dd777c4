"""The latest frames of a batch of envs, to be learned from many times."""

import math

import torch
from torch import Tensor


class FrameReplay:
    """Keeps about ``size`` frames, each once, and stacks them as ``VecFrameStack`` does.

    ``shape`` is that of a stack, ``(planes, height, width)``.
    """

    def __init__(self, size: int, envs: int, shape: tuple[int, ...]) -> None:
        self.envs, self.stack, self.added = envs, shape[0] // 3, 0
        self.slots = envs * (math.ceil(size / envs) + self.stack - 1)
        # The frame after the last is black, for the time before an episode.
        self.frames = torch.empty(self.slots + 1, 3, *shape[1:], dtype=torch.uint8)
        self.frames[-1] = 0
        self.ages = torch.zeros(self.slots, dtype=torch.long)  # steps since each episode began
        self.values: dict[str, Tensor] = {}

    def __len__(self) -> int:
        """The frames whose whole stack is still there."""
        return min(self.added, self.slots - self.envs * (self.stack - 1))

    def add(self, frames: Tensor, starts: Tensor, **values: Tensor) -> None:
        """Each env's newest frame ``(envs, 3, height, width)``, whether it ``starts`` an episode,
        and what is known of it."""
        at = (self.added + torch.arange(self.envs)) % self.slots
        self.ages[at] = (self.ages[at - self.envs] + 1) * ~starts * bool(self.added)
        self.frames[int(at[0]) : int(at[0]) + self.envs] = frames
        for name, value in values.items():
            if name not in self.values:
                self.values[name] = torch.empty(self.slots, *value.shape[1:], dtype=value.dtype)
            self.values[name][at] = value.cpu()
        self.added += self.envs

    def kept(self) -> Tensor:
        """The places of the frames that can be drawn, oldest first."""
        return torch.arange(self.added - len(self), self.added) % self.slots

    def take(self, places: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        """Their stacks, uint8 ``(len(places), planes, height, width)``, and their values."""
        back = torch.arange(self.stack - 1, -1, -1)
        earlier = (places[:, None] - self.envs * back) % self.slots
        chosen = earlier.where(back <= self.ages[places, None], self.slots)
        stacks = self.frames.index_select(0, chosen.flatten())
        values = {name: each[places] for name, each in self.values.items()}
        return stacks.view(len(places), -1, *stacks.shape[2:]), values
