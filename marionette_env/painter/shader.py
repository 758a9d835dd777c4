"""Colours each ray from the bridge's buffers and from textures that are looked up by place."""

from collections.abc import Sequence
from itertools import pairwise

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from marionette_env.bridge.buffers import FEATURES, GROUND, KINDS, SKY, SOLID, Buffers
from marionette_env.bridge.control import VARIANTS
from marionette_env.bridge.props import PIECE_NAMES
from marionette_env.painter.shapes import with_usual

RAYS = 2  # to a pixel, along each side
TEXTURE_CHANNELS, WIDTH = 8, 32
DRAFT_CHANNELS = 8  # the colour, from -1 to 1, and what else the denoiser wants to know
GROUND_PERIODS = (64.0, 32.0, 16.0, 8.0)  # metres after which each level's tile repeats
GROUND_TEXELS = 128
SKY_TEXELS, SKY_SLOPES = (128, 512), (-0.35, 0.65)
SKIN_TEXELS = (16, 8)  # along and around a cone
TEXTURE_GAIN = 6.0  # lets a texel, which few rays meet, learn as fast as the layers
# What can be left out, to measure its worth: the kinds of surface, and their inputs.
TEXTURE = range(len(FEATURES), len(FEATURES) + TEXTURE_CHANNELS)
OPTIONAL_INPUTS = {
    "normals": ((GROUND, SOLID), range(4)),
    "shadows": ((GROUND,), (FEATURES.index("shadow"),)),
    "ground": ((GROUND,), TEXTURE),
    "sky": ((SKY,), TEXTURE),
    "skins": ((SOLID,), TEXTURE),
}


