"""What a task is."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.kernels.formulas import Pair, Value, at_least, formula, single
from marionette_env.kernels.jit import helper
from marionette_env.rules import Rule
from marionette_env.state.layout import describe, in_words
from marionette_env.state.props import Props
from marionette_env.state.stage import Frame, Kernel, Offer, Stage, each_env, offer
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import PLAYER, World


@dataclass
class Field:
    """A named part of the state observation: ``values`` ``(envs, size)`` and their bounds."""

    values: Tensor  # float32 (envs, size)
    low: float  # the bounds of its part of the observation space; nothing is clipped to them
    high: float  # the upper bound


@dataclass
class Verdict:
    """What one frame earned. All ``(envs,)``."""

    reward: Tensor  # for this frame; a step adds up those of its frames
    terminated: Tensor  # bool: the episode ends with this frame
    success: Tensor  # bool: it ends in a win, which becomes ``info["is_success"]``


class Task(ABC):
    """Judges every frame. It keeps what it must remember in ``ledger.facts``."""

    def check(self, world: World) -> None:  # noqa: B027 (optional hook)
        """Raise ValueError if the task cannot be played in ``world``."""

    def rules(self, world: World) -> tuple[Rule, ...]:
        """Rules that the task needs, whatever ``rules=`` says. They run after the env's own, but
        before the terrain collider."""
        return ()

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        """What the task keeps in ``ledger.facts``, each ``(envs, ...)``, as an episode starts."""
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
        """The reward ``(envs,)`` for losing in ``state``. An env that diverges gets it."""
        return torch.zeros(state.rows, device=state.device)


def judging_stage(task: Task, world: World) -> Stage:
    def run(frame: Frame) -> None:
        verdict = task.judge(frame.state, frame.previous, world)
        check_verdict(task, verdict, frame.state.rows)
        frame.earned, frame.ends = verdict.reward.float(), verdict.terminated
        frame.wins = verdict.success

    name = type(task).__name__
    return Stage(f"task {name}", run, offer(task, "judge", world), f"Task {name!r}")


def task_kernels(
    task: Any, judge: Callable, observe: Callable, facts: tuple[str, ...] = (), **more: float
) -> dict[str, Offer]:
    """The kernels see the task's fields and ``more`` in float32, and its time limit as it is."""
    own: dict[str, Any] = {name: np.float32(value) for name, value in (vars(task) | more).items()}
    own |= {"time_limit_frames": int(task.time_limit_frames)}
    named = {name: name for name in facts}
    return {
        "judge": [Kernel(judge, own, facts=named)],
        "observe": [Kernel(observe, own, each_env, named)],
    }


def time_left(state: WorldState, limit_frames: int) -> Field:
    return Field(_share_left(state.frame, limit_frames)[:, None], 0, 1)


@formula
def _share_left(frame: Value, limit_frames: int) -> Value:
    return at_least(1 - single(frame) / single(limit_frames), 0)


@helper
def observe_time_left(task: Any, frame: Any, world: Any) -> None:
    frame.seen[frame.at.time_left] = _share_left(frame.state.frame, task.time_limit_frames)


@formula
def from_player(xz: Value, state: Any) -> Pair:
    """The way to ``xz`` ``(..., 2)``. In torch, its last other axis is that of the envs."""
    return xz[..., 0] - state.roots[..., PLAYER, 0], xz[..., 1] - state.roots[..., PLAYER, 2]


@formula
def health_forfeit(task: Any, state: Any, world: Any) -> Value:
    """What losing costs: ``health_reward`` times the share of the player's health that is left."""
    return -task.health_reward * (state.ledger.health[..., PLAYER] / world.moves.max_health[PLAYER])


@formula
def health_gain(state: Any, previous: Any, world: Any, body: int) -> Value:
    """Over the frame, as a share of the body's full health."""
    change = state.ledger.health[..., body] - previous.ledger.health[..., body]
    return change / world.moves.max_health[body]


def check_verdict(task: Task, verdict: object, rows: int) -> None:
    if not hasattr(verdict, "reward"):
        raise ValueError(
            f"Task {type(task).__name__!r} must return a Verdict(reward, terminated, success) "
            f"from judge(), got {type(verdict).__name__}."
        )
    for name, is_flag in (("reward", False), ("terminated", True), ("success", True)):
        values = getattr(verdict, name, None)
        fits = isinstance(values, Tensor) and values.shape == (rows,)
        if not fits or (is_flag and getattr(values, "dtype", None) != torch.bool):
            raise ValueError(
                f"Task {type(task).__name__!r} must return a Verdict whose {name} is a "
                f"{'bool ' * is_flag}tensor of shape ({rows},), got {in_words(describe(values))}."
            )
