"""The twin of ``Shader.forward``, and of the mean over each pixel's rays."""

import numpy as np
import torch
from torch import Tensor

from marionette_env.bridge.buffers import FEATURES, GROUND, KINDS, SKY, SOLID, Buffers
from marionette_env.bridge.camera import FAR
from marionette_env.bridge.pixel_math import saturate
from marionette_env.kernels import matmul
from marionette_env.kernels.jit import inlined, kernel
from marionette_env.kernels.lanes import LANES, fma, larger, load, make_bilinear, spread, store
from marionette_env.kernels.threads import over_rows
from marionette_env.kernels.tiles import PANEL, TILE_ROWS, make_tile
from marionette_env.painter.layer_kernels import empty
from marionette_env.painter.shader import (
    DRAFT_CHANNELS,
    GROUND_PERIODS,
    GROUND_TEXELS,
    RAYS,
    SKIN_TEXELS,
    SKY_SLOPES,
    SKY_TEXELS,
    TEXTURE,
    TEXTURE_CHANNELS,
    WIDTH,
    Shader,
)
from marionette_env.state.kernels import f32

LAYERS, FIRST_TEXEL, KIND_COUNT = 3, len(FEATURES), len(KINDS)
GROUND_CHANNELS = TEXTURE_CHANNELS // len(GROUND_PERIODS)
_tile = make_tile(TILE_ROWS, False)
_mix_all, _mix_level = make_bilinear(TEXTURE_CHANNELS), make_bilinear(GROUND_CHANNELS)