class Shader(nn.Module):
    """A small network for each look and kind of surface. The looks share the textures."""

    def __init__(self, bones: int, looks: int, without: Sequence[str] = ()) -> None:
        super().__init__()

        def texture(*shape: int, spread: float = 0.01) -> nn.Parameter:
            return nn.Parameter(torch.randn(shape) * (spread / TEXTURE_GAIN))

        levels, skins = len(GROUND_PERIODS), bones + len(PIECE_NAMES)
        self.ground = texture(levels, GROUND_TEXELS, GROUND_TEXELS, TEXTURE_CHANNELS // levels)
        self.sky = texture(1, *SKY_TEXELS, TEXTURE_CHANNELS)
        self.skins = texture(skins, VARIANTS, *SKIN_TEXELS, TEXTURE_CHANNELS)
        self.stripes = texture(skins, VARIANTS, SKIN_TEXELS[0], 1, TEXTURE_CHANNELS)
        self.tints = texture(skins, VARIANTS, 1, 1, TEXTURE_CHANNELS, spread=0.1)
        sizes = (TEXTURE.stop, WIDTH, WIDTH, 2 * DRAFT_CHANNELS)
        # Each is (looks, kinds, inputs + 1, outputs), with the bias last. All looks begin alike.
        self.layers = nn.ParameterList(
            (torch.randn(len(KINDS), inputs + 1, outputs) / inputs**0.5).repeat(looks, 1, 1, 1)
            for inputs, outputs in pairwise(sizes)
        )
        self.layers[-1].data *= 0.1
        self.without = tuple(without)

    def textures(self) -> list[Tensor]:
        """By kind, each ``(levels, height, width, channels)``. Skins lie one below another."""
        skins = with_usual(self.skins + self.stripes + self.tints)
        bones = len(skins) - len(PIECE_NAMES)
        skins = torch.cat([skins[:bones].flatten(0, 1), skins[bones:, 0]]).flatten(0, 1)
        return [TEXTURE_GAIN * each for each in (self.sky, self.ground, skins[None])]

    def padded_textures(self) -> list[Tensor]:
        """For kernels: as ``repeating`` gives them, with the channels last."""
        return [repeating(each).permute(0, 2, 3, 1).contiguous() for each in self.textures()]

    def weights(self) -> list[Tensor]:
        first, *others = self.layers
        for kinds, inputs in (OPTIONAL_INPUTS[name] for name in self.without):
            first = first.clone()
            for kind in kinds:
                first[:, kind, list(inputs)] = 0
        return [first, *others]

    def forward(self, buffers: Buffers, skins: Tensor, look: Tensor, dense: bool = False) -> Tensor:
        """``(rows, size, size, DRAFT_CHANNELS)`` for each ray, given each cone's ``skins``.

        Finding the rays of each kind would stall a GPU, so there it is always ``dense``: every
        network shades every ray.
        """
        textures, weights, kinds = self.textures(), self.weights(), buffers.kind.flatten()
        skin = skins.gather(1, buffers.cone.flatten(1).long().clamp_min(0)).flatten()
        features, place = buffers.features.flatten(0, 2), buffers.place.flatten(0, 2)

        def inputs(kind: int, rays: Tensor | slice) -> Tensor:
            texels = _texels(kind, place[rays], skin[rays])
            return torch.cat([features[rays], _look_up(textures[kind], texels)], 1)

        shaded = features.new_zeros(len(features), DRAFT_CHANNELS)
        for kind in KINDS:
            own = [weight[:, kind].index_select(0, look) for weight in weights]
            if look.is_cpu and not dense:
                rays, counts = (kinds == kind).nonzero()[:, 0], (kinds == kind).view(len(look), -1)
                rows = zip(inputs(kind, rays).split(counts.sum(1).tolist()), *own, strict=True)
                shaded.index_copy_(0, rays, torch.cat([_layers(*row) for row in rows]))
            else:
                every = _layers(inputs(kind, slice(None)).unflatten(0, (len(look), -1)), *own)
                shaded = torch.where(kinds[:, None] == kind, every.flatten(0, 1), shaded)
        return shaded.view(*buffers.depth.shape, -1)


def pooled(rays: Tensor) -> Tensor:
    """The mean over each pixel's rays, of ``(rows, size, size, channels)``."""
    return F.avg_pool2d(rays.permute(0, 3, 1, 2), RAYS).permute(0, 2, 3, 1)


def _layers(x: Tensor, *weights: Tensor) -> Tensor:
    product = torch.addmm if x.dim() == 2 else torch.baddbmm
    for number, weight in enumerate(weights):
        x = product(weight[..., -1:, :], x.relu_() if number else x, weight[..., :-1, :])
    values, gains = x.chunk(2, -1)  # light multiplies colour
    return torch.addcmul(values, values, gains)


def _texels(kind: int, place: Tensor, skin: Tensor) -> Tensor:
    """Column and line ``(levels, rays, 2)`` in the kind's texture."""
    across, down = place.nan_to_num(0, 0, 0).unbind(1)
    if kind == GROUND:
        levels = [torch.stack([across, down], 1) / period for period in GROUND_PERIODS]
        return torch.stack(levels).remainder(1) * GROUND_TEXELS
    lines, columns = SKY_TEXELS if kind == SKY else SKIN_TEXELS
    if kind == SKY:
        down, skin = (down - SKY_SLOPES[0]) / (SKY_SLOPES[1] - SKY_SLOPES[0]), 0 * skin
    line = down.clamp(0, 1) * (lines - 1) + skin * lines
    return torch.stack([across.remainder(1) * columns, line], 1)[None]


def repeating(texture: Tensor) -> Tensor:
    """``(levels, channels, height + 2, width + 2)``, so that a look-up need not wrap."""
    return F.pad(texture.permute(0, 3, 1, 2), (0, 2, 0, 2), mode="circular")


def _look_up(texture: Tensor, texels: Tensor) -> Tensor:
    """Bilinearly: ``(rays, levels * channels)``."""
    padded = repeating(texture)
    grid = [2 * texels[..., axis] / (padded.shape[3 - axis] - 1) - 1 for axis in (0, 1)]
    found = F.grid_sample(padded, torch.stack(grid, -1)[:, None], align_corners=True)
    return found.flatten(0, 2).T
