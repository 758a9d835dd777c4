"""When a condition holds, set a lasting fact and apply an effect."""

import copy
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

from marionette_env.rules import quantities
from marionette_env.rules.base import Rule, check_arguments, function_name, with_facts
from marionette_env.rules.checked import check_result, editable_copy
from marionette_env.rules.quantities import Statement
from marionette_env.rules.trigger_kernel import trigger_kernels
from marionette_env.state.stage import Offer
from marionette_env.state.trees import where_rows
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

Condition = str | Sequence[str] | Callable[[WorldState, World], Tensor]
Effect = str | Sequence[str] | Callable[[WorldState, World], WorldState]


class TriggerRule(Rule):
    """From the first frame at which ``when`` holds, the bool ``fact`` is set for the episode.

    ``when`` is a condition as text, a list that must all hold, or a function that gives a bool
    ``(envs,)``. ``effect`` is an edit as text, a list of them, or a function that gives a state; it
    acts on the envs that fire. They fire ``once``, or else at every frame at which ``when`` holds.
    """

    def __init__(
        self,
        when: Condition,
        fact: str | None = None,
        effect: Effect | None = None,
        once: bool = True,
    ) -> None:
        if fact is None and effect is None:
            raise ValueError("This trigger would do nothing. Give it a fact, an effect or both.")
        if not (fact is None or (isinstance(fact, str) and fact)) or not isinstance(once, bool):
            raise ValueError(f"fact must be a name and once a bool, got {fact!r} and {once!r}.")
        if fact in quantities.GENERAL:
            raise ValueError(f"{fact!r} is a built-in quantity. Give the fact another name.")
        self.given = {"when": when, "fact": fact, "effect": effect, "once": once}
        self.is_nameless = fact is None and (callable(when) or callable(effect))
        self.when = _parsed(when, quantities.condition)
        self.effect = _parsed([] if effect is None else effect, quantities.assignment)
        if not self.when:
            raise ValueError("This trigger has no condition. Give one, like 'hunter.health < 30'.")
        self.fact, self.once = fact or f"{_describe(when)}: {_describe(effect)}", once

    @property
    def name(self) -> str:
        return f"trigger_{self.fact}"

    @property
    def runs_user_code(self) -> bool:
        return callable(self.when) or callable(self.effect) or super().runs_user_code

    def beside(self, others: Mapping[str, Rule]) -> Rule:
        if not self.is_nameless or self.name not in others:
            return self
        renamed = copy.copy(self)
        renamed.fact, renamed.is_nameless = f"{self.fact} {len(others) + 1}", False
        return renamed

    def check(self, example: WorldState, world: World) -> None:
        for statement in () if callable(self.when) else self.when:
            quantities.holds(statement, example, world)
        for statement in () if callable(self.effect) else self.effect:
            quantities.assign(statement, example.ended, example, world)

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        return {self.fact: torch.zeros_like(state.ended)}

    def info(self, state: WorldState) -> dict[str, Tensor]:
        return {self.name: state.ledger.facts[self.fact]}

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        fired, holds = state.ledger.facts[self.fact], self._holds(state, world)
        fires = holds & ~fired if self.once else holds
        if callable(self.effect):
            changed = self.effect(editable_copy(state), world)
            changed = check_result(f"Rule {self.name!r}", changed, state)
            state = where_rows(fires, changed, state)
        else:
            for statement in self.effect:
                state = quantities.assign(statement, fires, state, world)
        return with_facts(state, {self.fact: fired | holds})

    def cpu_kernels(self, example: WorldState, world: World) -> dict[str, Offer]:
        if callable(self.when) or callable(self.effect):
            return {"apply": "its condition or effect is a function, and not text"}
        return {
            "apply": trigger_kernels(self.when, self.effect, self.fact, self.once, example, world)
        }

    def _holds(self, state: WorldState, world: World) -> Tensor:
        if not callable(self.when):
            return torch.stack([quantities.holds(each, state, world) for each in self.when]).all(0)
        holds = self.when(state, world)
        found = (holds.dtype, tuple(holds.shape)) if isinstance(holds, Tensor) else type(holds)
        if found != (torch.bool, (state.rows,)):
            raise ValueError(
                f"The condition of rule {self.name!r} gave {found}. Return a bool tensor of shape "
                f"({state.rows},), one entry per env."
            )
        return holds


def _parsed(given: Any, parse: Callable[[object], Statement]) -> Callable | list[Statement]:
    if callable(given):
        check_arguments(given, ("state", "world"), "A trigger's function")
        return given
    return [parse(text) for text in (given if isinstance(given, list | tuple) else [given])]


def _describe(given: Any) -> str:
    if callable(given):
        return function_name(given)
    return given if isinstance(given, str) else ", ".join(given)
