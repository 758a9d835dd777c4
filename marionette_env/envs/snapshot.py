"""Exact copies of episodes in progress."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from marionette_env import storage
from marionette_env.flat.state import FlatState
from marionette_env.state.rows import named_tensors, take_rows
from marionette_env.state.world_state import WorldState


@dataclass
class Snapshot:
    """A copy of some envs of a batch, with their noise counters, history and rule state.

    ``state`` shares no memory with the env, and may be edited before it is restored.
    """

    state: Any  # a WorldState, or a FlatState
    world_hash: str  # it restores only in a world with this hash
    dynamics: str  # "learned", "game", or the name of your class
    split: str = "train"  # "train" or "test"

    def __len__(self) -> int:
        return self.state.rows

    def __getitem__(self, rows: Any) -> "Snapshot":
        """A copy of the envs chosen by an index, a slice, a list or a mask."""
        chosen = torch.arange(len(self), device=self.state.device)[rows].reshape(-1)
        return replace(self, state=take_rows(self.state, chosen))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write one safetensors file."""
        header = {"world_hash": self.world_hash, "dynamics": self.dynamics, "split": self.split}
        storage.write_tensors(Path(path), "snapshot", named_tensors(self.state), header)

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> "Snapshot":
        """Read a file that ``save`` wrote."""
        tensors, header = storage.read_tensors(Path(path), "snapshot")
        try:
            kind = FlatState if "observation" in tensors else WorldState
            return cls(kind.from_tensors(tensors), **header)
        except TypeError as error:
            raise ValueError(f"{path} is damaged ({error}). Save the snapshot again.") from None
