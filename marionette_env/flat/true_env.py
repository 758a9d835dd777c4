"""The engine of ``dynamics="game"`` in a flat world: one copy of the source env for each row."""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any, NoReturn

import numpy as np
import torch
from gymnasium import spaces
from torch import Tensor

from marionette_env.engine import inputs
from marionette_env.engine.cuda.graphs import Graphs
from marionette_env.engine.runner import PlanEntry
from marionette_env.engine.settings import Settings
from marionette_env.engine.step import FrameCallback, Outcome
from marionette_env.flat.base import FlatEngine
from marionette_env.flat.real_env import RealEnv
from marionette_env.flat.rules import resolve_flat_rules
from marionette_env.flat.source import Source
from marionette_env.flat.state import FlatState
from marionette_env.flat.world import is_flat, load_flat_world

MAX_COPIES = 4096


def real_source(settings: Settings) -> Source | None:
    """The user's env that an engine with these settings would step, if any."""
    is_real = settings.dynamics == "game" and is_flat(settings.world)
    return load_flat_world(settings.world).source if is_real else None


class TrueFlatEngine(FlatEngine):
    """Unlike other engines it holds the episodes, so it can go on only from its latest state."""

    working_bytes = 0

    def __init__(self, settings: Settings, rows: int, max_episode_steps: int | None) -> None:
        super().__init__(settings, rows, max_episode_steps)
        if self.rows > MAX_COPIES:
            raise ValueError(
                f"The real env is made once for each of num_envs, so use at most {MAX_COPIES:,}."
            )
        # They do not act here, but a planner's model takes them over.
        self.settings = replace(settings, rules=resolve_flat_rules(settings.rules, self.world))
        with ExitStack() as opened:
            make = partial(RealEnv.of, self.world.source, max_episode_steps)
            self.envs = [opened.enter_context(make()) for _ in range(rows)]
            self._opened = opened.pop_all()
        self.max_episode_steps = self.envs[0].time_limit
        # What each env's last call returned, and for its last step, whatever came after that.
        self.latest: list[tuple] = [()] * rows
        self.stepped: list[tuple] = [()] * rows
        self._actions: list[Any] | None = None
        self._options: dict[str, Any] | None = None
        self.graphs = Graphs(self.device, self._device_reason)
        zero, size = torch.zeros(1, dtype=torch.long), self.world.source.observation_size
        self._encoder = self.world.model.encoder  # so that a planner or a policy has its history
        self.example = self._first(np.zeros((1, size)), zero, zero)
        self._is_discrete = isinstance(self.action_space, spaces.Discrete)

    def checked_actions(self, actions: Any, shape: tuple[int, ...]) -> Tensor:
        """Lists and other things that are no arrays wait here for ``step``, as they are."""
        checked, is_array = (
            inputs.own_actions(actions, shape),
            isinstance(actions, np.ndarray | Tensor),
        )
        self._actions = None if is_array else list(actions) if shape else [actions]
        return checked

    def action_masks(self, state: FlatState) -> Tensor:
        own = np.stack([env.action_masks() for env in self.envs])
        return super().action_masks(state) & torch.from_numpy(own)

    def start_options(self, options: Mapping[str, Any]) -> dict[str, Tensor]:
        """They are the env's own, and no tensors, so they wait here for ``start``."""
        self._options = dict(options) or None
        return {"rows": torch.arange(self.rows)}

    def start(self, seed: Tensor, episode: Tensor, options: Mapping[str, Tensor] = {}) -> FlatState:
        """A later episode gets no seed, so that it is the one that the env alone would give."""
        rows = options["rows"].tolist()
        counters = zip(rows, seed.tolist(), episode.tolist(), strict=True)
        for row, own, later in counters:
            given = None if later else own % 2**64
            self.latest[row] = self.envs[row].reset(seed=given, options=self._options)
        return self._first([self._columns(self.latest[row][0]) for row in rows], seed, episode)

    def _first(self, columns: Any, seed: Tensor, episode: Tensor) -> FlatState:
        seen = torch.from_numpy(np.array(columns, np.float64))
        return FlatState.first(seen, seed, episode, self._encoder.first_memory(seen))

    def _columns(self, observation: Any) -> np.ndarray:
        return self.world.source.columns_of(observation)

    def step(
        self,
        before: FlatState,
        actions: Tensor,
        on_frame: FrameCallback | None = None,
        can_sync: bool = True,
    ) -> tuple[FlatState, Outcome]:
        given, plays = self._actions or self._split(actions.numpy()), ~before.ended
        self._actions = None
        seen, rewards = before.observation.numpy().copy(), np.zeros(before.rows)
        flags = np.zeros((4, before.rows), bool)
        for row in plays.nonzero()[:, 0].tolist():
            self.latest[row] = self.stepped[row] = self.envs[row].step(given[row])
            observation, reward, *flags[:2, row], _ = self.stepped[row]
            seen[row], rewards[row] = self._columns(observation), self.envs[row].as_number(reward)
        terminated, truncated, success, diverged = torch.from_numpy(flags)
        state = replace(
            before,
            observation=torch.from_numpy(seen),
            terminated=before.terminated | terminated,
            frame=before.frame + plays,
            ended=before.ended | terminated | truncated,
            memory=self._encoder.remembered(before.memory, before.observation, actions),
        )
        outcome = Outcome(torch.from_numpy(rewards), terminated, truncated, success, diverged, {})
        if on_frame:
            on_frame(state, actions, outcome.reward, plays)
        return state, outcome

    def _split(self, actions: np.ndarray) -> list[Any]:
        is_index = self._is_discrete and actions.ndim == 1 and not (actions % 1).any()
        return [int(each) if is_index else np.asarray(each) for each in actions]

    def refuse_nan(self, totals: Outcome) -> None:
        """What the env gives is passed on as it is."""

    def info(self, state: FlatState, outcome: Outcome) -> dict[str, Tensor]:
        """The env's own is no tensors, so the interfaces take it from ``latest``."""
        return {}

    def check_savable(self) -> NoReturn:
        raise ValueError(
            f"The true {self.world.source.env_id} cannot be saved, copied or restored, since "
            "Gymnasium has no interface for an env's state. Use dynamics='learned'."
        )

    def adopt(self, state: FlatState) -> FlatState:
        self.check_savable()

    def check_rollout(self, starts: FlatState) -> FlatState:
        self.check_savable()

    def changed(self, **changes: Any) -> NoReturn:
        raise ValueError("The real env has no rules or temperature. Use dynamics='learned'.")

    def with_own_facts(self, state: FlatState, renewed: str | None = None) -> FlatState:
        return state

    def close(self) -> None:
        self._opened.close()

    def execution_plan(self) -> list[PlanEntry]:
        reason = "each env is stepped in turn"
        return [{"stage": str(self.world.source.env_id), "runs_in": "gymnasium", "reason": reason}]
