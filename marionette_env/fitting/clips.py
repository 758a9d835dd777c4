"""Training batches from recordings, for a model of your own."""

import math
import os
import tempfile
import weakref
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marionette_env import writing
from marionette_env.checks import one_of, whole_number
from marionette_env.data import Recording
from marionette_env.dynamics import Encoder
from marionette_env.engine.rendering import Renderer
from marionette_env.engine.settings import Settings
from marionette_env.fitting.dataset import VALIDATION_STRIDE, ClipDataset, Clips
from marionette_env.fitting.ordering import arranged
from marionette_env.fitting.process_group import ProcessGroup
from marionette_env.isolation import isolated
from marionette_env.metrics.rollouts import Endless
from marionette_env.progress import progress_bar
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.trees import take_rows

MAX_BATCH_FRAMES = 2**21
MAX_BATCH_PICTURES = 2**17  # 1.6 GB
MAX_VIDEO_HOURS = 200


@isolated
class TrainingClips:
    """Draws clips of consecutive frames, none of which spans two episodes.

    The recordings are encoded once into temporary files, so they may exceed memory. ``encoder``
    gives the same features of a live state, and turns predicted motion into a ``Motion``'s fields.
    """

    def __init__(self, *recordings: Recording | str | os.PathLike[str], seed: int = 0) -> None:
        matched = _opened(self, recordings)
        self.world, self._rng = matched[0].world, np.random.default_rng(seed)
        self._dataset = ClipDataset(
            matched, _scratch_of(self), sees_other=True, varied=False, group=ProcessGroup()
        )
        if "validation" not in self._dataset.weights:
            self._dataset.hold_out_frames()
        self.encoder = Encoder(self.world, self._dataset.reaches)

    def sample(self, clips: int, frames: int, split: str = "train") -> Clips:
        """On the CPU. "validation" draws from what "train" leaves out: one episode in 25, or with
        fewer than 12 episodes, up to a tenth of the frames, from the end of the longest."""
        whole_number("frames", frames, 1, MAX_BATCH_FRAMES)
        whole_number("clips", clips, 1, MAX_BATCH_FRAMES // frames)
        if one_of("split", split, ("train", "validation")) not in self._dataset.weights:
            raise ValueError("The recordings are too short to hold any frames out. Record more.")
        return self._dataset.sample(self._rng, clips, frames, split)


class VideoBatch(NamedTuple):
    frames: Tensor  # uint8 (clips, frames, 64, 64, 3): the game's pictures, with the bars
    actions: Tensor  # int64 (clips, frames - 1): each leads from one frame to the next


@isolated
class VideoClips:
    """Draws clips of the game's frames and the actions between them, for a video model.

    Frames are one step of the env apart, which is 0.2 s. No clip spans two episodes. The frames
    are drawn once, into a temporary file of 220 MB for each hour of play.
    """

    def __init__(self, *recordings: Recording | str | os.PathLike[str], seed: int = 0) -> None:
        matched, skip = _opened(self, recordings), Settings.frame_skip
        if not all(each.world.manifest.game for each in matched):
            raise ValueError(
                "VideoClips needs recordings of a world with a game, which draws the frames. "
                "Make one with `marionette dataset`."
            )
        self.action_count, self._rng = len(matched[0].world.commands), np.random.default_rng(seed)
        counts = np.array([count for each in matched for count in each.frame_counts()], int)
        if not 0 < counts.sum() <= MAX_VIDEO_HOURS * 3600 * FRAMES_PER_SECOND:
            raise ValueError(
                f"VideoClips takes recordings of one episode up to {MAX_VIDEO_HOURS} hours of "
                f"play, and these have {counts.sum():,} frames. Give others."
            )
        self._lengths = -(-counts // skip)
        self._starts, size = self._lengths.cumsum() - self._lengths, Settings.image_size
        held_out = np.arange(len(counts)) % VALIDATION_STRIDE == 1
        self._episodes = {"train": ~held_out, "validation": held_out}
        shape = (int(self._lengths.sum()), size, size, 3)
        writing.check_room(scratch := _scratch_of(self), math.prod(shape), "The clips' frames")
        self._frames = np.memmap(scratch / "frames", np.uint8, "w+", shape=shape)
        self._actions = np.zeros(len(self._frames), np.int64)  # that led to each frame
        episodes = (each for recording in matched for each in _filmed(recording))
        for start, (frames, actions) in zip(
            progress_bar(self._starts, "draw", unit="episode"), episodes, strict=True
        ):
            self._frames[start : start + len(frames)] = frames.numpy()
            self._actions[start : start + len(frames)] = actions.numpy()

    def sample(self, clips: int, frames: int, split: str = "train") -> VideoBatch:
        """On the CPU. "validation" draws from what "train" leaves out: one episode in 25."""
        whole_number("frames", frames, 1, MAX_BATCH_PICTURES)
        whole_number("clips", clips, 1, MAX_BATCH_PICTURES // frames)
        lengths = self._lengths * self._episodes[one_of("split", split, self._episodes)]
        if not (choices := (lengths - frames + 1).clip(0)).any():
            raise ValueError(
                f"No episode of the {split} split has {frames} frames; the longest has "
                f"{lengths.max()}. Ask for shorter clips, or record more."
            )
        episodes = self._rng.choice(len(choices), clips, p=choices / choices.sum())
        firsts = self._starts[episodes] + self._rng.integers(choices[episodes])
        places = firsts[:, None] + np.arange(frames)
        return VideoBatch(
            *map(torch.from_numpy, (self._frames[places], self._actions[places[:, 1:]]))
        )


def _filmed(recording: Recording) -> Iterator[tuple[Tensor, Tensor]]:
    """Of each episode: a picture for each step, and the action that led to it."""
    renderer, skip = Renderer(recording.world, Endless(), Settings()), Settings.frame_skip
    for path, episode in zip(recording.paths, recording, strict=True):
        held = episode.commands[1 : (len(episode) - 1) // skip * skip + 1].view(-1, skip)
        if (held != held[:, :1]).any():
            raise ValueError(
                f"{path} changes its action within a step of {skip} frames. Record with the "
                "default frame_skip."
            )
        states = take_rows(episode.frames.without_facts(), slice(None, None, skip))
        yield renderer.draw(states, "game", Settings.image_size), episode.commands[::skip]


def _opened(reader: object, recordings: Sequence[object]) -> list[Recording]:
    given = [each for each in recordings if isinstance(each, str | os.PathLike)]
    if not given or len(given) < len(recordings):
        name = type(reader).__name__
        raise ValueError(f"Give {name} one or more recordings: {name}(a, b).")
    return arranged([each if isinstance(each, Recording) else Recording(each) for each in given])


def _scratch_of(owner: object) -> Path:
    """A temporary folder that lasts as long as ``owner``."""
    closing = ExitStack()
    weakref.finalize(owner, _close_in, os.getpid(), closing)
    return closing.enter_context(writing.scratch(Path(tempfile.gettempdir())))


def _close_in(process: int, closing: ExitStack) -> None:
    """A forked child, such as a data loader's, must leave its parent's files alone."""
    if os.getpid() == process:
        closing.close()
