"""Gathers the frames of a batch into episodes."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marionette_env.data.episode import NO_COMMAND, Episode
from marionette_env.data.labels import label_frames
from marionette_env.state.trees import named_tensors
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

INITIAL_CAPACITY = 1280  # frames per row; it doubles when an episode is longer


class Recorder:
    """A frame hook that keeps frames on the CPU, from ``start`` on.

    It keeps ``rows`` of the batch, or all, and its methods number them from 0.
    """

    def __init__(self, start: WorldState, world: World, rows: Tensor | None = None) -> None:
        self.world = world.to(torch.device("cpu"))
        self.rows = torch.arange(start.rows, device=start.device) if rows is None else rows
        self.lengths, self.first_frames = torch.zeros(2, len(self.rows), dtype=torch.long)
        self.capacity = INITIAL_CAPACITY
        self.buffers: dict[str, Tensor] = {}
        self.restart(start, torch.ones_like(start.ended))

    def restart(self, state: WorldState, mask: Tensor) -> None:
        """Begin new episodes at ``state``, in the batch's rows where ``mask`` is set."""
        chosen = mask[self.rows].cpu()
        self.first_frames[chosen] = state.frame[self.rows].cpu()[chosen]
        self(state, torch.full_like(state.frame, NO_COMMAND), torch.zeros_like(mask).float(), mask)

    def __call__(self, state: WorldState, commands: Tensor, rewards: Tensor, plays: Tensor) -> None:
        kept = plays[self.rows].nonzero()[:, 0]
        rows, kept = self.rows[kept], kept.cpu()
        slots = state.frame[rows].cpu() - self.first_frames[kept]
        while (slots >= self.capacity).any():
            self.buffers = {
                name: torch.cat([buffer, torch.empty_like(buffer)], 1)
                for name, buffer in self.buffers.items()
            }
            self.capacity *= 2
        frame = named_tensors(replace(state, memory={}, canvas={}))
        frame |= {"commands": commands, "rewards": rewards}
        for name, values in frame.items():
            shape, kept_as = (
                (len(self.rows), self.capacity, *values.shape[1:]),
                self.buffers.get(name),
            )
            if kept_as is not None and (kept_as.shape, kept_as.dtype) == (shape, values.dtype):
                continue
            is_late = (
                self.lengths.any()
            )  # the fact of a rule added or replaced since, zero until now
            make = torch.zeros if is_late else torch.empty
            self.buffers[name] = make(shape, dtype=values.dtype)
        for name, buffer in self.buffers.items():
            buffer[kept, slots] = frame[name][rows].cpu() if name in frame else 0
        self.lengths[kept] = slots + 1

    def episode(self, row: int, info: dict[str, Any]) -> Episode:
        kept = {name: each[row, : self.lengths[row]].clone() for name, each in self.buffers.items()}
        commands, rewards = kept.pop("commands"), kept.pop("rewards")
        frames = WorldState.from_tensors(kept)
        return Episode(frames, commands, rewards, label_frames(frames, self.world), info)
