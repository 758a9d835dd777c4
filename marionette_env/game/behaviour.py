"""How the monster chooses its next move."""

from typing import NamedTuple

import torch
from torch import Tensor

from marionette_env.state import noise
from marionette_env.state.geometry import bearing, horizontal, wrap_angle
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import OPPONENT, PLAYER, World

DISTANCE_FADE = 1.0  # metres over which an urge fades outside its range
BEARING_FADE = 15.0  # degrees
RAGE_AGGRESSION = 2.0  # scales attacks while enraged
RESTRAINT = 0.35  # scales attacks straight after one
ANYWHERE = 1e6


class Urge(NamedTuple):
    """A move's weight while the hunter is within a range of distance and of bearing."""

    move: str
    weight: float
    distance: tuple[float, float]  # metres between roots
    bearing: tuple[float, float]  # degrees to the left, from the first round to the second


def _both_sides(move: str, weight: float, distance: tuple, left: tuple) -> list[Urge]:
    right = (-left[1], -left[0])
    return [
        Urge(f"{move}_left", weight, distance, left),
        Urge(f"{move}_right", weight, distance, right),
    ]


URGES = [
    Urge("idle", 0.5, (0, ANYWHERE), (-180, 180)),
    Urge("walk", 1.8, (6, 9), (-45, 45)),
    Urge("run", 8.0, (9.5, ANYWHERE), (-50, 50)),
    *_both_sides("turn", 4.0, (0, 6), (50, 180)),
    *_both_sides("turn", 12.0, (7, ANYWHERE), (50, 180)),
    *_both_sides("circle", 0.6, (3.5, 8), (-40, 40)),
    Urge("hop_back", 1.5, (0, 4.5), (-60, 60)),
    Urge("hop_back", 6.0, (0, 2.8), (-120, 120)),
    Urge("bite", 4.0, (3.3, 5.0), (-35, 35)),
    *_both_sides("claw", 3.5, (0, 3.5), (10, 80)),
    Urge("slam", 2.2, (0, 4.3), (-65, 65)),
    *_both_sides("tail_swipe", 5.0, (0, 5.2), (65, 180)),
    *_both_sides("tail_swipe", 0.9, (0, 5.0), (5, 50)),
    Urge("pounce", 3.0, (5.4, 8.5), (-40, 40)),
    Urge("charge", 2.5, (6, 12), (-40, 40)),
]


class MonsterBehaviour:
    def __init__(self, world: World) -> None:
        def column(values: list) -> Tensor:
            return torch.tensor(values, device=world.device)

        moves, self.world = world.bodies[OPPONENT].moves, world
        own = [
            (token, urge)
            for urge in URGES
            for token, move in enumerate(moves)
            if (move.clip or move.name) == urge.move
        ]
        urges = [urge for _, urge in own]
        self.tokens = column([token for token, _ in own])
        # By urge and temperament.
        likings = [each.weights for each in world.manifest.temperaments] or [{}]
        self.weights = column(
            [[urge.weight * each.get(moves[at].name, 1) for each in likings] for at, urge in own]
        )
        self.nearest, self.farthest = column([urge.distance for urge in urges]).T
        first, last = column([urge.bearing for urge in urges]).T
        self.arc_centre, self.arc_half = (first + last) / 2, (last - first) / 2
        self.is_attack = column([move.strike is not None for move in moves])
        usual = [RESTRAINT if move.strike else 1.0 for move in moves]
        self.follow_up = column(
            [u if m.follow_up is None else m.follow_up for m, u in zip(moves, usual, strict=True)]
        )

    def tables(self) -> dict[str, Tensor]:
        return {name: each for name, each in vars(self).items() if isinstance(each, Tensor)}

    def choose(self, state: WorldState, draws: Tensor, temperature: float = 1.0) -> Tensor:
        """The token ``(rows,)`` that the monster would start, for uniform ``draws`` ``(rows,)``."""
        to_hunter = horizontal(state.roots[:, PLAYER] - state.roots[:, OPPONENT])
        distance = to_hunter.norm(dim=-1, keepdim=True)
        angle = (bearing(to_hunter) - state.headings[:, OPPONENT])[:, None]
        off_range = torch.maximum(self.nearest - distance, distance - self.farthest)
        off_arc = wrap_angle(angle - self.arc_centre.deg2rad()).abs().rad2deg() - self.arc_half
        fit = (1 - off_range / DISTANCE_FADE).clamp(0, 1) * (1 - off_arc / BEARING_FADE).clamp(0, 1)

        aggression = torch.where(state.ledger.enraged[:, OPPONENT], RAGE_AGGRESSION, 1.0)
        aggression *= self.follow_up[state.ledger.move[:, OPPONENT]]
        mood = torch.where(self.is_attack[self.tokens], aggression[:, None], 1.0)
        varies = self.weights.shape[1] > 1
        urges = self.weights.T[self.world.temperaments(state) if varies else 0] * fit * mood
        if temperature == 1:
            return self.tokens[noise.pick(urges, draws)]
        by_move = urges.new_zeros(state.rows, len(self.is_attack)).index_add_(1, self.tokens, urges)
        return noise.pick(noise.tempered(by_move.log(), temperature), draws)
