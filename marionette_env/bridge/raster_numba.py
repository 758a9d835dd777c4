"""The rasteriser as a Numba kernel, for the CPU. It gives what the torch path gives."""

import math

import numpy as np
import torch
from torch import Tensor

from marionette_env.bridge.camera import FAR, HALF_VIEW, NEAR, Camera
from marionette_env.bridge.cones import END, END_RADIUS, START, START_RADIUS, cone_depth
from marionette_env.bridge.patches import depth_to_ground, ground_along
from marionette_env.bridge.pixel_math import kernel, run_over_rows
from marionette_env.kernels.formulas import Pair, Triple, Value
from marionette_env.kernels.jit import inlined
from marionette_env.kernels.lane_memory import (
    align_stack,
    gather,
    load_where,
    scatter_where,
    store_where,
)
from marionette_env.kernels.lanes import (
    LANES,
    bits,
    counting,
    floor,
    larger,
    select,
    smaller,
    spread,
)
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
    cells = heights.shape[1]
    for row in range(len(terrain)):
        depth[row], nearest[row] = FAR, -1
        if not np.isfinite(position[row].sum() + yaw[row]):
            continue
        field, sin, cos = heights[terrain[row]], math.sin(yaw[row]), math.cos(yaw[row])
        x, z = position[row, 0] / cell_size % cells, position[row, 2] / cell_size % cells
        for first in range(0, len(across), LANES):
            columns = smaller(counting() + first, len(across) - 1)
            slopes = gather(across, 0, columns)
            course = (sin - slopes * cos) / cell_size, (cos + slopes * sin) / cell_size
            eye = (x, position[row, 1], z)
            _walk_columns(field, eye, course, up[row], columns, depth[row])
        for index in range(cones.shape[1]):
            cone = cones[row, index]
            if cone[START_RADIUS] > 0 and np.isfinite(cone.sum()):
                _draw_cone(cone, index, across, up[row], depth[row], nearest[row])


@inlined
def _walk_columns(
    field: np.ndarray,
    eye: Triple,
    course: Pair,
    up: np.ndarray,
    columns: Value,
    depth: np.ndarray,
) -> None:
    """Walks the cells under sixteen columns, filling their pixels from the bottom. In each turn,
    a column either fills a pixel or goes on to its next cell. x and z are in cells."""
    align_stack()
    (x, y, z), (dx, dz), cells = eye, course, len(field)
    line, start = spread(len(up) - 1), spread(NEAR)
    i, j = floor(x + dx * start), floor(z + dz * start)
    step_i, step_j = select(dx > 0, 1, -1), select(dz > 0, 1, -1)
    pace_x, pace_z = 1 / larger(abs(dx), 1e-9), 1 / larger(abs(dz), 1e-9)
    walking = line >= 0
    while bits(walking):
        next_x = abs(i + larger(step_i, 0) - x) * pace_x
        next_z = abs(j + larger(step_j, 0) - z) * pace_z
        end = smaller(smaller(next_x, next_z), FAR)
        left, right = _wrapped(i, cells), _wrapped(i + 1, cells)
        back, front = _wrapped(j, cells), _wrapped(j + 1, cells)
        h00, h10 = field[back, left] - y, field[back, right] - y
        corners = h00, h10, field[front, left] - y, field[front, right] - y
        ground = ground_along(corners, (x - i + dx * start, z - j + dz * start), course)
        ahead = depth_to_ground(ground, gather(up, 0, larger(line, 0)), start)
        fills = walking & (ahead >= 0) & (ahead <= end - start)
        scatter_where(fills, depth, line, columns, start + ahead)
        moves, along_x = walking & ~fills, next_x < next_z
        line, start = select(fills, line - 1, line), select(moves, end, start)
        i, j = select(moves & along_x, i + step_i, i), select(moves & ~along_x, j + step_j, j)
        walking = (line >= 0) & (start < FAR)


@inlined
def _wrapped(index: Value, cells: int) -> Value:
    return index - floor((index + 0.5) * (1 / cells)) * cells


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
    align_stack()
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
    front = min(cone[START + 2], cone[END + 2]) - max(cone[START_RADIUS], cone[END_RADIUS])
    for column in range(first_column, last_column, LANES):
        inside = counting() + column < last_column
        slopes = load_where(inside, across, column)
        for line in range(first_line, last_line):
            at = line * len(across) + column
            so_far = load_where(inside, depth, at)
            if bits(so_far >= front):
                hit = cone_depth(held, (slopes, up[line], 1.0))
                store_where(hit < so_far, depth, at, hit)
                store_where(hit < so_far, nearest, at, spread(index))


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
