"""The twins of the painter's convolutions and of its diffusers U-Net."""

from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn

from marionette_env.kernels import matmul
from marionette_env.kernels.convolution import SHAPE, TILE_PIXELS, convolve, normalise
from marionette_env.painter.layers import PATCH
from marionette_env.painter.textured import TexturedNetwork

CHANNEL_MULTIPLE = 32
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

    def __call__(self, images: np.ndarray, residual: np.ndarray = NO_RESIDUAL) -> np.ndarray:
        rows, size, _, channels = images.shape
        out = empty(rows, size // self.stride, size // self.stride, self.outputs)
        staging = empty((size + 2 * self.padding) ** 2 * channels)
        convolve(self.linears, self.shape, images, residual, staging, out)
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


class Trunk:
    """A network's ``gather`` and ``unet``. With ``int8``, the U-Net's products are so."""

    def __init__(self, network: TexturedNetwork, int8: bool) -> None:
        self.unet, self.convolutions = network.unet, convolutions_of(network.unet, int8)
        gather = network.gather.weight.unflatten(1, (PATCH, PATCH, -1))
        self.gather = Convolution(gather, network.gather.bias, stride=PATCH)
        layers = list(self.unet.modules())
        self.styled = [each for each in layers if hasattr(each, "time_emb_proj")]
        self.unstyled: Scalings = {
            each: torch.stack([each.weight, each.bias]).numpy()[None]
            for each in layers
            if isinstance(each, nn.GroupNorm)
        }

    def scalings(self, timestep: Tensor, style: Tensor) -> Scalings:
        embedding = F.silu(self.unet.time_embedding(self.unet.time_proj(timestep)) + style)
        scalings = {norm: own.repeat(len(style), 0) for norm, own in self.unstyled.items()}
        for block in self.styled:
            own, found = scalings[block.norm2], block.time_emb_proj(embedding).numpy()
            scale, shift = found.reshape(own.shape).swapaxes(0, 1)
            own *= 1 + scale[:, None]
            own[:, 1] += shift
        return scalings

    def __call__(self, pixels: np.ndarray, scalings: Scalings) -> np.ndarray:
        """``(rows, cells, cells, PATCH * PATCH * TRUNK_CHANNELS)``."""
        return self._unet(self.gather(pixels), scalings)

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
    return torch.empty(shape).numpy()
