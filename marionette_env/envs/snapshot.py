"""Exact copies of episodes in progress."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch

from marionette_env import storage
from marionette_env.engine.protocol import Engine, State
from marionette_env.flat.state import FlatState
from marionette_env.state.trees import named_tensors, take_rows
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


def adopt(snapshot: Snapshot, engine: Engine[State], rows: int | None = None) -> State:
    """The state of ``snapshot``, checked and fitted to ``engine``, to fill ``rows`` rows."""
    if not isinstance(snapshot, Snapshot):
        raise ValueError(f"Expected a Snapshot from get_state(), got {type(snapshot).__name__}.")
    world_hash, dynamics, split = engine.identity
    if (snapshot.world_hash, snapshot.dynamics) != (world_hash, dynamics):
        raise ValueError(
            f"The snapshot is of world {snapshot.world_hash:.12} with dynamics="
            f"{snapshot.dynamics!r}, but this env has world {world_hash:.12} with dynamics="
            f"{dynamics!r}. Restore it in an env made like the one it came from."
        )
    if snapshot.split != split:
        raise ValueError(
            f"The snapshot is of the {snapshot.split} split, whose terrain is not this env's. "
            f"Restore it in an env made with split={snapshot.split!r}."
        )
    if rows is not None and len(snapshot) not in (1, rows):
        raise ValueError(
            f"The snapshot has {len(snapshot)} envs, but {rows} are to be set. Pass rows= of "
            "the same length, or index the snapshot: a snapshot of one env fills any number."
        )
    return engine.adopt(snapshot.state)
