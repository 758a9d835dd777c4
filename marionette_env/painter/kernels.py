"""The twin of ``PainterNetwork.forward``, with its diffusers U-Net."""

import math
from collections import defaultdict, deque
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from marionette_env.kernels import matmul
from marionette_env.kernels.convolution import SHAPE, TILE_PIXELS, convolve, normalise
from marionette_env.kernels.memory import allocate
from marionette_env.kernels.threads import over_rows
from marionette_env.painter.input_kernel import SQUASHED_SLOPES, read_pixels
from marionette_env.painter.network import (
    ID_GAIN,
    PATCH,
    SIGMA_DATA,
    TRUNK_CHANNELS,
    Conditions,
    PainterNetwork,
    as_model_output,
    direction_places,
)

CHANNEL_MULTIPLE = 32
ROWS_AT_ONCE = 4
LEAST_KEPT_BYTES = 2**20  # the allocator hands larger arrays back to the system after every use
_SPARE: defaultdict[int, deque[bytearray]] = defaultdict(deque)
NO_SCALING, NO_RESIDUAL = np.empty((0, 0, 0), np.float32), np.empty((0, 0, 0, 0), np.float32)


def fits_kernels(network: PainterNetwork) -> bool:
    config = network.config
    widths = (
        *config.block_out_channels,
        config.head_channels,
        config.pixel_channels + TRUNK_CHANNELS,
    )
    smallest = config.image_size // (PATCH << (len(config.block_out_channels) - 1))
    return smallest % TILE_PIXELS == 0 and not any(width % CHANNEL_MULTIPLE for width in widths)


