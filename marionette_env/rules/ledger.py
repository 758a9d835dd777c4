"""Settles each frame: guards, damage, healing, stamina, staggers, broken parts, rage and death."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from marionette_env.kernels.formulas import Value, at_least, at_most, formula, single, where
from marionette_env.kernels.jit import helper
from marionette_env.state import kernels as space
from marionette_env.state.geometry import bearing, wrap_angle
from marionette_env.state.stage import Frame, Kernel, Stage
from marionette_env.state.world_state import NO_MOVE
from marionette_env.worlds.world import World

GUARD_ARC = math.radians(80)  # to either side of the guard's heading
GUARD_DAMAGE_SHARE = 0.25
GUARD_STAMINA_PER_DAMAGE = 1.2


def ledger_stage(world: World) -> Stage:
    """It reads only the explicit state and the move table, so the model and the game share it."""
    moves = world.moves
    owners = [owner for owner, _ in moves.parts]

    def run(frame: Frame) -> None:
        state, ledger = frame.state, replace(frame.state.ledger)
        toward_other = bearing(state.roots.flip(1) - state.roots)
        faces_other = wrap_angle(toward_other - state.headings).abs() <= GUARD_ARC
        _settle(moves, moves, ledger, frame.damage, faces_other)
        breaks = (ledger.part_damage >= moves.part_durability) & ~ledger.broken
        ledger.broken = ledger.broken | breaks
        for part, (owner, move) in enumerate(zip(owners, moves.break_moves, strict=True)):
            if move != NO_MOVE:
                reels = breaks[:, part] & (ledger.health[:, owner] > 0)
                ledger.interrupt[:, owner].masked_fill_(reels, move)
        frame.state = replace(state, ledger=ledger)

    parts = {"owner": np.array(owners, int), "break_move": np.array(moves.break_moves, int)}
    return Stage("ledger", run, [Kernel(_settle_env, parts)])


@formula
def _settle(moves: Any, body: Any, ledger: Any, damage: Value, faces_other: Value) -> None:
    entry, guard_cost = body.first_entry + ledger.move, damage * single(GUARD_STAMINA_PER_DAMAGE)
    guarded = moves.guards[entry] & faces_other & (ledger.stamina >= guard_cost)
    recovery = body.stamina_recovery * moves.recovers_stamina[entry]
    ledger.stamina = at_most(ledger.stamina - guard_cost * guarded + recovery, body.max_stamina)

    drinks = (ledger.health > 0) & (ledger.phase == moves.active[entry, 0])
    healed = at_most(ledger.health + moves.heals[entry] * drinks, body.max_health)
    taken = where(guarded, damage * single(GUARD_DAMAGE_SHARE), damage)
    ledger.health = at_least(healed - taken, 0)
    ledger.enraged = ledger.enraged | (ledger.health < body.rage_health)

    # A body that is already reeling builds no strain, so it cannot be locked in staggers.
    shaken = (damage > 0) & ~guarded & ~moves.is_reaction[entry]
    strain = ledger.strain + damage * shaken
    staggers = shaken & (strain >= body.poise)
    ledger.strain = strain * ~staggers
    # Death outranks a break, which outranks a stagger.
    falls = where(ledger.move == body.death_move, NO_MOVE, body.death_move)
    reels = where(staggers, body.stagger_move, ledger.interrupt)
    ledger.interrupt = where(ledger.health <= 0, falls, reels)


@helper
def _settle_env(parts: Any, frame: Any, world: Any) -> None:
    state, moves = frame.state, world.moves
    for index in range(world.body_count):
        root, other = state.roots[index], state.roots[world.body_count - 1 - index]
        toward_other = math.atan2(other[0] - root[0], other[2] - root[2])
        faces_other = abs(space.wrap_angle(toward_other - state.headings[index])) <= GUARD_ARC
        _settle(moves, moves[index], state[index], frame.damage[index], faces_other)
    for part in range(len(state.broken)):
        if state.part_damage[part] >= moves.part_durability[part] and not state.broken[part]:
            state.broken[part], owner = True, state[parts.owner[part]]
            if parts.break_move[part] != NO_MOVE and owner.health > 0:
                owner.interrupt = parts.break_move[part]
