"""Recordings as clips of features, kept on disk so that they may exceed memory."""

from collections.abc import Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from marionette_env import writing
from marionette_env.data import Recording
from marionette_env.dynamics import vitals
from marionette_env.dynamics.features import Encoder, Features, body_reaches
from marionette_env.fitting.mirror import Mirror
from marionette_env.fitting.process_group import ProcessGroup
from marionette_env.fitting.variants import AS_RECORDED, Variant, variants_of
from marionette_env.progress import progress_bar
from marionette_env.state.world_state import NO_MOVE

VALIDATION_STRIDE = 25  # one episode in so many is held out
LEAST_FOR_VALIDATION = 12  # episodes; of fewer, none can be spared
HELD_OUT_SHARE = 0.1  # of the frames, in their place


@dataclass
class Clips:
    """A training batch. Each tensor is ``(clips, frames, ...)``."""

    features: Features
    move: Tensor  # int64 per body: its move
    phase: Tensor  # int64 per body: frames since that move began
    free: Tensor  # bool per body: it chooses its own token for the next frame
    real: Tensor  # bool: False where a short episode was padded with its last frame
    vitals: Tensor  # (..., bodies, 3): shares of health and stamina, and whether the move has hit
    posed: Tensor  # bool per body: False where only its root's motion is true


