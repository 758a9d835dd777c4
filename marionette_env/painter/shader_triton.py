"""The bridge's buffers, the shader and the mean over each pixel's rays, as one Triton kernel.

Nothing but the rasteriser's result is read for each ray, and only the draft is written.
"""

import triton
import triton.language as tl
from torch import Tensor

from marionette_env.bridge import buffers, camera, pixel_math, shadows
from marionette_env.bridge.triton_math import Block, bilinear, numbers, translated, wrapped
from marionette_env.kernels import formulas
from marionette_env.painter import shader

fixed = tl.constexpr
SKY, GROUND, SOLID = map(fixed, buffers.KINDS)
FAR, REACH = fixed(camera.FAR), fixed(buffers.SHADOW_REACH)
FEATURES, INPUTS = fixed(len(buffers.FEATURES)), fixed(shader.TEXTURE.stop)
WIDTH, OUTPUTS = fixed(shader.WIDTH), fixed(shader.DRAFT_CHANNELS)
CHANNELS, LEVELS = fixed(shader.TEXTURE_CHANNELS), fixed(len(shader.GROUND_PERIODS))
LONGEST_PERIOD, GROUND_TEXELS = fixed(shader.GROUND_PERIODS[0]), fixed(shader.GROUND_TEXELS)
SKY_LINES, SKY_COLUMNS = map(fixed, shader.SKY_TEXELS)
SKY_LOW, SKY_HIGH = map(fixed, shader.SKY_SLOPES)
SKIN_LINES, SKIN_COLUMNS = map(fixed, shader.SKIN_TEXELS)
STAND_SIZE, SOLID_SIZE, CASTER_SIZE = fixed(7), fixed(11), fixed(6)
RAYS, TILE_LINES, TILE_COLUMNS = fixed(shader.RAYS), fixed(4), fixed(8)  # a tile is in pixels
PIXELS = fixed(TILE_LINES.value * TILE_COLUMNS.value)
WARPS = 4
on_sky, on_ground, on_solid = map(translated, (buffers.on_sky, buffers.on_ground, buffers.on_solid))
clearance, dot, saturate = map(translated, (shadows.clearance, formulas.dot, pixel_math.saturate))


def arguments(given: list[Tensor], period: float, made: list[Tensor]) -> tuple[tuple, tuple]:
    """The kernel's grid and arguments, from those of ``shade_on_gpu`` and its result."""
    slopes, solids, (rows, size, _, _) = given[0], given[5], made[0].shape
    grid = (rows, triton.cdiv(size, TILE_LINES.value), triton.cdiv(size, TILE_COLUMNS.value))
    sizes = (slopes.shape[1], period, solids.shape[1], size)
    return grid, (*(each.contiguous() for each in given), *made, *sizes)


