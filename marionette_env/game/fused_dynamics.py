"""The twin of ``GameDynamics`` and ``MonsterBehaviour``."""

import math
from typing import Any, NamedTuple

import numpy as np

from marionette_env.fused.jit import helper, kernel
from marionette_env.fused.records import Frame, Tables, records
from marionette_env.fused.rules import ADMIT, CHOOSE, MOVE, admit_row, copy_row, frames_left
from marionette_env.fused.space import clamp, pick, uniform, wrap_angle
from marionette_env.game.behaviour import BEARING_FADE, DISTANCE_FADE, RAGE_AGGRESSION, RESTRAINT
from marionette_env.game.dynamics import GameDynamics
from marionette_env.game.fused_hunter import advance_hunter
from marionette_env.game.fused_monster import advance_monster
from marionette_env.state.noise import Purpose

TOKENS = int(Purpose.TOKENS)
SCRATCH_SIZE = 64


class Game(NamedTuple):
    urges: np.ndarray
    monster_clips: np.ndarray
    overlays: np.ndarray  # (2, controls): while enraged, and with broken horns
    gaits: np.ndarray
    hunter_clips: np.ndarray
    runs: np.ndarray


class Memory(NamedTuple):
    monster_controls: np.ndarray
    hunter_controls: np.ndarray
    hunter_velocity: np.ndarray
    hunter_gait: np.ndarray


@kernel
def advance_rows(
    tables: Tables,
    game: Game,
    scratch: np.ndarray,
    memory: Memory,
    before: Frame,
    after: Frame,
    commanded: np.ndarray,
    stages: int,
    temperature: float,
    first: int,
    last: int,
) -> None:
    """As ``fused.learned.advance_rows``."""
    for row in range(first, last):
        if stages & ADMIT and before.rows[row].ended:
            continue
        bodies = after.bodies[row]
        if stages & CHOOSE:
            copy_row(before, after, row)
            bodies[0].chosen = bodies[1].chosen = 0
            if frames_left(tables.moves[bodies[0].move], bodies[0]) == 0:
                draw = uniform(after.rows[row], TOKENS, 0)
                bodies[0].chosen = _choose(tables, game.urges, bodies, draw, temperature, scratch)
        if stages & ADMIT:
            admit_row(tables, bodies, commanded[row])
        if stages & MOVE:
            field, cell = tables.heights[after.rows[row].terrain], tables.cell_size
            pose, split, yaw = (
                after.pose[row],
                tables.rigs[1].first_point,
                after.rows[row].camera_yaw,
            )
            controls, broken = memory.monster_controls[row], after.parts[row, 0].broken
            advance_monster(game, controls, field, cell, bodies, broken, pose[:split], scratch[0])
            advance_hunter(game, memory, row, field, cell, bodies[1], yaw, pose[split:], scratch[0])
            after.rows[row].frame += 1


@helper
def _choose(
    tables: Tables,
    urges: np.ndarray,
    bodies: np.ndarray,
    draw: Any,
    temperature: float,
    scratch: np.ndarray,
) -> int:
    body, hunter, weights, by_move = bodies[0], bodies[1].roots, scratch[0], scratch[1]
    x, z = hunter[0] - body.roots[0], hunter[2] - body.roots[2]
    distance, angle = math.sqrt(x * x + z * z), math.atan2(x, z) - body.headings
    aggression = RAGE_AGGRESSION if body.enraged else 1.0
    aggression *= RESTRAINT if tables.moves[body.move].strikes else 1.0
    for index in range(len(urges)):
        urge = urges[index]
        off_range = max(urge.nearest - distance, distance - urge.farthest)
        off_arc = (
            math.degrees(abs(wrap_angle(angle - math.radians(urge.arc_centre)))) - urge.arc_half
        )
        fit = clamp(1 - off_range / DISTANCE_FADE, 0.0, 1.0) * clamp(
            1 - off_arc / BEARING_FADE, 0.0, 1.0
        )
        weights[index] = (
            urge.weights * fit * (aggression if tables.moves[urge.tokens].strikes else 1.0)
        )
    if temperature == 1:
        return urges[pick(weights, len(urges), draw)].tokens
    count, best = tables.rigs[0].move_count, 0.0
    for token in range(count):
        by_move[token] = 0
        for index in range(len(urges)):
            by_move[token] += weights[index] * (urges[index].tokens == token)
        best = max(best, by_move[token])
    for token in range(count):
        by_move[token] = (by_move[token] / best) ** (1 / max(temperature, 1e-6))
    return pick(by_move, count, draw)


class FusedGame:
    memory_type = Memory

    def __init__(self, dynamics: GameDynamics, tables: Tables) -> None:
        self.dynamics, self.tables = dynamics, tables
        monster, hunter = dynamics.monster, dynamics.hunter
        columns = ("tokens", "weights", "nearest", "farthest", "arc_centre", "arc_half")
        self.game = Game(
            urges=records(**{name: getattr(dynamics.behaviour, name) for name in columns}),
            monster_clips=np.ascontiguousarray(monster.clips.values),
            overlays=np.concatenate([monster.enraged, monster.horns_broken]),
            gaits=monster.gaits.numpy(),
            hunter_clips=np.ascontiguousarray(hunter.clips.values),
            runs=hunter.runs.numpy(),
        )

    def advance(
        self,
        memory: Any,
        before: Frame,
        after: Frame,
        commanded: np.ndarray,
        stages: int,
        first: int,
        last: int,
    ) -> None:
        constants = (self.tables, self.game, np.empty((2, SCRATCH_SIZE), np.float32))
        temperature = float(self.dynamics.temperature)
        advance_rows(*constants, memory, before, after, commanded, stages, temperature, first, last)