class ClipDataset:
    """Encodes every episode once into memory-mapped files in ``scratch``.

    Each process of the ``group`` encodes a shard of the episodes, and reads from all shards.
    With ``varied``, it also holds the variants that suit the world, as the split "varied".
    With ``mirrored``, those are the episodes' mirror images.
    """

    def __init__(
        self,
        recordings: Sequence[Recording],
        scratch: Path,
        sees_other: bool,
        varied: bool,
        group: ProcessGroup,
        mirrored: bool = False,
    ) -> None:
        self.reaches, self.sees_other = body_reaches(recordings[0].world), sees_other
        counts = [count for each in recordings for count in each.frame_counts()]
        self.recorded_frames, variants = sum(counts), [AS_RECORDED]
        self.mirrors = {each.world: Mirror(each.world) for each in recordings if mirrored}
        if mirrored:
            variants = [AS_RECORDED, Variant(mirrored=True)]
        elif varied:
            variants = min((variants_of(each.world, sum(counts)) for each in recordings), key=len)
        self.lengths = np.array([each.length(n) for each in variants for n in counts], dtype=int)
        if not (self.lengths > 1).any():
            raise ValueError(
                "The recordings hold no episodes. Record some with `marionette record`."
            )
        self.owners = np.arange(len(self.lengths)) % group.size
        self.starts, sizes = np.zeros_like(self.lengths), []
        for rank in range(min(group.size, len(self.lengths))):
            lengths = self.lengths[rank :: group.size]
            self.starts[rank :: group.size] = np.cumsum(lengths) - lengths
            sizes.append(int(lengths.sum()))
        episodes = [
            (each, index, variant)
            for variant in variants
            for each in recordings
            for index in range(len(each))
        ]
        example = self._encode(*episodes[0])

        def shard(rank: int) -> dict[str, np.memmap]:
            return {
                name: np.memmap(
                    scratch / f"{name}-{rank}",
                    each.dtype,
                    "r",
                    shape=(sizes[rank], *each.shape[1:]),
                )
                for name, each in example.items()
            }

        size = sum(sizes) * sum(each[0].nbytes for each in example.values())
        writing.check_room(scratch, size, "The encoded recordings")
        group.agree()
        # Written as plain files: on a full disk, writing into a mapped one kills the process.
        with ExitStack() as closing:
            files = {
                name: closing.enter_context((scratch / f"{name}-{group.rank}").open("wb"))
                for name in example
            }
            for episode in progress_bar(episodes[group.rows], "encode", unit="episode"):
                for name, column in self._encode(*episode).items():
                    files[name].write(column.tobytes())
        group.agree()
        self.shards = [shard(rank) for rank in range(len(sizes))]

        numbers, transitions = np.arange(len(self.lengths)), (self.lengths - 1).clip(0)
        held_out = numbers % len(counts) % VALIDATION_STRIDE == 1
        if len(counts) < LEAST_FOR_VALIDATION or not (
            transitions[held_out].any() and transitions[~held_out].any()
        ):
            held_out[:] = False
        recorded = transitions * (numbers < len(counts))
        # The last part of a fit keeps to the recorded takes, and to as many ways back from them.
        turns_back = np.repeat([variant.turns_back for variant in variants], len(counts))
        plain = recorded + transitions * turns_back * len(counts) / max(turns_back.sum(), 1)
        self.weights = {"varied": transitions * ~held_out, "train": plain * ~held_out}
        if held_out.any():
            self.weights["validation"] = recorded * held_out

    def hold_out_frames(self) -> None:
        """Where no episode could be spared: the end of the longest, as an episode of its own.

        For a dataset with no variants.
        """
        longest = self.lengths.argmax()
        count = min(int(HELD_OUT_SHARE * self.recorded_frames), self.lengths[longest] // 2)
        if count < 2:
            return
        self.lengths[longest] -= count
        self.owners = np.append(self.owners, self.owners[longest])
        self.starts = np.append(self.starts, self.starts[longest] + self.lengths[longest])
        self.lengths = np.append(self.lengths, count)
        held_out = np.arange(len(self.lengths)) == len(self.lengths) - 1
        self.weights = {"train": (self.lengths - 1) * ~held_out, "validation": 1.0 * held_out}

    def sample(
        self,
        rng: np.random.Generator,
        clips: int,
        frames: int,
        split: str = "train",
        rows: slice = slice(None),
    ) -> Clips:
        """Draws ``clips``, and reads only their ``rows``."""
        weights = self.weights[split]
        episodes = rng.choice(len(weights), size=clips, p=weights / weights.sum())
        lengths = self.lengths[episodes]
        # Drawn past both ends and then clamped, so first and last frames get their share.
        first = rng.integers(-frames // 2, lengths).clip(0, (lengths - frames).clip(0))
        episodes, lengths, offsets = (
            episodes[rows],
            lengths[rows],
            first[rows, None] + np.arange(frames),
        )
        index = self.starts[episodes, None] + np.minimum(offsets, lengths[:, None] - 1)
        read, owners = {}, self.owners[episodes]
        for name, example in self.shards[0].items():
            values = np.empty((*index.shape, *example.shape[1:]), example.dtype)
            for rank in np.unique(owners):
                values[owners == rank] = np.asarray(self.shards[rank][name])[index[owners == rank]]
            read[name] = torch.from_numpy(values)
        return Clips(
            move=read.pop("move").long(),
            phase=read.pop("phase").long(),
            free=read.pop("free"),
            real=torch.from_numpy(offsets < lengths[:, None]),
            vitals=read.pop("vitals"),
            posed=read.pop("posed"),
            features=Features(**{name: values.float() for name, values in read.items()}),
        )

    def _encode(self, recording: Recording, index: int, variant: Variant) -> dict[str, np.ndarray]:
        frames, world = recording[index].frames, recording.world
        if variant.mirrored and (mirror := self.mirrors.get(world)):
            frames, world = mirror.of(frames), mirror.world
            posed = mirror.shows_pose(frames.ledger.move)
        else:
            frames = variant.of(frames, world)
            posed = torch.ones_like(frames.ledger.landed)
        ledger, moves = frames.ledger, world.moves
        free = (moves.frames_left(ledger) == 0) & (ledger.interrupt == NO_MOVE)
        features = Encoder(world, self.reaches, self.sees_other).encode(frames)
        columns = {name: values.half() for name, values in vars(features).items()}
        columns |= {"move": ledger.move.int(), "phase": ledger.phase.int(), "free": free}
        columns |= {"vitals": vitals.read(ledger, moves), "posed": posed}
        return {name: values.numpy() for name, values in columns.items()}