@triton.jit(do_not_specialize=["side", "count", "size"])
def kernel(
    slopes: Block,
    across: Block,
    turns: Block,
    stands: Block,
    up: Block,
    solids: Block,
    casters: Block,
    axes: Block,
    depths: Block,
    cones: Block,
    skins: Block,
    looks: Block,
    is_on: Block,
    sky_texture: Block,
    ground_texture: Block,
    skin_texture: Block,
    first: Block,
    second: Block,
    third: Block,
    drafts: Block,
    side: Block,
    period: Block,
    count: Block,
    size: Block,
) -> None:
    row, own = tl.program_id(0).to(tl.int64), tl.arange(0, PIXELS * RAYS * RAYS)
    top, left = tl.program_id(1) * TILE_LINES, tl.program_id(2) * TILE_COLUMNS
    shaded = tl.zeros((PIXELS * RAYS * RAYS, OUTPUTS), tl.float32)
    if tl.load(is_on + row):
        pixel, rays = own // (RAYS * RAYS), size * RAYS
        line = tl.minimum((top + pixel // TILE_COLUMNS) * RAYS + own // RAYS % RAYS, rays - 1)
        column = tl.minimum((left + pixel % TILE_COLUMNS) * RAYS + own % RAYS, rays - 1)
        at = (row * rays + line) * rays + column
        depth, cone = tl.load(depths + at), tl.load(cones + at)
        ray = (tl.load(across + column), tl.load(up + row * rays + line), 1.0)
        stand, layers = numbers(stands + row * STAND_SIZE, STAND_SIZE), (first, second, third)
        network = 3 * tl.load(looks + row)
        kind = tl.where(cone >= 0, SOLID, tl.where(depth < FAR, GROUND, SKY))

        if tl.min(kind) == SKY:
            seen = on_sky(stand, ray, tl.load(turns + column))
            down = saturate((seen[9] - SKY_LOW) / (SKY_HIGH - SKY_LOW)) * (SKY_LINES - 1)
            texels = _look_up(sky_texture, seen[8], down, SKY_COLUMNS)
            shaded = _where_kind(kind == SKY, seen, texels, layers, network + SKY, shaded)
        if tl.max((kind == GROUND).to(tl.int32)) > 0:
            point = (ray[0] * depth, ray[1] * depth, depth)
            sun = numbers(axes + 6 * row, 6)
            u, v = dot(point, (sun[0], sun[1], sun[2])), dot(point, (sun[3], sun[4], sun[5]))
            gap = _least_clearance(casters + row * count * CASTER_SIZE, count, u, v, kind == GROUND)
            seen = on_ground((slopes, side), period, stand, ray, depth, gap)
            texels = _look_up_ground(ground_texture, seen[8], seen[9])
            shaded = _where_kind(kind == GROUND, seen, texels, layers, network + GROUND, shaded)
        if tl.max(kind) == SOLID:
            index = row * count + tl.maximum(cone, 0)
            seen = on_solid(numbers(solids + index * SOLID_SIZE, SOLID_SIZE), stand, ray, depth)
            down = saturate(seen[9]) * (SKIN_LINES - 1) + tl.load(skins + index) * SKIN_LINES
            texels = _look_up(skin_texture, seen[8], down, SKIN_COLUMNS)
            shaded = _where_kind(kind == SOLID, seen, texels, layers, network + SOLID, shaded)

    draft = tl.sum(tl.reshape(shaded, (PIXELS, RAYS * RAYS, OUTPUTS)), 1) / (RAYS * RAYS)
    y = top + tl.arange(0, PIXELS)[:, None] // TILE_COLUMNS
    x = left + tl.arange(0, PIXELS)[:, None] % TILE_COLUMNS
    address = drafts + ((row * size + y) * size + x) * OUTPUTS + tl.arange(0, OUTPUTS)[None, :]
    tl.store(address, draft, (y < size) & (x < size))


@triton.jit
def _least_clearance(casters: Block, count: Block, u: Block, v: Block, wanted: Block) -> Block:
    low_u, high_u = tl.min(tl.where(wanted, u, 1e9)), tl.max(tl.where(wanted, u, -1e9))
    low_v, high_v = tl.min(tl.where(wanted, v, 1e9)), tl.max(tl.where(wanted, v, -1e9))
    least = tl.zeros_like(u) + REACH
    for index in range(count):
        caster = numbers(casters + index * CASTER_SIZE, CASTER_SIZE)
        margin = tl.maximum(caster[4], caster[5]) + REACH
        meets = _overlaps(caster[0], caster[2], low_u - margin, high_u + margin)
        if meets & _overlaps(caster[1], caster[3], low_v - margin, high_v + margin):
            found = clearance(caster, u, v)
            least = tl.where(found < least, found, least)
    return least


@triton.jit
def _overlaps(one: Block, other: Block, low: Block, high: Block) -> Block:
    return (tl.minimum(one, other) < high) & (tl.maximum(one, other) > low)


@triton.jit
def _look_up(texture: Block, turns: Block, line: Block, columns: tl.constexpr) -> Block:
    """``(rays, INPUTS)``, whose last channels are the texture's."""
    u, v = wrapped(turns)[:, None] * columns, line[:, None]
    i, j, channel = u.to(tl.int32), v.to(tl.int32), tl.arange(0, INPUTS)[None, :] % CHANNELS
    corner = texture + (j * (columns + 2) + i) * CHANNELS + channel
    return bilinear(corner, CHANNELS, (columns + 2) * CHANNELS, u - i, v - j)


@triton.jit
def _look_up_ground(texture: Block, x: Block, z: Block) -> Block:
    """The same. Each level has half the period of the one before."""
    each: tl.constexpr = CHANNELS // LEVELS
    side: tl.constexpr = GROUND_TEXELS + 2
    channel = tl.arange(0, INPUTS)[None, :] % CHANNELS
    per_metre = (1 << (channel // each)) / LONGEST_PERIOD
    u = wrapped(x[:, None] * per_metre) * GROUND_TEXELS
    v = wrapped(z[:, None] * per_metre) * GROUND_TEXELS
    i, j = u.to(tl.int32), v.to(tl.int32)
    corner = texture + ((channel // each * side + j) * side + i) * each + channel % each
    return bilinear(corner, each, side * each, u - i, v - j)


@triton.jit
def _where_kind(
    is_kind: Block, seen: Block, texels: Block, layers: Block, network: Block, other: Block
) -> Block:
    """One network's colours for the rays of its kind, and ``other`` for the rest."""
    x = texels
    for at in tl.static_range(FEATURES):
        x = tl.where(tl.arange(0, INPUTS)[None, :] == at, seen[at][:, None], x)
    x = tl.maximum(_linear(x, layers[0], network, INPUTS, tl.arange(0, WIDTH), WIDTH), 0.0)
    x = tl.maximum(_linear(x, layers[1], network, WIDTH, tl.arange(0, WIDTH), WIDTH), 0.0)
    # Each value beside its gain, so that they can be split.
    order = tl.arange(0, 2 * OUTPUTS) // 2 + tl.arange(0, 2 * OUTPUTS) % 2 * OUTPUTS
    x = _linear(x, layers[2], network, WIDTH, order, 2 * OUTPUTS)
    values, gains = tl.split(tl.reshape(x, (PIXELS * RAYS * RAYS, OUTPUTS, 2)))
    return tl.where(is_kind[:, None], values * (1 + gains), other)


@triton.jit
def _linear(
    x: Block,
    weights: Block,
    network: Block,
    inputs: tl.constexpr,
    order: Block,
    outputs: tl.constexpr,
) -> Block:
    own = weights + network * (inputs + 1) * outputs + order[None, :]
    matrix = tl.load(own + tl.arange(0, inputs)[:, None] * outputs)
    return tl.dot(x, matrix, input_precision="tf32x3") + tl.load(own + inputs * outputs)
