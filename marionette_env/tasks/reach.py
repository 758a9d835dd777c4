"""Get to a place on the ground."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from marionette_env.checks import real_number, whole_number
from marionette_env.rules import random_draws
from marionette_env.state.bodies import FOREVER, FRAMES_PER_SECOND
from marionette_env.state.geometry import facing, horizontal, rotate
from marionette_env.state.props import PropKind, Props
from marionette_env.state.world_state import RANGE_LIMIT, WorldState
from marionette_env.tasks.base import Field, Task, Verdict, time_left
from marionette_env.worlds.world import PLAYER, World

STREAM = 2


@dataclass(frozen=True)
class Reach(Task):
    """The target lies ``distance`` metres from the start, in a random direction. Each metre toward
    it earns 1, and coming within ``radius`` of it earns ``win_reward`` and ends the episode."""

    time_limit_frames: int = 20 * FRAMES_PER_SECOND
    distance: float = 4.0
    radius: float = 0.5
    win_reward: float = 5.0

    def __post_init__(self) -> None:
        whole_number("time_limit_frames", self.time_limit_frames, 1, FOREVER)
        real_number("distance", self.distance, 0.02, RANGE_LIMIT)
        real_number("radius", self.radius, 0.01, self.distance)

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        way = facing(2 * math.pi * random_draws(state, STREAM, 1)[:, 0])
        return {"target_xz": horizontal(state.roots[:, PLAYER]) + self.distance * way}

    def observe(self, state: WorldState, world: World) -> dict[str, Field]:
        offset = rotate(_to_target(state), -state.headings[:, PLAYER])
        return {
            "time_left": time_left(state, self.time_limit_frames),
            "target_offset": Field(
                offset.clamp(-RANGE_LIMIT, RANGE_LIMIT), -RANGE_LIMIT, RANGE_LIMIT
            ),
        }

    def props(self, state: WorldState, world: World) -> Props:
        kind = torch.full_like(state.frame, PropKind.PICKUP)[:, None]
        return Props(kind, state.ledger.facts["target_xz"][:, None], torch.zeros_like(kind).float())

    def judge(self, state: WorldState, previous: WorldState, world: World) -> Verdict:
        now, before = (_to_target(each).norm(dim=-1) for each in (state, previous))
        alive = state.ledger.health[:, PLAYER] > 0
        won = alive & (now <= self.radius)
        over = won | ~alive | (state.frame >= self.time_limit_frames)
        return Verdict(before - now + self.win_reward * won, over, won)


def _to_target(state: WorldState) -> Tensor:
    return state.ledger.facts["target_xz"] - horizontal(state.roots[:, PLAYER])
