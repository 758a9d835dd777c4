"""Tasks: reward and ending, from the ledger."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

from marionette_env import plugins
from marionette_env.checks import one_of
from marionette_env.state.props import PropKind, Props
from marionette_env.tasks.base import Field, Task, Verdict
from marionette_env.tasks.crests import Crests
from marionette_env.tasks.hunt import Hunt
from marionette_env.tasks.keep_near import KeepNear
from marionette_env.tasks.reach import Reach
from marionette_env.worlds.world import World

__all__ = [
    "TASKS",
    "Crests",
    "Field",
    "Hunt",
    "KeepNear",
    "PropKind",
    "Props",
    "Reach",
    "Task",
    "Verdict",
    "resolve_task",
]

TASKS: dict[str, Callable[..., Task]] = {
    "hunt": Hunt,
    "crests": Crests,
    "reach": Reach,
    "keep_near": KeepNear,
}


def resolve_task(task: str | Mapping[str, Any] | Task | None, world: World) -> Task:
    """``None`` is the world's own task. A mapping is like ``{"task": "hunt", key: value}``."""
    if task is None:  # a world's file never names code to import
        return TASKS[one_of("task", world.manifest.task, TASKS)]()
    if isinstance(task, Mapping):
        arguments = dict(task)
        if "task" not in arguments:
            raise ValueError(
                f"{task!r:.80} names no built-in task. Add a key like task='hunt', or name a task "
                "of your own as 'module:name'."
            )
        make = TASKS[one_of("task", arguments.pop("task"), TASKS)]
        for name in arguments:
            one_of("argument of the task", name, inspect.signature(make).parameters)
        return make(**arguments)
    if isinstance(task, str) and not plugins.names_code(task):
        return TASKS[one_of("task", task, [*TASKS, "module:name"])]()
    if not isinstance(found := plugins.resolve("task", task), Task):
        raise ValueError(
            f"The task {task!r:.80} is of type {type(found).__name__}. Subclass "
            f"marionette_env.tasks.Task, or choose from: {', '.join(TASKS)}."
        )
    return found
