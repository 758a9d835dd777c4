"""Gathers the frames of a batch into episodes."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marionette_env.data.episode import NO_COMMAND, Episode
from marionette_env.data.labels import label_frames
from marionette_env.state.rows import map_tensors, to_device
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

INITIAL_CAPACITY = 1280  # frames per row; it doubles when an episode is longer


class Recorder:
    """A frame hook that keeps each row's frames, on the CPU, from ``start`` on."""

    def __init__(self, start: WorldState, world: World) -> None:
        self.world = world.to(torch.device("cpu"))
        self.lengths = torch.ones(start.rows, dtype=torch.long)
        self.capacity = 1
        first = self._frame(start, torch.full((start.rows,), NO_COMMAND), torch.zeros(start.rows))
        self.buffers = map_tensors(lambda tensor: tensor[:, None], first)
        self._grow(INITIAL_CAPACITY)

    def __call__(self, state: WorldState, commands: Tensor, rewards: Tensor, plays: Tensor) -> None:
        if self.lengths.max() == self.capacity:
            self._grow(2 * self.capacity)
        rows = plays.cpu().nonzero()[:, 0]
        slots = (rows, self.lengths[rows])
        frame = self._frame(state, commands, rewards)
        map_tensors(lambda buffer, new: buffer.index_put_(slots, new[rows]), self.buffers, frame)
        self.lengths[rows] += 1

    def episode(self, row: int, info: dict[str, Any]) -> Episode:
        kept = map_tensors(lambda buffer: buffer[row, : self.lengths[row]].clone(), self.buffers)
        return Episode(**kept, labels=label_frames(kept["frames"], self.world), info=info)

    def _grow(self, capacity: int) -> None:
        def grown(buffer: Tensor) -> Tensor:
            larger = buffer.new_empty(len(buffer), capacity, *buffer.shape[2:])
            larger[:, : self.capacity] = buffer
            return larger

        self.buffers, self.capacity = map_tensors(grown, self.buffers), capacity

    @staticmethod
    def _frame(state: WorldState, commands: Tensor, rewards: Tensor) -> dict[str, Any]:
        frame = {
            "frames": replace(state, memory={}, canvas={}),
            "commands": commands,
            "rewards": rewards,
        }
        return to_device(frame, "cpu")
