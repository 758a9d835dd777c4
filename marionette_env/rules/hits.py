"""Who strikes whom, from the geometry of the explicit state."""

from dataclasses import dataclass

import torch
from torch import Tensor

from marionette_env.state.bodies import Capsule
from marionette_env.state.geometry import rotate, segment_gap
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World


@dataclass
class Hits:
    """One attacker's contacts in one frame."""

    touches: Tensor  # bool (rows,)
    damage_scale: Tensor  # (rows,): that of the most tender capsule touched
    part: Tensor  # bool (rows, parts): the breakable part that this capsule belongs to


class HitTest:
    """Tests the striking capsule of one body's move against the other body's capsules."""

    def __init__(self, world: World, attacker: int) -> None:
        def column(values: list) -> Tensor:
            return torch.tensor(values, device=world.device)

        def ends(body: int, capsule: Capsule | None) -> list[int]:
            names = (capsule.start, capsule.end) if capsule else ()
            points = [world.bodies[body].points.index(name) for name in names] or [0, 0]
            return [world.skeleton.point_slices[body].start + point for point in points]

        self.attacker, self.victim = attacker, 1 - attacker
        self.root_points = world.skeleton.root_points
        strikes = [move.strike for move in world.bodies[attacker].moves]
        self.strike_ends = column([ends(attacker, strike) for strike in strikes])
        self.strike_radius = column([strike.radius if strike else 0.0 for strike in strikes])
        capsules = world.bodies[self.victim].capsules
        self.capsule_ends = column([ends(self.victim, capsule) for capsule in capsules]).flatten()
        self.capsule_radius = column([capsule.radius for capsule in capsules])
        self.damage_scale = column([capsule.damage_scale for capsule in capsules])
        parts = [(owner, part.name) for owner, part in world.moves.parts]
        self.part = column([[(self.victim, c.part) == p for p in parts] for c in capsules]).bool()

    def __call__(self, state: WorldState, previous: WorldState) -> Hits:
        move = state.ledger.move[:, self.attacker]
        ends = self.strike_ends[move]
        now, before = (self._place(frame, self.attacker, ends) for frame in (state, previous))
        # A fast limb would skip over a body between frames, so its halfway position counts too.
        sweep = torch.stack([now, (now + before) / 2], 1)[:, :, None]
        capsule_ends = self.capsule_ends.expand(state.rows, -1)
        capsules = self._place(state, self.victim, capsule_ends).unflatten(1, (1, -1, 2))
        distance = segment_gap(*sweep.unbind(-2), *capsules.unbind(-2)).norm(dim=-1).amin(1)
        touched = distance <= self.strike_radius[move, None] + self.capsule_radius
        scale, capsule = torch.where(touched, self.damage_scale, -1.0).max(1)
        return Hits(touched.any(1), scale.clamp_min(0), self.part[capsule])

    def _place(self, state: WorldState, body: int, points: Tensor) -> Tensor:
        """World positions ``(rows, K, 3)`` of one body's ``points`` ``(rows, K)``."""
        points = points[..., None]
        offsets = state.pose.gather(1, points.expand(-1, -1, 3)) * (
            points != self.root_points[body]
        )
        return rotate(offsets, state.headings[:, body, None]) + state.roots[:, body, None]
