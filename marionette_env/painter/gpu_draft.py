"""A textured painter's draft on a GPU, in two Triton kernels."""

from dataclasses import replace

import torch
from torch import Tensor

from marionette_env.bridge.buffers import ray_inputs
from marionette_env.kernels import gpu
from marionette_env.painter.shader import DRAFT_CHANNELS, RAYS
from marionette_env.painter.shapes import Subject
from marionette_env.painter.textured import TexturedNetwork
from marionette_env.state.trees import take_rows


class GpuDraft:
    def __init__(self, network: TexturedNetwork) -> None:
        self.network, self.shapes = network, network.shapes
        self.tables = [*network.shader.padded_textures(), *network.shader.weights()]

    def __call__(self, subject: Subject, size: int, channels: int = DRAFT_CHANNELS) -> Tensor:
        """As ``TexturedNetwork.draft``, but it may be zero where the camera is off."""
        if not gpu.is_sound("shader", subject.state.device, lambda: self(_first(subject), 16)):
            return self.network.draft(subject, size, channels)
        (scene, skins), state, camera = self.shapes(subject), subject.state, subject.camera
        bank = subject.bridge.world.terrain
        (slopes, period, *rays), per_row = ray_inputs(
            bank, state.terrain, camera, scene, RAYS * size
        )
        given = [slopes, *rays, *per_row, skins, state.look, camera.is_on, *self.tables]
        return shade_on_gpu(given, period, size)[..., :channels]


def _first(subject: Subject) -> Subject:
    """Its first row, with the camera on."""
    state, camera = take_rows(subject.state, slice(1)), take_rows(subject.camera, slice(1))
    camera = replace(camera, is_on=torch.ones_like(camera.is_on))
    return Subject(
        subject.bridge, state, camera, subject.props and take_rows(subject.props, slice(1))
    )


@torch.library.custom_op("marionette::shade", mutates_args=())
def shade_on_gpu(given: list[Tensor], period: float, size: int) -> Tensor:
    from marionette_env.painter import shader_triton

    draft = _blank_draft(given, period, size)
    grid, arguments = shader_triton.arguments(given, period, [draft])
    with torch.cuda.device_of(draft):
        shader_triton.kernel[grid](*arguments, num_warps=shader_triton.WARPS)
    return draft


@shade_on_gpu.register_fake
def _blank_draft(given: list[Tensor], period: float, size: int) -> Tensor:
    return given[0].new_empty(len(given[3]), size, size, DRAFT_CHANNELS)
