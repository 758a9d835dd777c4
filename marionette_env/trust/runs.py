"""Runs the model from recorded moments."""

from collections.abc import Callable, Iterator
from dataclasses import replace

import torch
from torch import Tensor

from marionette_env.engine.settings import Settings
from marionette_env.engine.step import Outcome
from marionette_env.flat import FlatState, Transitions
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.metrics.flat import on_data, recorded_state

HORIZONS = (20, 10, 5, 2, 1)  # steps: the first that enough episodes last for is used
LEAST_LASTING = 0.2  # of the steps
MOST_NUMBERS = 2**17  # of the features of the rows that are stepped at once
CATEGORIES = ("flag", "category")


class Runs:
    def __init__(self, settings: Settings, data: Transitions, seed: int) -> None:
        self.engine, self.can_start = on_data(LearnedFlatEngine(settings, 1, -1), data)
        self.data, self.seed, self.source = data, seed, self.engine.world.source
        self.generator = torch.Generator().manual_seed(seed)
        model = self.engine.model
        self.layout, self.variables = model.layout, model.encoder.observed
        self.at_once = min(max(MOST_NUMBERS // len(model.encoder.origins), 256), 2048)
        self.is_category = torch.tensor([v.kind in CATEGORIES for v in self.layout.variables])
        self.scales = self.variables.read(data.observations).std(0, correction=0)
        # From each step on, counting itself.
        self.steps_left = data.episodes.bincount()[data.episodes] - data.times
        self.firsts = data.begins  # bool: where an episode of the model could begin
        if self.source.log:
            since = data.times - data.times[self.can_start].min()
            self.firsts = self.can_start & (since % self.source.max_episode_steps == 0)
        shares = {h: (self.steps_left[self.can_start] >= h).float().mean() for h in HORIZONS}
        self.horizon = next(h for h in HORIZONS if shares[h] >= LEAST_LASTING)

    def some(self, is_wanted: Tensor, most: int) -> Tensor:
        rows = (is_wanted & self.can_start).nonzero()[:, 0]
        return rows[torch.randperm(len(rows), generator=self.generator)[:most]]

    def start(self, rows: Tensor, draw: int = 0) -> FlatState:
        """Each row, and each ``draw`` and seed, has other noise."""
        state = recorded_state(self.engine, self.data, rows)
        return replace(state, episode=state.episode + draw + 2**20 * self.seed)

    def play(
        self, state: FlatState, steps: int, actions: Callable[[int], Tensor]
    ) -> Iterator[tuple[FlatState, Outcome]]:
        for ahead in range(steps):
            state, outcome = self.engine.step(state, actions(ahead))
            yield state, outcome

    def difference(self, first: Tensor, second: Tensor) -> Tensor:
        """Of variables' values. Any two categories differ by 1."""
        change = self.variables.change(first, second)
        return torch.where(self.is_category, change.sign(), change)
