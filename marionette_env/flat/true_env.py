"""The engine of ``dynamics="game"`` in a flat world: one copy of the source env for each row."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from marionette_env.engine.graphs import Graphs
from marionette_env.engine.runner import PlanEntry
from marionette_env.engine.settings import Settings
from marionette_env.engine.step import FrameHook, Outcome
from marionette_env.flat.base import FlatEngine
from marionette_env.flat.rules import resolve_flat_rules
from marionette_env.flat.state import FlatState

MAX_COPIES = 4096


class TrueFlatEngine(FlatEngine):
    """Unlike other engines it holds the episodes, so it can go on only from its latest state."""

    def __init__(self, settings: Settings, rows: int, max_episode_steps: int | None) -> None:
        super().__init__(settings, rows, max_episode_steps)
        if self.rows > MAX_COPIES:
            raise ValueError(
                f"The real env is made once for each of num_envs, so use at most {MAX_COPIES:,}."
            )
        self.envs = [self.world.source.make(self.max_episode_steps or -1) for _ in range(rows)]
        # They do not act here, but a planner's model takes them over.
        self.settings = replace(settings, rules=resolve_flat_rules(settings.rules, self.world))
        self.graphs = Graphs(self.device, self._device_reason)
        zero, size = torch.zeros(1, dtype=torch.long), self.world.source.observation_size
        self.example = FlatState.first(torch.zeros(1, size, dtype=torch.float64), zero, zero)
        self._action_space: Any = self.action_space

    def start_options(self, rows: int, look: Any = None) -> dict[str, Tensor]:
        return super().start_options(rows, look) | {"rows": torch.arange(rows)}

    def start(self, seed: Tensor, episode: Tensor, rows: Any = None) -> FlatState:
        """A later episode gets no seed, so that it is the one that the env alone would give."""
        counters = zip(rows.tolist(), seed.tolist(), episode.tolist(), strict=True)
        seen = [
            self.envs[row].reset(seed=None if later else own % 2**64)[0]
            for row, own, later in counters
        ]
        return FlatState.first(torch.from_numpy(np.array(seen, np.float64)), seed, episode)

    def step(
        self,
        before: FlatState,
        actions: Tensor,
        hooks: Sequence[FrameHook] = (),
        may_wait: bool = True,
    ) -> tuple[FlatState, Outcome]:
        space, plays = self._action_space, ~before.ended
        given = actions.numpy().astype(space.dtype)
        seen, rewards = before.observation.numpy().copy(), np.zeros(before.rows)
        flags = np.zeros((4, before.rows), bool)
        for row in plays.nonzero()[:, 0].tolist():
            action = int(given[row]) if isinstance(space, spaces.Discrete) else given[row, ...]
            seen[row], reward, *flags[:2, row], _ = self.envs[row].step(action)
            rewards[row] = np.asarray(reward).item()
        terminated, truncated, success, diverged = torch.from_numpy(flags)
        state = replace(
            before,
            observation=torch.from_numpy(seen),
            terminated=before.terminated | terminated,
            frame=before.frame + plays,
            ended=before.ended | terminated | truncated,
        )
        outcome = Outcome(torch.from_numpy(rewards), terminated, truncated, success, diverged, {})
        for hook in hooks:
            hook(state, actions, outcome.reward, plays)
        return state, outcome

    def refuse_nan(self, totals: Outcome) -> None:
        """What the env gives is passed on as it is."""

    def info(self, state: FlatState, outcome: Outcome) -> dict[str, Tensor]:
        return {"diverged": outcome.diverged, "uncertainty": state.uncertainty.clone()}

    def adopt(self, state: FlatState) -> FlatState:
        raise self.cannot_be_saved()

    def changed(self, **changes: Any) -> "TrueFlatEngine":
        raise ValueError("The real env has no rules or temperature. Use dynamics='learned'.")

    def cannot_be_saved(self) -> ValueError:
        return ValueError(
            f"The true {self.world.source.env_id} cannot be saved, copied or restored, since "
            "Gymnasium has no interface for an env's state. Use dynamics='learned'."
        )

    def execution_plan(self) -> list[PlanEntry]:
        reason = "each env is stepped in turn"
        return [{"stage": str(self.world.source.env_id), "runs_in": "gymnasium", "reason": reason}]
