"""A fitted perception network, and its file."""

import os
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor

from marionette_env import storage
from marionette_env.checks import Record
from marionette_env.engine.devices import resolve_device
from marionette_env.isolation import isolated
from marionette_env.perception.network import PerceptionNetwork
from marionette_env.worlds.folder import BUNDLED

PERCEPTION_FILE = "perception.safetensors"
MAX_FILE_BYTES = 2**30
ROWS_AT_ONCE = 128
READABLE = "readable"  # the last field: whether the frames show one scene with every body in it

Width = Annotated[int, Field(ge=1, le=2048)]


class PerceptionSizes(Record):
    image_size: Annotated[int, Field(ge=8, le=256)]  # pixels to a side
    frames: Annotated[int, Field(ge=1, le=16)]  # that it sees at once
    frame_skip: Annotated[int, Field(ge=1, le=40)]  # of the env that they come from
    # Channels of the 4x4 patches, and then of each halving.
    channels: Annotated[tuple[Width, ...], Field(min_length=1, max_length=8)]
    width: Width  # of the layer after the convolutions


class _Header(Record):
    sizes: PerceptionSizes
    fields: dict[str, tuple[Literal["numbers", "flags", "choice"], Width]]
    choices: dict[str, tuple[str, ...]]


@isolated
class Perception:
    """Reads named fields of the state from the last few frames. ``load_perception`` gives one.

    ``fields`` has each field's kind and size, and ``choices`` the names of each choice's values.
    ``sizes.frames`` frames of ``sizes.image_size`` pixels go in, one step of ``sizes.frame_skip``
    apart. ``network`` is the torch module.
    """

    def __init__(
        self, sizes: PerceptionSizes, fields: dict[str, Any], choices: dict[str, tuple[str, ...]]
    ) -> None:
        self.sizes, self.fields, self.choices = sizes, fields, choices
        shape = (3 * sizes.frames, sizes.image_size, sizes.image_size)
        self.network = PerceptionNetwork(shape, fields, sizes.channels, sizes.width).eval()

    @torch.no_grad()
    def read(self, frames: np.ndarray | Tensor) -> dict[str, Tensor]:
        """What uint8 ``frames`` ``(..., steps, size, size, 3)`` of an episode show at each step.

        Each field is ``(..., steps, values)``, in the observation's units. Flags and choices are
        probabilities. A step is read from its frame and those just before it, and the first frame
        is taken for the start of the episode.
        """
        frames = self._checked(frames)
        clips, values = frames.reshape(-1, *frames.shape[-4:]), []
        for places in torch.arange(len(clips) * clips.shape[1]).split(ROWS_AT_ONCE):
            clip, step = places // clips.shape[1], places % clips.shape[1]
            steps = step[:, None] + torch.arange(1 - self.sizes.frames, 1)
            stacks = clips[clip[:, None], steps.clamp_min(0)]
            stacks[steps < 0] = 0
            values.append(self._values(stacks))
        return self._named(torch.cat(values).view(*frames.shape[:-3], -1))

    @torch.no_grad()
    def read_newest(self, frames: np.ndarray | Tensor) -> dict[str, Tensor]:
        """As ``read``, but quicker, for the last step alone. A field is ``(..., values)``."""
        frames = self._checked(frames)[..., -self.sizes.frames :, :, :, :]
        stacks = F.pad(frames, (0, 0) * 3 + (self.sizes.frames - frames.shape[-4], 0))
        values = self._values(stacks.reshape(-1, *stacks.shape[-4:]))
        return self._named(values.view(*frames.shape[:-4], -1))

    def _values(self, stacks: Tensor) -> Tensor:
        network, planes = self.network, stacks.movedim(-1, 2).flatten(1, 2)
        read = network.standardised(network(planes.to(network.mean.device)))
        return read * network.scale + network.mean

    def _named(self, values: Tensor) -> dict[str, Tensor]:
        return {name: values[..., place] for name, place in self.network.places.items()}

    def save(self, folder: str | os.PathLike[str]) -> None:
        """Write it into ``folder``, where ``load_perception`` finds it."""
        header = _Header(sizes=self.sizes, fields=self.fields, choices=self.choices)
        weights = {
            name: weight.half() if weight.dim() > 1 else weight
            for name, weight in self.network.state_dict().items()
        }
        path = Path(folder) / PERCEPTION_FILE
        storage.write_tensors(path, "perception", weights, header.model_dump(mode="json"))

    def _checked(self, frames: Any) -> Tensor:
        if not isinstance(frames, Tensor):
            try:
                frames = torch.from_numpy(np.array(frames))
            except (TypeError, ValueError):
                raise ValueError(
                    "frames must make one array. Take 'rgb' from a dict observation, and read "
                    "episodes of unequal length one by one."
                ) from None
        size = self.sizes.image_size
        if frames.dtype != torch.uint8:
            raise ValueError(
                f"frames must be uint8, from 0 to 255, as the env gives them; got {frames.dtype}. "
                "Scale and convert them first."
            )
        if frames.dim() < 4 or frames.shape[-3:] != (size, size, 3) or not frames.numel():
            raise ValueError(
                f"frames must have the shape (..., steps, {size}, {size}, 3), with at least one "
                f"step; got {tuple(frames.shape)}. Stack an episode's frames in their order, from "
                f"an env with image_size={size}."
            )
        return frames


def perception_path(source: str | os.PathLike[str]) -> Path:
    folder = BUNDLED.get(str(source), Path(source).expanduser())
    return folder if folder.is_file() else folder / PERCEPTION_FILE


@isolated
def load_perception(source: str | os.PathLike[str] = "arena", device: str = "cpu") -> Perception:
    """That of "arena" or "lair", or the one that ``fit_perception`` wrote to a folder."""
    if not (path := perception_path(source)).is_file():
        raise ValueError(
            f"No perception network at {str(source)!r}. Use 'arena', 'lair', or a folder written "
            "by `marionette fit perception`."
        )
    storage.check_size(path, MAX_FILE_BYTES)
    weights, content = storage.read_tensors(path, "perception")
    header = _Header.parse(content, f"{path} is damaged")
    with torch.random.fork_rng(devices=[]):
        perception = Perception(header.sizes, header.fields, header.choices)
    try:
        perception.network.load_state_dict(weights)
    except RuntimeError:
        raise ValueError(
            f"{path} is damaged: its weights do not fit its header. Restore it, or fit it again."
        ) from None
    perception.network.to(resolve_device(device))
    return perception
