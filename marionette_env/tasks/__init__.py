"""Tasks: reward and ending, from the ledger."""

from collections.abc import Callable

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

TASKS: dict[str, Callable[[], Task]] = {
    "hunt": Hunt,
    "crests": Crests,
    "reach": Reach,
    "keep_near": KeepNear,
}


def resolve_task(task: str | Task | None, world: World) -> Task:
    """``None`` is the world's own task."""
    task = world.manifest.task if task is None else task
    return task if isinstance(task, Task) else TASKS[one_of("task", task, TASKS)]()
