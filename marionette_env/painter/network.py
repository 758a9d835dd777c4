"""A stored control painter's network: a U-Net between thin layers that read the control image."""

import math
from dataclasses import dataclass

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from torch import Tensor, nn

from marionette_env.bridge.camera import Camera
from marionette_env.painter.layers import (
    PATCH,
    SIGMA_DATA,
    as_model_output,
    fold,
    make_unet,
    sigma_of,
    unfold,
)

CONTROL_SCALE = 2  # the control image is this much finer than the picture, to place edges
ID_CHANNELS, DIRECTION_CHANNELS, TRUNK_CHANNELS = 6, 4, 12
PICTURE_CHANNELS = 3 + 3 + DIRECTION_CHANNELS + 2  # sample, previous frame, and the ray
ID_GAIN = 8.0  # the stored codes of the ids are smaller by this factor
DIRECTION_GRID = (48, 384)  # cells over slopes of -0.75 to 0.75, and around the compass
SLOPE_RANGE = 0.75


@dataclass
class Conditions:
    """What a frame is painted from. Pictures are ``(rows, size, size, 3)``, from -1 to 1."""

    control: Tensor  # uint8 (rows, 2 * size, 2 * size, 3)
    camera: Camera
    anchor: Tensor  # (rows, width): the reference frame, from ``encode_anchors``
    previous: Tensor
    previous_noise: Tensor  # (rows,): the deviation of the noise on it; 1 where there is no frame


