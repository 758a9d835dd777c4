"""What a simulation offers only in a world of bodies: pictures, edits, and a description."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marionette_env.checks import one_of, whole_number
from marionette_env.engine import inputs
from marionette_env.engine.settings import VIEWS, Settings
from marionette_env.envs.arguments import is_plain, plain_arguments
from marionette_env.envs.simulation import Simulation
from marionette_env.painter.protocol import MAX_IMAGE_SIZE
from marionette_env.rules import quantities
from marionette_env.state.trees import take_rows

MAX_ARGUMENTS_BYTES = 2**16  # every episode's file repeats them


def render(
    simulation: Simulation, rows: Any = None, view: str | None = None, size: int | None = None
) -> Tensor:
    """Pictures of ``rows``, uint8 ``(K, size, size, 3)``. Nothing in the env changes."""
    renderer, settings = simulation.skeleton_engine.renderer, simulation.settings
    if view is None:
        view = settings.render_view or (
            settings.view if settings.view in renderer.views else "control"
        )
    one_of("view", view, VIEWS)
    if size is None and view == "painted":
        wanted = settings.image_size
        pictures = render(simulation, rows, view, renderer.painted_size(wanted))
        return pictures if wanted == Settings.image_size else _resized(pictures, wanted)
    size = settings.image_size if size is None else size
    chosen = inputs.row_indices(rows, simulation.rows, simulation.device)
    renderer.check(view, whole_number("size", size, 8, MAX_IMAGE_SIZE), len(chosen))
    canvas = simulation.state.canvas if size == settings.image_size else {}
    state = take_rows(replace(simulation.state, memory={}, canvas=canvas), chosen)
    return renderer.draw(state, view, size)


def _resized(pictures: Tensor, size: int) -> Tensor:
    nearest = ((torch.arange(size, device=pictures.device) + 0.5) * pictures.shape[1] / size).long()
    return pictures[:, nearest][:, :, nearest]


def edit(simulation: Simulation, edits: Iterable[str], rows: Any = None) -> None:
    """Make ``edits``, such as "monster.health = 50", in ``rows`` or in all."""
    world, snapshot = simulation.skeleton_engine.world, simulation.get_state(rows)
    everywhere = torch.ones_like(snapshot.state.ended)
    for statement in map(quantities.assignment, edits):
        snapshot.state = quantities.assign(statement, everywhere, snapshot.state, world)
    simulation.set_state(snapshot, rows)


def describe(simulation: Simulation) -> dict[str, Any]:
    """How the episodes are played, for a recording's ``info``. It has the settings of the task and
    the rules too, if all are built in and brief."""
    engine = simulation.skeleton_engine
    plain = plain_arguments({"task": engine.task, "rules": list(engine.settings.rules)})
    is_kept = is_plain(plain) and len(repr(plain)) < MAX_ARGUMENTS_BYTES
    return {
        "dynamics": engine.identity[1],
        "precision": engine.precision,
        "task": type(engine.task).__name__,
        "frame_skip": engine.settings.frame_skip,
        "split": engine.world.split,
        "rules": [rule.name for rule in engine.chain.rules],
        **({"arguments": plain} if is_kept else {}),
    }
