"""What looks on while episodes are played."""

from typing import Any

from torch import Tensor

from marionette_env.engine.step import FrameCallback, Outcome


class Watcher:
    """Is told of all that happens in a simulation, and changes none of it."""

    def start(self, state: Any, mask: Tensor) -> None:
        """The rows in ``mask`` have been reset or restored, or the watcher has just come."""

    def frame(self, state: Any, commands: Tensor, rewards: Tensor, plays: Tensor) -> None:
        """A frame has been played by the rows in ``plays``."""

    def step(self, outcome: Outcome) -> None:
        """A step is over."""

    def close(self) -> None:
        """The watcher is leaving."""


class FrameWatcher(Watcher):
    """Calls a function with each frame."""

    def __init__(self, on_frame: FrameCallback) -> None:
        self.on_frame = on_frame

    def frame(self, state: Any, commands: Tensor, rewards: Tensor, plays: Tensor) -> None:
        self.on_frame(state, commands, rewards, plays)
