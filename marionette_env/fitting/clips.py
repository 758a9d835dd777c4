"""Training batches from recordings, for a model of your own."""

import os
import tempfile
import weakref
from contextlib import ExitStack
from pathlib import Path

import numpy as np

from marionette_env import writing
from marionette_env.checks import one_of, whole_number
from marionette_env.data import Recording
from marionette_env.dynamics import Encoder
from marionette_env.fitting.dataset import ClipDataset, Clips
from marionette_env.fitting.ordering import arranged
from marionette_env.fitting.process_group import ProcessGroup
from marionette_env.isolation import isolated

MAX_BATCH_FRAMES = 2**21


@isolated
class TrainingClips:
    """Draws clips of consecutive frames, none of which spans two episodes.

    The recordings are encoded once into temporary files, so they may exceed memory. ``encoder``
    gives the same features of a live state, and turns predicted motion into a ``Motion``'s fields.
    """

    def __init__(self, *recordings: Recording | str | os.PathLike[str], seed: int = 0) -> None:
        if not recordings or not all(
            isinstance(r, Recording | str | os.PathLike) for r in recordings
        ):
            raise ValueError("Give TrainingClips one or more recordings: TrainingClips(a, b).")
        matched = arranged([r if isinstance(r, Recording) else Recording(r) for r in recordings])
        self.world, self._rng = matched[0].world, np.random.default_rng(seed)
        closing = ExitStack()
        weakref.finalize(self, _close_in, os.getpid(), closing)
        scratch = closing.enter_context(writing.scratch(Path(tempfile.gettempdir())))
        self._dataset = ClipDataset(
            matched, scratch, sees_other=True, varied=False, group=ProcessGroup()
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


def _close_in(process: int, closing: ExitStack) -> None:
    """A forked child, such as a data loader's, must leave its parent's files alone."""
    if os.getpid() == process:
        closing.close()
