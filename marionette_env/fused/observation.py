"""The twin of ``Observer.observe``, up to the task's fields."""

import math

import numpy as np

from marionette_env.fused.ground import height
from marionette_env.fused.jit import helper, kernel
from marionette_env.fused.records import Frame, Tables
from marionette_env.fused.rules import frames_left
from marionette_env.fused.space import clamp, f32, facing, rotate, unrotate
from marionette_env.state.bodies import FRAMES_PER_SECOND


@kernel
def observe_rows(
    tables: Tables,
    probes: np.ndarray,
    timing_limit: float,
    frame: Frame,
    observations: np.ndarray,
    first: int,
    last: int,
) -> None:
    for row in range(first, last):
        seen, pose, bodies = observations[row], frame.pose[row].reshape(-1), frame.bodies[row]
        for at in range(len(pose)):
            seen[at] = pose[at]
        at = len(pose)
        for index in range(len(bodies)):
            sin, cos = facing(bodies[index].headings)
            at = _put(seen, at, (cos, f32(0), -sin, f32(0), f32(1), f32(0)))
        at = _surroundings(tables, probes, frame, row, seen, at)
        at = _vitals(tables.rigs, bodies, frame.parts[row], seen, at)
        _moves(tables, bodies, timing_limit, seen[at:])


@helper
def _put(seen: np.ndarray, at: int, values: tuple) -> int:
    for value in values:
        seen[at] = value
        at += 1
    return at


@helper
def _surroundings(
    tables: Tables, probes: np.ndarray, frame: Frame, row: int, seen: np.ndarray, at: int
) -> int:
    player, other = frame.bodies[row, len(tables.rigs) - 1], frame.bodies[row, 0]
    roots, yaw = player.roots, frame.rows[row].camera_yaw
    if len(tables.rigs) == 2:
        x, y, z = other.roots[0] - roots[0], other.roots[1] - roots[1], other.roots[2] - roots[2]
        seen[at], seen[at + 2] = unrotate(x, z, facing(player.headings))
        seen[at + 3], seen[at + 4] = facing(other.headings - player.headings)
        seen[at + 5], seen[at + 7] = unrotate(-x, -z, facing(other.headings))
        seen[at + 1], seen[at + 6], seen[at + 8] = y, -y, math.sqrt(x * x + z * z)
        at += 9
    seen[at], seen[at + 1] = facing(yaw - player.headings)
    field, turn = tables.heights[frame.rows[row].terrain], facing(yaw)
    for probe in range(len(probes)):
        x, z = rotate(probes[probe, 0], probes[probe, 1], turn)
        seen[at + 2 + probe] = (
            height(field, tables.cell_size, roots[0] + x, roots[2] + z) - roots[1]
        )
    return at + 2 + len(probes)


@helper
def _vitals(
    rigs: np.ndarray, bodies: np.ndarray, parts: np.ndarray, seen: np.ndarray, at: int
) -> int:
    count = len(rigs)
    for index in range(count):
        seen[at + index] = bodies[index].health / rigs[index].max_health
    at, player, rig = at + count, bodies[count - 1], rigs[count - 1]
    seen[at], seen[at + 1] = (
        player.stamina / rig.max_stamina,
        player.potions / max(rig.max_potions, 1),
    )
    seen[at + 2] = bodies[0].enraged
    for index in range(len(parts)):
        seen[at + 3 + index] = parts[index].broken
    return at + 3 + len(parts)


@helper
def _moves(tables: Tables, bodies: np.ndarray, limit: float, seen: np.ndarray) -> None:
    count, entries = len(bodies), len(tables.moves)
    for entry in range(entries):
        seen[entry] = 0
    for index in range(count):
        body = bodies[index]
        entry = tables.rigs[index].first_entry + body.move
        move, timings = tables.moves[entry], seen[entries + index :]
        threatens = move.strikes and body.phase < move.active[1] and not body.landed
        seen[entry] = 1
        timings[0] = min((body.phase + 1) / max(move.duration, 1), 1.0)
        timings[count] = min(frames_left(move, body) / FRAMES_PER_SECOND, limit)
        timings[2 * count] = threatens
        timings[3 * count] = threatens * clamp(
            (move.active[0] - body.phase) / FRAMES_PER_SECOND, 0.0, limit
        )
