"""What a painter of your own must be, and the guards around it."""

from typing import Any, Protocol

import torch
from torch import Tensor

from marionette_env.bridge.camera import Camera
from marionette_env.bridge.control import Bridge
from marionette_env.checks import prepared, whole_number
from marionette_env.rules.checked import editable_copy
from marionette_env.state.layout import describe, in_words
from marionette_env.state.props import Props
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

MAX_IMAGE_SIZE = 4096


class Painter(Protocol):
    """Batched over envs, in plain torch. It may have ``prepare(world)``, as dynamics may."""

    size: int  # pixels to a side

    def paint(
        self, control: Tensor, previous: Tensor, has_previous: Tensor, state: WorldState
    ) -> Tensor:
        """The picture of ``state``: uint8 ``(envs, size, size, 3)``, as are the bridge's
        ``control`` image and the ``previous`` picture, which holds where ``has_previous``."""


class CheckedPainter:
    """A user's painter, called as the bundled one is."""

    def __init__(self, painter: Any, world: World) -> None:
        self.author, self.bridge = f"Painter {type(painter).__name__!r}", Bridge(world)
        self.painter = prepared(self.author, painter, world, ("paint",))
        size = getattr(self.painter, "size", None)
        self.size = whole_number(f"{self.author}: size", size, 8, MAX_IMAGE_SIZE)
        self.sizes, self.is_textured = (self.size,), False

    @torch.no_grad()
    def paint(
        self,
        state: WorldState,
        previous: Tensor,
        has_previous: Tensor,
        props: Props | None = None,
        camera: Camera | None = None,
    ) -> Tensor:
        control = self.bridge.draw(state, (self.size, self.size), props, camera=camera)
        shown = previous * has_previous[:, None, None, None]
        picture = self.painter.paint(control, shown, has_previous.clone(), editable_copy(state))
        if describe(picture) != describe(previous):
            raise ValueError(
                f"{self.author} gave {in_words(describe(picture))}, which must be "
                f"{in_words(describe(previous))}. Correct its paint()."
            )
        return picture.clone()
