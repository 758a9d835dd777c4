"""The env that a flat world's data came from: its spaces, time limit and arguments."""

import math
from typing import Annotated, Any, Literal, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pydantic import Field, JsonValue, PositiveInt, model_validator

from marionette_env.checks import Record
from marionette_env.rules.registry import imports_code

MAX_SIZE = 4096  # numbers in an observation or an action, and choices in a Discrete
USUAL_TIME_LIMIT = 1000  # steps: the least that a model gives an env with no limit of its own
LAYOUT = ("shape", "n", "start")
Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
Number = Literal[
    "float16", "float32", "float64", "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64", "bool",
]  # fmt: skip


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
        dtype: Any = np.dtype(self.dtype).type
        box = spaces.Box(self._bound(self.low), self._bound(self.high), self.shape, dtype)
        box.bounded_below, box.bounded_above = (
            np.isfinite(np.array(each, float)).reshape(self.shape) for each in (self.low, self.high)
        )
        return box

    def _bound(self, texts: tuple[str, ...]) -> np.ndarray:
        """In a Box of integers, Gymnasium writes infinity as the type's extreme."""
        numbers: list[Any] = [*map(float, texts)]
        if np.dtype(self.dtype).kind in "iu":
            extremes = np.iinfo(self.dtype)
            numbers = [int(min(max(each, extremes.min), extremes.max)) for each in numbers]
        return np.array(numbers, self.dtype).reshape(self.shape)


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
        """Each "module:name" that making the env would import."""
        is_needed = self.module and self.env_id not in gym.registry
        own = {f"{self.module}:{self.env_id}"} if is_needed else set()
        return own | code_named_in(self.env_arguments)

    def with_limit(self, steps: int) -> Self:
        return self.model_copy(update={"max_episode_steps": steps})

    def check_spaces(self, observation: spaces.Space, action: spaces.Space, name: str) -> None:
        for kind, found in {"observation": observation, "action": action}.items():
            own = getattr(self, kind).space()
            if not same_layout(found, own):
                raise ValueError(
                    f"{name} has the {kind} space {found!s:.120}, but the data has {own!s:.120}. "
                    "Use ones that belong to the same env."
                )


def same_layout(first: spaces.Space, second: spaces.Space) -> bool:
    """Whether two spaces differ at most in their bounds and types of number."""
    return all(getattr(first, key, None) == getattr(second, key, None) for key in LAYOUT)


def code_named_in(value: object) -> set[str]:
    """Each "module:name" among plain data, at any depth."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return {name for part in parts for name in code_named_in(part)}
    return {str(value)} if imports_code(value) else set()


def _stored(name: str, space: Any) -> dict[str, Any]:
    if (size := spaces.flatdim(space)) > MAX_SIZE:
        raise ValueError(
            f"{name} has a space of size {size:,}, and the limit is {MAX_SIZE:,}. Reduce it."
        )
    if isinstance(space, spaces.Discrete):
        return {"n": int(space.n), "start": int(space.start)}
    low = np.where(space.bounded_below, space.low.astype(float), -np.inf)
    high = np.where(space.bounded_above, space.high.astype(float), np.inf)
    bounds = {"low": [*map(str, low.ravel())], "high": [*map(str, high.ravel())]}
    return {"shape": space.shape, "dtype": space.dtype.name, **bounds}
