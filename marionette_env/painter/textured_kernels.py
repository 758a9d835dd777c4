"""The twin of ``TexturedNetwork``."""

from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marionette_env.kernels import matmul
from marionette_env.kernels.jit import OPTIONS, kernel
from marionette_env.kernels.lane_memory import load, store
from marionette_env.kernels.lanes import LANES, fma, larger, spread, total
from marionette_env.kernels.threads import over_rows
from marionette_env.kernels.tiles import PANEL, make_tile
from marionette_env.painter.layer_kernels import Trunk, empty
from marionette_env.painter.layers import PATCH, as_model_output, sigma_of
from marionette_env.painter.shader import DRAFT_CHANNELS
from marionette_env.painter.shader_kernel import ShaderKernel
from marionette_env.painter.shapes import Subject
from marionette_env.painter.textured import (
    DRAFT_ERROR,
    PIXEL_CHANNELS,
    TRUNK_CHANNELS,
    Drafted,
    TexturedNetwork,
    hint_of,
)

ROWS_AT_ONCE = 16
HEAD_INPUTS = PIXEL_CHANNELS + TRUNK_CHANNELS
HINT, PREVIOUS = DRAFT_CHANNELS, DRAFT_CHANNELS + 3  # where they begin among a pixel's channels
_kernel: Any = partial(kernel, options=OPTIONS | {"fastmath": {"arcp"}})  # divides once for a row
_tile = make_tile(PATCH, False)


class TexturedKernels(nn.Module):
    """With ``int8``, that is the type of the U-Net's products. The rest is float32."""

    def __init__(self, network: TexturedNetwork, int8: bool) -> None:
        super().__init__()
        self.plain, self.trunk = network, Trunk(network, int8)
        self.shader = ShaderKernel(network.shader)
        self.head_in = matmul.pack([(network.head_in.weight, network.head_in.bias, False)])
        self.head_out = tuple(each.numpy() for each in network.head_out.parameters())

    def draft(self, subject: Subject, size: int, channels: int) -> Tensor:
        scene, skins = self.plain.shapes(subject)
        return self.shader(scene, skins, subject, size, channels)

    def forward(self, sample: Tensor, timestep: Tensor, conditions: Drafted) -> Tensor:
        given = (sigma_of(timestep).flatten(), sample, conditions.draft, conditions.previous)
        arrays, output = [each.contiguous().numpy() for each in given], empty(*sample.shape)
        scalings = self.trunk.scalings(timestep, self.plain.style(conditions))

        def paint(first: int, last: int) -> None:
            sigmas, samples, drafts, previous = (each[first:last] for each in arrays)
            pixels = empty(*drafts.shape[:3], PIXEL_CHANNELS)
            _read_pixels(sigmas, samples, drafts, previous, pixels)
            cells = self.trunk(
                pixels, {layer: each[first:last] for layer, each in scalings.items()}
            )
            room = empty(PATCH, HEAD_INPUTS), empty(PATCH, self.plain.head_in.out_features)
            head = self.head_in, *self.head_out, *room
            _run_head(*head, sigmas, samples, pixels, cells, output[first:last])

        over_rows(paint, len(sample), least=1, most=ROWS_AT_ONCE)
        return torch.from_numpy(output)


@_kernel
def _read_pixels(
    sigmas: np.ndarray,
    samples: np.ndarray,
    drafts: np.ndarray,
    previous: np.ndarray,
    pixels: np.ndarray,
) -> None:
    for row in range(len(pixels)):
        sigma = sigmas[row]
        for y in range(pixels.shape[1]):
            for x in range(pixels.shape[2]):
                pixel, draft = pixels[row, y, x], drafts[row, y, x]
                store(pixel, 0, spread(0))
                for channel in range(DRAFT_CHANNELS):
                    pixel[channel] = draft[channel]
                for colour in range(3):
                    hint = hint_of(samples[row, y, x, colour], draft[colour], sigma)
                    pixel[HINT + colour] = hint / DRAFT_ERROR
                    pixel[PREVIOUS + colour] = previous[row, y, x, colour]


@_kernel
def _run_head(
    first: matmul.Linears,
    last: np.ndarray,
    last_bias: np.ndarray,
    inputs: np.ndarray,
    hidden: np.ndarray,
    sigmas: np.ndarray,
    samples: np.ndarray,
    pixels: np.ndarray,
    cells: np.ndarray,
    output: np.ndarray,
) -> None:
    """One line of a cell at a time. ``cells`` has the U-Net's output for each of their pixels."""
    source, weights = np.intp(inputs.ctypes.data), np.intp(first.weights.ctypes.data)
    for row in range(len(pixels)):
        sigma = sigmas[row]
        for y in range(pixels.shape[1]):
            for cell in range(cells.shape[2]):
                trunk = cells[row, y // PATCH, cell]
                for at in range(PATCH):
                    store(inputs[at], 0, load(pixels[row, y, PATCH * cell + at], 0))
                    store(inputs[at], LANES, load(trunk, (y % PATCH * PATCH + at) * TRUNK_CHANNELS))
                for column in range(0, hidden.shape[1], PANEL):
                    panel, out = (
                        weights + 4 * HEAD_INPUTS * column,
                        np.intp(hidden.ctypes.data) + 4 * column,
                    )
                    _tile(
                        source,
                        4 * HEAD_INPUTS,
                        panel,
                        HEAD_INPUTS,
                        out,
                        hidden.strides[0],
                        (1, 0, 0),
                    )
                for at in range(PATCH):
                    red = green = blue = spread(0)
                    for lane in range(0, hidden.shape[1], LANES):
                        value = larger(load(hidden[at], lane) + load(first.columns, lane), 0)
                        red = fma(value, load(last[0], lane), red)
                        green = fma(value, load(last[1], lane), green)
                        blue = fma(value, load(last[2], lane), blue)
                    changes, x = (total(red), total(green), total(blue)), PATCH * cell + at
                    for colour in range(3):
                        change = inputs[at, HINT + colour] + changes[colour] + last_bias[colour]
                        clean = inputs[at, colour] + DRAFT_ERROR * change
                        output[row, y, x, colour] = as_model_output(
                            clean, samples[row, y, x, colour], sigma
                        )
