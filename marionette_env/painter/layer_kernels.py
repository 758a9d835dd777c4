"""The twins of the painter's convolutions and of its diffusers U-Net."""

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
from marionette_env.painter.layers import PATCH
from marionette_env.painter.textured import TexturedNetwork

CHANNEL_MULTIPLE = 32
ROWS_AT_ONCE = 4
LEAST_KEPT_BYTES = 2**20  # the allocator hands larger arrays back to the system after every use
_SPARE: defaultdict[int, deque[bytearray]] = defaultdict(deque)
NO_RESIDUAL = np.empty((0, 0, 0, 0), np.float32)

Scalings = dict[nn.Module, np.ndarray]  # each row's factor and shift, (rows, 2, channels)


def fits_kernels(network: TexturedNetwork) -> bool:
    blocks = network.config.block_out_channels
    widths = (*blocks, network.head_in.in_features, network.head_in.out_features)
    smallest = network.image_size // (PATCH << (len(blocks) - 1))
    return smallest % TILE_PIXELS == 0 and not any(width % CHANNEL_MULTIPLE for width in widths)


class Convolution:
    """``weight`` is ``(outputs, side, side, inputs)``."""

    def __init__(
        self,
        weight: Tensor,
        bias: Tensor | None,
        int8: bool = False,
        stride: int = 1,
        padding: int = 0,
    ) -> None:
        bias = torch.zeros(len(weight)) if bias is None else bias
        self.linears = matmul.pack([(weight.flatten(1), bias, int8)])
        self.shape = np.array([(weight.shape[1], stride, padding)], SHAPE)
        self.stride, self.padding = stride, padding
        self.outputs = int(self.linears.layers["outputs"][0])

    def __call__(
        self, images: np.ndarray, residual: np.ndarray = NO_RESIDUAL, relu: bool = False
    ) -> np.ndarray:
        rows, size, _, channels = images.shape
        out = empty(rows, size // self.stride, size // self.stride, self.outputs)
        staging = empty((size + 2 * self.padding) ** 2 * channels)
        floor = 0.0 if relu else -np.inf
        convolve(self.linears, self.shape, images, residual, floor, staging, out)
        return out


def convolutions_of(part: nn.Module, int8: bool) -> dict[nn.Module, Convolution]:
    return {
        layer: Convolution(
            layer.weight.permute(0, 2, 3, 1),
            layer.bias,
            int8,
            layer.stride[0],
            int(layer.padding[0]),
        )
        for layer in part.modules()
        if isinstance(layer, nn.Conv2d)
    }


def pointwise(weight: Tensor, bias: Tensor | None) -> Convolution:
    return Convolution(weight[:, None, None], bias)


class Trunk:
    """A network's ``gather`` and ``unet``. With ``int8``, that is the type of the U-Net's products.

    It takes pixels whose own channels are followed by room for its result.
    """

    def __init__(self, network: TexturedNetwork, int8: bool) -> None:
        self.unet, self.convolutions = network.unet, convolutions_of(network.unet, int8)
        gather = network.gather.weight.unflatten(1, (PATCH, PATCH, -1))
        self.own_channels = gather.shape[-1]
        padded = F.pad(gather, (0, network.head_in.in_features - self.own_channels))
        self.gather = Convolution(padded, network.gather.bias, stride=PATCH)

    def scalings(self, timestep: Tensor, style: Tensor) -> Scalings:
        unet = self.unet
        embedding = F.silu(unet.time_embedding(unet.time_proj(timestep)) + style)
        pairs: dict[nn.Module, tuple[Tensor, Tensor]] = {}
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

    def fill(self, pixels: np.ndarray, scalings: Scalings) -> None:
        trunk = self._unet(self.gather(pixels), scalings)
        rows, cells = trunk.shape[:2]
        spare = pixels.reshape(rows, cells, PATCH, cells, PATCH, -1)[..., self.own_channels :]
        spare[...] = trunk.reshape(rows, cells, cells, PATCH, PATCH, -1).swapaxes(2, 3)

    def _unet(self, x: np.ndarray, scalings: Scalings) -> np.ndarray:
        unet, convolutions, activate = self.unet, self.convolutions, partial(_activate, scalings)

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


def _activate(scalings: Scalings, norm: nn.GroupNorm, x: np.ndarray) -> np.ndarray:
    out, moments = empty(*x.shape), np.empty((2, x.shape[3]), np.float32)
    normalise(x, norm.num_groups, norm.eps, scalings[norm], moments, out)
    return out


def empty(*shape: int) -> np.ndarray:
    """Floats that start on a cache line."""
    size = 4 * math.prod(shape) + 64
    room = allocate(size, _SPARE[size]) if size > LEAST_KEPT_BYTES else np.empty(size, np.uint8)
    start = -room.__array_interface__["data"][0] % 64
    return room[start : start + size - 64].view(np.float32).reshape(shape)