class PainterNetwork(ModelMixin, ConfigMixin):
    @register_to_config
    def __init__(
        self,
        image_size: int = 64,
        block_out_channels: tuple[int, ...] = (64, 96),
        layers_per_block: int = 1,
        pixel_channels: int = 20,
        head_channels: int = 32,
    ) -> None:
        super().__init__()
        width = block_out_channels[0]
        self.image_sizes, self.image_size = (image_size,), image_size
        self.ids = nn.Parameter(torch.zeros(256, ID_CHANNELS))
        # The control image has no sky and no compass, so each ray's direction gets a learned code.
        self.directions = nn.Parameter(torch.zeros(1, DIRECTION_CHANNELS, *DIRECTION_GRID))
        control_channels = CONTROL_SCALE**2 * (ID_CHANNELS + 2) + 4
        self.from_pixels = nn.Linear(PICTURE_CHANNELS + control_channels, pixel_channels)
        self.gather = nn.Linear(PATCH**2 * pixel_channels, width)
        self.unet = make_unet(image_size, block_out_channels, layers_per_block, TRUNK_CHANNELS)
        self.anchor_encoder = nn.Sequential(
            nn.Conv2d(3, 32, 4, stride=4),
            nn.SiLU(),
            nn.AdaptiveAvgPool2d(4),
            nn.Flatten(),
            nn.Linear(32 * 16, width),
            nn.LayerNorm(width),
        )
        self.from_previous_noise = nn.Linear(1, width)
        self.head_in = nn.Linear(TRUNK_CHANNELS + pixel_channels, head_channels, bias=False)
        self.head_style = nn.Linear(width + 1, 2 * head_channels)
        self.refine = nn.Sequential(
            nn.Conv2d(head_channels, head_channels, 3, padding=2, dilation=2),
            nn.ReLU(inplace=True),
            nn.Conv2d(head_channels, head_channels, 3, padding=1),
        )
        self.head_out = nn.Linear(head_channels, 3)

    def halve(self) -> None:
        self.type(torch.bfloat16)

    def encode_anchors(self, anchors: Tensor) -> Tensor:
        """``(N, width)`` from reference frames ``(N, size, size, 3)``."""
        return self.anchor_encoder(anchors.permute(0, 3, 1, 2).to(self.ids.dtype))

    def forward(self, sample: Tensor, timestep: Tensor, conditions: Conditions) -> Tensor:
        """The scheduler's model output, from its scaled ``sample`` and ``timestep`` ``(rows,)``."""
        dtype = self.ids.dtype
        pixels = self._read_pixels(sample, conditions, dtype)

        doubt = conditions.previous_noise[:, None].to(dtype)
        style = conditions.anchor + self.from_previous_noise(doubt)
        cells = self.gather(fold(pixels, PATCH)).permute(0, 3, 1, 2)
        trunk = self.unet(cells, timestep, class_labels=style).sample.permute(0, 2, 3, 1)

        # The style scales and shifts the head's hidden layer, by way of each row's own weights.
        styled = self.head_style(torch.cat([style, timestep[:, None].to(style.dtype)], 1))
        scale, shift = styled[:, None].chunk(2, -1)
        features = torch.cat([unfold(trunk, PATCH), pixels], -1).flatten(1, 2)
        hidden = torch.baddbmm(shift, features, self.head_in.weight.T * (1 + scale)).relu_()
        hidden = hidden.view(*sample.shape[:3], -1).permute(0, 3, 1, 2)
        hidden = self.refine(hidden).add_(hidden).relu_()
        clean = SIGMA_DATA * self.head_out(hidden.permute(0, 2, 3, 1)).float()
        return as_model_output(clean, sample, sigma_of(timestep))

    def _read_pixels(self, sample: Tensor, conditions: Conditions, dtype: torch.dtype) -> Tensor:
        """``from_pixels`` over all inputs. It is applied in parts, as joining them is far slower.

        Green names a bone, so it is looked up. Red and blue are amounts; their small changes from
        pixel to pixel are the ground's slope, so those are given too, magnified.
        """
        control, fine = conditions.control, CONTROL_SCALE**2
        weights = self.from_pixels.weight.split(
            [PICTURE_CHANNELS, fine * ID_CHANNELS, 2 * fine, 4], 1
        )
        for_pictures, for_ids, for_amounts, for_slopes = weights

        red, blue = for_amounts.unflatten(1, (2, CONTROL_SCALE, CONTROL_SCALE)).unbind(1)
        kernel = torch.stack([red, torch.zeros_like(red), blue], 1) / 64
        centred = control.to(dtype).sub_(128).permute(0, 3, 1, 2)
        pixels = F.conv2d(centred, kernel, self.from_pixels.bias, CONTROL_SCALE).permute(0, 2, 3, 1)
        flat = pixels.reshape(-1, pixels.shape[-1])

        layers = [
            sample,
            conditions.previous,
            *self._ray_codes(conditions.camera, dtype),
            _slopes(control),
        ]
        columns = (
            torch.cat([for_pictures, for_slopes], 1)
            .to(dtype)
            .split([each.shape[-1] for each in layers], 1)
        )
        for layer, weight in zip(layers, columns, strict=True):
            flat.addmm_(layer.to(dtype).flatten(0, 2), weight.T)

        table = torch.einsum("ic,pkc->kip", ID_GAIN * self.ids, for_ids.unflatten(1, (fine, -1)))
        if control.device.type != "cpu":
            return flat.view(pixels.shape) + _codes_of_all(control, table).to(dtype)
        # Nine pixels in ten have id 0, whose code is zero. Finding them would stall a GPU.
        row, y, x = control[..., 1].nonzero().unbind(1)
        corner = y % CONTROL_SCALE * CONTROL_SCALE + x % CONTROL_SCALE
        codes = table.flatten(0, 1).float().index_select(0, corner * 256 + control[row, y, x, 1])
        places = (row * self.image_size + y // CONTROL_SCALE) * self.image_size + x // CONTROL_SCALE
        return flat.scatter_add_(0, places[:, None].expand_as(codes), codes.to(dtype)).view(
            pixels.shape
        )

    def _ray_codes(self, camera: Camera, dtype: torch.dtype) -> tuple[Tensor, Tensor]:
        across, up = camera.ray_slopes(self.image_size, self.image_size)
        line, column = _direction_places(camera, self.image_size)
        # Bilinear weights as two products: far quicker to differentiate than a gather per pixel.
        lines, columns = DIRECTION_GRID
        line_gap = line[..., None] - torch.arange(lines, device=up.device)
        left, share = column.floor().long(), column.frac()[..., None].to(dtype)
        table = self.directions[0].permute(2, 1, 0).flatten(1).to(dtype)
        strips = torch.lerp(
            F.embedding(left % columns, table), F.embedding((left + 1) % columns, table), share
        )
        strips = strips.unflatten(-1, (lines, -1)).transpose(1, 2).flatten(2)
        codes = (1 - line_gap.abs()).clamp_min(0).to(strips.dtype) @ strips
        slopes = torch.stack(torch.broadcast_tensors(across, up[..., None]), -1)
        return 4 * codes.unflatten(-1, (self.image_size, -1)), 4 * slopes


def _direction_places(camera: Camera, size: int) -> tuple[Tensor, Tensor]:
    """Where each line and column of pixels lies in the grid of directions, ``(rows, size)``."""
    across, up = camera.ray_slopes(size, size)
    turns, (lines, columns) = (camera.yaw[:, None] - across.atan()) / (2 * math.pi), DIRECTION_GRID
    return ((up / SLOPE_RANGE + 1) / 2).clamp(0, 1) * (lines - 1), turns % 1 * columns


def _codes_of_all(control: Tensor, table: Tensor) -> Tensor:
    """Each pixel's sum of ``table[corner, id]`` over its corners, ``(rows, size, size, C)``."""
    ids = fold(control[..., 1:2], CONTROL_SCALE).long()
    codes = [F.embedding(ids[..., corner], each) for corner, each in enumerate(table)]
    return (torch.stack(codes, -2) * (ids[..., None] > 0)).sum(-2)


def _slopes(control: Tensor) -> Tensor:
    """How red and blue change down and across each pixel, squashed: ``(rows, size, size, 4)``."""
    lines = control[:, 0::2].short() + control[:, 1::2]
    means = torch.stack([lines[:, :, 0::2, at] + lines[:, :, 1::2, at] for at in (0, 2)], 1) / 8
    return torch.cat(torch.gradient(means, dim=(2, 3)), 1).tanh_().mul_(2).permute(0, 2, 3, 1)
