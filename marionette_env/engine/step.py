"""A step's outcome, and the two stages that add it up after each frame. ``Runner`` has the loop."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from torch import Tensor

from marionette_env.dynamics.checked import Faults
from marionette_env.kernels.formulas import Value, formula, single, where
from marionette_env.kernels.jit import helper
from marionette_env.kernels.programs import copy_rows
from marionette_env.state.stage import Frame, Kernel, Stage, all_at_once
from marionette_env.state.trees import may_be_set, where_rows
from marionette_env.state.world_state import POSE_LIMIT, RANGE_LIMIT, WorldState
from marionette_env.tasks.base import Task, judging_stage
from marionette_env.worlds.world import OPPONENT, PLAYER, World

FrameCallback = Callable[[Any, Tensor, Tensor, Tensor], None]
"""Sees each frame's state, then ``(rows,)``: actions, rewards, and which rows played the frame."""


@dataclass
class Outcome:
    """What a step did to each row, ``(rows,)``. Rows that had already ended get zeros."""

    reward: Tensor
    terminated: Tensor
    truncated: Tensor
    success: Tensor
    diverged: Tensor
    # By rule: the farthest that it moved a point in each frame, summed.
    corrections: dict[str, Tensor]
    faults: Faults = field(default_factory=dict)  # of a user's dynamics, which could not raise them


def step_stages(frame: list[Stage], task: Task, world: World) -> list[Stage]:
    return [*frame, judging_stage(task, world), _tally_stage(world)]


def in_bounds(state: WorldState, world: World) -> Tensor:
    """Which rows ``(rows,)`` have a state that the observation's Box can hold. NaN fails."""
    valid = state.pose.flatten(1).abs().amax(1) <= POSE_LIMIT
    valid &= (state.roots[:, OPPONENT] - state.roots[:, PLAYER]).norm(dim=-1) < RANGE_LIMIT
    bodies = _is_body_in_bounds(world.moves, state.ledger, state.roots[..., 1], state.headings)
    return valid & bodies.all(1) & (state.camera_yaw.abs() < np.inf)


def _tally_stage(world: World) -> Stage:
    """An env that has ended, or has just left the bounds, stays as it was before the frame."""

    def run(frame: Frame) -> None:
        ended = _add_up(frame, in_bounds(frame.state, world))
        if may_be_set(~frame.plays):
            frame.state = where_rows(frame.plays, frame.state, frame.previous)
        frame.state = replace(frame.state, ended=ended)

    return Stage("bounds and totals", run, [Kernel(_tally, loop=all_at_once)])


@formula
def _is_body_in_bounds(most: Any, ledger: Any, level: Value, heading: Value) -> Value:
    valid = (abs(level) < RANGE_LIMIT / 2) & (abs(heading) < np.inf)
    valid = valid & (ledger.health >= 0) & (ledger.health <= most.max_health)
    valid = valid & (ledger.stamina >= 0) & (ledger.stamina <= most.max_stamina)
    return valid & (ledger.potions >= 0) & (ledger.potions <= most.max_potions)


@formula
def _add_up(frame: Any, is_in_bounds: Value) -> Value:
    """Gives whether the episode is over."""
    running = ~frame.previous.ended
    frame.diverged = frame.diverged | (running & ~is_in_bounds)
    frame.plays = running & ~frame.diverged
    frame.reward = frame.reward + where(frame.plays, frame.earned, single(0))
    frame.success = frame.success | (frame.plays & frame.ends & frame.wins)
    return ~frame.plays | frame.ends


@helper
def _tally(own: Any, frames: Any, world: Any, count: int) -> None:
    for row in range(count):
        ended = _add_up(frames[row], _is_in_bounds(frames[row].state, world))
        if not frames.plays[row]:
            copy_rows(frames.state, frames.previous, row, 1)
        frames.state.ended[row] = ended


@helper
def _is_in_bounds(state: Any, world: Any) -> bool:
    pose, outside, gap = state.pose.reshape(-1), np.int32(0), 0.0
    for at in range(len(pose)):
        outside |= np.int32(not abs(pose[at]) <= single(POSE_LIMIT))
    for axis in range(3):
        gap += (state.roots[OPPONENT, axis] - state.roots[PLAYER, axis]) ** 2
    valid = outside == 0 and gap < RANGE_LIMIT**2 and abs(state.camera_yaw) < np.inf
    for index in range(world.body_count):
        body = state[index]
        valid &= _is_body_in_bounds(world.moves[index], body, body.roots[1], body.headings)
    return valid
