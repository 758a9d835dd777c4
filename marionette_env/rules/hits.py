"""Who strikes whom, from the geometry of the explicit state."""

import math
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marionette_env.kernels.formulas import Value, dot, formula, plus, single, where
from marionette_env.kernels.jit import helper
from marionette_env.state import kernels as space
from marionette_env.state.bodies import Capsule
from marionette_env.state.geometry import segment_gap
from marionette_env.state.stage import Frame, Kernel, Stage
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

BROKEN_DAMAGE_SCALE = 0.5


def hits_stage(world: World) -> Stage:
    """Gives the damage that each body takes, marks the moves that landed, and wears parts down."""
    moves, bodies = world.moves, world.bodies
    tests = [HitTest(world, attacker) for attacker in range(2)] if len(bodies) == 2 else []
    possible = [
        test
        for test in tests
        if bodies[test.victim].capsules and any(move.strike for move in bodies[test.attacker].moves)
    ]
    both = _BothTests(world, tests) if possible else None

    def run(frame: Frame) -> None:
        ledger = frame.state.ledger
        if both is None:
            frame.damage = torch.zeros_like(ledger.health)
            return
        entry = moves.entry(ledger.move)
        scale, part = both(frame.state, frame.previous, entry)
        exposed = _is_exposed(moves, entry, ledger).flip(1)
        lands = (scale >= 0) & _strikes(moves, entry, ledger) & exposed
        weakened = (both.weakened_by[entry] & ledger.broken[:, None]).any(-1)
        dealt = _dealt(_power(moves, moves, entry, ledger), weakened, scale.clamp_min(0)) * lands
        part_damage = ledger.part_damage + (part * dealt[..., None]).sum(1)
        ledger = replace(ledger, landed=ledger.landed | lands, part_damage=part_damage)
        frame.state, frame.damage = replace(frame.state, ledger=ledger), dealt.flip(1)

    blows = (Kernel(_blow, vars(test)) for test in possible)
    return Stage("hits", run, [Kernel(_spare_all), *blows])


class HitTest:
    """The striking capsule of each of one body's moves, and the other body's capsules."""

    def __init__(self, world: World, attacker: int) -> None:
        def column(values: list) -> Tensor:
            return torch.tensor(values, device=world.device)

        def ends(body: int, capsule: Capsule | None) -> list[int]:
            names = (capsule.start, capsule.end) if capsule else ()
            points = [world.bodies[body].points.index(name) for name in names] or [0, 0]
            return [world.skeleton.point_slices[body].start + point for point in points]

        def is_part(body: int, names: list[str | None]) -> Tensor:
            parts = [(owner, part.name) for owner, part in world.moves.parts]
            table = column([[(body, name) == part for part in parts] for name in names])
            return table.bool().view(len(names), len(parts))

        self.attacker, self.victim = attacker, 1 - attacker
        self.root_points = world.skeleton.root_points
        moves, capsules = world.bodies[attacker].moves, world.bodies[self.victim].capsules
        self.strike_ends = column([ends(attacker, move.strike) for move in moves])
        self.strike_radius = column([move.strike.radius if move.strike else 0.0 for move in moves])
        self.weakened_by = is_part(attacker, [move.weakened_by for move in moves])
        self.capsule_ends = (
            column([ends(self.victim, each) for each in capsules]).long().view(-1, 2)
        )
        self.capsule_radius = column([capsule.radius for capsule in capsules])
        self.damage_scale = column([capsule.damage_scale for capsule in capsules])
        self.part = is_part(self.victim, [capsule.part for capsule in capsules])


