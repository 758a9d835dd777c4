"""Plays a policy that was trained on stacked frames."""

from typing import Any

import numpy as np
from stable_baselines3 import PPO


class StackedFrames:
    """Has SB3's ``predict`` for the env's own images, and stacks them as ``VecFrameStack`` does.

    It remembers each env's last frames. Pass ``episode_start`` for envs that were reset.
    """

    def __init__(self, model: PPO) -> None:
        self.model = model
        self.stack: np.ndarray | None = None

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        """Actions for one image ``(size, size, 3)`` or a batch ``(envs, size, size, 3)``."""
        frames = np.moveaxis(np.reshape(observation, (-1, *np.shape(observation)[-3:])), 3, 1)
        if self.stack is None or len(self.stack) != len(frames):
            shape = self.model.observation_space.shape or ()
            self.stack = np.zeros((len(frames), *shape), np.uint8)
        if episode_start is not None:
            self.stack[np.reshape(episode_start, -1).astype(bool)] = 0
        self.stack = np.concatenate([self.stack[:, 3:], frames], 1)
        commands, _ = self.model.predict(self.stack, deterministic=deterministic)
        return commands.reshape(np.shape(observation)[:-3]), None
