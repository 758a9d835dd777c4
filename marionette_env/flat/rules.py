"""Rules for flat states. They say what is known of an env, so that it need not be learned."""

import copy
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from marionette_env.checks import true_or_false
from marionette_env.flat.world import is_flat
from marionette_env.rules import DEFAULT_RULES, Rule, RuleSpec, resolve_rules
from marionette_env.rules.registry import RULES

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

    def _columns(self, given: Any, world: Any) -> list[int]:
        """From numbers and names."""
        named, purpose = np.ravel(np.array(given, object)), f"An index of {self.name}"
        return [at for each in named for at in world.source.column_indices(each, purpose)]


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
        columns = self._columns(range(size) if self.index is None else self.index, world)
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
        bounds = [(column.low, column.high) for column in world.source.columns]
        box, seen = torch.tensor(bounds, device=world.device).T, world.model.observed_range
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

    def __init__(self, cosine: int | str = 0, sine: int | str = 1) -> None:
        self.cosine, self.sine = cosine, sine

    @property
    def name(self) -> str:
        return f"unit_circle_{self.cosine}_{self.sine}"

    def set_up(self, world: Any) -> None:
        pair = self._columns([self.cosine, self.sine], world)
        if len(pair) != 2 or pair[0] == pair[1]:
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


def _are_default(specs: Iterable[RuleSpec]) -> bool:
    return isinstance(specs, tuple | list) and tuple(specs) == DEFAULT_RULES


def resolve_flat_rules(specs: Iterable[RuleSpec], world: Any) -> tuple[Rule, ...]:
    """The env's default, which names the rules of bodies, stands for the world's own here."""
    if _are_default(specs):
        specs = [*(UnitCircleRule(*pair) for pair in world.circles), "bounds"]
    return named_flat_rules(specs)


def named_flat_rules(specs: Iterable[RuleSpec]) -> tuple[Rule, ...]:
    """As far as they can be made without a world."""
    rules = () if _are_default(specs) else resolve_rules(specs, _known_rules())
    for rule in rules:
        if not (isinstance(rule, FlatRule) or rule.runs_user_code):
            raise ValueError(
                f"The rule {rule.name!r} is for bodies. In a flat world, use "
                f"{', '.join(FLAT_RULES)}, or a rule of your own."
            )
    return rules
