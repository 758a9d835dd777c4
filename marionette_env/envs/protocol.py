"""All that a running batch knows of its engine."""

from collections.abc import Sequence
from typing import Any, Protocol

import torch
from gymnasium import spaces
from torch import Tensor

from marionette_env.engine.graphs import Graphs
from marionette_env.engine.runner import PlanEntry
from marionette_env.engine.step import FrameHook, Outcome


class Engine(Protocol):
    """It holds no episode, and leaves the states that it is given as they are.

    A state is a dataclass of tensors ``(rows, ...)``, and of dicts and dataclasses of those. It has
    the counters ``seed`` and ``episode``, the flag ``ended``, and the dynamics' ``memory``.
    """

    device: torch.device
    example: Any  # a state of one row
    graphs: Graphs

    @property
    def identity(self) -> tuple[str, str, str]:
        """The world's hash, the dynamics' name and the split, which a snapshot must match."""

    @property
    def observation_space(self) -> spaces.Space:
        """Of one row."""

    @property
    def action_space(self) -> spaces.Space:
        """Of one row."""

    def start_options(self, rows: int) -> dict[str, Tensor]:
        """Turns a reset's options, as keywords, into keywords ``(rows, ...)`` for ``start``."""

    def start(self, seed: Tensor, episode: Tensor) -> Any:
        """The first state of each row's episode, from int64 ``(rows,)`` counters."""

    def step(
        self, before: Any, actions: Tensor, hooks: Sequence[FrameHook] = (), may_wait: bool = True
    ) -> tuple[Any, Outcome]:
        """Rows that have ended stand still. Errors are raised only if it ``may_wait`` for them."""

    def refuse_nan(self, totals: Outcome) -> None:
        """Raise what a step would have, had it waited."""

    def refuse_nan_observed(self, seen: Any) -> None:
        """The same, of an observation."""

    def observe(
        self, state: Any, may_wait: bool = True, most: int | None = None
    ) -> tuple[Any, Any]:
        """The state, which may now remember a picture, and a new tensor or dict of tensors.

        ``most`` is a bound on the rows that have changed since they were last observed.
        """

    def glimpse(self, state: Any, wanted: Tensor) -> Any:
        """An observation that need only hold in the ``wanted`` rows, made without waiting."""

    def info(self, state: Any, outcome: Outcome) -> dict[str, Tensor]:
        """Each ``(rows,)``."""

    def adopt(self, state: Any) -> Any:
        """A saved state, checked and fitted to this engine."""

    def execution_plan(self) -> list[PlanEntry]:
        """What runs each stage of a step."""

    def device_plan(self) -> list[PlanEntry]:
        """Which device does, and how its work is launched."""