class _Convolution:
    """``weight`` is ``(outputs, side, side, inputs)``."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        int8: bool = False,
        stride: int = 1,
        dilation: int = 1,
        padding: int = 0,
    ) -> None:
        bias = torch.zeros(len(weight)) if bias is None else bias
        self.linears = matmul.pack([(weight.flatten(1), bias, int8)])
        self.shape = np.array([(weight.shape[1], stride, dilation, padding)], SHAPE)
        self.stride, self.padding, self.outputs = (
            stride,
            padding,
            int(self.linears.layers["outputs"][0]),
        )

    def __call__(
        self,
        images: np.ndarray,
        residual: np.ndarray = NO_RESIDUAL,
        relu: bool = False,
        scaling: np.ndarray = NO_SCALING,
    ) -> np.ndarray:
        rows, size, _, channels = images.shape
        out = _empty(rows, size // self.stride, size // self.stride, self.outputs)
        staging = _empty((size + 2 * self.padding) ** 2 * channels)
        convolve(
            self.linears,
            self.shape,
            images,
            scaling,
            residual,
            0.0 if relu else -np.inf,
            staging,
            out,
        )
        return out


class PainterKernels(nn.Module):
    """With ``int8``, that is the type of the convolutions' products. The rest is float32."""

    def __init__(self, network: PainterNetwork, int8: bool) -> None:
        super().__init__()
        self.plain, self.pixel_channels = network, network.from_pixels.out_features
        self.convolutions: dict[nn.Module, _Convolution] = {
            layer: _Convolution(
                layer.weight.permute(0, 2, 3, 1),
                layer.bias,
                int8,
                layer.stride[0],
                layer.dilation[0],
                int(layer.padding[0]),
            )
            for part in (network.unet, network.refine)
            for layer in part.modules()
            if isinstance(layer, nn.Conv2d)
        }
        # The trunk's channels will take the place of the padding after the pixels' own.
        gather = network.gather.weight.unflatten(1, (PATCH, PATCH, -1))
        self.gather = _Convolution(
            F.pad(gather, (0, TRUNK_CHANNELS)), network.gather.bias, stride=PATCH
        )
        self.from_pixels, self.head_in, self.head_out = (
            _Convolution(weight[:, None, None], layer.bias)
            for layer, weight in (
                (network.from_pixels, network.from_pixels.weight),
                (network.head_in, network.head_in.weight.roll(-TRUNK_CHANNELS, 1)),
                (network.head_out, network.head_out.weight),
            )
        )
        ids = (ID_GAIN * network.ids).numpy() * (np.arange(256) > 0)[:, None]
        directions = np.pad(
            4 * network.directions[0].permute(1, 2, 0).numpy(), ((0, 1), (0, 2), (0, 0)), "wrap"
        )
        self.tables = (ids, np.ascontiguousarray(directions), SQUASHED_SLOPES)

    def forward(self, sample: Tensor, timestep: Tensor, conditions: Conditions) -> Tensor:
        size, camera = self.plain.image_size, conditions.camera
        across, up = camera.ray_slopes(size, size)
        given = (
            sample,
            conditions.previous,
            conditions.control,
            up,
            *(each.nan_to_num() for each in direction_places(camera, size)),
        )
        arrays = [np.ascontiguousarray(each.numpy()) for each in given]
        scalings, clean = self._scalings(timestep, conditions), np.empty(sample.shape, np.float32)

        def paint(first: int, last: int) -> None:
            rows = slice(first, last)
            features = _empty(last - first, size, size, self.plain.from_pixels.in_features)
            sums = np.empty((2, size, size), np.int64)
            read_pixels(
                *self.tables, across.numpy(), *(each[rows] for each in arrays), sums, features
            )
            own = {layer: scaling[rows] for layer, scaling in scalings.items()}
            np.multiply(self._layers(features, own)[..., :3], SIGMA_DATA, clean[rows])

        over_rows(paint, len(sample), least=1, most=ROWS_AT_ONCE)
        return as_model_output(torch.from_numpy(clean), sample, timestep)

    def _scalings(self, timestep: Tensor, conditions: Conditions) -> dict[nn.Module, np.ndarray]:
        """For each norm and the head: each row's factor and shift, ``(rows, 2, channels)``."""
        network, unet = self.plain, self.plain.unet
        style = conditions.anchor + network.from_previous_noise(conditions.previous_noise[:, None])
        embedding = F.silu(unet.time_embedding(unet.time_proj(timestep)) + style)
        scale, shift = network.head_style(torch.cat([style, timestep[:, None]], 1)).chunk(2, 1)
        pairs: dict[nn.Module, tuple[Tensor, Tensor]] = {network.head_in: (1 + scale, shift)}
        for layer in unet.modules():
            if isinstance(layer, nn.GroupNorm):
                pairs.setdefault(
                    layer, (layer.weight.expand(len(style), -1), layer.bias.expand(len(style), -1))
                )
            elif hasattr(layer, "time_emb_proj"):
                scale, shift = layer.time_emb_proj(embedding).chunk(2, 1)
                pairs[layer.norm2] = (
                    layer.norm2.weight * (1 + scale),
                    layer.norm2.bias * (1 + scale) + shift,
                )
        return {layer: torch.stack(pair, 1).numpy() for layer, pair in pairs.items()}

    def _layers(self, features: np.ndarray, scalings: dict[nn.Module, np.ndarray]) -> np.ndarray:
        pixels = self.from_pixels(features)
        trunk = self._unet(self.gather(pixels), scalings)
        rows, cells = trunk.shape[:2]
        spare = pixels.reshape(rows, cells, PATCH, cells, PATCH, -1)[..., self.pixel_channels :]
        spare[...] = trunk.reshape(rows, cells, cells, PATCH, PATCH, -1).swapaxes(2, 3)
        hidden = self.head_in(pixels, relu=True, scaling=scalings[self.plain.head_in])
        first, second = (self.convolutions[self.plain.refine[at]] for at in (0, 2))
        return self.head_out(second(first(hidden, relu=True), hidden, relu=True))

    def _unet(self, x: np.ndarray, scalings: dict[nn.Module, np.ndarray]) -> np.ndarray:
        unet, convolutions, activate = (
            self.plain.unet,
            self.convolutions,
            partial(_activate, scalings),
        )

        def resnet(block: Any, x: np.ndarray) -> np.ndarray:
            hidden = activate(block.norm2, convolutions[block.conv1](activate(block.norm1, x)))
            shortcut = convolutions[block.conv_shortcut](x) if block.conv_shortcut else x
            return convolutions[block.conv2](hidden, shortcut)

        skips = [convolutions[unet.conv_in](x)]
        for level in unet.down_blocks:
            for block in level.resnets:
                skips.append(resnet(block, skips[-1]))
            skips += [convolutions[each.conv](skips[-1]) for each in level.downsamplers or ()]
        x = skips[-1]
        for block in unet.mid_block.resnets:
            x = resnet(block, x)
        for level in unet.up_blocks:
            for block in level.resnets:
                x = resnet(block, np.concatenate([x, skips.pop()], -1))
            for each in level.upsamplers or ():
                x = convolutions[each.conv](x.repeat(2, 2).repeat(2, 1))
        return convolutions[unet.conv_out](activate(unet.conv_norm_out, x))


def _activate(
    scalings: dict[nn.Module, np.ndarray], norm: nn.GroupNorm, x: np.ndarray
) -> np.ndarray:
    out, moments = _empty(*x.shape), np.empty((2, x.shape[3]), np.float32)
    normalise(x, norm.num_groups, norm.eps, scalings[norm], moments, out)
    return out


def _empty(*shape: int) -> np.ndarray:
    """Floats that start on a cache line."""
    size = 4 * math.prod(shape) + 64
    room = allocate(size, _SPARE[size]) if size > LEAST_KEPT_BYTES else np.empty(size, np.uint8)
    start = -room.__array_interface__["data"][0] % 64
    return room[start : start + size - 64].view(np.float32).reshape(shape)
