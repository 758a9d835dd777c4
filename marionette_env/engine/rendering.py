"""Pictures of states, in three views."""

import math
from dataclasses import replace
from functools import cached_property
from itertools import compress
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from marionette_env.bridge.bars import draw_bars
from marionette_env.bridge.camera import follow_camera
from marionette_env.bridge.control import Bridge
from marionette_env.engine import builders
from marionette_env.engine.cpu.index_checks import GIVEN, refuse_out_of_range
from marionette_env.engine.devices import free_on_gpu
from marionette_env.engine.runner import PlanEntry, plan_entry
from marionette_env.engine.settings import VIEWS, Settings
from marionette_env.kernels import gpu
from marionette_env.kernels.jit import runs_on
from marionette_env.rules.checked import indices_in_range
from marionette_env.state.props import Props, check_props
from marionette_env.state.trees import named_tensors, take_rows, where_rows
from marionette_env.state.world_state import WorldState
from marionette_env.tasks import Task
from marionette_env.worlds.world import World

if TYPE_CHECKING:
    from marionette_env.game.renderer import GameRenderer

MAX_PIXELS = 2**29
MAX_PAINTED_GAP = 4  # frames back that the painter was trained to look
# Rows are drawn in chunks of about this many pixels, which bounds memory.
PIXELS_AT_ONCE = {"control": 2**20, "painted": 2**19, "game": 2**19}
# On a GPU, a chunk may take this share of the free memory. A pixel needs less where Triton draws.
GPU_SHARE, PIXEL_BYTES = 0.25, {True: 2**10, False: 2**13}


