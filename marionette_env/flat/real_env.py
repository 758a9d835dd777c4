"""Makes, seeds, steps and closes the user's own env. Nothing else in the package touches it."""

import inspect
import json
import re
import sys
import zlib
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack, suppress
from typing import Any, ClassVar, Self

import gymnasium as gym
import numpy as np
from gymnasium.wrappers import NormalizeObservation, NormalizeReward, TimeLimit

from marionette_env import plugins
from marionette_env.flat.source import USUAL_TIME_LIMIT, Source, code_named_in
from marionette_env.flat.world import load_any_world

SMALL_SEEDS = 2**31  # every simulator takes a seed below this
OLD_API = (
    "Update it to Gymnasium's interface, in which reset(seed=, options=) returns (observation, "
    "info) and step() returns five values, or register it inside shimmy's GymV21CompatibilityV0."
)


class RealEnv(gym.Wrapper):
    """One open copy. It passes on just what the env does and gives, and counts the steps."""

    steps_taken: ClassVar[int] = 0  # by all copies in this process

    def __init__(
        self,
        env: str | gym.Env,
        arguments: Mapping[str, Any] | None = None,
        module: str | None = None,
        is_borrowed: bool = False,
    ) -> None:
        """``env`` is an id or an object. One that ``is_borrowed`` is never closed."""
        self.arguments, self.module = dict(arguments or {}), module
        self._is_open, self._needs_small_seeds = not is_borrowed, False
        self.before_step: Callable[[], None] = lambda: None
        super().__init__(_make(env, self.arguments) if isinstance(env, str) else env)
        spec = self.env.spec
        self.env_id = spec.id if spec else None
        self.time_limit = spec.max_episode_steps if spec else None
        self.name = self.env_id or type(self.unwrapped).__name__
        if not isinstance(env, str):
            self._describe_object()
        with ExitStack() as on_error:
            on_error.callback(self.close)
            self._refuse_old_reset()
            self._refuse_running_statistics()
            on_error.pop_all()

    @classmethod
    def named(cls, name: str, arguments: Mapping[str, Any] | None = None) -> Self:
        """``name`` is an id that a user gave, which may begin with "module:"."""
        try:  # as they will be stored, so that later copies are made in just the same way
            arguments = json.loads(json.dumps(dict(arguments or {}), allow_nan=False))
        except (TypeError, ValueError):
            raise ValueError(
                "The env's arguments are stored, so they must be a dict of finite numbers, text, "
                f"flags, None, lists and dicts; got {arguments!r:.120}. For others, register the "
                "env with them under a new id."
            ) from None
        module, _, env_id = name.rpartition(":")
        import_modules([name] if module else [])
        return cls(env_id, arguments, module or None)

    @classmethod
    def given(cls, env: Any, arguments: Mapping[str, Any] | None = None) -> Self:
        """From an id, an env, or a function that makes one."""
        if isinstance(env, str):
            return cls.named(env, arguments)
        is_borrowed = isinstance(env, gym.Env)
        if is_borrowed and arguments:
            raise ValueError("This env is already made, so it takes no env_args. Leave them out.")
        made = env(**arguments or {}) if callable(env) and not is_borrowed else env
        if not isinstance(made, gym.Env):
            raise ValueError(
                "Give an env's id, one gymnasium.Env, or a function that makes one; got "
                f"{made!r:.80}. A batch of envs will not do, since only one copy is used."
            )
        return cls(made, is_borrowed=is_borrowed)

    @classmethod
    def of(cls, source: Source, max_episode_steps: int | None = None) -> Self:
        """The env of stored data. ``max_episode_steps`` replaces its limit; -1 removes it."""
        if source.env_id is None:
            raise ValueError(
                "This world has no real env, since its data names no registered one. Use "
                "dynamics='learned', or import the data again with --env. For `learn`, register "
                "the env and give its id."
            )
        unasked = source.imports - {
            name for name in code_named_in(source.env_arguments) if _module(name) in sys.modules
        }
        if unasked:
            raise ValueError(
                f"Making {source.env_id} needs the code {', '.join(sorted(unasked))}. Import its "
                "module first, or on the command line add --allow-import."
            )
        limit = max_episode_steps or _stored_limit(source)
        arguments = source.env_arguments | ({"max_episode_steps": limit} if limit else {})
        with ExitStack() as on_error:
            env = cls(source.env_id, arguments, source.module)
            on_error.callback(env.close)
            name = f"{source.env_id}, as installed,"
            source.check_spaces(env.observation_space, env.action_space, name)
            on_error.pop_all()
        return env

    def source(self) -> Source:
        named = {"env_id": self.env_id, "env_arguments": self.arguments, "module": self.module}
        spaces = self.observation_space, self.action_space
        return Source.of(self.name, *spaces, self.time_limit, **named)

    def reset(self, *, seed: int | None = None, options: dict[str, Any] | None = None) -> Any:
        is_large = seed is not None and seed >= SMALL_SEEDS
        if is_large and self._needs_small_seeds:
            seed, is_large = zlib.crc32(str(seed).encode()) % SMALL_SEEDS, False
        try:
            result = self.env.reset(seed=seed, options=options)
        except Exception:
            if not is_large:
                raise
            self._needs_small_seeds = True  # as np.random.seed and many simulators do
            return self.reset(seed=seed, options=options)
        if not (isinstance(result, tuple) and len(result) == 2 and isinstance(result[1], dict)):
            raise self._old("reset()")
        return result

    def step(self, action: Any) -> Any:
        self.before_step()
        RealEnv.steps_taken += 1
        try:
            result = self.env.step(action)
        except ValueError as error:  # from one of Gymnasium's wrappers, which unpack the result
            if re.search(r"expected 5, got 4", str(error)):
                raise self._old("step()") from None
            raise
        if len(result) != 5:
            raise self._old("step()")
        return result

    def as_number(self, reward: Any) -> float:
        if (array := np.asarray(reward)).size != 1 or array.dtype.kind not in "biuf":
            raise ValueError(
                f"{self.name} gave the reward {reward!r:.80}, and a reward must be one number. "
                "Register the env with a wrapper that gives one."
            )
        return float(array.item())

    def action_masks(self) -> np.ndarray:
        """Bool ``(actions,)``: the env's own, as MaskablePPO asks for them, or else all set."""
        if self.env.has_wrapper_attr("action_masks"):
            return np.asarray(self.env.get_wrapper_attr("action_masks")(), bool)
        return np.ones(gym.spaces.flatdim(self.action_space), bool)

    def close(self) -> None:
        if self._is_open:
            self._is_open = False
            self.env.close()

    def _describe_object(self) -> None:
        """It keeps its id only if that, with plain arguments, makes the same env again."""
        spec, layer = self.env.spec, self.env
        while isinstance(layer, gym.Wrapper):
            if isinstance(layer, TimeLimit):
                own = layer._max_episode_steps
                self.time_limit = min(own, self.time_limit or own)
            layer = layer.env
        registered, self.env_id = gym.registry.get(spec.id) if spec else None, None
        if spec and registered and spec.additional_wrappers == registered.additional_wrappers:
            changed = {
                key: value
                for key, value in spec.kwargs.items()
                if key != "render_mode" and repr(value) != repr(registered.kwargs.get(key))
            }
            if self.time_limit != registered.max_episode_steps:
                changed["max_episode_steps"] = self.time_limit or -1
            with suppress(TypeError, ValueError):
                self.arguments = json.loads(json.dumps(changed, allow_nan=False))
                self.env_id = spec.id

    def _old(self, method: str) -> ValueError:
        return ValueError(f"{self.name} has the {method} of the old Gym. {OLD_API}")

    def _refuse_old_reset(self) -> None:
        try:
            inspect.signature(self.unwrapped.reset).bind(seed=None, options=None)
        except TypeError:
            raise self._old("reset()") from None

    def _refuse_running_statistics(self) -> None:
        layer = self.env
        while isinstance(layer, gym.Wrapper):
            if isinstance(layer, NormalizeObservation | NormalizeReward) and (
                layer.update_running_mean
            ):
                raise ValueError(
                    f"{self.name} is wrapped in {type(layer).__name__}, whose statistics change "
                    "as it plays and begin afresh in each copy. So a policy would not be scored "
                    "in the units of the data. Register the env without that wrapper, since the "
                    "model and the policy scale their own inputs, or with fixed statistics and "
                    "update_running_mean = False."
                )
            layer = layer.env


