"""The twin of ``TexturedNetwork``."""

import numpy as np
import torch
from torch import Tensor, nn

from marionette_env.kernels.threads import over_rows
from marionette_env.painter.layer_kernels import ROWS_AT_ONCE, Trunk, empty, pointwise
from marionette_env.painter.layers import as_model_output
from marionette_env.painter.shader_kernel import ShaderKernel
from marionette_env.painter.shapes import Subject
from marionette_env.painter.textured import (
    DRAFT_ERROR,
    Drafted,
    TexturedNetwork,
    read_pixels,
)


class TexturedKernels(nn.Module):
    """With ``int8``, that is the type of the U-Net's products. The rest is float32."""

    def __init__(self, network: TexturedNetwork, int8: bool) -> None:
        super().__init__()
        self.plain, self.trunk = network, Trunk(network, int8)
        self.shader = ShaderKernel(network.shader)
        self.head_in, self.head_out = (
            pointwise(layer.weight, layer.bias) for layer in (network.head_in, network.head_out)
        )

    def draft(self, subject: Subject, size: int) -> Tensor:
        _, skins, buffers = self.plain.buffers_of(subject, size)
        return self.shader(buffers, skins, subject.state.look)

    def forward(self, sample: Tensor, timestep: Tensor, conditions: Drafted) -> Tensor:
        layers, estimate = read_pixels(sample, timestep, conditions)
        arrays, change = [each.numpy() for each in layers], np.empty(sample.shape, np.float32)
        scalings = self.trunk.scalings(timestep, self.plain.style(conditions))

        def paint(first: int, last: int) -> None:
            rows, at = slice(first, last), 0
            pixels = empty(last - first, *sample.shape[1:3], self.plain.head_in.in_features)
            pixels.fill(0)
            for layer in arrays:
                pixels[..., at : (at := at + layer.shape[-1])] = layer[rows]
            self.trunk.fill(pixels, {layer: each[rows] for layer, each in scalings.items()})
            change[rows] = self.head_out(self.head_in(pixels, relu=True))[..., :3]

        over_rows(paint, len(sample), least=1, most=ROWS_AT_ONCE)
        return as_model_output(estimate + DRAFT_ERROR * torch.from_numpy(change), sample, timestep)
