"""All that a running batch, a rollout and the planner know of an engine."""

from collections.abc import Mapping
from typing import Any, Protocol, Self, TypeVar

import torch
from gymnasium import spaces
from torch import Tensor

from marionette_env.engine.cuda.graphs import Graphs
from marionette_env.engine.runner import PlanEntry
from marionette_env.engine.settings import Settings
from marionette_env.engine.step import FrameCallback, Outcome
from marionette_env.rules import Rule, RuleSpec

State = TypeVar("State")
Observation = Any
"""A tensor ``(rows, ...)``, or dicts and tuples of those."""


class Engine(Protocol[State]):
    """Functions from one state to the next. It leaves the states that it is given as they are.

    A state is a dataclass of tensors ``(rows, ...)``, and of dicts and dataclasses of those. It has
    the counters ``seed``, ``episode`` and ``frame``, the flag ``ended``, and ``memory``.
    """

    settings: Settings
    rows: int
    device: torch.device
    precision: str  # of the networks
    max_episode_steps: int | None
    has_pixels: bool
    example: State  # of one row
    graphs: Graphs

    # What it is

    @property
    def identity(self) -> tuple[str, str, str]:
        """The world's hash, the dynamics' name and the split, which a snapshot must match."""

    @property
    def observation_space(self) -> spaces.Space:
        """Of one row."""

    @property
    def observation_fields(self) -> dict[str, slice]:
        """Where each named part lies in the state observation."""

    @property
    def field_names(self) -> list[str]:
        """All that ``fields=`` could name."""

    @property
    def action_space(self) -> spaces.Space:
        """Of one row."""

    @property
    def steps_per_second(self) -> float | None:
        """In the world's own time, if it has a clock and pictures to show it in."""

    @property
    def working_bytes(self) -> int:
        """What a step needs for each row, beside copies of the state."""

    def execution_plan(self) -> list[PlanEntry]:
        """What runs each stage of a step."""

    def device_plan(self) -> list[PlanEntry]:
        """Which device does, and how its work is launched."""

    # What callers give

    def checked_actions(self, actions: Any, shape: tuple[int, ...]) -> Tensor:
        """``(rows, ...)`` on the CPU, from a caller's actions with the leading axes ``shape``."""

    def start_options(self, options: Mapping[str, Any]) -> dict[str, Tensor]:
        """Turns a reset's options into tensors ``(rows, ...)`` for ``start``."""

    def adopt(self, state: State) -> State:
        """A saved state, checked and fitted to this engine."""

    def check_savable(self) -> None:
        """Raise, if a state does not hold all of an episode."""

    # Playing. ``can_sync`` says whether the host may wait for the device, to read from it.

    def start(self, seed: Tensor, episode: Tensor, options: Mapping[str, Tensor] = ...) -> State:
        """The first state of each row's episode, from int64 ``(rows,)`` counters."""

    def step(
        self,
        before: State,
        actions: Tensor,
        on_frame: FrameCallback | None = None,
        can_sync: bool = True,
    ) -> tuple[State, Outcome]:
        """Rows that have ended stand still. Errors are raised only if it ``can_sync``."""

    def observe(
        self, state: State, can_sync: bool = True, most: int | None = None
    ) -> tuple[State, Observation]:
        """The state, which may now remember a picture, and a new observation.

        ``most`` is a bound on the rows that have changed since they were last observed.
        """

    def observe_unsynced(self, state: State, wanted: Tensor) -> Observation:
        """An observation that need only hold in the ``wanted`` rows, made without waiting."""

    def state_observation(self, state: State) -> Observation:
        """The one that has no pictures, whatever the observation mode."""

    def action_masks(self, state: State) -> Tensor:
        """Bool ``(rows, actions)``: which actions the next step would obey."""

    def info(self, state: State, outcome: Outcome) -> dict[str, Tensor]:
        """Each ``(rows,)``."""

    def refuse_nan(self, totals: Outcome) -> None:
        """Raise what a step would have, had it waited."""

    def refuse_nan_observed(self, seen: Observation) -> None:
        """The same, of an observation."""

    def check_rollout(self, starts: State) -> State:
        """``starts``, with only what a rollout needs."""

    # Changing it

    def make_rule(self, spec: RuleSpec) -> Rule:
        """One of the rules of this kind of world, or a user's."""

    def changed(self, **changes: Any) -> Self:
        """An engine with other ``rules`` or another ``temperature``, and the same networks."""

    def with_own_facts(self, state: State, renewed: str | None = None) -> State:
        """``state`` with just this engine's facts. Those that it lacks begin afresh, as do those
        of the rule ``renewed``."""

    def close(self) -> None:
        """Release what it holds outside this process's memory."""
