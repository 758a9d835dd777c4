"""Paints frames: the denoising loop around the network."""

import sys
from typing import Any

import numpy as np
import torch
from diffusers import EDMEulerScheduler
from torch import Tensor

from marionette_env.bridge.camera import Camera, follow_camera
from marionette_env.bridge.control import Bridge
from marionette_env.isolation import exact_convolutions
from marionette_env.painter.folder import load_painter
from marionette_env.painter.gpu_draft import GpuDraft
from marionette_env.painter.layers import SIGMA_DATA, from_bytes, placed, to_bytes
from marionette_env.painter.network import CONTROL_SCALE, Conditions
from marionette_env.painter.shader import DRAFT_CHANNELS
from marionette_env.painter.shapes import Subject
from marionette_env.painter.textured import Drafted, TexturedNetwork
from marionette_env.painter.textured_kernels import TexturedKernels
from marionette_env.state import noise
from marionette_env.state.props import Props
from marionette_env.state.trees import take_rows
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

# So much noise that nothing of a frame shows through it in training, as nothing does in use.
FIRST_SIGMA = 80.0
LATER_SIGMAS = (0.25, 0.03)  # the range that further steps span
PIXELS_AT_ONCE = 2**17  # so that the layers at full resolution stay in a CPU's cache


def new_scheduler() -> EDMEulerScheduler:
    return EDMEulerScheduler(
        sigma_min=LATER_SIGMAS[1], sigma_max=FIRST_SIGMA, sigma_data=SIGMA_DATA
    )


class DiffusionPainter:
    """A world's painter, ready to run on the world's device. It paints any of its ``sizes``."""

    def __init__(self, world: World, denoising_steps: int = 1, bfloat16: bool = False) -> None:
        folder = world.require_painter()
        parts = load_painter(folder)
        self.world, self.bridge, self.scheduler = world, Bridge(world), parts.scheduler
        self.network: Any = parts.network
        self.size, self.sizes = self.network.image_size, self.network.image_sizes
        self.is_textured = isinstance(self.network, TexturedNetwork)
        if not parts.suits(self.bridge):
            raise ValueError(
                f"{folder} was fitted for other looks or bodies. Run `marionette fit painter` for "
                "this world."
            )
        if not self.is_textured:  # it has no draft
            denoising_steps = max(denoising_steps, 1)
        placed(self.network, world.device)
        if bfloat16:
            self.network.halve()
        on_gpu = self.is_textured and world.device.type != "cpu"
        self.gpu_draft = GpuDraft(self.network) if on_gpu else None
        self.pixels_at_once = PIXELS_AT_ONCE if world.device.type == "cpu" else sys.maxsize
        if not self.is_textured:
            anchors = from_bytes(parts.anchors.to(world.device))
            self.anchors = self.network.encode_anchors(anchors)
        self.steps = _linear_steps(self.scheduler, denoising_steps) if denoising_steps else []

    @torch.no_grad()
    def paint(
        self,
        state: WorldState,
        previous: Tensor,
        has_previous: Tensor,
        props: Props | None = None,
        camera: Camera | None = None,
    ) -> Tensor:
        """uint8 ``(rows, size, size, 3)``, as is ``previous``, used where ``has_previous``."""
        camera = camera or follow_camera(state, self.world)
        given = {"state": state, "camera": camera, "previous": previous, "follows": has_previous}
        count, pictures = max(self.pixels_at_once // previous.shape[1] ** 2, 1), []
        for first in range(0, state.rows, count):
            rows = slice(first, first + count)
            own: dict[str, Any] = take_rows(given, rows)
            their_props = props and take_rows(props, rows)
            subject = Subject(self.bridge, own["state"], own["camera"], their_props)
            if not self.steps:
                pictures.append(to_bytes(self._draft(subject, previous.shape[1], 3)))
                continue
            conditions = self._conditions(subject, own["previous"], own["follows"])
            with exact_convolutions(state.device):
                sample = _first_sample(own["state"], own["previous"])
                pictures.append(self._denoise(sample, conditions))
        return torch.cat(pictures)

    @torch.no_grad()
    def draft(
        self, state: WorldState, size: int, props: Props | None = None, camera: Camera | None = None
    ) -> Tensor:
        """A textured painter's picture before any denoising, uint8 ``(rows, size, size, 3)``."""
        subject = Subject(self.bridge, state, camera or follow_camera(state, self.world), props)
        return to_bytes(self._draft(subject, size, 3))

    def use_kernels(self, int8: bool) -> None:
        self.network = TexturedKernels(self.network, int8)

    def _draft(self, subject: Subject, size: int, channels: int) -> Tensor:
        return (self.gpu_draft or self.network.draft)(subject, size, channels)

    def _conditions(
        self, subject: Subject, previous: Tensor, follows: Tensor
    ) -> Drafted | Conditions:
        size, look = previous.shape[1], subject.state.look
        past = from_bytes(previous) * follows[:, None, None, None], (~follows).float()
        if self.is_textured:
            return Drafted(self._draft(subject, size, DRAFT_CHANNELS), look, *past)
        anchor = self.anchors[look]
        return Conditions(subject.control(CONTROL_SCALE * size), subject.camera, anchor, *past)

    def _denoise(self, sample: Tensor, conditions: Drafted | Conditions) -> Tensor:
        for timestep, scale, of_sample, of_output in self.steps:
            timesteps = torch.full_like(conditions.previous_noise, timestep)
            output = self.network(sample * scale, timesteps, conditions)
            sample = (sample * of_sample).add_(output, alpha=of_output)
        return to_bytes(sample)


def _linear_steps(scheduler: EDMEulerScheduler, count: int) -> list[tuple[float, ...]]:
    """Each step's timestep, the scale of the network's input, and the weights of the sample and of
    the network's output in the next sample. The scheduler itself works on the host."""
    sigmas = torch.tensor([FIRST_SIGMA, *np.geomspace(*LATER_SIGMAS, count - 1)])
    # The scheduler takes noise levels as places on its Karras ramp, from 0 to 1.
    root = 1 / scheduler.config["rho"]
    ramp = (FIRST_SIGMA**root - sigmas**root) / (FIRST_SIGMA**root - LATER_SIGMAS[1] ** root)
    scheduler.set_timesteps(sigmas=ramp)
    scheduler.set_begin_index(0)
    steps, (sample, output) = [], torch.eye(2)
    for timestep in scheduler.timesteps:
        scale = scheduler.scale_model_input(sample, timestep)[0]
        weights = scheduler.step(output, timestep, sample)[0]
        steps.append((float(timestep), float(scale), *weights.tolist()))
    return steps


def _first_sample(state: WorldState, like: Tensor) -> Tensor:
    counters = state.seed, state.episode, state.frame
    draws = noise.normal(*counters, noise.Purpose.PAINT, like[0].numel())
    return FIRST_SIGMA * draws.view(like.shape)
