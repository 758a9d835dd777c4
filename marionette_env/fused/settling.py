"""All of a frame that comes after the dynamics: rules, write-back, camera, ledger and the hunt."""

import math
from typing import Any, NamedTuple

import numpy as np

from marionette_env.bridge.camera import FOLLOW_RATE
from marionette_env.fused.jit import helper, kernel
from marionette_env.fused.ledger import settle_ledger
from marionette_env.fused.records import Frame, Tables
from marionette_env.fused.rules import copy_row, repair
from marionette_env.fused.space import f32, facing, unrotate, wrap_angle
from marionette_env.state.world_state import POSE_LIMIT, RANGE_LIMIT

TALLY = np.dtype(
    [("reward", "f4"), ("frame_reward", "f4"), ("plays", "?"), ("success", "?"), ("diverged", "?")],
    align=True,
)


class Score(NamedTuple):
    """What the frames of a step add up to."""

    tally: np.ndarray  # TALLY (rows,)
    corrections: np.ndarray  # (rules, rows)


def new_score(rules: int, rows: int) -> Score:
    return Score(np.zeros(rows, TALLY), np.zeros((rules, rows), np.float32))


@kernel
def settle_rows(
    tables: Tables,
    rules: np.ndarray,
    hunt: np.ndarray,
    before: Frame,
    after: Frame,
    score: Score,
    first: int,
    last: int,
) -> None:
    """``rules``, then ``Engine._settled``. The ``repair`` of ``after`` must hold the placed roots.

    With a ``hunt`` record, it is also a frame of ``Stepper.play``, and skips rows that have ended.
    """
    for row in range(first, last):
        tally = score.tally[row]
        tally.plays = not (len(hunt) and before.rows[row].ended)
        if tally.plays:
            for index in range(len(rules)):
                moved = repair(tables, rules[index], before, after, row)
                score.corrections[index, row] += moved if moved < RANGE_LIMIT else 0.0
            _write_back(tables, before, after, row)
            settle_ledger(tables, before, after, row)
            if len(hunt):
                _judge(tables.rigs, hunt[0], before, after, row, tally)
        if not tally.plays:
            copy_row(before, after, row)
            for point in range(before.pose.shape[1]):
                for axis in range(3):
                    after.pose[row, point, axis] = before.pose[row, point, axis]
            after.rows[row].ended = True


@helper
def _write_back(tables: Tables, before: Frame, after: Frame, row: int) -> None:
    bodies = after.bodies[row]
    for index in range(len(bodies)):
        body, earlier = bodies[index], before.bodies[row, index]
        roots, step = body.roots, after.pose[row, tables.rigs[index].first_point]
        step[0], step[2] = unrotate(
            roots[0] - earlier.roots[0], roots[2] - earlier.roots[2], facing(body.headings)
        )
        step[1] = roots[1] - earlier.roots[1]
        body.turns = wrap_angle(body.headings - earlier.headings)
        for axis in range(3):
            body.repair[axis] = roots[axis] - body.repair[axis]
    player, other, yaw = bodies[len(bodies) - 1], bodies[0], before.rows[row].camera_yaw
    sight = player.headings
    if len(bodies) == 2:
        sight = math.atan2(other.roots[0] - player.roots[0], other.roots[2] - player.roots[2])
    after.rows[row].camera_yaw = wrap_angle(yaw + FOLLOW_RATE * wrap_angle(sight - yaw))


@helper
def _judge(rigs: np.ndarray, hunt: Any, before: Frame, after: Frame, row: int, tally: Any) -> None:
    """``Hunt.judge``, or for a row that has left the bounds, ``Hunt.forfeit``."""
    monster, hunter = after.bodies[row, 0].health, after.bodies[row, 1].health
    monster_had, hunter_had = before.bodies[row, 0].health, before.bodies[row, 1].health
    if not _in_bounds(rigs, after, row):
        tally.reward += -hunt.health_reward * hunter_had / rigs[1].max_health
        tally.plays, tally.diverged = False, True
        return
    won = monster <= 0
    lost = not won and (hunter <= 0 or after.rows[row].frame >= hunt.time_limit_frames)
    reward = hunt.health_reward * ((hunter - hunter_had) / rigs[1].max_health)
    reward -= hunt.damage_reward * ((monster - monster_had) / rigs[0].max_health)
    reward += hunt.win_reward * f32(won)
    reward += -hunt.health_reward * hunter / rigs[1].max_health * f32(lost)
    tally.reward, tally.frame_reward, tally.success = tally.reward + reward, reward, won
    after.rows[row].ended = won or lost


@helper
def _in_bounds(rigs: np.ndarray, frame: Frame, row: int) -> bool:
    """``Observer.in_bounds``, for two bodies."""
    pose, outside, gap = frame.pose[row].reshape(-1), np.int32(0), 0.0
    for at in range(len(pose)):
        outside |= np.int32(not abs(pose[at]) <= f32(POSE_LIMIT))
    for axis in range(3):
        gap += (frame.bodies[row, 0].roots[axis] - frame.bodies[row, 1].roots[axis]) ** 2
    valid = outside == 0 and gap < RANGE_LIMIT**2 and math.isfinite(frame.rows[row].camera_yaw)
    for index in range(2):
        body, rig = frame.bodies[row, index], rigs[index]
        valid &= (abs(body.roots[1]) < RANGE_LIMIT / 2) & math.isfinite(body.headings)
        valid &= (body.health >= 0) & (body.health <= rig.max_health)
        valid &= (body.stamina >= 0) & (body.stamina <= rig.max_stamina)
        valid &= (body.potions >= 0) & (body.potions <= rig.max_potions)
    return valid
