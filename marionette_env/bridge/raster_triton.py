"""The rasteriser as a Triton kernel, with one thread to a pixel. It gives what torch gives."""

import triton
import triton.language as tl
from torch import Tensor

from marionette_env.bridge import camera, cones, patches
from marionette_env.bridge.triton_math import Block, numbers, translated

NEAR, FAR = tl.constexpr(camera.NEAR), tl.constexpr(camera.FAR)
CONE_SIZE = tl.constexpr(cones.CONE_SIZE)
TILE = tl.constexpr(16)  # pixels to a side of what one program draws
WARPS = 8
cone_depth = translated(cones.cone_depth)
ground_along, depth_to_ground = map(translated, (patches.ground_along, patches.depth_to_ground))


def arguments(given: list[Tensor], cell_size: float, made: list[Tensor]) -> tuple[tuple, tuple]:
    """The kernel's grid and arguments, from those of ``raster.cast_on_gpu`` and its results."""
    heights, shapes, (rows, height, width) = given[0], given[-1], made[0].shape
    grid = (rows, triton.cdiv(height, TILE.value), triton.cdiv(width, TILE.value))
    sizes = (heights.shape[1], cell_size, shapes.shape[1], height, width)
    return grid, (*(each.contiguous() for each in given), *made, *sizes)


@triton.jit(do_not_specialize=["cells", "count", "height", "width"])
def kernel(
    heights: Block,
    terrain: Block,
    position: Block,
    yaw: Block,
    is_on: Block,
    across: Block,
    up: Block,
    shapes: Block,
    depths: Block,
    nearests: Block,
    cells: Block,
    cell_size: Block,
    count: Block,
    height: Block,
    width: Block,
) -> None:
    row, pixel = tl.program_id(0).to(tl.int64), tl.arange(0, TILE * TILE)
    line, column = tl.program_id(1) * TILE + pixel // TILE, tl.program_id(2) * TILE + pixel % TILE
    x = tl.load(across + tl.minimum(column, width - 1))
    y = tl.load(up + row * height + tl.minimum(line, height - 1))
    depth, nearest = tl.zeros_like(x) + FAR, tl.zeros_like(pixel) - 1
    eye, turn = numbers(position + 3 * row, 3), tl.load(yaw + row)
    if tl.load(is_on + row) & (tl.abs(eye[0] + eye[1] + eye[2] + turn) < 1e30):
        sin, cos = tl.sin(turn), tl.cos(turn)
        course = ((sin - x * cos) / cell_size, (cos + x * sin) / cell_size)
        field = heights + tl.load(terrain + row) * cells * cells
        depth = _walk(field, cells, (eye[0] / cell_size, eye[1], eye[2] / cell_size), course, y)
        left, right, low, high = tl.min(x), tl.max(x), tl.min(y), tl.max(y)
        for index in range(count):
            cone = numbers(shapes + (row * count + index) * CONE_SIZE, CONE_SIZE)
            if _may_show(cone, 0, left, right) & _may_show(cone, 1, low, high):
                hit = cone_depth(cone, (x, y, 1.0))
                nearest = tl.where(hit < depth, index, nearest)
                depth = tl.where(hit < depth, hit, depth)
    at, inside = (row * height + line) * width + column, (line < height) & (column < width)
    tl.store(depths + at, depth, inside)
    tl.store(nearests + at, nearest, inside)


@triton.jit
def _walk(field: Block, cells: Block, eye: Block, course: Block, slope: Block) -> Block:
    """Each ray's depth, by stepping from cell to cell until all of the tile's rays have ended."""
    # Within one period, so that float32 keeps its precision far from the origin.
    x, z = eye[0] - tl.floor(eye[0] / cells) * cells, eye[2] - tl.floor(eye[2] / cells) * cells
    dx, dz = course
    start, depth = tl.zeros_like(slope) + NEAR, tl.zeros_like(slope) + FAR
    i, j = tl.floor(x + dx * start), tl.floor(z + dz * start)
    pace_x, pace_z = 1 / tl.maximum(tl.abs(dx), 1e-9), 1 / tl.maximum(tl.abs(dz), 1e-9)
    while tl.min(start) < FAR:
        next_x = tl.abs(tl.where(dx > 0, i + 1, i) - x) * pace_x
        next_z = tl.abs(tl.where(dz > 0, j + 1, j) - z) * pace_z
        end = tl.minimum(tl.minimum(next_x, next_z), FAR)
        left, back = (
            (i.to(tl.int32) % cells + cells) % cells,
            (j.to(tl.int32) % cells + cells) % cells,
        )
        right, front = (left + 1) % cells, (back + 1) % cells
        corners = (
            tl.load(field + back * cells + left) - eye[1],
            tl.load(field + back * cells + right) - eye[1],
            tl.load(field + front * cells + left) - eye[1],
            tl.load(field + front * cells + right) - eye[1],
        )
        ground = ground_along(corners, (x + dx * start - i, z + dz * start - j), course)
        ahead = depth_to_ground(ground, slope, start)
        meets = (start < FAR) & (ahead >= 0) & (ahead <= end - start)
        depth = tl.where(meets, start + ahead, depth)
        start = tl.where(meets, FAR, tl.maximum(start, end))
        i += tl.where(next_x < next_z, tl.where(dx > 0, 1.0, -1.0), 0.0)
        j += tl.where(next_x < next_z, 0.0, tl.where(dz > 0, 1.0, -1.0))
    return depth


@triton.jit
def _may_show(cone: Block, axis: tl.constexpr, low: Block, high: Block) -> Block:
    """False if the whole cone lies beyond the plane of the slope ``low``, or of ``high``."""
    reach_low, reach_high = tl.sqrt(1 + low * low), tl.sqrt(1 + high * high)
    start_above = cone[axis] - low * cone[2] + cone[6] * reach_low > 0
    end_above = cone[3 + axis] - low * cone[5] + cone[7] * reach_low > 0
    start_below = cone[axis] - high * cone[2] - cone[6] * reach_high < 0
    end_below = cone[3 + axis] - high * cone[5] - cone[7] * reach_high < 0
    return (start_above | end_above) & (start_below | end_below) & (cone[6] > 0)
