"""The one step in which the model and the game differ."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Protocol

from torch import Tensor

from marionette_env.state.world_state import Ledger, WorldState

Admit = Callable[[Tensor], Ledger]
"""Takes the tokens ``(rows, bodies)`` that the dynamics chose; gives the next frame's ledger."""


@dataclass
class Motion:
    """The next frame, before it is placed in the world and repaired."""

    ledger: Ledger
    offsets: Tensor  # (rows, points, 3) from each root, in the body's frame; root slots are unused
    travel: Tensor  # (rows, bodies, 2): each root's xz step, in the world
    altitude: Tensor  # (rows, bodies): each root's height above the ground where it arrives
    turns: Tensor  # (rows, bodies)
    memory: dict[str, Tensor]


class Dynamics(Protocol):
    temperature: float  # that tokens are sampled at

    def initial_memory(self, rows: int) -> dict[str, Tensor]:
        """``WorldState.memory`` for episodes that have just begun."""

    def advance(self, state: WorldState, draws: Tensor, admit: Admit) -> Motion:
        """Choose tokens by uniform ``draws`` ``(rows, bodies)``, pass them to ``admit``, and move.

        It may write into the tensors of ``state.memory``.
        """
