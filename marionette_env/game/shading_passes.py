"""Runs the shader over rasterised frames: in torch for any device, or as a kernel on the CPU."""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marionette_env.bridge.camera import FAR
from marionette_env.bridge.ground import STAND_TURNS, ground_at
from marionette_env.bridge.pixel_math import (
    kernel,
    per_pixel,
    run_over_rows,
    saturate,
    scaled,
    triple,
)
from marionette_env.bridge.shadows import clear_line, least_clearance
from marionette_env.game import shader
from marionette_env.kernels.formulas import Triple, Value, dot

SAMPLES = 2  # rays per pixel along each side


class Scenery(NamedTuple):
    """What all rows share."""

    noise: Any  # (2, N + 2, N + 2)
    gradients: Any  # the terrain bank's slopes
    period: float  # of the terrain, in metres
    across: Any  # (width,): each column's x / z
    turns: Any  # (width,): its angle to the left, in turns


class Frames(NamedTuple):
    """Each ``(rows, ...)``."""

    air: Any
    stand: Any
    sun_axes: Any  # (rows, 6)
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
    air: Value,
    stand: Value,
    point: Triple,
    clearance: Value,
) -> Triple:
    place, rise = ground_at(gradients, period, stand, point)
    return shader.ground_colour(air, noise, place, rise, point[2], shader.shadow(clearance))


def shade_in_torch(scenery: Scenery, frames: Frames) -> Tensor:
    """uint8 ``(rows, height / SAMPLES, width / SAMPLES, 3)``."""
    air, stand, axes = (each.T[..., None, None] for each in frames[:3])
    depth, ray = frames.depth, (scenery.across, frames.up[..., None], 1.0)
    point = scaled(ray, depth)
    u, v = (dot(point, triple(axes, first)) for first in (0, 3))
    clearance, _ = least_clearance(frames.casters, u, v, shader.PENUMBRA)
    rows = torch.arange(len(depth), device=depth.device)[:, None, None]
    solids = frames.solids[rows, frames.cone].permute(3, 0, 1, 2)
    sky, ground, solid = (
        torch.stack(colour, 1)
        for colour in (
            shader.sky_colour(air, scenery.noise, stand[STAND_TURNS] + scenery.turns, ray[1]),
            _ground(*scenery[:3], air, stand, point, clearance),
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
    axes: np.ndarray,
    up: np.ndarray,
    solids: np.ndarray,
    casters: np.ndarray,
    depths: np.ndarray,
    cones: np.ndarray,
    images: np.ndarray,
) -> None:
    width = len(across)
    scratch, nearest = np.empty((3, width)), np.empty(width, np.int32)
    sums = np.zeros((width // SAMPLES, 3))
    for row, line in np.ndindex(up.shape):
        slope, depth = np.float64(up[row, line]), depths[row, line]
        cone, reach = cones[row, line], shader.PENUMBRA
        clear_line(casters[row], axes[row], across, slope, depth, cone, reach, scratch, nearest)
        scenery = Scenery(noise, gradients, period, across, turns)
        _colour_line(
            scenery,
            airs[row],
            stands[row],
            solids[row],
            slope,
            depth,
            cone,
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
    clearances: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add one line of samples to the ``sums`` of their pixels."""
    noise, gradients, period, across, turns = scenery
    for column in range(len(across)):
        depth, ray = np.float64(depths[column]), (np.float64(across[column]), slope, 1.0)
        if cones[column] >= 0:
            colour = shader.solid_colour(air, solids[cones[column]], ray, depth)
        elif depth < FAR:
            point = scaled(ray, depth)
            colour = _ground(noise, gradients, period, air, stand, point, clearances[column])
        else:
            colour = shader.sky_colour(air, noise, stand[STAND_TURNS] + turns[column], slope)
        pixel = column // SAMPLES
        sums[pixel, 0] += saturate(colour[0])
        sums[pixel, 1] += saturate(colour[1])
        sums[pixel, 2] += saturate(colour[2])
