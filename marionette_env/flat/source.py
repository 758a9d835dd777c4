"""The env that a flat world's data came from: its spaces, time limit and arguments."""

import math
from collections import Counter
from collections.abc import Iterable, Sequence
from functools import cached_property
from typing import Annotated, Any, Self

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from pydantic import Field, JsonValue, PositiveFloat, PositiveInt

from marionette_env.checks import Record, one_of, whole_number
from marionette_env.flat.spaces import Column, StoredArray, StoredSpace, same_layout, stored
from marionette_env.rules.registry import imports_code

USUAL_TIME_LIMIT = 1000  # steps: the least that a model gives an env with no limit of its own
SAME_STEP = 0.01  # the share by which two logs' steps may differ


class MachineLog(Record):
    """What is known of a machine from its log. It has no resets, and never terminates."""

    observations: tuple[str, ...]  # the columns' names
    actions: tuple[str, ...]
    inputs: tuple[int, ...]  # the observation's columns that no action changes
    whole_actions: tuple[int, ...]  # the action's columns that take only a few whole numbers
    has_reward: bool  # or else every reward is 0
    step_seconds: PositiveFloat | None

    def difference(self, other: "MachineLog") -> str | None:
        """What keeps ``other`` from being a log of the same machine, if anything does."""
        for role in ("observations", "actions", "inputs"):
            if (own := getattr(self, role)) != (theirs := getattr(other, role)):
                return f"the {role} {[*own]!s:.200}, and not {[*theirs]!s:.200}"
        steps = self.step_seconds, other.step_seconds
        if steps[0] and steps[1] and not math.isclose(*steps, rel_tol=SAME_STEP):  # type: ignore[arg-type]
            return f"a --step of {steps[0]:.6g} s, and not {steps[1]:.6g} s"
        return None


class Source(Record):
    observation: StoredSpace
    action: StoredArray
    max_episode_steps: PositiveInt
    env_id: Annotated[str, Field(pattern="^[^:]+$")] | None = None  # a colon would import a module
    env_arguments: dict[str, JsonValue] = {}
    module: str | None = None  # that registers the env; imported only when a user asks
    log: MachineLog | None = None  # if it came from `import csv`

    @classmethod
    def of(cls, name: str, observation: Any, action: Any, limit: int | None, **env: Any) -> Self:
        """From Gymnasium's spaces. An error begins with ``name``."""
        if isinstance(action, spaces.Dict | spaces.Tuple):
            raise ValueError(
                f"{name} has the action space {action!s:.120}, and a model needs a Box, Discrete, "
                "MultiDiscrete or MultiBinary. Register it with a wrapper that gives one."
            )
        try:
            own = {
                "observation": stored(observation, "observation"),
                "action": stored(action, "action"),
            }
        except ValueError as error:
            raise ValueError(f"{name} has {str(error).rstrip('.')}.") from None
        return cls.parse(own | env | {"max_episode_steps": limit or USUAL_TIME_LIMIT}, name)

    @classmethod
    def of_log(cls, log: MachineLog, low: np.ndarray, high: np.ndarray, limit: int | None) -> Self:
        """``low`` and ``high`` are the least and the greatest value of each action."""
        seen = spaces.Box(-np.inf, np.inf, (len(log.observations),), np.float32)
        action: spaces.Space = spaces.Box(low.astype(np.float32), high.astype(np.float32))
        if len(log.whole_actions) == len(log.actions):
            counts, first = (high - low + 1).astype(int), low.astype(int)
            action = spaces.MultiDiscrete(counts, start=first)
            action = action if len(counts) > 1 else action[0]
        return cls.of("The log", seen, action, limit, log=log)

    @property
    def observation_size(self) -> int:
        return self.observation.size

    @property
    def has_reward(self) -> bool:
        return not self.log or self.log.has_reward

    @cached_property
    def columns(self) -> tuple[Column, ...]:
        """Of an observation. No two have the same name."""
        found = _renamed(
            self.observation.columns("observation"), self.log.observations if self.log else ()
        )
        uses = Counter(column.name for column in found)
        return tuple(
            each._replace(name=f"{each.name}#{at}") if uses[each.name] > 1 else each
            for at, each in enumerate(found)
        )

    @cached_property
    def action_columns(self) -> tuple[Column, ...]:
        return _renamed(self.action.columns("action"), self.log.actions if self.log else ())

    def columns_of(self, observation: Any) -> np.ndarray:
        """A new array ``(columns,)``, from one observation of the env's."""
        try:
            return self.observation.flatten(observation).copy()
        except ValueError as error:
            raise ValueError(
                f"{self.env_id or 'The env'} gave an observation {error}, unlike its "
                "observation space. Correct the env."
            ) from None

    def column_indices(self, given: object, purpose: str = "A column") -> list[int]:
        """From a column's number or name, or from the name of a part that has several."""
        names, size = [column.name for column in self.columns], self.observation_size
        if not isinstance(given, str):
            return [whole_number(purpose, given, -size, size - 1) % size]
        inside = [
            at for at, name in enumerate(names) if name.startswith((f"{given}[", f"{given}."))
        ]
        if given in names or not (inside or given.isdecimal()):
            return [names.index(one_of("column", given, names))]
        return inside or self.column_indices(int(given), purpose)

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


def _renamed(columns: Iterable[Column], names: Sequence[str]) -> tuple[Column, ...]:
    if not names:
        return tuple(columns)
    return tuple(each._replace(name=name) for each, name in zip(columns, names, strict=True))


def code_named_in(value: object) -> set[str]:
    """Each "module:name" among plain data, at any depth."""
    if isinstance(value, dict | list):
        parts = value.values() if isinstance(value, dict) else value
        return {name for part in parts for name in code_named_in(part)}
    return {str(value)} if imports_code(value) else set()
