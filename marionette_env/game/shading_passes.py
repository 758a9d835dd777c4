"""Runs the shader over rasterised frames: in torch for any device, or as a kernel on the CPU."""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marionette_env.bridge.camera import FAR
from marionette_env.bridge.pixel_math import (
    kernel,
    per_pixel,
    run_over_rows,
    saturate,
    scaled,
    triple,
)
from marionette_env.game import shader
from marionette_env.kernels.formulas import Triple, Value, dot

SHADOW_RUN = 16  # pixels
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
    scratch = np.empty((3, width))
    sums = np.zeros((width // SAMPLES, 3))
    for row, line in np.ndindex(up.shape):
        slope, depth = np.float64(up[row, line]), depths[row, line]
        _shadow_line(casters[row], stands[row], across, slope, depth, cones[row, line], scratch)
        scenery = Scenery(noise, gradients, period, across, turns)
        _colour_line(
            scenery,
            airs[row],
            stands[row],
            solids[row],
            slope,
            depth,
            cones[row, line],
            scratch[0],
            sums,
        )
        if line % SAMPLES == SAMPLES - 1:
            for column, channel in np.ndindex(sums.shape):
                level = sums[column, channel] * (255 / SAMPLES**2) + 0.5
                images[row, line // SAMPLES, column, channel], sums[column, channel] = level, 0


@kernel
def _colour_line(
    scenery: Scenery,
    air: np.ndarray,
    stand: np.ndarray,
    solids: np.ndarray,
    slope: float,
    depths: np.ndarray,
    cones: np.ndarray,
    shade: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add one line of samples to the ``sums`` of their pixels."""
    noise, gradients, period, across, turns = scenery
    layer = np.uint32(2 * stand[STAND_TERRAIN])
    for column in range(len(across)):
        depth, ray = np.float64(depths[column]), (np.float64(across[column]), slope, 1.0)
        if cones[column] >= 0:
            colour = shader.solid_colour(air, solids[cones[column]], ray, depth)
        elif depth < FAR:
            point = scaled(ray, depth)
            colour = _ground(noise, gradients, period, layer, air, stand, point, shade[column])
        else:
            colour = shader.sky_colour(air, noise, stand[STAND_TURNS] + turns[column], slope)
        pixel = column // SAMPLES
        sums[pixel, 0] += saturate(colour[0])
        sums[pixel, 1] += saturate(colour[1])
        sums[pixel, 2] += saturate(colour[2])


@kernel
def _shadow_line(
    casters: np.ndarray,
    stand: np.ndarray,
    across: np.ndarray,
    slope: float,
    depths: np.ndarray,
    cones: np.ndarray,
    scratch: np.ndarray,
) -> None:
    """Fill ``scratch[0]`` with the shade on one line's ground. Each run of pixels is tested only
    against the casters whose bounds, seen from the sun, meet its own."""
    shade, u, v = scratch[0], scratch[1], scratch[2]
    for first in range(0, len(across), SHADOW_RUN):
        last = min(first + SHADOW_RUN, len(across))
        low_u, high_u, low_v, high_v = math.inf, -math.inf, math.inf, -math.inf
        for at in range(first, last):
            point = scaled((np.float64(across[at]), slope, 1.0), depths[at])
            u[at], v[at] = dot(point, triple(stand, STAND_U)), dot(point, triple(stand, STAND_V))
            shade[at] = 0
            if depths[at] < FAR and cones[at] < 0:
                low_u, high_u = min(low_u, u[at]), max(high_u, u[at])
                low_v, high_v = min(low_v, v[at]), max(high_v, v[at])
        for index in range(len(casters) if low_u <= high_u else 0):
            u0, v0, u1, v1 = (
                casters[index, 0],
                casters[index, 1],
                casters[index, 2],
                casters[index, 3],
            )
            caster = (u0, v0, u1, v1, casters[index, 4], casters[index, 5])
            margin = max(caster[4], caster[5]) + shader.PENUMBRA
            meets = (min(v0, v1) - margin < high_v) & (max(v0, v1) + margin > low_v)
            if meets & (min(u0, u1) - margin < high_u) & (max(u0, u1) + margin > low_u):
                for at in range(first, last):
                    shade[at] = max(shade[at], shader.shadow(caster, u[at], v[at]))
