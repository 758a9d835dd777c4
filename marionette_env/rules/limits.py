"""Rules that keep the roots within a distance: of each other, or of the arena's centre."""

from abc import abstractmethod
from dataclasses import dataclass

import torch
from torch import Tensor

from marionette_env.checks import real_number
from marionette_env.rules.base import Rule, shift_roots
from marionette_env.state.geometry import EPSILON, horizontal
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

MARGIN = 1e-3  # metres kept in hand, so that rounding cannot carry a root past its limit
SMALLEST_LIMIT, LARGEST_LIMIT = 0.01, 1e6


class Limit(Rule):
    """Holds some xz vectors under a length, at the start and whatever the rules after it do."""

    @property
    @abstractmethod
    def length(self) -> float: ...

    @abstractmethod
    def vectors(self, state: WorldState) -> Tensor:
        """``(rows, K, 2)``, linear in the roots."""

    def place(self, start: WorldState, world: World) -> WorldState:
        """An episode's first frame, within the limit."""
        return self.apply(start, start, world)

    def hold(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        """Undo as much of the frame's travel as a later rule has let run past the limit.

        The way back leads only over ground that the bodies were allowed to cross, so it climbs no
        cliff. A row that was past the limit already, after an edit, is pulled in instead.
        """
        start, end = self.vectors(previous), self.vectors(state)
        way, reach = end - start, self.length - MARGIN / 2
        along, span = (start * way).sum(-1), way.square().sum(-1).clamp_min(EPSILON)
        room = (reach**2 - start.square().sum(-1)).clamp_min(0)
        share = (((along**2 + span * room).sqrt() - along) / span).clamp(0, 1)
        undone = ((1 - share) * (end.norm(dim=-1) > reach)).amax(1)
        undone = undone * (start.norm(dim=-1) <= self.length).all(1)
        back = horizontal(previous.roots - state.roots) * undone[:, None, None]
        return self._pull_in(shift_roots(state, back, world), self.length, world)

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        return self._pull_in(state, self.length - MARGIN, world)

    @abstractmethod
    def _shifts(self, excess: Tensor) -> Tensor:
        """How to move the roots ``(rows, bodies, 2)`` to take ``excess`` off the vectors."""

    def _pull_in(self, state: WorldState, past: float, world: World) -> WorldState:
        vectors = self.vectors(state)
        lengths = vectors.norm(dim=-1, keepdim=True)
        excess = vectors * (1 - (self.length - MARGIN) / lengths.clamp_min(EPSILON))
        return shift_roots(state, self._shifts(torch.where(lengths > past, excess, 0)), world)


@dataclass(frozen=True)
class SeparationCapRule(Limit):
    """Past ``max_distance`` metres along the ground, each body moves half the excess inward."""

    max_distance: float = 6.0
    name = "separation_cap"

    def __post_init__(self) -> None:
        real_number("max_distance", self.max_distance, SMALLEST_LIMIT, LARGEST_LIMIT)

    @property
    def length(self) -> float:
        return self.max_distance

    def prepare(self, world: World) -> Rule:
        if len(world.bodies) < 2:
            raise ValueError("This world has one body, so no separation. Leave out separation_cap.")
        return self

    def vectors(self, state: WorldState) -> Tensor:
        return horizontal(state.roots[:, 1:] - state.roots[:, :1])

    def _shifts(self, excess: Tensor) -> Tensor:
        return torch.cat([excess, -excess], 1) / 2


@dataclass(frozen=True)
class ArenaBoundsRule(Limit):
    """Keeps the roots within ``radius`` metres of ``centre``, a world (x, z).

    The centre is the fact ``arena_centre``: by default, midway between the bodies at the start.
    """

    radius: float = 20.0
    centre: tuple[float, float] | None = None
    name = "arena_bounds"

    def __post_init__(self) -> None:
        real_number("radius", self.radius, SMALLEST_LIMIT, LARGEST_LIMIT)
        if self.centre is None:
            return
        if not hasattr(self.centre, "__len__") or len(self.centre) != 2:
            raise ValueError(f"centre must be a pair (x, z) in metres, got {self.centre!r:.80}.")
        # Float32 resolves the margin only this near the origin.
        centre = tuple(real_number("centre", each, -2000, 2000) for each in self.centre)
        object.__setattr__(self, "centre", centre)

    @property
    def length(self) -> float:
        return self.radius

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        middle = horizontal(state.roots).mean(1)
        if self.centre is not None:
            middle = torch.stack([torch.full_like(middle[:, 0], at) for at in self.centre], 1)
        return {"arena_centre": middle}

    def vectors(self, state: WorldState) -> Tensor:
        return horizontal(state.roots) - state.ledger.facts["arena_centre"][:, None]

    def place(self, start: WorldState, world: World) -> WorldState:
        # Bodies that start outside come to the centre together, or they would meet on the rim.
        vectors = self.vectors(start)
        outside = (vectors.norm(dim=-1) > self.radius).any(1)[:, None, None]
        shift = (-vectors.mean(1, keepdim=True) * outside).expand_as(vectors)
        moved = shift_roots(start, shift, world)
        return super().place(moved, world)

    def _shifts(self, excess: Tensor) -> Tensor:
        return -excess
