"""What looks on while episodes are played, and what a step tells it."""

from dataclasses import dataclass

from torch import Tensor

from marionette_env.rules.chain import Corrections
from marionette_env.state.world_state import WorldState


@dataclass
class Outcome:
    """What a step did to each row, ``(rows,)``. Rows that had already ended get zeros."""

    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    success: Tensor
    diverged: Tensor
    corrections: Corrections  # summed over the step's frames


class Watcher:
    """Is told of all that happens in a simulation, and changes none of it."""

    def start(self, state: WorldState, mask: Tensor) -> None:
        """The rows in ``mask`` have been reset or restored, or the watcher has just come."""

    def frame(self, state: WorldState, commands: Tensor, rewards: Tensor, plays: Tensor) -> None:
        """A frame has been played by the rows in ``plays``."""

    def step(self, outcome: Outcome) -> None:
        """A step is over."""

    def close(self) -> None:
        """The watcher is leaving."""
