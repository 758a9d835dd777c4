"""Frames and labels of recorded episodes."""

from dataclasses import dataclass
from typing import Any

from torch import Tensor

from marionette_env.data import Episode
from marionette_env.engine.observation import Observer
from marionette_env.engine.rendering import Renderer
from marionette_env.engine.settings import Settings
from marionette_env.perception.labels import Labeller
from marionette_env.perception.reader import PerceptionSizes
from marionette_env.state.trees import take_rows, to_device
from marionette_env.state.world_state import WorldState
from marionette_env.tasks import Task, Verdict
from marionette_env.worlds.world import World


@dataclass
class Film:
    frames: Tensor  # uint8 (steps, size, size, 3), on the host
    labels: Tensor  # (steps, values)


class _NoTask(Task):
    """Recordings keep no facts of a task, so its fields and props are left out."""

    def judge(self, state: WorldState, previous: WorldState, world: World) -> Verdict:
        return Verdict(0 * state.camera_yaw, state.ended, state.ended)


class Filmer:
    """``view`` is "painted" or "game". ``example`` is any episode of the ``world``."""

    def __init__(
        self, world: World, settings: Settings, view: str, sizes: PerceptionSizes, example: Episode
    ) -> None:
        self.world, self.view, self.sizes = world, view, sizes
        self.renderer = Renderer(world, _NoTask(), settings)
        self.renderer.check(view, sizes.image_size, 1)
        state: Any = self._states(example, slice(1))
        self.labeller = Labeller(Observer(world, _NoTask(), state), state)

    def __call__(self, episode: Episode, first: int = 0) -> Film:
        """One step after another, from the frame ``first`` on."""
        states = self._states(episode, slice(first, None, self.sizes.frame_skip))
        drawn = self.renderer.refresh(states, self.view, self.sizes.image_size)
        return Film(self.renderer.picture(drawn, self.view).cpu(), self.labeller(states).cpu())

    def _states(self, episode: Episode, frames: slice) -> WorldState:
        return to_device(take_rows(episode.frames.without_facts(), frames), self.world.device)
