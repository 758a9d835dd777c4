"""A running batch in a skeleton world, with what only such a world offers: rules and pictures."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marionette_env.checks import one_of, whole_number
from marionette_env.engine.settings import VIEWS, Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs import inputs
from marionette_env.envs.arguments import is_plain, plain_arguments
from marionette_env.envs.batch import Batch
from marionette_env.envs.configured import ConfiguredBatch, of_engine
from marionette_env.envs.flat_simulation import FlatSimulation
from marionette_env.flat import is_flat
from marionette_env.kernels import jit
from marionette_env.painter.protocol import MAX_IMAGE_SIZE
from marionette_env.rules import Rule, RuleSpec, quantities
from marionette_env.rules.gate import Gate
from marionette_env.rules.registry import make_rule
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.rows import take_rows
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.folder import FIRST_PAINTER, has_bundled_painter

MAX_ARGUMENTS_BYTES = 2**16  # every episode's file repeats them


def _resized(pictures: Tensor, size: int) -> Tensor:
    nearest = ((torch.arange(size, device=pictures.device) + 0.5) * pictures.shape[1] / size).long()
    return pictures[:, nearest][:, :, nearest]


class Simulation(ConfiguredBatch[SkeletonEngine, WorldState]):
    task = of_engine("task")
    vision = of_engine("vision")
    commands = of_engine("world.commands")
    engine: SkeletonEngine

    def _set_up(self, *arguments: Any) -> None:
        def set_up() -> None:
            engine = SkeletonEngine(*arguments)
            Batch.__init__(self, engine.rows, engine)

        try:
            set_up()
        except jit.CannotCompile as error:
            jit.give_up(f"this version of Numba cannot compile the kernels ({error})")
            set_up()
        self._gate = Gate(self.world)

    def _make_rule(self, spec: RuleSpec) -> Rule:
        return make_rule(spec)

    def checked_actions(self, actions: Any, shape: tuple[int, ...]) -> Tensor:
        return inputs.commands(actions, shape, self.commands)

    @property
    def observation_fields(self) -> dict[str, slice]:
        return dict(self.engine.observer.fields)

    @property
    def steps_per_second(self) -> float:
        """In the world's own time."""
        rate = FRAMES_PER_SECOND / self.settings.frame_skip
        return int(rate) if rate.is_integer() else rate

    def describe(self) -> dict[str, Any]:
        """How the episodes are played, for a recording's ``info``."""
        return {
            "dynamics": self.engine.identity[1],
            "precision": self.engine.precision,
            "task": type(self.task).__name__,
            "frame_skip": self.settings.frame_skip,
            "split": self.world.split,
            "rules": [rule.name for rule in self.engine.chain.rules],
        } | self._plain_arguments()

    def _plain_arguments(self) -> dict[str, Any]:
        """The task and the rules with their settings, if all are built in and brief."""
        plain = plain_arguments({"task": self.task, "rules": list(self.settings.rules)})
        is_kept = is_plain(plain) and len(repr(plain)) < MAX_ARGUMENTS_BYTES
        return {"arguments": plain} if is_kept else {}

    def render(self, rows: Any = None, view: str | None = None, size: int | None = None) -> Tensor:
        """Pictures of ``rows``, uint8 ``(K, size, size, 3)``. Nothing in the env changes."""
        if view is None:
            own = self.settings.view if self.settings.view in self.vision.views else "control"
            view = self.settings.render_view or own
        one_of("view", view, VIEWS)
        if size is None and view == "painted":
            wanted = self.settings.image_size
            pictures = self.render(rows, view, self.vision.painted_size(wanted))
            return pictures if wanted == Settings.image_size else _resized(pictures, wanted)
        size = self.settings.image_size if size is None else size
        chosen = inputs.row_indices(rows, self.rows, self.device)
        self.vision.check(view, whole_number("size", size, 8, MAX_IMAGE_SIZE), len(chosen))
        canvas = self.state.canvas if size == self.settings.image_size else {}
        state = take_rows(replace(self.state, memory={}, canvas=canvas), chosen)
        return self.vision.picture(self.vision.refresh(state, view, size), view)

    def action_masks(self) -> Tensor:
        return self._gate.obeyed(self.state.ledger, self.settings.frame_skip)

    def ground_height(self, xz: Any) -> Tensor:
        return self.world.terrain.height(
            self.state.terrain, inputs.points(xz, self.rows, self.device)
        )

    def edit(self, edits: Iterable[str], rows: Any = None) -> None:
        """Make ``edits``, such as "monster.health = 50", in ``rows`` or in all."""
        snapshot = self.get_state(rows)
        everywhere = torch.ones_like(snapshot.state.ended)
        for statement in map(quantities.assignment, edits):
            snapshot.state = quantities.assign(statement, everywhere, snapshot.state, self.world)
        self.set_state(snapshot, rows)

    def __setstate__(self, saved: dict[str, Any]) -> None:
        settings = saved["settings"]
        is_first = "version" not in saved and settings.painter is None
        if is_first and has_bundled_painter(settings.world):
            settings = replace(settings, painter=FIRST_PAINTER)
        super().__setstate__(saved | {"settings": settings})


def make_simulation(rows: int, settings: Settings, *more: Any) -> Any:
    """A ``Simulation`` or a ``FlatSimulation``, whichever suits the world."""
    return (FlatSimulation if is_flat(settings.world) else Simulation)(rows, settings, *more)
