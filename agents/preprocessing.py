"""Shows a policy what SB3's ``VecNormalize`` and ``VecFrameStack`` showed it in training."""

import os
import pickle
from pathlib import Path
from typing import Any

import numpy as np
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from marionette_env import storage
from marionette_env.agents.runs import MAX_POLICY_BYTES
from marionette_env.agents.stacking import StackedFrames

Shape = tuple[int, ...]


class _Preprocessed:
    """For one batch of episodes, played from their start."""

    def __init__(self, policy: Any, statistics: VecNormalize | None, size: int | None) -> None:
        self.model, self.statistics, self.size = policy, statistics, size
        self.stack: np.ndarray | None = None

    def predict(self, observation: Any, state: Any = None, deterministic: bool = True) -> Any:
        observation = self._normalised(observation)
        if self.size:
            earlier = np.zeros((len(observation), self.size)) if self.stack is None else self.stack
            self.stack = np.hstack([earlier[:, observation.shape[1] :], observation], dtype="f4")
            observation = self._normalised(self.stack)
        return self.model.predict(observation, state, deterministic=deterministic)

    def _normalised(self, observation: Any) -> Any:
        """The statistics' shape says whether they were taken before or after the stack."""
        own, shape = (
            self.statistics,
            None if isinstance(observation, dict) else observation.shape[1:],
        )
        fits = own is not None and own.observation_space.shape == shape
        return own.normalize_obs(observation) if own and fits else observation


def load_statistics(source: VecEnv | str | os.PathLike[str]) -> VecNormalize:
    """From an env, or from the pickle of ``VecNormalize.save``: load only what you trust."""
    if not isinstance(source, str | os.PathLike):
        if (inner := unwrap_vec_normalize(source)) is None:
            raise ValueError(
                f"{type(source).__name__} has no VecNormalize in it. Give the env that the policy "
                "was trained in, or the path of its saved statistics."
            )
        return inner
    storage.check_size(path := Path(source), MAX_POLICY_BYTES)
    try:
        found = pickle.loads(path.read_bytes())
    except Exception as error:
        found = error
    if not isinstance(found, VecNormalize):
        raise ValueError(f"{path} holds no statistics. Give the file of VecNormalize.save().")
    return found


def fitted_to(policy: Any, name: str, given: Shape | None, statistics: VecNormalize | None) -> Any:
    """``policy``, for an env whose observations have the shape ``given``."""
    seen, size = getattr(getattr(policy, "observation_space", None), "shape", given), None
    if statistics and statistics.observation_space.shape not in (given, seen):
        raise ValueError(
            f"The statistics are of observations of shape {statistics.observation_space.shape}, "
            f"but this env gives {given}. Give those that were saved with the policy."
        )
    if seen != given and seen and given and len(seen) == len(given) == 1 and not seen[0] % given[0]:
        size = seen[0]
    elif seen != given and seen and given and seen[1:] == given[:2] and not seen[0] % 3:
        policy = StackedFrames(policy)
    elif seen != given:
        raise ValueError(
            f"The policy in {name} reads observations of shape {seen}, but this env gives {given}. "
            + _remedy(seen or (), given or ())
        )
    return _Preprocessed(policy, statistics, size) if statistics or size else policy


def _remedy(seen: Shape, given: Shape) -> str:
    if len(seen) == len(given) == 3:
        return "Use the image size that it was trained on."
    if seen and given and len(seen) != len(given):
        wanted = "rgb or control" if len(seen) == 3 else "state"
        return f"Give it the observation mode that it was trained on: --obs-mode {wanted}."
    return "Use the world, task and fields that it was trained in."
