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
from marionette_env.state.geometry import rotate, segment_gap
from marionette_env.state.stage import Frame, Kernel, Stage
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

BROKEN_DAMAGE_SCALE = 0.5


def hits_stage(world: World) -> Stage:
    """Gives the damage that each body takes, marks the moves that landed, and wears parts down."""
    moves, bodies = world.moves, world.bodies
    tests = [
        HitTest(world, attacker)
        for attacker, body in enumerate(bodies)
        if len(bodies) == 2 and bodies[1 - attacker].capsules
        if any(move.strike for move in body.moves)
    ]

    def run(frame: Frame) -> None:
        ledger = frame.state.ledger
        striking, exposed = _strikes(moves, moves, ledger), _is_exposed(moves, moves, ledger)
        landed, part_damage = ledger.landed.clone(), ledger.part_damage
        power, frame.damage = _power(moves, moves, ledger), torch.zeros_like(ledger.health)
        for test in tests:
            scale, part = test(frame.state, frame.previous)
            lands = (scale >= 0) & striking[:, test.attacker] & exposed[:, test.victim]
            weakened = (test.weakened_by[ledger.move[:, test.attacker]] & ledger.broken).any(-1)
            dealt = _dealt(power[:, test.attacker], weakened, scale.clamp_min(0)) * lands
            landed[:, test.attacker] |= lands
            frame.damage[:, test.victim] = dealt
            part_damage = part_damage + part * dealt[:, None]
        ledger = replace(ledger, landed=landed, part_damage=part_damage)
        frame.state = replace(frame.state, ledger=ledger)

    return Stage("hits", run, [Kernel(_spare_all), *(Kernel(_blow, vars(each)) for each in tests)])


class HitTest:
    """Tests the striking capsule of one body's move against the other body's capsules."""

    def __init__(self, world: World, attacker: int) -> None:
        def column(values: list) -> Tensor:
            return torch.tensor(values, device=world.device)

        def ends(body: int, capsule: Capsule | None) -> list[int]:
            names = (capsule.start, capsule.end) if capsule else ()
            points = [world.bodies[body].points.index(name) for name in names] or [0, 0]
            return [world.skeleton.point_slices[body].start + point for point in points]

        def is_part(body: int, names: list[str | None]) -> Tensor:
            parts = [(owner, part.name) for owner, part in world.moves.parts]
            return column([[(body, name) == part for part in parts] for name in names]).bool()

        self.attacker, self.victim = attacker, 1 - attacker
        self.root_points = world.skeleton.root_points
        moves, capsules = world.bodies[attacker].moves, world.bodies[self.victim].capsules
        self.strike_ends = column([ends(attacker, move.strike) for move in moves])
        self.strike_radius = column([move.strike.radius if move.strike else 0.0 for move in moves])
        self.weakened_by = is_part(attacker, [move.weakened_by for move in moves])
        self.capsule_ends = column([ends(self.victim, capsule) for capsule in capsules])
        self.capsule_radius = column([capsule.radius for capsule in capsules])
        self.damage_scale = column([capsule.damage_scale for capsule in capsules])
        self.part = is_part(self.victim, [capsule.part for capsule in capsules])

    def __call__(self, state: WorldState, previous: WorldState) -> tuple[Tensor, Tensor]:
        """Of the most tender capsule touched: its damage scale ``(rows,)``, or -1 if none is, and
        the breakable part that it belongs to, bool ``(rows, parts)``."""
        move = state.ledger.move[:, self.attacker]
        ends = self.strike_ends[move]
        now, before = (self._place(frame, self.attacker, ends) for frame in (state, previous))
        # A fast limb would skip over a body between frames, so its halfway position counts too.
        sweep = torch.stack([now, (now + before) / 2], 1)[:, :, None]
        capsule_ends = self.capsule_ends.flatten().expand(state.rows, -1)
        capsules = self._place(state, self.victim, capsule_ends).unflatten(1, (1, -1, 2))
        distance = segment_gap(*sweep.unbind(-2), *capsules.unbind(-2)).norm(dim=-1).amin(1)
        touched = distance <= self.strike_radius[move, None] + self.capsule_radius
        scale, capsule = torch.where(touched, self.damage_scale, -1.0).max(1)
        return scale, self.part[capsule]

    def _place(self, state: WorldState, body: int, points: Tensor) -> Tensor:
        """World positions ``(rows, K, 3)`` of one body's ``points`` ``(rows, K)``."""
        points = points[..., None]
        offsets = state.pose.gather(1, points.expand(-1, -1, 3)) * (
            points != self.root_points[body]
        )
        return rotate(offsets, state.headings[:, body, None]) + state.roots[:, body, None]


@formula
def _within(windows: Value, entry: Value, phase: Value) -> Value:
    return (windows[entry, 0] <= phase) & (phase <= windows[entry, 1])


@formula
def _strikes(moves: Any, body: Any, ledger: Any) -> Value:
    entry = body.first_entry + ledger.move
    return moves.strikes[entry] & _within(moves.active, entry, ledger.phase) & ~ledger.landed


@formula
def _is_exposed(moves: Any, body: Any, ledger: Any) -> Value:
    entry = body.first_entry + ledger.move
    return (ledger.health > 0) & ~_within(moves.invulnerable, entry, ledger.phase)


@formula
def _power(moves: Any, body: Any, ledger: Any) -> Value:
    rage = where(ledger.enraged, body.rage_damage_scale, single(1.0))
    return moves.damage[body.first_entry + ledger.move] * rage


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
    if not _strikes(moves, moves[test.attacker], attacker):
        return
    capsule = _most_tender_touched(test, state, frame.previous, attacker.move)
    if capsule < 0 or not _is_exposed(moves, moves[test.victim], victim):
        return
    weakened = False
    for part in range(len(state.broken)):
        weakened |= test.weakened_by[attacker.move, part] & state.broken[part]
    power = _power(moves, moves[test.attacker], attacker)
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
