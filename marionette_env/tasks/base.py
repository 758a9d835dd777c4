"""What a task is."""

from abc import ABC, abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from marionette_env.rules import Rule
from marionette_env.state.props import Props
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import PLAYER, World


@dataclass
class Field:
    """A named part of the state observation: ``values`` ``(rows, size)`` and their bounds."""

    values: Tensor
    low: float
    high: float


@dataclass
class Verdict:
    """What one frame earned. All ``(rows,)``."""

    reward: Tensor
    terminated: Tensor
    success: Tensor


class Task(ABC):
    """Judges every frame. It keeps what it must remember in ``ledger.facts``."""

    def check(self, world: World) -> None:  # noqa: B027 (optional hook)
        """Raise ValueError if the task cannot be played in ``world``."""

    def rules(self, world: World) -> tuple[Rule, ...]:
        """Rules that the task needs. They run after the env's own, whatever ``rules=`` says."""
        return ()

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        """What the task keeps in ``ledger.facts``, each ``(rows, ...)``, as an episode starts."""
        return {}

    def observe(self, state: WorldState, world: World) -> dict[str, Field]:
        """Fields to append to the state observation."""
        return {}

    def props(self, state: WorldState, world: World) -> Props | None:
        """What the task has placed in the world, for the pictures to show."""
        return None

    @abstractmethod
    def judge(self, state: WorldState, previous: WorldState, world: World) -> Verdict:
        """The verdict on the frame that led from ``previous`` to ``state``."""

    def forfeit(self, state: WorldState, world: World) -> Tensor:
        """The reward ``(rows,)`` for losing in ``state``. A row that diverges gets it."""
        return torch.zeros(state.rows, device=state.device)


def time_left(state: WorldState, limit_frames: int) -> Field:
    return Field((1 - state.frame / limit_frames).clamp_min(0)[:, None], 0, 1)


def health_share(state: WorldState, world: World) -> Tensor:
    """The player's, ``(rows,)``."""
    return state.ledger.health[:, PLAYER] / world.moves.max_health[PLAYER]


def check_verdict(task: Task, verdict: object, rows: int) -> None:
    for name in ("reward", "terminated", "success"):
        values, is_flag = getattr(verdict, name, None), name != "reward"
        fits = isinstance(values, Tensor) and values.shape == (rows,)
        if not fits or (is_flag and getattr(values, "dtype", None) != torch.bool):
            raise ValueError(
                f"Task {type(task).__name__!r} must return a Verdict whose {name} is a "
                f"{'bool ' * is_flag}tensor of shape ({rows},), got {values!r:.80}."
            )
