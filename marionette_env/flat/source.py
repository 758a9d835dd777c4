"""The env that a flat world's data came from: its spaces, its time limit, and how to make it."""

import math
from typing import Annotated, Any, Literal, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pydantic import Field, JsonValue, PositiveInt, model_validator

from marionette_env import plugins
from marionette_env.checks import Record

MAX_SIZE = 4096  # numbers in an observation or an action, and choices in a Discrete
USUAL_TIME_LIMIT = 1000  # steps, where nothing else would end an episode
Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
Number = Literal[
    "float16", "float32", "float64", "int8", "int16", "int32", "int64", "uint8", "bool"
]


class StoredBox(Record):
    shape: Annotated[tuple[Size, ...], Field(max_length=8)]
    dtype: Number
    low: tuple[str, ...]  # as text, since JSON has no infinity
    high: tuple[str, ...]

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        self.space()
        return self

    def space(self) -> spaces.Box:
        low, high = (np.array(each, float).reshape(self.shape) for each in (self.low, self.high))
        dtype: Any = np.dtype(self.dtype).type
        return spaces.Box(low.astype(dtype), high.astype(dtype), self.shape, dtype)


class StoredDiscrete(Record):
    n: Size
    start: int = 0

    def space(self) -> spaces.Discrete:
        return spaces.Discrete(self.n, start=self.start)


class Source(Record):
    observation: StoredBox
    action: StoredBox | StoredDiscrete
    max_episode_steps: PositiveInt
    env_id: Annotated[str, Field(pattern="^[^:]+$")] | None = None  # a colon would import a module
    env_arguments: dict[str, JsonValue] = {}
    module: str | None = None  # that registers the env; imported only when a user asks

    @classmethod
    def of(cls, name: str, observation: Any, action: Any, limit: int | None, **env: Any) -> Self:
        """From Gymnasium's spaces. An error begins with ``name``."""
        if not isinstance(observation, spaces.Box) or len(observation.shape) != 1:
            raise ValueError(
                f"{name} has the observation space {observation!s:.120}, and a flat world needs a "
                "Box with one axis. Register it with Gymnasium's FlattenObservation around it, "
                f"if it has at most {MAX_SIZE:,} numbers."
            )
        if not isinstance(action, spaces.Box | spaces.Discrete):
            raise ValueError(
                f"{name} has the action space {action!s:.120}, and a flat world needs a Box or a "
                "Discrete. Register it with a wrapper that gives one."
            )
        stored = {"observation": _stored(name, observation), "action": _stored(name, action)}
        return cls.parse(stored | env | {"max_episode_steps": limit or USUAL_TIME_LIMIT}, name)

    @classmethod
    def of_env(cls, name: str, arguments: dict[str, Any] | None = None) -> Self:
        """``name`` is an id that a user gave, which may begin with "module:"."""
        module, _, env_id = name.rpartition(":")
        if module:
            import_module(module)
        with _make(env_id, arguments or {}) as env:
            assert env.spec is not None
            named = {"env_id": env.spec.id, "env_arguments": arguments or {}}
            observation, action = env.observation_space, env.action_space
            limit = env.spec.max_episode_steps
        return cls.of(name, observation, action, limit, **named, module=module or None)

    @property
    def observation_size(self) -> int:
        return self.observation.shape[0]

    @property
    def action_size(self) -> int:
        """Of an action as a network reads it: one-hot, or flat."""
        action = self.action
        return action.n if isinstance(action, StoredDiscrete) else math.prod(action.shape)

    @property
    def imports(self) -> set[str]:
        """What must be imported before the env can be made."""
        is_needed = self.module and self.env_id not in gym.registry
        return {f"{self.module}:{self.env_id}"} if is_needed else set()

    def make(self, max_episode_steps: int | None = None) -> gym.Env:
        if self.env_id is None:
            raise ValueError(
                "This world has no real env, since its data was imported without one. Use "
                "dynamics='learned', or import the data again with --env."
            )
        if self.imports:
            raise ValueError(
                f"{self.env_id} is registered by the module {self.module}. Import that first, or "
                "on the command line add --allow-import."
            )
        limit = {"max_episode_steps": max_episode_steps or self.max_episode_steps}
        env = _make(self.env_id, self.env_arguments | limit)
        self.check_spaces(env.observation_space, env.action_space, f"{self.env_id}, as installed,")
        return env

    def check_spaces(self, observation: spaces.Space, action: spaces.Space, name: str) -> None:
        for kind, found in {"observation": observation, "action": action}.items():
            own = getattr(self, kind).space()
            if found.shape != own.shape or getattr(found, "n", 0) != getattr(own, "n", 0):
                raise ValueError(
                    f"{name} has the {kind} space {found!s:.120}, but the data has {own!s:.120}. "
                    "Use ones that belong to the same env."
                )


def import_module(module: str) -> None:
    plugins.find("env's module", f"{module}:__name__")


def _make(env_id: str, arguments: dict[str, Any]) -> gym.Env:
    try:
        return gym.make(env_id, disable_env_checker=True, **arguments)
    except (gym.error.Error, ImportError, TypeError) as error:
        remedy = "Give a registered id, or module:id for one that your module registers."
        if isinstance(error, gym.error.DependencyNotInstalled) and "mujoco" in str(error).lower():
            remedy = 'Install it with: pip install "marionette-env[mujoco]"'
        raise ValueError(f"Cannot make the env {env_id!r:.80}: {error} {remedy}") from None


def _stored(name: str, space: Any) -> dict[str, Any]:
    if (size := spaces.flatdim(space)) > MAX_SIZE:
        raise ValueError(
            f"{name} has a space of size {size:,}, and the limit is {MAX_SIZE:,}. Reduce it."
        )
    if isinstance(space, spaces.Discrete):
        return {"n": int(space.n), "start": int(space.start)}
    bounds = {
        key: [*map(str, getattr(space, key).ravel().astype(float))] for key in ("low", "high")
    }
    return {"shape": space.shape, "dtype": space.dtype.name, **bounds}
