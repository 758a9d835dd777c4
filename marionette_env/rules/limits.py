"""Rules that keep the roots within a distance: of each other, or of the arena's centre."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from marionette_env.checks import real_number
from marionette_env.kernels import formulas
from marionette_env.kernels.formulas import Value, at_least, clamp, formula, sqrt, where
from marionette_env.kernels.jit import helper
from marionette_env.rules.base import Rule, shift_roots
from marionette_env.state.geometry import EPSILON, horizontal
from marionette_env.state.stage import Kernel, Offer
from marionette_env.state.world_state import WorldState
from marionette_env.terrain.kernels import ground_of, shift_root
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
        undone = _overrun(start.unbind(-1), end.unbind(-1), self.length).amax(1)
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
        excess = vectors * _excess(vectors.unbind(-1), past, self.length)[..., None]
        return shift_roots(state, self._shifts(excess), world)

    def _kernels(self, vectors: Callable, share: float, world: World, **facts: str) -> dict:
        """``vectors`` gives each body one of its own, of whose excess it gives up ``share``."""
        scratch = {"vectors": (2, len(world.bodies), 2)}  # at the frame's start, and now
        measure = Kernel(vectors, facts=facts, scratch=scratch)

        def bounded(function: Callable, past: float) -> Kernel:
            own = {"length": float(self.length), "past": float(past), "share": share}
            return Kernel(function, own, scratch=scratch)

        undo, pull_in = (bounded(each, self.length) for each in (_undo_travel, _pull_roots_in))
        return {
            "apply": [measure, bounded(_pull_roots_in, self.length - MARGIN)],
            "hold": [measure, undo, measure, pull_in],
        }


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

    def cpu_kernels(self, example: WorldState, world: World) -> dict[str, Offer]:
        return self._kernels(_from_other, 0.5, world)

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

    def cpu_kernels(self, example: WorldState, world: World) -> dict[str, Offer]:
        return self._kernels(_from_centre, 1.0, world, centre="arena_centre")

    def _shifts(self, excess: Tensor) -> Tensor:
        return -excess


@formula
def _excess(vector: Sequence[Value], past: float, limit: float) -> Value:
    """The share to take off a ``vector`` that is longer than ``past``."""
    size = formulas.length(*vector)
    return where(size > past, 1 - (limit - MARGIN) / at_least(size, EPSILON), 0.0)


@formula
def _overrun(start: Sequence[Value], end: Sequence[Value], limit: float) -> Value:
    """The share of the way from ``start`` to ``end`` that lies past the limit."""
    x, z, reach = end[0] - start[0], end[1] - start[1], limit - MARGIN / 2
    along, span = start[0] * x + start[1] * z, at_least(x * x + z * z, EPSILON)
    room = at_least(reach**2 - start[0] * start[0] - start[1] * start[1], 0.0)
    share = clamp((sqrt(along * along + span * room) - along) / span, 0.0, 1.0)
    return (1 - share) * (formulas.length(*end) > reach)


@helper
def _from_other(own: Any, frame: Any, world: Any) -> None:
    for when, state in enumerate((frame.previous, frame.state)):
        for axis in range(2):
            gap = state.roots[1, 2 * axis] - state.roots[0, 2 * axis]
            frame.vectors[when, 0, axis], frame.vectors[when, 1, axis] = -gap, gap


@helper
def _from_centre(own: Any, frame: Any, world: Any) -> None:
    for when, state in enumerate((frame.previous, frame.state)):
        for body in range(world.body_count):
            for axis in range(2):
                centre = state.ledger.facts.centre[axis]
                frame.vectors[when, body, axis] = state.roots[body, 2 * axis] - centre


@helper
def _pull_roots_in(own: Any, frame: Any, world: Any) -> None:
    for body, vector in enumerate(frame.vectors[1]):
        share = own.share * _excess((vector[0], vector[1]), own.past, own.length)
        if share > 0:
            ground, root = ground_of(frame.state, world), frame.state.roots[body]
            shift_root(ground, root, -share * vector[0], -share * vector[1])


@helper
def _undo_travel(own: Any, frame: Any, world: Any) -> None:
    undone = 0.0
    for body in range(world.body_count):
        start, end = frame.vectors[0, body], frame.vectors[1, body]
        if formulas.length(start[0], start[1]) > own.length:
            return
        undone = max(undone, _overrun((start[0], start[1]), (end[0], end[1]), own.length))
    for body in range(world.body_count if undone > 0 else 0):
        root, earlier = frame.state.roots[body], frame.previous.roots[body]
        x, z = (earlier[0] - root[0]) * undone, (earlier[2] - root[2]) * undone
        shift_root(ground_of(frame.state, world), root, x, z)
