"""The twins of ``HitTest`` and ``Bookkeeper``, on one row. Vitals stay float32."""

import math
from typing import Any

import numpy as np

from marionette_env.fused.jit import helper, inlined, variable
from marionette_env.fused.records import Frame, Tables
from marionette_env.fused.space import (
    Vector,
    dot,
    f32,
    facing,
    plus,
    rotate,
    segment_gap,
    vector,
    wrap_angle,
)
from marionette_env.rules.ledger import (
    BROKEN_DAMAGE_SCALE,
    GUARD_ARC,
    GUARD_DAMAGE_SHARE,
    GUARD_STAMINA_PER_DAMAGE,
)
from marionette_env.state.world_state import NO_MOVE


@helper
def settle_ledger(tables: Tables, before: Frame, after: Frame, row: int) -> None:
    bodies, parts = after.bodies[row], after.parts[row]
    to_first = to_second = f32(0)
    if len(bodies) == 2:
        to_second = _blow(tables, before, after, row, variable(0))
        to_first = _blow(tables, before, after, row, variable(1))
    for index in range(len(bodies)):
        body, rig, other = bodies[index], tables.rigs[index], bodies[len(bodies) - 1 - index]
        _take(
            rig,
            tables.moves[rig.first_entry + body.move],
            body,
            other,
            to_second if index else to_first,
        )
    for index in range(len(parts)):
        part, kind = parts[index], tables.parts[index]
        if part.part_damage >= kind.durability and not part.broken:
            part.broken = True
            if kind.break_move != NO_MOVE and bodies[kind.owner].health > 0:
                bodies[kind.owner].interrupt = kind.break_move


@helper
def _take(rig: Any, move: Any, body: Any, other: Any, damage: Any) -> None:
    guard_cost, guarded = damage * f32(GUARD_STAMINA_PER_DAMAGE), False
    if move.guards and body.stamina >= guard_cost:
        toward = math.atan2(other.roots[0] - body.roots[0], other.roots[2] - body.roots[2])
        guarded = abs(wrap_angle(toward - body.headings)) <= GUARD_ARC
    stamina = body.stamina - guard_cost if guarded else body.stamina
    body.stamina = min(stamina + rig.stamina_recovery * f32(move.recovers_stamina), rig.max_stamina)

    healing = move.heals if body.health > 0 and body.phase == move.active[0] else f32(0)
    health = min(body.health + healing, rig.max_health)
    body.health = max(health - (damage * f32(GUARD_DAMAGE_SHARE) if guarded else damage), f32(0))

    if damage > 0 and not guarded and not move.is_reaction:
        body.strain += damage
        if body.strain >= rig.poise:
            body.strain, body.interrupt = 0, rig.stagger_move
    body.enraged |= body.health < rig.rage_health
    if body.health <= 0:
        body.interrupt = NO_MOVE if body.move == rig.death_move else rig.death_move


@inlined
def _within(window: np.ndarray, body: Any) -> bool:
    return window[0] <= body.phase <= window[1]


@helper
def _point(frame: Frame, row: int, index: int, root_point: int, point: int) -> Vector:
    body = frame.bodies[row, index]
    if point == root_point:
        return vector(body.roots)
    x, y, z = vector(frame.pose[row, point])
    x, z = rotate(x, z, facing(body.headings))
    return plus(vector(body.roots), (x, y, z), 1.0)


@helper
def _blow(tables: Tables, before: Frame, after: Frame, row: int, attacker: int) -> Any:
    """The damage that ``attacker`` deals. It marks the hit, and wears down the part."""
    victim = 1 - attacker
    rig, target_rig = tables.rigs[attacker], tables.rigs[victim]
    body, target = after.bodies[row, attacker], after.bodies[row, victim]
    move, defence = (
        tables.moves[rig.first_entry + body.move],
        tables.moves[target_rig.first_entry + target.move],
    )
    striking = rig.attacks and move.strikes and _within(move.active, body) and not body.landed
    if not striking or not target.health > 0 or _within(defence.invulnerable, target):
        return f32(0)

    root, base, tip = rig.first_point, move.strike_ends[0], move.strike_ends[1]
    start, end = _point(after, row, attacker, root, base), _point(after, row, attacker, root, tip)
    earlier = _point(before, row, attacker, root, base), _point(before, row, attacker, root, tip)
    halfway = (
        plus(start, plus(earlier[0], start, -1.0), 0.5),
        plus(end, plus(earlier[1], end, -1.0), 0.5),
    )
    scale, part = f32(-1), -1
    for index in range(target_rig.first_capsule, target_rig.last_capsule):
        capsule = tables.capsules[index]
        one = _point(after, row, victim, target_rig.first_point, capsule.ends[0])
        other = _point(after, row, victim, target_rig.first_point, capsule.ends[1])
        now, swept = (
            segment_gap(start, end, one, other),
            segment_gap(halfway[0], halfway[1], one, other),
        )
        distance = math.sqrt(min(dot(now, now), dot(swept, swept)))
        if distance <= move.strike_radius + capsule.radius and capsule.damage_scale > scale:
            scale, part = capsule.damage_scale, capsule.part
    if scale < 0:
        return f32(0)

    power = move.damage * (rig.rage_damage_scale if body.enraged else f32(1))
    if move.weakened_by >= 0 and after.parts[row, move.weakened_by].broken:
        power *= f32(BROKEN_DAMAGE_SCALE)
    body.landed = True
    if part >= 0:
        after.parts[row, part].part_damage += power * scale
    return power * scale
