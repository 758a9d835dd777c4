"""The rasteriser in torch, for any device. Shapes are static and nothing waits for the host."""

import math

import torch
from torch import Tensor

from marionette_env.bridge.camera import FAR, HALF_VIEW, NEAR, Camera
from marionette_env.bridge.cones import cone_depth
from marionette_env.state.geometry import horizontal, rotate
from marionette_env.terrain.bank import TerrainBank

TESTS_AT_ONCE = 2**22  # pixels times cones


def cast(
    bank: TerrainBank, terrain: Tensor, camera: Camera, cones: Tensor, across: Tensor, up: Tensor
) -> tuple[Tensor, Tensor]:
    depth = _terrain_depth(bank, terrain, camera, across, up)
    nearest = torch.full_like(depth, -1, dtype=torch.int32)
    ray, stride = (across, up[:, None, :, None], 1.0), max(TESTS_AT_ONCE // depth.numel(), 1)
    for first in range(0, cones.shape[1], stride):
        some = cones[:, first : first + stride].permute(2, 0, 1)[..., None, None]
        hit, which = cone_depth(some, ray).min(1)
        nearest = torch.where(hit < depth, which.int() + first, nearest)
        depth = torch.minimum(hit, depth)
    return depth, nearest


def _terrain_depth(
    bank: TerrainBank, terrain: Tensor, camera: Camera, across: Tensor, up: Tensor
) -> Tensor:
    """Along a column's line on the ground, the height is one parabola per cell. A ray first meets
    the first parabola that rises to its slope."""
    origin = horizontal(camera.position)[:, None, None]
    course = rotate(torch.stack([-across, torch.ones_like(across)], -1), camera.yaw[:, None])
    widest = math.hypot(1, HALF_VIEW * len(across) / up.shape[1])
    knots = _cell_borders(
        origin / bank.cell_size, course / bank.cell_size, FAR * widest / bank.cell_size
    )
    start, length = knots[..., :-1], knots.diff()

    def height_at(depths: Tensor) -> Tensor:
        xz = origin + course[:, :, None] * depths[..., None]
        return (
            bank.height(terrain, xz.flatten(1, 2)).view_as(depths)
            - camera.position[:, 1, None, None]
        )

    ends, middle = height_at(knots), height_at(start + length / 2)
    c, last = ends[..., :-1], ends[..., 1:]
    a = 2 * (c + last) - 4 * middle  # height = a s^2 + b s + c, for s from 0 to 1
    b = last - c - a
    rise = b * start - length * c
    crest = -rise / (a * start * (1 + (1 - length * rise / (a * start**2)).sqrt()))
    crest = crest.nan_to_num(0).clamp(0, 1)
    steepest = torch.maximum(((a * crest + b) * crest + c) / (start + length * crest), c / start)
    horizon = torch.maximum(steepest, last / knots[..., 1:]).cummax(-1).values

    slopes = up[:, None].expand(-1, len(across), -1).contiguous()
    cell = torch.searchsorted(horizon, slopes)
    a, b, c, start, length = (
        each.gather(-1, cell.clamp_max(horizon.shape[-1] - 1)) for each in (a, b, c, start, length)
    )
    b, c = b - slopes * length, c - slopes * start
    share = (-2 * c / (b + (b * b - 4 * a * c).clamp_min(0).sqrt())).nan_to_num(0).clamp(0, 1)
    depth = start + length * share * (c < 0)
    return torch.where(cell < horizon.shape[-1], depth, FAR).mT


def _cell_borders(origin: Tensor, course: Tensor, most_cells: float) -> Tensor:
    """Sorted depths ``(rows, width, N)`` from NEAR to FAR, with one at every border of a cell."""
    course = course[:, :, None]
    to_border = torch.where(course > 0, origin.floor() + 1 - origin, origin - origin.floor())
    count = torch.arange(-1, math.ceil(most_cells) + 1, device=origin.device)[:, None]
    depths = (to_border + count) / course.abs().clamp_min(1e-9)
    return depths.flatten(2).clamp(NEAR, FAR).sort().values
