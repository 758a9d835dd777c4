"""The rasteriser as a Numba kernel, for the CPU. It gives what the torch path gives."""

import math

import numpy as np
import torch
from torch import Tensor

from marionette_env.bridge.camera import FAR, HALF_VIEW, NEAR, Camera
from marionette_env.bridge.cones import END, END_RADIUS, START, START_RADIUS, cone_depth
from marionette_env.bridge.patches import depth_to_ground, ground_along
from marionette_env.bridge.pixel_math import kernel, run_over_rows, triple
from marionette_env.kernels.formulas import dot, plus
from marionette_env.terrain.bank import TerrainBank


def cast(
    bank: TerrainBank, terrain: Tensor, camera: Camera, cones: Tensor, across: Tensor, up: Tensor
) -> tuple[Tensor, Tensor]:
    depth = torch.empty(*up.shape, len(across))
    nearest = torch.empty(depth.shape, dtype=torch.int32)
    per_row = (terrain, camera.position, camera.yaw, up, cones, depth, nearest)
    run_over_rows(_cast_rows, (bank.heights, bank.cell_size, across), per_row)
    return depth, nearest


@kernel
def _cast_rows(
    heights: np.ndarray,
    cell_size: float,
    across: np.ndarray,
    terrain: np.ndarray,
    position: np.ndarray,
    yaw: np.ndarray,
    up: np.ndarray,
    cones: np.ndarray,
    depth: np.ndarray,
    nearest: np.ndarray,
) -> None:
    for row in range(len(terrain)):
        depth[row], nearest[row] = FAR, -1
        if not np.isfinite(position[row].sum() + yaw[row]):
            continue
        field, sin, cos = heights[terrain[row]], math.sin(yaw[row]), math.cos(yaw[row])
        x, z = position[row, 0] / cell_size, position[row, 2] / cell_size
        for column in range(len(across)):
            dx, dz = (
                (sin - across[column] * cos) / cell_size,
                (cos + across[column] * sin) / cell_size,
            )
            _walk_column(field, x, z, dx, dz, position[row, 1], up[row], depth[row], column)
        for index in range(cones.shape[1]):
            cone = cones[row, index]
            if cone[START_RADIUS] > 0 and np.isfinite(cone.sum()):
                _draw_cone(cone, index, across, up[row], depth[row], nearest[row])


@kernel
def _walk_column(
    field: np.ndarray,
    x: float,
    z: float,
    dx: float,
    dz: float,
    eye: float,
    up: np.ndarray,
    depth: np.ndarray,
    column: int,
) -> None:
    """Walk the cells under one column, filling its pixels from the bottom. x and z are in cells."""
    cells, pixel, start = len(field), len(up) - 1, NEAR
    i, j = math.floor(x + dx * start), math.floor(z + dz * start)
    step_i, step_j = (1 if dx > 0 else -1), (1 if dz > 0 else -1)
    pace_x, pace_z = 1 / max(abs(dx), 1e-9), 1 / max(abs(dz), 1e-9)
    next_x, next_z = abs(i + (dx > 0) - x) * pace_x, abs(j + (dz > 0) - z) * pace_z
    left, back = i % cells, j % cells
    while pixel >= 0 and start < FAR:
        end = min(next_x, next_z, FAR)
        right, front = (left + 1 if left + 1 < cells else 0), (back + 1 if back + 1 < cells else 0)
        h00, h10, h01, h11 = (
            field[back, left],
            field[back, right],
            field[front, left],
            field[front, right],
        )
        if max(h00, h10, h01, h11) - eye >= min(up[pixel] * start, up[pixel] * end):
            corners = (h00 - eye, h10 - eye, h01 - eye, h11 - eye)
            ground = ground_along(corners, (x + dx * start - i, z + dz * start - j), (dx, dz))
            while pixel >= 0:
                ahead = depth_to_ground(ground, up[pixel], start)
                if not 0 <= ahead <= end - start:
                    break
                depth[pixel, column] = start + ahead
                pixel -= 1
        if next_x < next_z:
            i, next_x = i + step_i, next_x + pace_x
            left = right if dx > 0 else (left - 1 if left else cells - 1)
        else:
            j, next_z = j + step_j, next_z + pace_z
            back = front if dz > 0 else (back - 1 if back else cells - 1)
        start = end


@kernel
def _draw_cone(
    cone: np.ndarray,
    index: int,
    across: np.ndarray,
    up: np.ndarray,
    depth: np.ndarray,
    nearest: np.ndarray,
) -> None:
    """Test only the pixels within the cone's bounding box."""
    per_slope = len(up) / (2 * HALF_VIEW)
    low_x, high_x = _slope_range(cone, 0)
    low_y, high_y = _slope_range(cone, 1)
    first_column, last_column = _span(
        (low_x - across[0]) * per_slope, (high_x - across[0]) * per_slope, len(across)
    )
    first_line, last_line = _span(
        (up[0] - high_y) * per_slope, (up[0] - low_y) * per_slope, len(up)
    )
    # As a tuple, it is known not to change while the images are written.
    held = (cone[0], cone[1], cone[2], cone[3], cone[4], cone[5], cone[6], cone[7])
    start, thickest = triple(held, START), max(cone[START_RADIUS], cone[END_RADIUS])
    axis, front = (
        plus(triple(held, END), start, -1.0),
        min(cone[START + 2], cone[END + 2]) - thickest,
    )
    for line in range(first_line, last_line):
        for column in range(first_column, last_column):
            x, y = np.float64(across[column]), np.float64(up[line])
            # Skip a ray that already ends in front of the cone, or passes wide of its axis.
            square = (y * axis[2] - axis[1], axis[0] - x * axis[2], x * axis[1] - y * axis[0])
            if depth[line, column] < front or dot(start, square) ** 2 > thickest**2 * dot(
                square, square
            ):
                continue
            hit = cone_depth(held, (x, y, 1.0))
            if hit < depth[line, column]:
                depth[line, column], nearest[line, column] = hit, index


@kernel
def _slope_range(cone: np.ndarray, axis: int) -> tuple[float, float]:
    """Bounds on x / z or y / z over the part of the cone that is past the near plane."""
    start_radius, end_radius = cone[START_RADIUS], cone[END_RADIUS]
    start_z, end_z = cone[START + 2], cone[END + 2]
    if max(start_z + start_radius, end_z + end_radius) < NEAR:
        return math.inf, -math.inf
    if min(start_z - start_radius, end_z - end_radius) < NEAR:
        return -math.inf, math.inf
    low, high = math.inf, -math.inf
    for at, z, radius in (
        (cone[START + axis], start_z, start_radius),
        (cone[END + axis], end_z, end_radius),
    ):
        low = min(low, (at - radius) / (z - radius), (at - radius) / (z + radius))
        high = max(high, (at + radius) / (z - radius), (at + radius) / (z + radius))
    return low, high


@kernel
def _span(low: float, high: float, count: int) -> tuple[int, int]:
    """The range of the pixels whose centres lie from ``low`` to ``high``."""
    return math.ceil(min(max(low, 0), count)), math.floor(min(max(high, -1), count - 1)) + 1
