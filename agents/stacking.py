"""Plays a policy that was trained on stacked observations."""

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium import spaces

if TYPE_CHECKING:
    from stable_baselines3 import PPO


class Stack:
    """Each env's last ``count`` observations, as SB3's ``VecFrameStack`` gives them."""

    def __init__(self, count: int) -> None:
        self.count = count
        self._stacked: Any = None

    def add(self, observations: np.ndarray, starts: Any) -> np.ndarray:
        """Vectors ``(envs, size)``, or images ``(envs, size, size, 3)``, whose channels then come
        first. The envs in ``starts`` forget their earlier ones."""
        from stable_baselines3.common.vec_env.stacked_observations import StackedObservations

        rows, seen = len(observations), np.moveaxis(observations, -1, 1)
        if self._stacked is None or self._stacked.stacked_obs.shape[0] != rows:
            space = spaces.Box(0, 1, seen.shape[1:], seen.dtype.type)
            self._stacked = StackedObservations(rows, self.count, space, "first")
        self._stacked.stacked_obs[np.reshape(starts, -1).astype(bool)] = 0
        return self._stacked.update(seen, np.zeros(0, bool), [])[0]


class StackedFrames:
    """Has SB3's ``predict`` for the env's own images, and stacks them as ``VecFrameStack`` does.

    It remembers each env's last frames. Pass ``episode_start`` for envs that were reset.
    """

    def __init__(self, model: "PPO") -> None:
        self.model, self._frames = model, Stack((model.observation_space.shape or (3,))[0] // 3)
        self.stack: np.ndarray | None = None  # what the model last saw

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        """Actions for one image ``(size, size, 3)`` or a batch ``(envs, size, size, 3)``."""
        frames = np.reshape(observation, (-1, *np.shape(observation)[-3:]))
        starts = np.zeros(len(frames), bool) if episode_start is None else episode_start
        self.stack = self._frames.add(frames, starts)
        actions, _ = self.model.predict(self.stack, deterministic=deterministic)
        return actions.reshape(np.shape(observation)[:-3]), None
