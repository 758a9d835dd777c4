"""The policy "random" in any Gymnasium env."""

from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from marionette_env.agents.seeds import Stream, generator
from marionette_env.engine.inputs import choice_limits
from marionette_env.envs.face import first_part


class RandomActions:
    """Uniform ones."""

    def __init__(self, space: spaces.Space, seed: int) -> None:
        self.space, self.rng = space, generator(seed, Stream.POLICY)

    def sample(self, rows: int) -> np.ndarray:
        space: Any = self.space
        if isinstance(space, spaces.Discrete):
            return space.start + self.rng.integers(space.n, size=rows)
        if not isinstance(space, spaces.Box):
            low, high = choice_limits(space)
            return self.rng.integers(low, high + 1, (rows, *space.shape)).astype(space.dtype)
        if space.is_bounded() and space.dtype.kind == "f":
            return self.rng.uniform(space.low, space.high, (rows, *space.shape)).astype(space.dtype)
        batch = batch_space(space, rows)
        batch.seed(int(self.rng.integers(2**62)))
        return batch.sample()

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        return self.sample(len(first_part(observation))), None
