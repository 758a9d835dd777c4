"""Rules for flat states. They say what is known of an env, so that it need not be learned."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from marionette_env.checks import true_or_false, whole_number
from marionette_env.flat.world import is_flat
from marionette_env.rules import DEFAULT_RULES, Rule, RuleSpec, resolve_rules
from marionette_env.rules.registry import RULES

CIRCLE_TOLERANCE, MOST_CIRCLES = 1e-3, 128
Limits = float | Sequence[float] | None


class FlatRule(Rule):
    """A built-in rule of flat worlds."""

    def prepare(self, world: Any) -> Self:
        if not is_flat(world):
            raise ValueError(f"The rule {self.name!r} is for flat worlds. Leave it out here.")
        ready = copy.copy(self)
        ready.set_up(world)
        return ready

    def set_up(self, world: Any) -> None:
        """Check the arguments against ``world``, and make constant tensors."""

    def _index(self, index: object, world: Any) -> int:
        size = world.source.observation_size
        return whole_number(f"An index of {self.name}", index, -size, size - 1) % size


class _Limited(FlatRule):
    limits: Tensor  # (2, size)

    def __init__(self, index: Any = None, low: Limits = None, high: Limits = None) -> None:
        self.index, self.low, self.high = index, low, high

    def beside(self, others: Mapping[str, Rule]) -> Rule:
        """Limits on different entries must all hold, so none replaces another."""
        if others.get(self.name, self) is self:
            return self
        numbered = copy.copy(self)
        vars(numbered)["name"] = f"{self.name}_{len(others) + 1}"
        return numbered

    def _given_limits(self, world: Any) -> Tensor:
        size = world.source.observation_size
        named = range(size) if self.index is None else np.ravel(self.index).tolist()
        columns = [self._index(each, world) for each in named]
        limits = np.array([[-math.inf], [math.inf]], np.float32).repeat(size, 1)
        try:
            for side, given in enumerate((self.low, self.high)):
                if given is not None:
                    is_flag = np.asarray(given).dtype == bool
                    limits[side, columns] = math.nan if is_flag else given
        except (ValueError, TypeError):
            limits[:] = math.nan
        if not (limits[0] <= limits[1]).all():
            raise ValueError(
                f"In {self.name}, low and high must each be a number or {len(columns)} of them, "
                f"with low at most high; got {self.low!r:.60} and {self.high!r:.60}."
            )
        if np.isinf(limits).all() and self._needs_limits():
            raise ValueError(
                f"{self.name} was given nothing to limit. Give it a finite low or high, like "
                f"{type(self).name}:index=0,low=-1,high=1."
            )
        return torch.from_numpy(limits).to(world.device)

    def _needs_limits(self) -> bool:
        return True


class BoundsRule(_Limited):
    """Holds the observation in its Box, and the entries ``index`` from ``low`` to ``high``."""

    name = "bounds"

    def _needs_limits(self) -> bool:
        """With no arguments, it keeps to the Box."""
        return self.index is not None and self.low is None and self.high is None

    def set_up(self, world: Any) -> None:
        space, seen = world.source.observation.space(), world.model.observed_range
        box = torch.from_numpy(np.stack([space.low, space.high])).float().to(world.device)
        # Some envs leave the Box that they declare.
        low, high = box[0].minimum(seen[0]), box[1].maximum(seen[1])
        self.limits = self._given_limits(world).clamp(low, high)

    def apply(self, state: Any, previous: Any, world: Any) -> Any:
        return replace(state, observation=state.observation.clamp(*self.limits))


class TerminateOutsideRule(_Limited):
    """An episode terminates when one of the entries ``index`` is below ``low`` or above ``high``.

    This takes the place of the learned termination, unless ``keep_learned`` is set.
    """

    name = "terminate_outside"

    def __init__(
        self, index: Any = None, low: Limits = None, high: Limits = None, keep_learned: bool = False
    ) -> None:
        super().__init__(index, low, high)
        self.keep_learned = true_or_false("keep_learned", keep_learned)

    def set_up(self, world: Any) -> None:
        self.limits = self._given_limits(world)

    def apply(self, state: Any, previous: Any, world: Any) -> Any:
        outside = (state.observation < self.limits[0]) | (state.observation > self.limits[1])
        return replace(state, terminated=state.terminated | outside.any(1))


class UnitCircleRule(FlatRule):
    """The entries ``cosine`` and ``sine`` are those of one angle, so their squares add up to 1."""

    def __init__(self, cosine: int = 0, sine: int = 1) -> None:
        self.cosine, self.sine = cosine, sine

    @property
    def name(self) -> str:
        return f"unit_circle_{self.cosine}_{self.sine}"

    def set_up(self, world: Any) -> None:
        pair = [self._index(each, world) for each in (self.cosine, self.sine)]
        if pair[0] == pair[1]:
            raise ValueError("unit_circle needs two different entries as its cosine and sine.")
        is_own = np.isin(np.arange(world.source.observation_size), pair)
        self.is_own = torch.from_numpy(is_own).to(world.device)

    def apply(self, state: Any, previous: Any, world: Any) -> Any:
        seen = state.observation
        radius = (seen * self.is_own).norm(dim=1, keepdim=True).clamp_min(1e-12)
        return replace(state, observation=torch.where(self.is_own, seen / radius, seen))


FLAT_RULES: dict[str, Callable[..., Rule]] = {
    "bounds": BoundsRule,
    "unit_circle": UnitCircleRule,
    "terminate_outside": TerminateOutsideRule,
}


def _known_rules() -> dict[str, Callable[..., Rule]]:
    """By name: those of flat worlds, and those that a user has registered."""
    users = {
        n: make for n, make in RULES.items() if not make.__module__.startswith("marionette_env.")
    }
    return FLAT_RULES | users


def find_circles(observations: Tensor) -> tuple[tuple[int, int], ...]:
    """The pairs of entries whose squares add up to 1 in all ``observations`` ``(count, size)``."""
    squares, pairs = observations.square(), list[tuple[int, int]]()
    # Two flags of which one is always set add up as well.
    is_between = ((squares > 0.1) & (squares < 0.9)).any(0)
    left = ((squares.amax(0) < 1 + CIRCLE_TOLERANCE) & is_between).nonzero()[:, 0].tolist()
    while len(left) > 1:
        first = left.pop(0)
        misses = (squares[:, left] + squares[:, [first]] - 1).abs().amax(0)
        if misses.min() < CIRCLE_TOLERANCE:
            pairs.append((first, left.pop(int(misses.argmin()))))
    return tuple(pairs[:MOST_CIRCLES])


def resolve_flat_rules(specs: Iterable[RuleSpec], world: Any) -> tuple[Rule, ...]:
    """The env's default, which names the rules of bodies, stands for the world's own here."""
    if isinstance(specs, tuple | list) and tuple(specs) == DEFAULT_RULES:
        specs = [*(UnitCircleRule(*pair) for pair in world.circles), "bounds"]
    rules = resolve_rules(specs, _known_rules())
    for rule in rules:
        if not (isinstance(rule, FlatRule) or rule.runs_user_code):
            raise ValueError(
                f"The rule {rule.name!r} is for bodies. In a flat world, use "
                f"{', '.join(FLAT_RULES)}, or a rule of your own."
            )
    return rules