class ShaderKernel:
    def __init__(self, shader: Shader) -> None:
        self.textures = tuple(each.numpy() for each in shader.padded_textures())
        by_network = zip(*(weight.flatten(0, 1) for weight in shader.weights()), strict=True)
        self.linears = matmul.pack(
            [(weight[:-1].T, weight[-1], False) for own in by_network for weight in own]
        )

    def __call__(self, buffers: Buffers, skins: Tensor, look: Tensor) -> Tensor:
        """The draft, ``(rows, size, size, DRAFT_CHANNELS)``."""
        rows, width = buffers.depth.shape[:2]
        draft = empty(rows, width // RAYS, width // RAYS, DRAFT_CHANNELS)
        seen = (buffers.depth, buffers.cone, buffers.features, buffers.place)
        per_row = [each.contiguous().numpy() for each in (*seen, skins, look)]

        def shade(first: int, last: int) -> None:
            # A tile may read past the end of a queue, so nothing in it is left undefined.
            queues = _zeros(KIND_COUNT, RAYS * width + TILE_ROWS, TEXTURE.stop)
            room = _zeros(LAYERS, TILE_ROWS, WIDTH), _zeros(width // RAYS, LANES)
            pixels = np.empty((KIND_COUNT, RAYS * width), np.uint32)
            own = (each[first:last] for each in (*per_row, draft))
            _shade_rows(self.linears, self.textures, *room, queues, pixels, *own)

        over_rows(shade, rows, least=1, most=4)
        return torch.from_numpy(draft)


def _zeros(*shape: int) -> np.ndarray:
    return matmul.aligned(np.zeros(shape, np.float32))


@kernel
def _shade_rows(
    linears: matmul.Linears,
    textures: tuple,
    hidden: np.ndarray,
    sums: np.ndarray,
    queues: np.ndarray,
    pixels: np.ndarray,
    depths: np.ndarray,
    cones: np.ndarray,
    features: np.ndarray,
    places: np.ndarray,
    skins: np.ndarray,
    looks: np.ndarray,
    drafts: np.ndarray,
) -> None:
    """The rays of a line of pixels are queued by kind, so that each network takes many at once."""
    sky, ground, solid = textures
    for row in range(len(drafts)):
        for line in range(drafts.shape[1]):
            in_sky = on_ground = on_solids = 0
            # Unsigned indices spare Numba's checks for negative ones.
            for y in range(np.uint32(RAYS * line), np.uint32(RAYS * line + RAYS)):
                for x in range(np.uint32(depths.shape[2])):
                    cone = cones[row, y, x]
                    across, down = places[row, y, x, 0], places[row, y, x, 1]
                    if not np.isfinite(across + down):
                        across = down = f32(0)
                    if cone >= 0:
                        kind, at, on_solids = SOLID, on_solids, on_solids + 1
                        down = f32(saturate(down)) * f32(SKIN_TEXELS[0] - 1)
                        down += f32(skins[row, cone] * SKIN_TEXELS[0])
                        texel = _texel(solid, 0, _wrapped(across) * f32(SKIN_TEXELS[1]), down)
                        _mix_all(solid, *texel, queues, _slot(queues, kind, at))
                    elif depths[row, y, x] < FAR:
                        kind, at, on_ground = GROUND, on_ground, on_ground + 1
                        for level in range(len(GROUND_PERIODS)):
                            scale = f32(1 / GROUND_PERIODS[level])
                            u = _wrapped(across * scale) * f32(GROUND_TEXELS)
                            v = _wrapped(down * scale) * f32(GROUND_TEXELS)
                            to = _slot(queues, kind, at) + level * GROUND_CHANNELS
                            _mix_level(ground, *_texel(ground, level, u, v), queues, to)
                    else:
                        kind, at, in_sky = SKY, in_sky, in_sky + 1
                        share = saturate((down - SKY_SLOPES[0]) / (SKY_SLOPES[1] - SKY_SLOPES[0]))
                        down = f32(share * (SKY_TEXELS[0] - 1))
                        texel = _texel(sky, 0, _wrapped(across) * f32(SKY_TEXELS[1]), down)
                        _mix_all(sky, *texel, queues, _slot(queues, kind, at))
                    ray = np.uint32(at)
                    pixels[kind, ray] = x // RAYS
                    for channel in range(FIRST_TEXEL):
                        queues[kind, ray, channel] = features[row, y, x, channel]
            for kind, count in enumerate((in_sky, on_ground, on_solids)):
                first = LAYERS * (KIND_COUNT * looks[row] + kind)
                _add_colours(linears, first, queues[kind], count, hidden, pixels[kind], sums)
            for x in range(len(sums)):
                for channel in range(DRAFT_CHANNELS):
                    drafts[row, line, x, channel] = sums[x, channel] * f32(1 / RAYS**2)
                store(sums, LANES * x, spread(0))


@inlined
def _wrapped(value: np.float32) -> np.float32:
    return value - np.floor(value)


@inlined
def _texel(texture: np.ndarray, level: int, u: np.float32, v: np.float32) -> tuple:
    """Its index, the length of a line, and how far (u, v) lies toward the next texels."""
    (_, lines, columns, channels), i, j = texture.shape, np.int32(u), np.int32(v)
    index = ((level * lines + j) * columns + i) * channels
    return index, columns * channels, u - f32(i), v - f32(j)


@inlined
def _slot(queues: np.ndarray, kind: int, ray: int) -> int:
    return (kind * queues.shape[1] + ray) * queues.shape[2] + FIRST_TEXEL


@kernel
def _add_colours(
    linears: matmul.Linears,
    first: int,
    queue: np.ndarray,
    count: int,
    hidden: np.ndarray,
    pixels: np.ndarray,
    sums: np.ndarray,
) -> None:
    """A few rays at a time go through all layers, so that they stay in the nearest cache."""
    bias, weights = linears.columns[0], np.intp(linears.weights.ctypes.data)
    for start in range(0, count, TILE_ROWS):
        source, stride = np.intp(queue.ctypes.data) + start * queue.strides[0], queue.strides[0]
        for number in range(LAYERS):
            layer, out = linears.layers[first + number], hidden[number]
            address = np.intp(out.ctypes.data)
            for column in range(0, WIDTH if number < LAYERS - 1 else LANES, PANEL):
                panel = weights + layer.weights + 4 * layer.inputs * column
                _tile(
                    source, stride, panel, layer.inputs, address + 4 * column, 4 * WIDTH, (1, 0, 0)
                )
            floor = f32(0 if number < LAYERS - 1 else -np.inf)
            for column in range(0, WIDTH if number < LAYERS - 1 else LANES, LANES):
                shift = load(bias, layer.columns + column)
                for at in range(column, TILE_ROWS * WIDTH, WIDTH):
                    store(out, at, larger(load(out, at) + shift, floor))
            source, stride = address, 4 * WIDTH
        out = hidden[LAYERS - 1]
        for ray in range(min(TILE_ROWS, count - start)):
            # Only the first half of these lanes means anything.
            values, at = load(out, ray * WIDTH), LANES * pixels[start + ray]
            gains = load(out, ray * WIDTH + DRAFT_CHANNELS)
            store(sums, at, fma(values, gains, values) + load(sums, at))
