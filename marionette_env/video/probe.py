"""Reads what a frame shows: the bars exactly, and all else with a perception network."""

import os

from torch import Tensor

from marionette_env import storage
from marionette_env.bridge.bars import read_bars
from marionette_env.perception import load_perception
from marionette_env.perception.reader import READABLE, perception_path
from marionette_env.video.starts import CONTEXT, SIZE, SKIP
from marionette_env.worlds.folder import BUNDLED

BARS_MISFIT = 40.0  # levels, above which a bar's pixels show no bar
EMPTY = 0.01  # of a bar, which is a third of a pixel

Reading = dict[str, Tensor]
"""The fields of a perception network, each ``(..., values)``. ``health`` and ``stamina`` are those
of the bars. ``readable`` and ``has_bars`` are bool ``(...)``, and the first implies the second."""


class Probe:
    """That of a bundled ``true_world``, or for another game, the one in the folder ``world``."""

    def __init__(self, true_world: str, world: str | os.PathLike[str]) -> None:
        source = true_world if true_world in BUNDLED else world
        remedy = f"Run `marionette fit perception RECORDINGS --out {world} --set pictures=game`."
        if not perception_path(source).is_file():
            raise ValueError(f"{world} has no perception network to read frames with. {remedy}")
        self.perception = load_perception(source)
        self.hash, sizes = storage.file_hash(perception_path(source)), self.perception.sizes
        fits = (sizes.image_size, sizes.frame_skip) == (SIZE, SKIP) and sizes.frames <= CONTEXT
        if not fits or READABLE not in self.perception.fields:
            raise ValueError(
                f"The perception network of {world} cannot read a video model's frames. "
                f"Delete it. {remedy}"
            )

    def __call__(self, frames: Tensor) -> Reading:
        """Of the last of ``frames`` ``(envs, steps, size, size, 3)``."""
        fields, (shares, misfits) = self.perception.read_newest(frames), read_bars(frames[:, -1])
        has_bars = (misfits < BARS_MISFIT).all(1)
        bars = {"health": shares[:, :2], "stamina": shares[:, 2:], "has_bars": has_bars}
        return fields | bars | {READABLE: has_bars & (fields[READABLE][:, 0] > 0.5)}


def shows_a_death(reading: Reading) -> Tensor:
    """Bool ``(...)``. A black frame has empty bars too, so the frame must be readable."""
    return reading[READABLE] & (reading["health"] < EMPTY).any(-1)
