"""The twin of ``MonsterBehaviour``, on one env."""

import math
from typing import Any

from marionette_env.game.behaviour import BEARING_FADE, DISTANCE_FADE, RAGE_AGGRESSION
from marionette_env.kernels.formulas import clamp
from marionette_env.kernels.jit import helper, variable
from marionette_env.rules.move_filter import is_free
from marionette_env.state.kernels import pick, temperament, uniform, wrap_angle
from marionette_env.state.noise import Purpose

TOKENS = int(Purpose.TOKENS)


@helper
def choose_move(own: Any, frame: Any, world: Any) -> None:
    frame.proposed[0] = frame.proposed[1] = 0
    if is_free(world.moves, variable(0), frame.previous[0]):
        mood = temperament(frame.previous, world.temperament_count)
        _weigh_urges(own.urges, frame.previous, mood, own.room[0])
        frame.proposed[0] = _draw(own, uniform(frame.previous, TOKENS, 0))


@helper
def _weigh_urges(urges: Any, state: Any, mood: int, weights: Any) -> None:
    body, hunter = state[0], state.roots[1]
    x, z = hunter[0] - body.roots[0], hunter[2] - body.roots[2]
    distance, angle = math.sqrt(x * x + z * z), math.atan2(x, z) - body.headings
    aggression = RAGE_AGGRESSION if body.enraged else 1.0
    aggression *= urges.follow_up[body.move]
    for index in range(len(urges.tokens)):
        urge = urges[index]
        off_range = max(urge.nearest - distance, distance - urge.farthest)
        off_arc = math.degrees(abs(wrap_angle(angle - math.radians(urge.arc_centre))))
        fit = clamp(1 - off_range / DISTANCE_FADE, 0.0, 1.0)
        fit *= clamp(1 - (off_arc - urge.arc_half) / BEARING_FADE, 0.0, 1.0)
        fit *= aggression if urges.is_attack[urge.tokens] else 1.0
        weights[index] = urges.weights[index, mood] * fit


@helper
def _draw(own: Any, draw: Any) -> int:
    tokens, weights, by_move = own.urges.tokens, own.room[0], own.room[1]
    if own.temperature == 1:
        return tokens[pick(weights, len(tokens), draw)]
    count, best = len(own.urges.is_attack), 0.0
    for token in range(count):
        by_move[token] = 0
        for index in range(len(tokens)):
            by_move[token] += weights[index] * (tokens[index] == token)
        best = max(best, by_move[token])
    for token in range(count):
        by_move[token] = (by_move[token] / best) ** (1 / max(own.temperature, 1e-6))
    return pick(by_move, count, draw)
