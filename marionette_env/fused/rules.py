"""The twins of the gate and of the two default rules, on one row."""

import math
from typing import Any

import numpy as np

from marionette_env.fused.ground import height, heights_under
from marionette_env.fused.jit import helper, inlined, kernel, variable
from marionette_env.fused.lanes import LANES, larger, largest, spread
from marionette_env.fused.records import Frame, Tables
from marionette_env.fused.space import f32, facing, rotate, segment_gap
from marionette_env.rules.body_collision import COINCIDENT
from marionette_env.state.geometry import EPSILON
from marionette_env.state.world_state import NO_MOVE

BODY_COLLISION, TERRAIN_COLLIDER, LIFT = range(3)
CHOOSE, ADMIT, MOVE = 1, 2, 4
"""What a dynamics kernel does: draw tokens, pass them through the gate, and place the next pose."""


@helper
def copy_row(source: Frame, target: Frame, row: int) -> None:
    """All but the pose."""
    target.rows[row] = source.rows[row]
    for body in range(source.bodies.shape[1]):
        target.bodies[row, body] = source.bodies[row, body]
    for part in range(source.parts.shape[1]):
        target.parts[row, part] = source.parts[row, part]


@inlined
def frames_left(move: Any, body: Any) -> int:
    return max(move.duration - 1 - body.phase, 0)


@helper
def admit(moves: np.ndarray, first_entry: int, body: Any, wanted: int) -> None:
    """``Gate.admit``, in place."""
    current = moves[first_entry + body.move]
    if current.combo_next != NO_MOVE and wanted == current.combo_opener:
        wanted = current.combo_next
    costs, is_held = moves[first_entry + wanted], current.duration == 0
    can_pay = body.stamina >= costs.stamina_cost and body.potions >= costs.potion_cost
    if not (can_pay or (is_held and wanted == body.move)):
        wanted = 0
    free = frames_left(current, body) == 0 and body.health > 0
    if body.interrupt != NO_MOVE or (free and not (is_held and wanted == body.move)):
        body.move = wanted if body.interrupt == NO_MOVE else body.interrupt
        body.phase, body.landed, body.interrupt = 0, False, NO_MOVE
        body.stamina -= moves[first_entry + body.move].stamina_cost
        body.potions -= moves[first_entry + body.move].potion_cost
    else:
        body.phase += 1


@helper
def admit_row(tables: Tables, bodies: np.ndarray, commanded: int) -> None:
    for index in range(len(bodies)):
        wanted = commanded if index == len(bodies) - 1 else bodies[index].chosen
        admit(tables.moves, tables.rigs[index].first_entry, bodies[index], wanted)


@helper
def place(
    field: np.ndarray, cell_size: Any, body: Any, x: Any, z: Any, altitude: Any, turn: Any
) -> None:
    """``Engine._placed``, for a body that travels by ``x`` and ``z``. ``repair`` gets its root."""
    roots, angle = body.roots, body.headings + f32(turn) + f32(math.pi)
    roots[0] += f32(x)
    roots[2] += f32(z)
    roots[1] = height(field, cell_size, roots[0], roots[2]) + f32(altitude)
    for axis in range(3):
        body.repair[axis] = roots[axis]
    body.headings = angle % f32(2 * math.pi) - f32(math.pi)


@helper
def repair(tables: Tables, rule: Any, before: Frame, after: Frame, row: int) -> float:
    """Apply a ``rule`` to ``after``, and return the farthest that it moved a root."""
    field, bodies = tables.heights[after.rows[row].terrain], after.bodies[row]
    if rule.kind == BODY_COLLISION:
        return _part_bodies(tables, field, bodies) if len(bodies) == 2 else 0.0
    farthest = 0.0
    for index in range(len(bodies)):
        body, roots = bodies[index], bodies[index].roots
        x, y, z = roots[0], roots[1], roots[2]
        if rule.kind == TERRAIN_COLLIDER:
            earlier = before.bodies[row, index].roots
            _refuse_climb(
                field, tables.cell_size, roots, x - earlier[0], z - earlier[2], rule.max_slope
            )
        _lift(field, tables.cell_size, tables.rigs[index], body, after.pose[row])
        moved = (roots[0] - x) ** 2 + (roots[1] - y) ** 2 + (roots[2] - z) ** 2
        farthest = max(farthest, math.sqrt(moved))
    return farthest


@kernel
def repair_rows(
    tables: Tables, rules: np.ndarray, before: Frame, after: Frame, first: int, last: int
) -> None:
    for row in range(first, last):
        repair(tables, rules[0], before, after, row)


@helper
def _shift(field: np.ndarray, cell_size: Any, roots: np.ndarray, x: float, z: float) -> float:
    """``shift_roots``. Returns how far the root moved."""
    rise = -height(field, cell_size, roots[0], roots[2])
    roots[0] += x
    roots[2] += z
    rise += height(field, cell_size, roots[0], roots[2])
    roots[1] += rise
    return math.sqrt(x * x + rise * rise + z * z)


@inlined
def _footprint_end(body: Any, along: Any) -> tuple[float, float, float]:
    x, z = facing(body.headings)
    return np.float64(body.roots[0] + along * x), 0.0, np.float64(body.roots[2] + along * z)


@helper
def _part_bodies(tables: Tables, field: np.ndarray, bodies: np.ndarray) -> float:
    first, second, one, other = tables.rigs[0], tables.rigs[1], bodies[0], bodies[1]
    x, _, z = segment_gap(
        _footprint_end(one, first.back),
        _footprint_end(one, first.front),
        _footprint_end(other, second.back),
        _footprint_end(other, second.front),
    )
    distance = math.sqrt(x * x + z * z)
    overlap = first.radius + second.radius - distance
    if not overlap > 0:
        return 0.0
    if distance > COINCIDENT:
        x, z = x * overlap / distance, z * overlap / distance
    else:
        x, z = rotate(overlap, 0.0, facing(one.headings))
    share = np.float64(second.mass) / (first.mass + second.mass)
    return max(
        _shift(field, tables.cell_size, one.roots, x * share, z * share),
        _shift(field, tables.cell_size, other.roots, x * (share - 1), z * (share - 1)),
    )


@helper
def _refuse_climb(
    field: np.ndarray, cell: Any, roots: np.ndarray, step_x: Any, step_z: Any, max_slope: float
) -> None:
    x, z, half = roots[0], roots[2], cell * f32(0.5)
    up_x = (height(field, cell, x + half, z) - height(field, cell, x - half, z)) / cell
    up_z = (height(field, cell, x, z + half) - height(field, cell, x, z - half)) / cell
    slope = math.sqrt(up_x * up_x + up_z * up_z)
    climb = (step_x * up_x + step_z * up_z) / max(slope, EPSILON) ** 2
    if slope > max_slope and climb > 0:
        _shift(field, cell, roots, -up_x * climb, -up_z * climb)


@helper
def _lift(field: np.ndarray, cell_size: Any, rig: Any, body: Any, pose: np.ndarray) -> None:
    turn, roots, joints = facing(body.headings), body.roots, pose[rig.first_point : rig.last_joint]
    needed = spread(max(roots[1], height(field, cell_size, roots[0], roots[2])))
    for first in range(1, len(joints), LANES):
        ground, own = heights_under(field, cell_size, body, turn, joints, first, variable(1))
        needed = larger(ground - own, needed)
    roots[1] = largest(needed)
