"""A running batch in a flat world."""

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from marionette_env.envs import inputs
from marionette_env.envs.batch import Batch
from marionette_env.envs.configured import ConfiguredBatch
from marionette_env.envs.snapshot import Snapshot
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.flat.rules import resolve_flat_rules
from marionette_env.flat.state import FlatState
from marionette_env.flat.true_env import TrueFlatEngine
from marionette_env.flat.world import NeedsSkeletons
from marionette_env.rules import Rule, RuleSpec

OF_SKELETONS = ("commands", "task", "vision", "render", "edit", "ground_height", "describe")


class FlatSimulation(ConfiguredBatch[LearnedFlatEngine | TrueFlatEngine, FlatState]):
    def _set_up(self, *arguments: Any) -> None:
        is_true = arguments[0].dynamics == "game"
        engine = TrueFlatEngine(*arguments[:3]) if is_true else LearnedFlatEngine(*arguments)
        self.real = engine if isinstance(engine, TrueFlatEngine) else None
        Batch.__init__(self, engine.rows, engine)

    def _make_rule(self, spec: RuleSpec) -> Rule:
        return resolve_flat_rules([spec], self.world)[0]

    def checked_actions(self, actions: Any, shape: tuple[int, ...]) -> Tensor:
        if self.real:
            return inputs.own_actions(actions, shape)
        return inputs.actions_in(self.engine.action_space, actions, shape)

    @property
    def observation_fields(self) -> dict[str, slice]:
        return {"state": slice(0, self.world.source.observation_size)}

    def action_masks(self) -> Tensor:
        if not isinstance(space := self.engine.action_space, spaces.Discrete):
            raise ValueError("Continuous actions have no masks. Use an algorithm that needs none.")
        if self.real:
            return torch.from_numpy(np.stack([env.action_masks() for env in self.real.envs]))
        return torch.ones(self.rows, int(space.n), dtype=torch.bool, device=self.device)

    def get_state(self, rows: Any = None) -> Snapshot:
        if self.real:
            raise self.real.cannot_be_saved()
        return super().get_state(rows)

    def __getattr__(self, name: str) -> Any:
        raise NeedsSkeletons() if name in OF_SKELETONS else AttributeError(name)
