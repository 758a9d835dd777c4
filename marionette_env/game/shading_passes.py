"""Runs the shader over rasterised frames: in torch for any device, or as a kernel on the CPU."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marionette_env.bridge.camera import FAR
from marionette_env.bridge.pixel_math import (
    Triple,
    Value,
    dot,
    kernel,
    per_pixel,
    run_over_rows,
    saturate,
    scaled,
    triple,
)
from marionette_env.game import shader

SAMPLES = 2  # rays per pixel along each side
STAND_TERRAIN, STAND_POSITION, STAND_SIN, STAND_COS, STAND_TURNS, STAND_U, STAND_V = (
    0,
    1,
    4,
    5,
    6,
    7,
    10,
)


class Scenery(NamedTuple):
    """What all rows share."""

    noise: Any  # (2, N + 2, N + 2)
    gradients: Any  # (2 * terrains, cells + 2, cells + 2): along x, then along z, for each terrain
    period: float  # of the terrain, in metres
    across: Any  # (width,): each column's x / z
    turns: Any  # (width,): its angle to the left, in turns


class Frames(NamedTuple):
    """Each ``(rows, ...)``."""

    air: Any
    stand: Any  # at the STAND_ offsets: the terrain, the camera, and the axes seen from the sun
    up: Any  # (rows, height)
    solids: Any
    casters: Any  # (rows, K, 6)
    depth: Any
    cone: Any


@per_pixel
def _ground(
    noise: Value,
    gradients: Value,
    period: float,
    layer: Value,
    air: Value,
    stand: Value,
    point: Triple,
    shade: Value,
) -> Triple:
    sin, cos = stand[STAND_SIN], stand[STAND_COS]
    x = stand[STAND_POSITION] + point[2] * sin - point[0] * cos
    z = stand[STAND_POSITION + 2] + point[2] * cos + point[0] * sin
    along_x = shader.sample(gradients, layer, x / period, z / period)
    along_z = shader.sample(gradients, layer + 1, x / period, z / period)
    rise = along_z * sin - along_x * cos, along_x * sin + along_z * cos
    place = x, stand[STAND_POSITION + 1] + point[1], z
    return shader.ground_colour(air, noise, place, rise, point[2], shade)


def shade_in_torch(scenery: Scenery, frames: Frames) -> Tensor:
    """uint8 ``(rows, height / SAMPLES, width / SAMPLES, 3)``."""
    air, stand = (each.T[..., None, None] for each in (frames.air, frames.stand))
    depth, ray = frames.depth, (scenery.across, frames.up[..., None], 1.0)
    point, shade = scaled(ray, depth), torch.zeros_like(depth)
    u, v = dot(point, triple(stand, STAND_U)), dot(point, triple(stand, STAND_V))
    for caster in frames.casters.permute(1, 2, 0)[..., None, None]:
        shade = torch.maximum(shade, shader.shadow(caster, u, v))
    rows = torch.arange(len(depth), device=depth.device)[:, None, None]
    solids = frames.solids[rows, frames.cone].permute(3, 0, 1, 2)
    layer = 2 * stand[STAND_TERRAIN].long()
    sky, ground, solid = (
        torch.stack(colour, 1)
        for colour in (
            shader.sky_colour(air, scenery.noise, stand[STAND_TURNS] + scenery.turns, ray[1]),
            _ground(*scenery[:3], layer, air, stand, point, shade),
            shader.solid_colour(air, solids, ray, depth),
        )
    )
    colour = torch.where(
        frames.cone[:, None] >= 0, solid, torch.where(depth[:, None] < FAR, ground, sky)
    )
    colour = torch.nn.functional.avg_pool2d(saturate(colour), SAMPLES)
    return (255 * colour + 0.5).to(torch.uint8).permute(0, 2, 3, 1).contiguous()


def shade_in_kernel(scenery: Scenery, frames: Frames) -> Tensor:
    rows, height, width = frames.depth.shape
    images = torch.empty(rows, height // SAMPLES, width // SAMPLES, 3, dtype=torch.uint8)
    run_over_rows(_shade_rows, scenery, (*frames, images))
    return images


@kernel
def _shade_rows(
    noise: np.ndarray,
    gradients: np.ndarray,
    period: float,
    across: np.ndarray,
    turns: np.ndarray,
    airs: np.ndarray,
    stands: np.ndarray,
    up: np.ndarray,
    solids: np.ndarray,
    casters: np.ndarray,
    depths: np.ndarray,
    cones: np.ndarray,
    images: np.ndarray,
) -> None:
    width = len(across)
    shade, u, v, sums = (
        np.empty(width),
        np.empty(width),
        np.empty(width),
        np.empty((width // SAMPLES, 3)),
    )
    for row in range(len(images)):
        air, stand, layer = airs[row], stands[row], 2 * int(stands[row, STAND_TERRAIN])
        for line in range(up.shape[1]):
            if line % SAMPLES == 0:
                sums[:] = 0
            slope = np.float64(up[row, line])
            _shade_line(casters[row], stand, across, slope, depths[row, line], shade, u, v)
            for column in range(width):
                depth, cone = np.float64(depths[row, line, column]), cones[row, line, column]
                ray = (np.float64(across[column]), slope, 1.0)
                if cone >= 0:
                    colour = shader.solid_colour(air, solids[row, cone], ray, depth)
                elif depth < FAR:
                    colour = _ground(
                        noise,
                        gradients,
                        period,
                        layer,
                        air,
                        stand,
                        scaled(ray, depth),
                        shade[column],
                    )
                else:
                    colour = shader.sky_colour(
                        air, noise, stand[STAND_TURNS] + turns[column], slope
                    )
                for channel in range(3):
                    sums[column // SAMPLES, channel] += saturate(colour[channel])
            if line % SAMPLES == SAMPLES - 1:
                for column in range(width // SAMPLES):
                    for channel in range(3):
                        images[row, line // SAMPLES, column, channel] = (
                            sums[column, channel] * (255 / SAMPLES**2) + 0.5
                        )


@kernel
def _shade_line(
    casters: np.ndarray,
    stand: np.ndarray,
    across: np.ndarray,
    slope: float,
    depths: np.ndarray,
    shade: np.ndarray,
    u: np.ndarray,
    v: np.ndarray,
) -> None:
    """Fill ``shade`` for one line of pixels, skipping what lies outside a caster's bounds."""
    lowest, highest = math.inf, -math.inf
    for column in range(len(across)):
        point = scaled((np.float64(across[column]), slope, 1.0), depths[column])
        u[column], v[column] = (
            dot(point, triple(stand, STAND_U)),
            dot(point, triple(stand, STAND_V)),
        )
        shade[column] = 0
        if depths[column] < FAR:
            lowest, highest = min(lowest, v[column]), max(highest, v[column])
    for index in range(len(casters)):
        caster = casters[index]
        margin = max(caster[4], caster[5]) + shader.PENUMBRA
        low_u, high_u = min(caster[0], caster[2]) - margin, max(caster[0], caster[2]) + margin
        low_v, high_v = min(caster[1], caster[3]) - margin, max(caster[1], caster[3]) + margin
        if caster[4] > 0 and low_v < highest and high_v > lowest:
            for column in range(len(across)):
                if (
                    (low_u < u[column])
                    & (u[column] < high_u)
                    & (low_v < v[column])
                    & (v[column] < high_v)
                ):
                    shade[column] = max(shade[column], shader.shadow(caster, u[column], v[column]))
