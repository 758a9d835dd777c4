"""The stable-baselines3 face: the native batch as a monitored ``VecEnv``."""

import time
from collections.abc import Callable, Iterable
from operator import itemgetter
from typing import Any

import gymnasium as gym
import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from marionette_env.envs import inputs
from marionette_env.envs.face import Face, map_observation, row_of
from marionette_env.envs.vector import MarionetteEnv


def make_sb3_env(
    num_envs: int = 256,
    *,
    seed: int | None = None,
    wrappers: Iterable[Callable[[VectorEnv], VectorEnv]] = (),
    full_info: bool = False,
    **settings: Any,
) -> "MarionetteVecEnv":
    """``num_envs`` episodes in one batch, for any SB3 algorithm.

    ``settings`` are those of ``gym.make_vec``. Each of ``wrappers`` takes and returns a Gymnasium
    vector env, innermost first. ``seed`` is used by the first reset. With ``full_info``,
    rows that are still running get their info too, which costs Python time for each row.
    """
    if fixed := {"autoreset_mode", "output"} & settings.keys():
        raise ValueError(f"SB3 needs same-step resets and NumPy arrays. Leave out {fixed.pop()}=.")
    native = MarionetteEnv(num_envs, autoreset_mode=AutoresetMode.DISABLED, **settings)
    wrapped: VectorEnv = native
    for wrapper in wrappers:
        wrapped = wrapper(wrapped)
    venv = MarionetteVecEnv(native, wrapped, full_info)
    if seed is not None:
        venv.seed(seed)
    return venv


class MarionetteVecEnv(Face, VecEnv):
    """Reports episodes as ``Monitor`` does, and spends Python time on finished rows only.

    So a running row's info is empty by default; a finished row's has the keys of the native batch.
    """

    def __init__(self, native: MarionetteEnv, wrapped: VectorEnv, full_info: bool = False) -> None:
        self.full_info = full_info
        self.envs, self.simulation = wrapped, native.simulation
        self.render_mode = native.render_mode
        spaces = wrapped.single_observation_space, wrapped.single_action_space
        super().__init__(native.num_envs, *spaces)
        self.metadata = {key: native.metadata[key] for key in ("render_modes", "render_fps")}
        self._actions: Any = None
        self._returns, self._lengths = np.zeros(self.num_envs), np.zeros(self.num_envs, dtype=int)
        self._started = time.time()

    def reset(self) -> Any:
        try:
            looks = [inputs.check_options(each, ("look",)).get("look") for each in self._options]
            seeds: Any = list(self._seeds)
            observations, _ = self.envs.reset(seed=seeds, options={"look": looks})
        finally:
            self._reset_seeds()
            self._reset_options()
        self._returns[:], self._lengths[:] = 0, 0
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        observations, rewards, terminated, truncated, info = self.envs.step(self._actions)
        dones = terminated | truncated
        self._returns += rewards
        self._lengths += 1
        infos: list[dict[str, Any]] = [
            _row_info(info, row) if self.full_info else {} for row in range(self.num_envs)
        ]
        for row in np.flatnonzero(dones).tolist():
            infos[row] = _row_info(info, row) | {
                "terminal_observation": row_of(observations, row),
                "TimeLimit.truncated": bool(truncated[row] and not terminated[row]),
                "episode": {
                    "r": round(float(self._returns[row]), 6),
                    "l": int(self._lengths[row]),
                    "t": round(time.time() - self._started, 6),
                },
            }
        if dones.any():
            observations, _ = self.envs.reset(options={"reset_mask": dones.copy()})
            self._returns[dones], self._lengths[dones] = 0, 0
        return observations, rewards.astype(np.float32), dones, infos

    def get_images(self) -> list[np.ndarray]:
        return list(self.render_rows())

    def close(self) -> None:
        self.envs.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """All rows share one env, so they give the same value."""
        value = getattr(self, attr_name)
        return [value for _ in self._get_indices(indices)]

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        if set(self._get_indices(indices)) != set(range(self.num_envs)):
            raise ValueError(f"All rows share one env, so set {attr_name!r} with indices=None.")
        setattr(self, attr_name, value)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method once for the batch, and give each chosen row its part of the result."""
        rows = list(self._get_indices(indices))
        if method_name in ("reset", "step"):
            raise ValueError(f"Rows are stepped together. Call {method_name}() on the VecEnv.")
        if method_name in ("set_state", "edit"):
            kwargs.setdefault("rows", rows)
        is_subset = set(rows) != set(range(self.num_envs))
        if is_subset and method_name in ("force_moves", "script_path", "set_temperature"):
            raise ValueError(f"{method_name}() acts on the whole batch. Call it with indices=None.")
        result = getattr(self, method_name)(*args, **kwargs)
        if method_name in ("action_masks", "get_state", "set_state", "edit", "ground_height"):
            return [map_observation(itemgetter(row), result) for row in rows]
        return [result for _ in rows]

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        return [wrapper_class is Monitor for _ in self._get_indices(indices)]


def _row_info(info: dict[str, Any], row: int) -> dict[str, Any]:
    return {
        name: values[row].item()
        for name, values in info.items()
        if isinstance(values, np.ndarray) and f"_{name}" in info and info[f"_{name}"][row]
        if values.ndim == 1 and values.dtype != object
    }
