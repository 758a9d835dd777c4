"""Paints frames: the denoising loop around the network."""

from typing import Any

import numpy as np
import torch
from diffusers import EDMEulerScheduler
from torch import Tensor

from marionette_env.bridge.camera import Camera, follow_camera
from marionette_env.bridge.control import Bridge
from marionette_env.painter.folder import load_painter
from marionette_env.painter.network import (
    CONTROL_SCALE,
    SIGMA_DATA,
    Conditions,
    from_bytes,
    to_bytes,
)
from marionette_env.state import noise
from marionette_env.state.props import Props
from marionette_env.state.rows import take_rows
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

# So much noise that nothing of a frame shows through it in training, as nothing does in use.
FIRST_SIGMA = 80.0
LATER_SIGMAS = (0.25, 0.03)  # the range that further steps span
ROWS_AT_ONCE = 32  # so that the layers at full resolution stay in a CPU's cache


def new_scheduler() -> EDMEulerScheduler:
    return EDMEulerScheduler(
        sigma_min=LATER_SIGMAS[1], sigma_max=FIRST_SIGMA, sigma_data=SIGMA_DATA
    )


class DiffusionPainter:
    """A world's painter, ready to run on the world's device."""

    def __init__(self, world: World, denoising_steps: int = 1, bfloat16: bool = False) -> None:
        folder = world.require_painter()
        parts = load_painter(folder)
        self.size = parts.network.image_size
        if parts.anchors.shape != (len(world.manifest.looks), self.size, self.size, 3):
            raise ValueError(
                f"{folder} was fitted for other looks. Run `marionette fit painter` again."
            )
        self.world, self.bridge, self.scheduler = world, Bridge(world), parts.scheduler
        network = parts.network.to(world.device, memory_format=torch.channels_last)
        self.network: Any = network.type(torch.bfloat16 if bfloat16 else torch.float32)
        self.rows_at_once = ROWS_AT_ONCE if world.device.type == "cpu" else 2**20
        anchors = from_bytes(parts.anchors.to(world.device))
        self.anchors = self.network.encode_anchors(anchors)
        self.no_anchor = self.network.encode_anchors(torch.zeros_like(anchors[:1]))
        sigmas = torch.tensor([FIRST_SIGMA, *np.geomspace(*LATER_SIGMAS, denoising_steps - 1)])
        # The scheduler takes noise levels as places on its Karras ramp, from 0 to 1.
        root = 1 / self.scheduler.config["rho"]
        self.ramp = (FIRST_SIGMA**root - sigmas**root) / (
            FIRST_SIGMA**root - LATER_SIGMAS[1] ** root
        )

    @torch.no_grad()
    def paint(
        self,
        state: WorldState,
        previous: Tensor,
        has_previous: Tensor,
        props: Props | None = None,
        use_anchor: bool = True,
        camera: Camera | None = None,
    ) -> Tensor:
        """uint8 ``(rows, size, size, 3)``, as is ``previous``, used where ``has_previous``."""
        camera = camera or follow_camera(state, self.world)
        conditions = Conditions(
            control=self.bridge.draw(state, (CONTROL_SCALE * self.size,) * 2, props, camera=camera),
            camera=camera,
            anchor=self.anchors[state.look]
            if use_anchor
            else self.no_anchor.expand(state.rows, -1),
            previous=from_bytes(previous) * has_previous[:, None, None, None],
            previous_noise=(~has_previous).float(),
        )
        draws = noise.normal(
            state.seed, state.episode, state.frame, noise.Purpose.PAINT, previous[0].numel()
        )
        batch: dict[str, Any] = {
            "sample": FIRST_SIGMA * draws.view(previous.shape),
            "conditions": conditions,
        }
        chunks = (
            slice(first, first + self.rows_at_once)
            for first in range(0, state.rows, self.rows_at_once)
        )
        return torch.cat([self._denoise(**take_rows(batch, rows)) for rows in chunks])

    def _denoise(self, sample: Tensor, conditions: Conditions) -> Tensor:
        scheduler = self.scheduler
        scheduler.set_timesteps(sigmas=self.ramp)
        scheduler.set_begin_index(0)
        for timestep in scheduler.timesteps:
            timesteps = torch.full_like(conditions.previous_noise, float(timestep))
            scaled = scheduler.scale_model_input(sample, timestep)
            sample = scheduler.step(self.network(scaled, timesteps, conditions), timestep, sample)[
                0
            ]
        return to_bytes(sample)
