"""The twin of ``TerrainBank.height``, for one point or for sixteen."""

from typing import Any

import numpy as np

from marionette_env.kernels.formulas import rotate
from marionette_env.kernels.jit import helper, inlined
from marionette_env.kernels.lane_memory import gather
from marionette_env.kernels.lanes import counting, floor, fma, larger, smaller
from marionette_env.state.kernels import f32

Ground = tuple[np.ndarray, Any]
"""A height field whose first line and column come again at its end, and its cells' size."""


@inlined
def ground_of(state: Any, world: Any) -> Ground:
    return world.heights[state.terrain], world.cell_size


@inlined
def _cell(place: Any, cells: int, cell_size: Any) -> tuple[Any, Any]:
    laps = f32(place) * (f32(1) / (f32(cells) * cell_size))
    along = (laps - np.floor(laps)) * f32(cells)
    inside = along if along < f32(cells - 1) else f32(cells - 1)  # NaN too reads a real cell
    index = np.int32(inside)
    return np.uint32(index), along - f32(index)


@helper
def height(ground: Ground, x: Any, z: Any) -> Any:
    field, cell_size = ground
    column, across = _cell(x, len(field) - 1, cell_size)
    line, down = _cell(z, len(field) - 1, cell_size)
    right, below = column + np.uint32(1), line + np.uint32(1)
    near = field[line, column] + (field[line, right] - field[line, column]) * across
    far = field[below, column] + (field[below, right] - field[below, column]) * across
    return near + (far - near) * down


@inlined
def _cells(places: Any, cells: int, cell_size: Any) -> tuple[Any, Any]:
    laps = places * (f32(1) / (f32(cells) * cell_size))
    along = (laps - floor(laps)) * cells
    index = floor(smaller(along, cells - 1))
    return index, along - index


@helper
def heights_under(
    ground: Ground,
    root: np.ndarray,
    turn: tuple,
    points: np.ndarray,
    first: int,
    stride: int,
) -> tuple[Any, Any]:
    """The ground under sixteen of a body's ``points`` ``(K, 3)``, and their own heights.

    They are every ``stride``-th from ``first``; past the end, the last comes again.
    """
    field, cell_size = ground
    at = smaller(fma(counting(), stride, first), len(points) - 1) * 3
    x, z = rotate(gather(points, 0, at), gather(points, 2, at), turn)
    side = len(field)
    column, across = _cells(x + root[0], side - 1, cell_size)
    line, down = _cells(z + root[2], side - 1, cell_size)
    corner = larger(fma(line, side, column), 0)
    left, below = gather(field, 0, corner), gather(field, side, corner)
    near = left + (gather(field, 1, corner) - left) * across
    far = below + (gather(field, side + 1, corner) - below) * across
    return near + (far - near) * down, gather(points, 1, at)


@helper
def shift_root(ground: Ground, root: np.ndarray, x: float, z: float) -> None:
    """``shift_roots``, for one root."""
    rise = -height(ground, root[0], root[2])
    root[0] += x
    root[2] += z
    rise += height(ground, root[0], root[2])
    root[1] += rise
