"""What a video model must do, and guards around a user's."""

from typing import Any, NoReturn, Protocol

import torch
from torch import Tensor

from marionette_env.checks import prepared
from marionette_env.state.layout import describe, in_words
from marionette_env.video.starts import SIZE, Starts
from marionette_env.video.state_model import StateVideoModel
from marionette_env.worlds.world import World


class VideoModel(Protocol):
    """Frames are uint8, 64x64 and RGB, and 0.2 s apart. Actions are int64.

    It is given tensors on the CPU, and may return frames on any device. Gradients are off. It may
    draw from torch's global generator, which is seeded for it. An optional ``prepare(world)`` is
    called once, and returns the object to use.
    """

    def start(self, frames: Tensor, actions: Tensor) -> Any:
        """A state of any type, from the true ``frames`` ``(envs, 6, 64, 64, 3)``, oldest first,
        and the ``actions`` ``(envs, 5)`` between them."""

    def step(self, state: Any, actions: Tensor) -> tuple[Any, Tensor]:
        """The next state, and the frames ``(envs, 64, 64, 3)`` after ``actions`` ``(envs,)``."""


class CheckedVideoModel:
    """Hands ``model`` copies, and checks all that it gives back."""

    def __init__(self, model: Any, world: World) -> None:
        self.author = f"Video model {type(model).__name__!r}"
        self.model = prepared(self.author, model, world, ("start", "step"))
        self.starts_from = "state" if isinstance(self.model, StateVideoModel) else "frames"

    @torch.no_grad()
    def start(self, starts: Starts) -> Any:
        if isinstance(self.model, StateVideoModel):
            return self.model.start(starts.states)
        return self._call("start", starts.frames.clone(), starts.actions.clone())

    @torch.no_grad()
    def step(self, state: Any, actions: Tensor) -> tuple[Any, Tensor]:
        """The frames are a copy on the CPU."""
        result = self._call("step", state, actions.clone())
        if not (isinstance(result, tuple | list) and len(result) == 2):
            self._refuse(f"{in_words(describe(result))}, and must give a pair (state, frames)")
        frames, shape = result[1], (len(actions), SIZE, SIZE, 3)
        if not isinstance(frames, Tensor) or (frames.shape, frames.dtype) != (shape, torch.uint8):
            self._refuse(
                f"frames as {in_words(describe(frames))}, which must be a uint8 tensor {shape}, "
                "from 0 to 255 and with the colours last"
            )
        return result[0], frames.to("cpu", copy=True)

    def _call(self, method: str, *arguments: Any) -> Any:
        try:
            return getattr(self.model, method)(*arguments)
        except Exception as error:
            given = " and ".join(in_words(describe(each)) for each in arguments)
            raise ValueError(
                f"{self.author} failed in {method}(), given {given} ({type(error).__name__}: "
                f"{error}). Correct it; marionette_env.check_video_model tests the whole contract."
            ) from error

    def _refuse(self, fault: str) -> NoReturn:
        raise ValueError(
            f"{self.author} gave {fault}. Correct its step(); marionette_env.check_video_model "
            "tests the whole contract."
        )
