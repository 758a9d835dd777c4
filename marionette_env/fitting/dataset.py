"""Recordings as clips of features, kept on disk so that they may exceed memory."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from marionette_env.data import Recording
from marionette_env.dynamics.features import Encoder, Features
from marionette_env.state.geometry import horizontal
from marionette_env.state.world_state import NO_MOVE
from marionette_env.worlds.world import World

VALIDATION_STRIDE = 25  # one episode in so many is held out


@dataclass
class Clips:
    """``(clips, frames, ...)``."""

    features: Features
    move: Tensor
    phase: Tensor
    free: Tensor  # bool per body: it chooses its own token for the next frame
    real: Tensor  # bool: False where a short episode was padded with its last frame


def body_reaches(world: World) -> tuple[float, ...]:
    """How far each body extends from its root along the ground, in metres."""
    extent = horizontal(world.skeleton.offsets(world.starts.pose)).norm(dim=-1).mean(0)
    return tuple(round(max(float(extent[at].max()), 0.25), 2) for at in world.skeleton.point_slices)


class ClipDataset:
    """Encodes every episode once into memory-mapped files in ``scratch``."""

    def __init__(
        self, recordings: Sequence[Recording], scratch: Path, sees_other: bool = True
    ) -> None:
        self.reaches, self.sees_other = body_reaches(recordings[0].world), sees_other
        self.lengths = np.array([n for each in recordings for n in each.frame_counts()], dtype=int)
        if not (self.lengths > 1).any():
            raise ValueError(
                "The recordings hold no episodes. Record some with `marionette record`."
            )
        self.starts = np.cumsum(self.lengths) - self.lengths
        self.arrays: dict[str, np.ndarray] = {}
        encoded = (columns for each in recordings for columns in self._encode(each))
        progress = tqdm(encoded, "encode", len(self.lengths), unit="episode", leave=False, delay=1)
        for start, columns in zip(self.starts, progress, strict=True):
            for name, column in columns.items():
                if name not in self.arrays:
                    shape = (int(self.lengths.sum()), *column.shape[1:])
                    self.arrays[name] = np.memmap(scratch / name, column.dtype, "w+", shape=shape)
                self.arrays[name][start : start + len(column)] = column

        held_out = np.arange(len(self.lengths)) % VALIDATION_STRIDE == 1
        transitions = (self.lengths - 1).clip(0)
        self.weights = {"train": transitions * ~held_out, "validation": transitions * held_out}
        if not all(weights.any() for weights in self.weights.values()):  # too few to hold one out
            self.weights = dict.fromkeys(self.weights, transitions)

    def sample(
        self, rng: np.random.Generator, clips: int, frames: int, split: str = "train"
    ) -> Clips:
        weights = self.weights[split]
        episodes = rng.choice(len(weights), size=clips, p=weights / weights.sum())
        lengths = self.lengths[episodes]
        # Drawn past both ends and then clamped, so first and last frames get their share.
        first = rng.integers(-frames // 2, lengths).clip(0, (lengths - frames).clip(0))
        offsets = first[:, None] + np.arange(frames)
        index = self.starts[episodes, None] + np.minimum(offsets, lengths[:, None] - 1)
        read = {name: torch.from_numpy(np.asarray(a)[index]) for name, a in self.arrays.items()}
        return Clips(
            move=read.pop("move").long(),
            phase=read.pop("phase").long(),
            free=read.pop("free"),
            real=torch.from_numpy(offsets < lengths[:, None]),
            features=Features(**{name: values.float() for name, values in read.items()}),
        )

    def _encode(self, recording: Recording) -> Iterator[dict[str, np.ndarray]]:
        encoder = Encoder(recording.world, self.reaches, self.sees_other)
        moves = recording.world.moves
        for episode in recording:
            ledger = episode.frames.ledger
            free = (moves.frames_left(ledger) == 0) & (ledger.interrupt == NO_MOVE)
            features = vars(encoder.encode(episode.frames))
            columns = {name: values.half() for name, values in features.items()}
            columns |= {"move": ledger.move.int(), "phase": ledger.phase.int(), "free": free}
            yield {name: values.numpy() for name, values in columns.items()}