class Renderer:
    """A state's ``canvas`` holds the last picture made of it, and what that picture showed."""

    def __init__(self, world: World, task: Task, settings: Settings) -> None:
        self.world, self.task, self.settings = world, task, settings
        present = (True, builders.can_paint(world, settings), world.manifest.game)
        self.views = list(compress(VIEWS, present))  # those that this world has

    @cached_property
    def bridge(self) -> Bridge:
        return Bridge(self.world)

    @cached_property
    def game_renderer(self) -> "GameRenderer":
        from marionette_env.game.renderer import GameRenderer

        return GameRenderer(self.world)

    @property
    def painter(self) -> Any:
        return self._painting[0]

    @cached_property
    def _painting(self) -> tuple[Any, str | None]:
        return builders.make_painter(self.world, self.settings)

    def plan(self, view: str) -> list[PlanEntry]:
        device = self.world.device
        in_kernels = runs_on(device) or gpu.runs_on(device)
        reason = (
            self.settings.without_kernels(self.world)
            if device.type == "cpu"
            else gpu.obstacle(device)
        )
        drawing = () if in_kernels else reason or ()
        plan = [plan_entry("game's picture" if view == "game" else "bridge", drawing)]
        return plan + (
            [plan_entry("painter", self._painting[1] or ())] if view == "painted" else []
        )

    def check(self, view: str, size: int, rows: int) -> None:
        """Raise now what drawing would raise later."""
        if rows * size**2 > MAX_PIXELS:
            raise ValueError(
                f"{rows:,} images of {size}x{size} are over the limit of {MAX_PIXELS:,} pixels in "
                "a batch. Use fewer envs or a smaller image_size."
            )
        if view == "painted" and size not in self.painter.sizes:
            sizes = " or ".join(map(str, self.painter.sizes))
            raise ValueError(
                f"The painter paints {sizes} pixels to a side, not {size}. Ask for such a size; "
                "the control image and the game's pictures come in any."
            )

    def painted_size(self, wanted: int) -> int:
        """The smallest of the painter's sizes that is not below ``wanted``, or else its largest."""
        sizes = self.painter.sizes
        return min((size for size in sizes if size >= wanted), default=max(sizes))

    def blank_canvas(self, state: WorldState, view: str, size: int) -> dict[str, Tensor]:
        return {
            f"{view}.image": state.pose.new_zeros(state.rows, size, size, 3, dtype=torch.uint8),
            f"{view}.shows": torch.zeros_like(self._subject(state, self.props(state))),
            f"{view}.frame": torch.full_like(state.frame, -1),
        }

    def refresh(
        self,
        state: WorldState,
        view: str,
        size: int,
        can_sync: bool = True,
        most: int | None = None,
    ) -> WorldState:
        """``state`` with a canvas that shows it. Only rows that have changed get a new picture.

        Unless it ``can_sync`` with the device to learn which those are, all rows are drawn, or else
        the ``most`` that can have changed.
        """
        blank = self.blank_canvas(state, view, size) if f"{view}.image" not in state.canvas else {}
        canvas, props = state.canvas | blank, self.props(state)
        if can_sync and not (known := indices_in_range(state, self.world)).all():
            refuse_out_of_range(int((~known).nonzero()[0]), GIVEN)
        image, drawn_at = canvas[f"{view}.image"], canvas[f"{view}.frame"]
        subject = self._subject(state, props)
        stale = (drawn_at != state.frame) | (subject != canvas[f"{view}.shows"]).any(1)
        # A state that was edited has no past, so it is painted without a previous frame.
        gap = state.frame - drawn_at
        follows = (drawn_at >= 0) & (gap >= 1) & (gap <= MAX_PAINTED_GAP)
        image, bare = image.clone(), replace(state, memory={}, canvas={})
        chosen = stale.nonzero()[:, 0] if can_sync else (~stale).byte().argsort(stable=True)[:most]
        for rows in chosen.split(self._rows_at_once(view, size)):
            if len(rows):
                some, their_props = take_rows(bare, rows), props and take_rows(props, rows)
                if view == "painted":
                    image[rows] = self.painter.paint(some, image[rows], follows[rows], their_props)
                else:
                    artist = self.bridge if view == "control" else self.game_renderer
                    image[rows] = artist.draw(some, (size, size), their_props)
        if not can_sync:
            image = where_rows(stale, image, canvas[f"{view}.image"])
        fresh = {f"{view}.image": image, f"{view}.shows": subject, f"{view}.frame": state.frame}
        return replace(state, canvas=canvas | fresh)

    def draw(self, state: WorldState, view: str, size: int, can_sync: bool = True) -> Tensor:
        """Its ``picture``, where the refreshed canvas is not needed."""
        return self.picture(self.refresh(state, view, size, can_sync), view)

    def draw_unsynced(self, state: WorldState, view: str, size: int, wanted: Tensor) -> Tensor:
        """Pictures that need only hold in the ``wanted`` rows, made without waiting. Triton's
        kernels pass over the other rows, so a textured painter gives its draft, which they make."""
        is_drafted = view == "painted" and self.painter.is_textured
        if not (gpu.runs_on(state.device) and (is_drafted or view == "control")):
            return self.draw(state, view, size, can_sync=False)
        camera = replace(follow_camera(state, self.world), is_on=wanted)
        if view == "control":
            return self.bridge.draw(state, (size, size), self.props(state), camera=camera)
        drafts = self.painter.draft(state, size, self.props(state), camera)
        return draw_bars(drafts, state.ledger, self.world)

    def picture(self, state: WorldState, view: str) -> Tensor:
        """A copy of a refreshed canvas, uint8 ``(rows, size, size, 3)``. Control gets no bars."""
        image = state.canvas[f"{view}.image"]
        return image.clone() if view == "control" else draw_bars(image, state.ledger, self.world)

    def props(self, state: WorldState) -> Props | None:
        props = self.task.props(state, self.world)
        if props is not None:
            check_props(props, state.rows)
        return props

    def _rows_at_once(self, view: str, size: int) -> int:
        pixels, device = PIXELS_AT_ONCE[view], self.world.device
        if device.type != "cpu":
            is_lean = view == "control" or (view == "painted" and self.painter.is_textured)
            pixels = self._gpu_bytes // PIXEL_BYTES[is_lean and gpu.runs_on(device)]
        return max(pixels // size**2, 1)

    @cached_property
    def _gpu_bytes(self) -> int:
        """A power of two, so that the chunks seldom depend on what else the GPU holds."""
        return 2 ** int(math.log2(max(GPU_SHARE * free_on_gpu(self.world.device), 1)))

    @staticmethod
    def _subject(state: WorldState, props: Props | None) -> Tensor:
        """All that a picture depends on, ``(rows, size)``."""
        parts = [
            state.pose,
            state.headings,
            state.roots,
            state.camera_yaw,
            state.terrain,
            state.look,
        ]
        parts += [state.ledger.enraged, state.ledger.broken, *named_tensors(props or {}).values()]
        return torch.cat([part[:, None].flatten(1).float() for part in parts], 1)
