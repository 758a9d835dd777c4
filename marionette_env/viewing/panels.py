"""One episode's views, side by side."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from PIL import Image, ImageDraw, ImageFont
from torch import Tensor

from marionette_env.checks import one_of, whole_number
from marionette_env.engine.settings import VIEWS
from marionette_env.envs.simulation import Simulation
from marionette_env.state.world_state import WorldState

MAX_PANEL_SIZE = 2048


class Panels:
    """Keeps a canvas of its own, so that watching an episode never changes it."""

    def __init__(self, simulation: Simulation, views: Sequence[str], size: int) -> None:
        self.renderer, self.size = (
            simulation.skeleton_engine.renderer,
            whole_number("size", size, 32, MAX_PANEL_SIZE),
        )
        self.sizes = {one_of("panel", view, VIEWS): size for view in views}
        if "painted" in self.sizes:  # as an agent that observes pixels sees it
            wanted = simulation.settings.image_size if simulation.engine.has_pixels else size
            self.sizes["painted"] = self.renderer.painted_size(wanted)
        self.font = ImageFont.load_default(max(size // 18, 9))
        self.canvas: dict[str, Tensor] = {}

    def draw(self, state: WorldState) -> np.ndarray:
        """uint8 ``(size, panels * size, 3)`` of a state with one row."""
        state, panels = replace(state, canvas=self.canvas), []
        for view, size in self.sizes.items():
            state = self.renderer.refresh(state, view, size)
            panel = Image.fromarray(self.renderer.picture(state, view)[0].cpu().numpy())
            panel = panel.resize((self.size, self.size), Image.Resampling.NEAREST)
            label = view if size == self.size else f"{view}, {size}x{size}"
            ImageDraw.Draw(panel).text(
                (5, self.size - 5),
                label,
                "white",
                self.font,
                "ls",
                stroke_width=1,
                stroke_fill="black",
            )
            panels.append(np.asarray(panel))
        self.canvas = state.canvas
        return np.concatenate(panels, 1)
