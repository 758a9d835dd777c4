"""What the two engines of a flat world share: that of the model, and that of the real env."""

from dataclasses import fields
from functools import cached_property
from itertools import accumulate

import torch
from gymnasium import spaces
from torch import Tensor

from marionette_env.engine import builders
from marionette_env.engine.cuda.graphs import Graphs
from marionette_env.engine.protocol import Observation
from marionette_env.engine.runner import PlanEntry
from marionette_env.engine.settings import DYNAMICS, Settings
from marionette_env.flat.rules import resolve_flat_rules
from marionette_env.flat.spaces import StoredParts
from marionette_env.flat.state import FlatState
from marionette_env.flat.world import FlatWorld, load_flat_world
from marionette_env.rules import Rule, RuleSpec

APPLY = (
    "dynamics",
    "world",
    "task",
    "rules",
    "device",
    "temperature",
    "fused",
    "cuda_graph",
    "guard",
)
ALSO_ALLOWED = {"frame_skip": 1, "precision": "float32", "fields": "all"}


class FlatEngine:
    precision = "float32"
    has_pixels = False
    steps_per_second = None
    graphs: Graphs

    def __init__(self, settings: Settings, rows: int, max_episode_steps: int | None) -> None:
        _refuse_the_rest(settings)
        self.settings, self.rows = settings, builders.checked_rows(rows)
        self.world: FlatWorld = load_flat_world(settings.world)
        self.max_episode_steps = builders.checked_time_limit(
            self.world.source.max_episode_steps if max_episode_steps is None else max_episode_steps
        )
        self.device, self._device_reason = self.world.device, "the real env runs on the CPU"
        self.reward_size = self.world.model.reward_size  # the mean absolute reward

    @property
    def identity(self) -> tuple[str, str, str]:
        return self.world.hash, str(self.settings.dynamics), "train"

    @cached_property
    def observation_space(self) -> spaces.Space:
        return self.world.source.observation.space()

    @cached_property
    def action_space(self) -> spaces.Space:
        return self.world.source.action.space()

    @property
    def observation_fields(self) -> dict[str, slice]:
        """The parts of a Dict or a Tuple, by the columns that they have in a ``FlatState``."""
        space = self.world.source.observation
        if not isinstance(space, StoredParts):
            return {"state": slice(0, space.size)}
        parts = dict(space.named_parts("observation"))
        ends = accumulate(part.size for part in parts.values())
        return {n: slice(end - parts[n].size, end) for n, end in zip(parts, ends, strict=True)}

    @property
    def field_names(self) -> list[str]:
        return [*self.observation_fields]

    def make_rule(self, spec: RuleSpec) -> Rule:
        return resolve_flat_rules([spec], self.world)[0]

    def action_masks(self, state: FlatState) -> Tensor:
        """As MaskablePPO takes them: each column's choices, one after another."""
        columns = self.world.source.action_columns
        if not columns[0].is_choice:
            raise ValueError("Continuous actions have no masks. Use an algorithm that needs none.")
        count = sum(int(each.high - each.low) + 1 for each in columns)
        return torch.ones(state.rows, count, dtype=torch.bool, device=self.device)

    def state_observation(self, state: FlatState) -> Observation:
        return self.world.source.observation.unflatten(state.observation)

    def observe(
        self, state: FlatState, can_sync: bool = True, most: int | None = None
    ) -> tuple[FlatState, Observation]:
        return state, self.state_observation(state)

    def observe_unsynced(self, state: FlatState, wanted: Tensor) -> Observation:
        return self.state_observation(state)

    def refuse_nan_observed(self, seen: Observation) -> None:
        """No code of a user's makes a flat world's observation."""

    def device_plan(self) -> list[PlanEntry]:
        return builders.device_plan(self.device, self._device_reason, self.graphs)


def _refuse_the_rest(settings: Settings) -> None:
    if settings.dynamics not in DYNAMICS:
        raise ValueError("A flat world takes dynamics='learned' or 'game', and no model of yours.")
    for field in fields(settings):
        given = getattr(settings, field.name)
        allowed = field.default, ALSO_ALLOWED.get(field.name, field.default)
        if field.name not in APPLY and given not in allowed:
            raise ValueError(
                f"{field.name}={given!r:.80} does not apply to a flat world, which has the "
                "observations and steps of its source env. Leave it out."
            )
