"""A reward that the user gives as a function, in place of the learned one."""

import inspect
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from marionette_env import plugins
from marionette_env.checks import one_of
from marionette_env.engine.cuda.capture import run_stage
from marionette_env.flat.source import Source
from marionette_env.rules.base import check_arguments, function_name
from marionette_env.state import trees
from marionette_env.state.stage import Frame

ARGUMENTS = ("observation", "action", "next_observation")


class _Named(Tensor):
    """A batch in which ``batch["name"]`` is a column. What is made from it is a plain tensor."""

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]
    columns: list[str]

    @classmethod
    def of(cls, batch: Tensor, columns: list[str]) -> "_Named":
        named = batch.as_subclass(cls)
        named.columns = columns
        return named

    def __getitem__(self, key: Any) -> Tensor:
        if not isinstance(key, str):
            return super().__getitem__(key)
        return self.reshape(len(self), -1)[
            :, self.columns.index(one_of("column", key, self.columns))
        ]


def reward_function(task: Any) -> Callable:
    found = plugins.find("task", task) if plugins.names_code(task) else task
    if not callable(found) or inspect.isclass(found):
        raise ValueError(
            f"In a flat world, task is a known reward: a function ({', '.join(ARGUMENTS)}), "
            f"or its module:name. Got {task!r:.80}. Leave it out for the learned reward."
        )
    check_arguments(found, ARGUMENTS, "The reward")
    return found


class KnownReward:
    def __init__(self, task: Any, source: Source) -> None:
        self.function = reward_function(task)
        self.name = f"The reward {function_name(self.function)!r}"
        self.columns = source.log and [
            [*source.log.observations],
            [*source.log.actions],
            [*source.log.observations],
        ]

    def __call__(self, seen: Tensor, actions: Tensor, following: Tensor) -> Tensor:
        reward = users_stage(self.name, self._call, seen, actions, following)
        if not isinstance(reward, Tensor) or reward.shape != (len(seen),):
            raise ValueError(
                f"{self.name} must return a tensor of shape ({len(seen)},), one number for each "
                f"env; got {type(reward).__name__} {tuple(getattr(reward, 'shape', ()))}."
            )
        return reward.float()

    def refuse_nan(self, rewards: Tensor) -> None:
        if not rewards.isfinite().all():
            raise ValueError(
                f"{self.name} gave NaN or infinity. The step was not taken. Look in it for a "
                "division by zero or the like."
            )

    def _call(self, *batches: Tensor) -> Any:
        return self.function(*(map(_Named.of, batches, self.columns) if self.columns else batches))


def users_stage(author: str, function: Callable, *given: Any) -> Any:
    """It gets copies, and runs outside a CUDA graph if it must."""

    def run(frame: Frame) -> None:
        frame.state = function(*map(trees.clone, given))

    run_stage(author, run, frame := Frame())
    return frame.state


def require_reward(source: Source, task: Any) -> None:
    """Before a policy is trained or scored."""
    if task is None and source.log and not source.has_reward:
        seen, action = source.log.observations[0], source.log.actions[0]
        raise ValueError(
            "This world's log has no reward, so say what a policy should do. Write a function like "
            "this in goal.py, and add --task goal:reward\n\n"
            f"def reward({', '.join(ARGUMENTS)}):\n"
            f"    return -abs(next_observation[{seen!r}] - 1.0) - 0.1 * abs(action[{action!r}])\n\n"
            "Each column is a torch tensor, with a number for each env. If the log does have a "
            "reward, import it with --reward."
        )
