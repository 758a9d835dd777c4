"""What the networks of both kinds of painter share."""

from collections.abc import Sequence

import torch
from diffusers import UNet2DModel
from torch import Tensor, nn

from marionette_env.bridge.pixel_math import per_pixel
from marionette_env.kernels.formulas import Value, sqrt

SIGMA_DATA = 0.5  # the deviation of pixels that the scheduler assumes
PATCH = 4  # pixels to a side of one cell of the U-Net


def make_unet(
    image_size: int, block_out_channels: Sequence[int], layers_per_block: int, pixel_outputs: int
) -> UNet2DModel:
    """Over cells. It takes a style of the first block's width as its ``class_labels``."""
    width, levels = block_out_channels[0], len(block_out_channels)
    return UNet2DModel(
        sample_size=image_size // PATCH,
        in_channels=width,
        out_channels=PATCH**2 * pixel_outputs,
        block_out_channels=tuple(block_out_channels),
        layers_per_block=layers_per_block,
        down_block_types=("DownBlock2D",) * levels,
        up_block_types=("UpBlock2D",) * levels,
        add_attention=False,
        norm_num_groups=4,
        class_embed_type="identity",
        resnet_time_scale_shift="scale_shift",
        time_embedding_dim=width,
    )


def placed(network: nn.Module, device: torch.device) -> None:
    """Move ``network`` to ``device``, with its convolutions in the layout that is quickest."""
    for layer in network.to(device).modules():
        if isinstance(layer, nn.Conv2d):
            layer.to(memory_format=torch.channels_last)  # type: ignore[call-overload]


def sigma_of(timestep: Tensor) -> Tensor:
    """The noise's deviation ``(rows, 1, 1, 1)`` at the scheduler's ``timestep`` ``(rows,)``."""
    return (4 * timestep.float()).exp()[:, None, None, None]


@per_pixel
def as_model_output(clean: Value, sample: Value, sigma: Value) -> Value:
    """The layers give the clean frame at every noise level: they are too few to cancel noise well.
    This restates it as what EDM adds to its own share of the noisy frame."""
    spread = sqrt(sigma**2 + SIGMA_DATA**2)
    return (clean * spread - sample * SIGMA_DATA**2) / (sigma * SIGMA_DATA)


def fold(images: Tensor, side: int) -> Tensor:
    """``(rows, H, W, C)`` to ``(rows, H / side, W / side, side * side * C)``."""
    rows, height, width, _ = images.shape
    cells = images.reshape(rows, height // side, side, width // side, -1)
    return cells.transpose(2, 3).flatten(3)


def unfold(cells: Tensor, side: int) -> Tensor:
    rows, height, width, _ = cells.shape
    return (
        cells.unflatten(3, (side, -1))
        .transpose(2, 3)
        .reshape(rows, height * side, width * side, -1)
    )


def from_bytes(images: Tensor) -> Tensor:
    return images / 127.5 - 1


def to_bytes(images: Tensor) -> Tensor:
    return (images * 127.5 + 128).clamp(0, 255).to(torch.uint8)
