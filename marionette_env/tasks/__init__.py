"""Tasks: reward and ending, from the ledger."""

from collections.abc import Callable

from marionette_env.checks import one_of
from marionette_env.state.props import PropKind, Props
from marionette_env.tasks.base import Field, Task, Verdict
from marionette_env.tasks.crests import Crests
from marionette_env.tasks.hunt import Hunt

__all__ = [
    "TASKS",
    "Crests",
    "Field",
    "Hunt",
    "PropKind",
    "Props",
    "Task",
    "Verdict",
    "resolve_task",
]

TASKS: dict[str, Callable[[], Task]] = {"hunt": Hunt, "crests": Crests}


def resolve_task(task: str | Task) -> Task:
    return task if isinstance(task, Task) else TASKS[one_of("task", task, TASKS)]()
