"""The stable-baselines3 interface: the native batch as a monitored ``VecEnv``."""

import inspect
import time
import traceback
from collections.abc import Callable, Iterable
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium.utils.env_checker import data_equivalence
from gymnasium.vector import AutoresetMode, VectorEnv, VectorWrapper
from gymnasium.wrappers.vector import NormalizeObservation, NormalizeReward
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env.base_vec_env import VecEnv, VecEnvIndices

from marionette_env.engine import inputs, memory
from marionette_env.envs import capacity, per_env
from marionette_env.envs.face import Face, row_of
from marionette_env.envs.vector import MarionetteEnv
from marionette_env.rules.base import function_name

CANNOT_RESET_SOME = (NormalizeObservation, NormalizeReward)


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
    envs that are still running get their info too, which costs Python time for each env.
    """
    if fixed := {"autoreset_mode", "output"} & settings.keys():
        raise ValueError(f"SB3 needs same-step resets and NumPy arrays. Leave out {fixed.pop()}=.")
    native = MarionetteEnv(num_envs, autoreset_mode=AutoresetMode.DISABLED, **settings)
    wrapped: VectorEnv = native
    if callable(wrappers):
        raise ValueError(f"wrappers takes a list. Write wrappers=[{function_name(wrappers)}].")
    for wrapper in wrappers:
        wrapped = _wrap(wrapper, wrapped)
    venv = MarionetteVecEnv(native, wrapped, full_info)
    if seed is not None:
        venv.seed(seed)
    return venv


def _wrap(wrapper: Callable[[VectorEnv], VectorEnv], env: VectorEnv) -> VectorEnv:
    """SB3 resets each env as it ends, so a wrapper must go on after ``reset_mask``."""
    try:
        wrapped = wrapper(env)
        fits = not any(isinstance(each, CANNOT_RESET_SOME) for each in _layers(wrapped))
    except (ValueError, AssertionError, TypeError) as error:
        frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
        if any(isinstance(frame.f_locals.get("self"), gym.Wrapper) for frame in frames):
            raise _for_single_envs(wrapper) from None
        if frames[-1].f_code.co_filename != inspect.getfile(NormalizeObservation):
            raise
        fits = False
    if not fits:
        raise ValueError(
            "Gymnasium's NormalizeObservation and NormalizeReward cannot reset single envs, as SB3 "
            "does. Leave them out, and use SB3's VecNormalize(make_sb3_env(...))."
        )
    if not isinstance(wrapped, VectorEnv):
        raise _for_single_envs(wrapper)
    return wrapped


def _for_single_envs(wrapper: Callable) -> ValueError:
    return ValueError(
        f"{function_name(wrapper)} does not give a vector env, and wrappers= takes only wrappers "
        "of those, such as the ones in gymnasium.wrappers.vector and marionette_env.wrappers. Put "
        "a single env's wrapper around gym.make, or an SB3 VecEnvWrapper around make_sb3_env."
    )


def _layers(env: VectorEnv) -> list[VectorEnv]:
    """The wrappers, outermost first."""
    return [env, *_layers(env.env)] if isinstance(env, VectorWrapper) else []


class MarionetteVecEnv(Face, VecEnv):
    """Reports episodes as ``Monitor`` does, and spends Python time on finished envs only.

    So a running env's info is empty by default; a finished env's has the keys of the native batch.
    """

    def __init__(self, native: MarionetteEnv, wrapped: VectorEnv, full_info: bool = False) -> None:
        on_host = native.simulation.row_bytes * (native.simulation.device.type == "cpu")
        memory.check_fits(native.num_envs, on_host + capacity.SB3_INFO_BYTES, torch.device("cpu"))
        self.full_info = full_info or native.simulation.real is not None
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
            seeds: Any = list(self._seeds)
            observations, info = self.envs.reset(seed=seeds, options=self._joined_options())
        finally:
            self._reset_seeds()
            self._reset_options()
        self._returns[:], self._lengths[:] = 0, 0
        self._keep_reset_infos(info, range(self.num_envs))
        return observations

    def step_async(self, actions: np.ndarray) -> None:
        self._actions = actions

    def step_wait(self) -> tuple[Any, np.ndarray, np.ndarray, list[dict[str, Any]]]:
        self.envs.unwrapped.returns = self._returns  # type: ignore[attr-defined]
        observations, rewards, terminated, truncated, info = self.envs.step(self._actions)
        dones = terminated | truncated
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
            observations, info = self.envs.reset(options={"reset_mask": dones.copy()})
            self._keep_reset_infos(info, np.flatnonzero(dones))
            self._returns[dones], self._lengths[dones] = 0, 0
        return observations, rewards.astype(np.float32), dones, infos

    def get_images(self) -> list[np.ndarray]:
        return list(self.render_rows())

    def close(self) -> None:
        self.envs.close()

    def get_attr(self, attr_name: str, indices: VecEnvIndices = None) -> list[Any]:
        """From the outermost wrapper that has it, or else from the env."""
        return per_env.read(self._owner(attr_name), attr_name, self._rows(indices))

    def set_attr(self, attr_name: str, value: Any, indices: VecEnvIndices = None) -> None:
        values = dict.fromkeys(self._rows(indices), value)
        per_env.write(self._owner(attr_name), attr_name, values, self.num_envs)

    def env_method(
        self, method_name: str, *args: Any, indices: VecEnvIndices = None, **kwargs: Any
    ) -> list[Any]:
        """Call a method once for the batch, and give each chosen env its part of the result."""
        rows = self._rows(indices)
        if method_name == "get_wrapper_attr":
            return self.get_attr(args[0], rows)
        if method_name == "has_wrapper_attr":
            return [self.has_attr(args[0]) for _ in rows]
        if method_name == "set_wrapper_attr":
            self.set_attr(args[0], args[1], rows)
            return [True for _ in rows]
        owner = self.envs if method_name == "render" else self._owner(method_name)
        return per_env.call(owner, method_name, rows, self.num_envs, *args, **kwargs)

    def env_is_wrapped(
        self, wrapper_class: type[gym.Wrapper], indices: VecEnvIndices = None
    ) -> list[bool]:
        is_there = any(isinstance(each, wrapper_class) for each in _layers(self.envs))
        return [is_there or wrapper_class is Monitor for _ in self._rows(indices)]

    def _joined_options(self) -> dict[str, Any]:
        """SB3 has options for each env, and a vector env takes one set."""
        if not self.simulation.real:
            return {"look": [inputs.look_option(each) for each in self._options]}
        if not all(data_equivalence(each, self._options[0], True) for each in self._options):
            raise ValueError("The real envs of a batch take the same reset options. Give one set.")
        return self._options[0]

    def _keep_reset_infos(self, info: dict[str, Any], rows: Iterable[int]) -> None:
        for row in rows if self.full_info else ():
            self.reset_infos[row] = _row_info(info, row)

    def _rows(self, indices: VecEnvIndices) -> list[int]:
        return [range(self.num_envs)[row] for row in self._get_indices(indices)]

    def _owner(self, name: str) -> Any:
        """What every wrapper has, such as its spaces, is of the batch, and so is passed over."""
        own = [] if hasattr(VectorWrapper, name) else _layers(self.envs)
        candidates = [*own, self, self.envs.unwrapped]
        return next((each for each in candidates if hasattr(each, name)), self.envs)


def _row_info(info: dict[str, Any], row: int) -> dict[str, Any]:
    return {
        name: _row_value(values, row)
        for name, values in info.items()
        if f"_{name}" in info and info[f"_{name}"][row]
    }


def _row_value(values: Any, row: int) -> Any:
    if isinstance(values, dict):
        return _row_info(values, row)
    return value.item() if isinstance(value := values[row], np.generic) else value