def import_needed(world: Any, allow_import: bool) -> None:
    """Import the code of a user's that the true world of ``world`` needs, if they allow it."""
    plugins.refuse_unasked(world, names := load_any_world(world).imports, allow_import)
    import_modules(names)


def import_modules(names: Iterable[str]) -> None:
    """Of each "module:name". That runs them, so a user must have asked for it."""
    for name in names:
        plugins.find("env's module", f"{_module(name)}:__name__")


def has_time_limit(source: Source) -> bool:
    """Whether its env is sure to end an episode."""
    return _stored_limit(source) is not None


def _module(name: str) -> str:
    return name.partition(":")[0]


def _stored_limit(source: Source) -> int | None:
    """None if it is only the model's stand-in, for an env with no limit of its own."""
    spec = gym.registry.get(str(source.env_id))
    given = source.env_arguments.get("max_episode_steps")
    is_own = (
        given or (spec and spec.max_episode_steps) or source.max_episode_steps < USUAL_TIME_LIMIT
    )
    return source.max_episode_steps if is_own else None


def _make(env_id: str, arguments: dict[str, Any]) -> gym.Env:
    try:
        return gym.make(env_id, disable_env_checker=True, **arguments)
    except (gym.error.Error, ImportError, TypeError) as error:
        remedy = "Give a registered id, or module:id for one that your module registers."
        if arguments and isinstance(error, TypeError):
            remedy = "Check the names and values of its arguments."
        if isinstance(error, gym.error.DependencyNotInstalled) and "mujoco" in str(error).lower():
            remedy = 'Install it with: pip install "marionette-env[mujoco]"'
        raise ValueError(f"Cannot make the env {env_id!r:.80}: {error} {remedy}") from None
