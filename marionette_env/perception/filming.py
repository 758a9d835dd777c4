"""Frames and labels of recorded episodes."""

from dataclasses import dataclass, replace
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from marionette_env.data import Episode
from marionette_env.engine.observation import Observer
from marionette_env.engine.rendering import Renderer
from marionette_env.engine.settings import Settings
from marionette_env.metrics.rollouts import Endless
from marionette_env.perception.labels import Labeller
from marionette_env.perception.network import FLAGS
from marionette_env.perception.reader import READABLE, PerceptionSizes
from marionette_env.state.trees import take_rows, to_device
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

BURIED = 30.0  # metres down, where no ray or shadow reaches


@dataclass
class Film:
    frames: Tensor  # uint8 (steps, size, size, 3), on the host
    labels: Tensor  # (steps, values)


class Filmer:
    """``view`` is "painted" or "game". ``example`` is any episode of the ``world``."""

    def __init__(
        self, world: World, settings: Settings, view: str, sizes: PerceptionSizes, example: Episode
    ) -> None:
        self.world, self.view, self.sizes = world, view, sizes
        # Recordings keep no facts of a task, so its fields and props are left out.
        self.renderer = Renderer(world, Endless(), settings)
        self.renderer.check(view, sizes.image_size, 1)
        state: Any = self._states(example, slice(1))
        self.labeller = Labeller(Observer(world, Endless(), state), state)
        self.fields = self.labeller.fields | {READABLE: (FLAGS, 1)}

    def __call__(self, episode: Episode, first: int = 0) -> Film:
        """One step after another, from the frame ``first`` on."""
        states = self._states(episode, slice(first, None, self.sizes.frame_skip))
        frames = self.renderer.draw(states, self.view, self.sizes.image_size)
        return Film(frames.cpu(), F.pad(self.labeller(states), (0, 1), value=1).cpu())

    def without(self, body: int, episode: Episode, first: int, steps: int) -> Tensor:
        """The frames of so many steps from the frame ``first`` on, with a body left out."""
        skip = self.sizes.frame_skip
        states = self._states(episode, slice(first, first + steps * skip, skip))
        pose = states.pose.clone()
        pose[:, self.world.skeleton.point_slices[body], 1] -= BURIED
        return self.renderer.draw(
            replace(states, pose=pose), self.view, self.sizes.image_size
        ).cpu()

    def _states(self, episode: Episode, frames: slice) -> WorldState:
        return to_device(take_rows(episode.frames.without_facts(), frames), self.world.device)
