"""Get to a place on the ground."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from marionette_env.checks import real_number, whole_number
from marionette_env.kernels.formulas import Pair, Triple, clamp, cos, formula, length, sin, unrotate
from marionette_env.kernels.jit import helper
from marionette_env.rules import random_draws
from marionette_env.state.bodies import FOREVER, FRAMES_PER_SECOND
from marionette_env.state.geometry import facing, horizontal
from marionette_env.state.kernels import put
from marionette_env.state.props import PropKind, Props
from marionette_env.state.stage import Offer
from marionette_env.state.world_state import RANGE_LIMIT, WorldState
from marionette_env.tasks.base import (
    Field,
    Task,
    Verdict,
    from_player,
    observe_time_left,
    task_kernels,
    time_left,
)
from marionette_env.worlds.world import PLAYER, World

STREAM = 2


@dataclass(frozen=True)
class Reach(Task):
    """The target lies ``distance`` metres from the start, in a random direction. Each metre toward
    it earns 1, and coming within ``radius`` of it earns ``win_reward`` and ends the episode."""

    # Frames, at 20 a second, after which the episode ends.
    time_limit_frames: int = 20 * FRAMES_PER_SECOND
    distance: float = 4.0  # metres from the start to the target
    radius: float = 0.5  # metres from the target that count as arriving
    win_reward: float = 5.0  # for arriving

    def __post_init__(self) -> None:
        whole_number("time_limit_frames", self.time_limit_frames, 1, FOREVER)
        real_number("distance", self.distance, 0.02, RANGE_LIMIT)
        real_number("radius", self.radius, 0.01, self.distance)

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        way = facing(2 * math.pi * random_draws(state, STREAM, 1)[:, 0])
        return {"target_xz": horizontal(state.roots[:, PLAYER]) + self.distance * way}

    def observe(self, state: WorldState, world: World) -> dict[str, Field]:
        offset = Field(torch.stack(_seen_offset(state), 1), -RANGE_LIMIT, RANGE_LIMIT)
        return {"time_left": time_left(state, self.time_limit_frames), "target_offset": offset}

    def props(self, state: WorldState, world: World) -> Props:
        kind = torch.full_like(state.frame, PropKind.PICKUP)[:, None]
        return Props(kind, state.ledger.facts["target_xz"][:, None], torch.zeros_like(kind).float())

    def judge(self, state: WorldState, previous: WorldState, world: World) -> Verdict:
        return Verdict(*_verdict(self, state, previous))

    def cpu_kernels(self, world: World) -> dict[str, Offer]:
        return task_kernels(self, _judge, _observe, ("target_xz",))


@formula
def _seen_offset(state: Any) -> Pair:
    x, z = from_player(state.ledger.facts["target_xz"], state)
    heading = state.headings[..., PLAYER]
    left, ahead = unrotate(x, z, (sin(heading), cos(heading)))
    return clamp(left, -RANGE_LIMIT, RANGE_LIMIT), clamp(ahead, -RANGE_LIMIT, RANGE_LIMIT)


@formula
def _verdict(task: Any, state: Any, previous: Any) -> Triple:
    now = length(*from_player(state.ledger.facts["target_xz"], state))
    before = length(*from_player(previous.ledger.facts["target_xz"], previous))
    alive = state.ledger.health[..., PLAYER] > 0
    won = alive & (now <= task.radius)
    over = won | ~alive | (state.frame >= task.time_limit_frames)
    return before - now + task.win_reward * won, over, won


@helper
def _judge(task: Any, frame: Any, world: Any) -> None:
    frame.earned, frame.ends, frame.wins = _verdict(task, frame.state, frame.previous)


@helper
def _observe(task: Any, frame: Any, world: Any) -> None:
    observe_time_left(task, frame, world)
    put(frame.seen, frame.at.target_offset, _seen_offset(frame.state))