class _BothTests:
    """The two bodies' tests as one, with the capsules of both in one list."""

    def __init__(self, world: World, tests: list[HitTest]) -> None:
        def joined(name: str) -> Tensor:
            return torch.cat([getattr(test, name) for test in tests])

        self.skeleton, self.part = world.skeleton, joined("part")
        self.strike_ends, self.strike_radius = joined("strike_ends"), joined("strike_radius")
        self.capsule_ends, self.capsule_radius = joined("capsule_ends"), joined("capsule_radius")
        self.weakened_by = joined("weakened_by")
        attackers = [test.attacker for test in tests for _ in range(len(test.capsule_radius))]
        self.attackers = torch.tensor(attackers, device=world.device)
        self.damage_scales = torch.stack(
            [joined("damage_scale").where(self.attackers == each.attacker, -1) for each in tests]
        )

    def __call__(
        self, state: WorldState, previous: WorldState, entry: Tensor
    ) -> tuple[Tensor, ...]:
        """Of the most tender capsule that each body touches: its damage scale ``(rows, 2)``, or -1
        if there is none, and the breakable part that it belongs to, bool ``(rows, 2, parts)``."""
        now, before = map(self.skeleton.world_points, (state, previous))
        # A fast limb would skip over a body between frames, so its halfway position counts too.
        sweep, entry = torch.stack([now, now.lerp(before, 0.5)], 1), entry[:, self.attackers]
        ends = self.strike_ends[entry].view(state.rows, 1, 2 * len(self.attackers), 1)
        strikes = sweep.gather(2, ends.expand(-1, 2, -1, 3)).unflatten(2, (-1, 2))
        capsules = now[:, None, self.capsule_ends]
        distance = segment_gap(*strikes.unbind(-2), *capsules.unbind(-2)).norm(dim=-1).amin(1)
        touched = distance <= self.strike_radius[entry] + self.capsule_radius
        scale, capsule = torch.where(touched[:, None], self.damage_scales, -1.0).max(2)
        return scale, self.part[capsule]


@formula
def _within(windows: Value, entry: Value, phase: Value) -> Value:
    return (windows[entry, 0] <= phase) & (phase <= windows[entry, 1])


@formula
def _strikes(moves: Any, entry: Value, ledger: Any) -> Value:
    return moves.strikes[entry] & _within(moves.active, entry, ledger.phase) & ~ledger.landed


@formula
def _is_exposed(moves: Any, entry: Value, ledger: Any) -> Value:
    return (ledger.health > 0) & ~_within(moves.invulnerable, entry, ledger.phase)


@formula
def _power(moves: Any, body: Any, entry: Value, ledger: Any) -> Value:
    rage = where(ledger.enraged, body.rage_damage_scale, single(1.0))
    return moves.damage[entry] * rage


@formula
def _dealt(power: Value, weakened: Value, scale: Value) -> Value:
    return where(weakened, power * single(BROKEN_DAMAGE_SCALE), power) * scale


@helper
def _spare_all(own: Any, frame: Any, world: Any) -> None:
    frame.damage[0] = frame.damage[-1] = 0


@helper
def _blow(test: Any, frame: Any, world: Any) -> None:
    moves, state = world.moves, frame.state
    attacker, victim = state[test.attacker], state[test.victim]
    entry = moves[test.attacker].first_entry + attacker.move
    if not _strikes(moves, entry, attacker):
        return
    capsule = _most_tender_touched(test, state, frame.previous, attacker.move)
    if capsule < 0 or not _is_exposed(moves, moves[test.victim].first_entry + victim.move, victim):
        return
    weakened = False
    for part in range(len(state.broken)):
        weakened |= test.weakened_by[attacker.move, part] & state.broken[part]
    power = _power(moves, moves[test.attacker], entry, attacker)
    frame.damage[test.victim] = dealt = _dealt(power, weakened, test.damage_scale[capsule])
    attacker.landed = True
    for part in range(len(state.broken)):
        state.part_damage[part] += dealt * test.part[capsule, part]


@helper
def _segment(test: Any, state: Any, body: int, ends: Any) -> tuple:
    root = test.root_points[body]
    return space.world_point(state, body, ends[0], root), space.world_point(
        state, body, ends[1], root
    )


@helper
def _most_tender_touched(test: Any, state: Any, previous: Any, move: int) -> int:
    start, end = _segment(test, state, test.attacker, test.strike_ends[move])
    last_start, last_end = _segment(test, previous, test.attacker, test.strike_ends[move])
    half_start = plus(start, plus(last_start, start, -1.0), 0.5)
    half_end = plus(end, plus(last_end, end, -1.0), 0.5)
    best = -1
    for capsule in range(len(test.capsule_radius)):
        one, other = _segment(test, state, test.victim, test.capsule_ends[capsule])
        now = space.segment_gap(start, end, one, other)
        swept = space.segment_gap(half_start, half_end, one, other)
        distance = math.sqrt(min(dot(now, now), dot(swept, swept)))
        touches = distance <= test.strike_radius[move] + test.capsule_radius[capsule]
        if touches and (best < 0 or test.damage_scale[capsule] > test.damage_scale[best]):
            best = capsule
    return best
