"""The twin of the buffers, of ``Shader.forward``, and of the mean over each pixel's rays.

Each lane is a ray. A *block* is the rays of eight pixels in a row: two lines of sixteen. It goes
through the network of each kind of surface that it shows, and no buffer is ever written out.
"""

import math
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from marionette_env.bridge import shadows
from marionette_env.bridge.buffers import (
    FEATURES,
    GROUND,
    KINDS,
    SHADOW_REACH,
    SKY,
    SOLID,
    Scene,
    on_ground,
    on_sky,
    on_solid,
    ray_inputs,
)
from marionette_env.bridge.camera import FAR
from marionette_env.bridge.pixel_math import saturate, scaled, triple
from marionette_env.kernels.formulas import Value, dot
from marionette_env.kernels.jit import helper, inlined, kernel
from marionette_env.kernels.lane_memory import RUN, align_stack, gather_runs, load, store
from marionette_env.kernels.lanes import LANES, bits, floor, fma, larger, select, spread
from marionette_env.kernels.threads import over_rows
from marionette_env.kernels.tiles import PANEL, TILE_VECTORS, make_tile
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
from marionette_env.painter.shapes import Subject

FIRST_TEXEL, KIND_COUNT = TEXTURE.start, len(KINDS)
# A bit for each, and one for the bias. In the sky, the features before the slope are 0.
ALL_INPUTS = 2 ** (TEXTURE.stop + 1) - 1
SKY_INPUTS = ALL_INPUTS - (2 ** FEATURES.index("slope") - 1)
TILE_OUTPUTS = 4 * TILE_VECTORS
_hidden_tile, _last_tile = (
    make_tile(TILE_OUTPUTS, False, is_sparse=True, rectifies=each) for each in (True, False)
)


class Tables(NamedTuple):
    """What all rows share."""

    weights: tuple  # of each layer, (looks, kinds, outputs, inputs + 1)
    sky: np.ndarray
    ground: np.ndarray
    skins: np.ndarray
    slopes: np.ndarray
    period: float
    across: np.ndarray
    turns: np.ndarray


class View(NamedTuple):
    """Each ``(rows, ...)``."""

    stand: Any
    up: Any
    solids: Any  # (rows, K, 12): a cone, its side, and its skin
    casters: Any
    axes: Any
    depth: Any
    cone: Any
    look: Any


class Room(NamedTuple):
    """A thread's own. A panel is a layer's inputs for ``PANEL`` rays, ending in the bias's ones."""

    panels: np.ndarray  # (layers + 1, panels in a block, WIDTH + 1, PANEL)
    sums: np.ndarray  # (DRAFT_CHANNELS, LANES): of a block's two lines
    bounds: np.ndarray  # of the casters


class ShaderKernel:
    def __init__(self, shader: Shader) -> None:
        self.textures = [each.numpy() for each in shader.padded_textures()]
        *hidden, last = shader.weights()
        # Each value is followed by its gain, so that fewer channels need fewer outputs.
        last = last.unflatten(-1, (2, -1)).mT.flatten(-2)
        self.weights = tuple(each.mT.contiguous().numpy() for each in (*hidden, last))

    def __call__(
        self, scene: Scene, skins: Tensor, subject: Subject, size: int, channels: int
    ) -> Tensor:
        """The draft's first ``channels``: ``(rows, size, size, channels)``."""
        state, bank = subject.state, subject.bridge.world.terrain
        (slopes, period, across, turns), (stand, up, solids, *others) = ray_inputs(
            bank, state.terrain, subject.camera, scene, RAYS * size
        )
        solids = torch.cat([solids, skins[..., None]], -1)
        view = [each.contiguous().numpy() for each in (stand, up, solids, *others, state.look)]
        sky, ground, skin = self.textures
        tables = Tables(
            self.weights, sky, ground, skin, slopes.numpy(), period, across.numpy(), turns.numpy()
        )
        draft = empty(state.rows, size, size, channels)

        def shade(first: int, last: int) -> None:
            panels = empty(len(self.weights) + 1, RAYS // TILE_VECTORS, WIDTH + 1, PANEL)
            panels.fill(1)
            bounds = empty(4, LANES * math.ceil(solids.shape[1] / LANES))
            room = Room(panels, empty(DRAFT_CHANNELS, LANES), bounds)
            _shade_rows(tables, View(*(each[first:last] for each in view)), room, draft[first:last])

        over_rows(shade, state.rows, least=1, most=8)
        return torch.from_numpy(draft)


@kernel
def _shade_rows(tables: Tables, view: View, room: Room, drafts: np.ndarray) -> None:
    rows, size, _, channels = drafts.shape
    sums = room.sums
    for row in range(rows):
        shadows.find_bounds(view.casters[row], SHADOW_REACH, room.bounds)
        for line in range(size):
            for x in range(0, RAYS * size, LANES):
                _shade_block(tables, view, room, row, RAYS * line, x, channels)
                pixels = drafts[row, line, x // RAYS :]
                for channel in range(channels):
                    for at in range(LANES // RAYS):
                        both = sums[channel, 2 * at] + sums[channel, 2 * at + 1]
                        pixels[at, channel] = both * np.float32(1 / RAYS**2)


@inlined
def _shade_block(
    tables: Tables, view: View, room: Room, row: int, y: int, x: int, channels: int
) -> None:
    align_stack()
    for channel in range(channels):
        store(room.sums[channel], 0, spread(0))
    for kind in range(KIND_COUNT):
        if not bits(_shows(view, row, y, x, kind)) | bits(_shows(view, row, y + 1, x, kind)):
            continue
        for line in range(RAYS):
            inputs = room.panels[0, line // TILE_VECTORS, 0, line % TILE_VECTORS * LANES :]
            _read_rays(tables, view, room.bounds, (row, y + line, x), kind, inputs)
        _run_network(tables.weights, view.look[row], kind, room.panels, channels)
        for line in range(RAYS):
            outputs, first = room.panels[-1, line // TILE_VECTORS], line % TILE_VECTORS * LANES
            shows = _shows(view, row, y + line, x, kind)
            for channel in range(channels):
                value, gain = (
                    load(outputs[2 * channel], first),
                    load(outputs[2 * channel + 1], first),
                )
                colour = select(shows, fma(value, gain, value), 0)
                store(room.sums[channel], 0, load(room.sums[channel], 0) + colour)


@inlined
def _shows(view: View, row: int, y: int, x: int, kind: int) -> Value:
    is_near = load(view.depth[row, y], x) < FAR
    found = select(load(view.cone[row, y], x) >= 0, SOLID, select(is_near, GROUND, SKY))
    return abs(found - kind) < 0.5


@inlined
def _read_rays(
    tables: Tables, view: View, bounds: np.ndarray, at: tuple, kind: int, inputs: np.ndarray
) -> None:
    """Writes the network's ``inputs``, ``PANEL`` apart, as if all sixteen rays met that kind."""
    row, y, x = at
    ray = load(tables.across, x), spread(view.up[row, y]), 1.0
    stand, depth = view.stand[row], load(view.depth[row, y], x)
    if kind == SKY:
        turn, slope = _write_features(on_sky(stand, ray, load(tables.turns, x)), inputs)
        share = saturate((slope - SKY_SLOPES[0]) / (SKY_SLOPES[1] - SKY_SLOPES[0]))
        _look_up(tables.sky[0], _wrapped(turn) * SKY_TEXELS[1], share * (SKY_TEXELS[0] - 1), inputs)
    elif kind == GROUND:
        point, axes = scaled(ray, depth), view.axes[row]
        u, v = dot(point, triple(axes, 0)), dot(point, triple(axes, 3))
        wanted = _shows(view, row, y, x, GROUND)
        clearance = shadows.clear_lanes(view.casters[row], bounds, u, v, wanted, SHADOW_REACH)
        values = on_ground(tables.slopes, tables.period, stand, ray, depth, clearance)
        east, north = _write_features(values, inputs)
        for level in range(len(GROUND_PERIODS)):
            scale = 1 / GROUND_PERIODS[level]
            u, v = _wrapped(east * scale) * GROUND_TEXELS, _wrapped(north * scale) * GROUND_TEXELS
            _look_up_level(tables.ground[level], u, v, inputs, FIRST_TEXEL + 2 * level)
    else:
        solids, first = view.solids[row], larger(load(view.cone[row, y], x), 0) * (3 * RUN)
        solid = gather_runs(solids, 0, first) + gather_runs(solids, RUN, first)
        solid = solid + gather_runs(solids, 2 * RUN, first)
        around, along = _write_features(on_solid(solid, stand, ray, depth), inputs)
        down = saturate(along) * (SKIN_TEXELS[0] - 1) + solid[11] * SKIN_TEXELS[0]
        _look_up(tables.skins[0], _wrapped(around) * SKIN_TEXELS[1], down, inputs)


@inlined
def _write_features(values: tuple, inputs: np.ndarray) -> tuple:
    """Gives the place, which follows them."""
    for feature in range(FIRST_TEXEL):
        store(inputs, PANEL * feature, values[feature])
    return values[FIRST_TEXEL], values[FIRST_TEXEL + 1]


@inlined
def _wrapped(value: Value) -> Value:
    """From 0 to 1, even if it is not finite."""
    return larger(value - floor(value), 0)


@inlined
def _mix(corners: tuple, right: Value, down: Value) -> Value:
    near = fma(corners[1] - corners[0], right, corners[0])
    return fma(fma(corners[3] - corners[2], right, corners[2]) - near, down, near)


@inlined
def _look_up(texture: np.ndarray, u: Value, v: Value, inputs: np.ndarray) -> None:
    """Bilinearly, in ``(lines, columns, TEXTURE_CHANNELS)``."""
    line, right, down = texture.shape[1] * TEXTURE_CHANNELS, u - floor(u), v - floor(v)
    texel = fma(floor(v), line, floor(u) * TEXTURE_CHANNELS)
    for first in range(0, TEXTURE_CHANNELS, RUN):
        a, b = (
            gather_runs(texture, first, texel),
            gather_runs(texture, first + TEXTURE_CHANNELS, texel),
        )
        c = gather_runs(texture, first + line, texel)
        d = gather_runs(texture, first + line + TEXTURE_CHANNELS, texel)
        for at in range(RUN):
            mixed = _mix((a[at], b[at], c[at], d[at]), right, down)
            store(inputs, PANEL * (FIRST_TEXEL + first + at), mixed)


@inlined
def _look_up_level(texture: np.ndarray, u: Value, v: Value, inputs: np.ndarray, to: int) -> None:
    """Likewise with two channels, so that one run holds two texels."""
    line, right, down = texture.shape[1] * 2, u - floor(u), v - floor(v)
    texel = fma(floor(v), line, floor(u) * 2)
    near, far = gather_runs(texture, 0, texel), gather_runs(texture, line, texel)
    store(inputs, PANEL * to, _mix((near[0], near[2], far[0], far[2]), right, down))
    store(inputs, PANEL * (to + 1), _mix((near[1], near[3], far[1], far[3]), right, down))


@helper
def _run_network(weights: tuple, look: int, kind: int, panels: np.ndarray, channels: int) -> None:
    """The tile's rows are a layer's outputs here, and its panel is the rays. Neighbouring rays are
    alike, so about half of the hidden units are 0 for all of them, and are passed over."""
    for part in range(panels.shape[1]):
        used = SKY_INPUTS if kind == SKY else ALL_INPUTS
        for layer in range(len(weights)):
            own, is_last = weights[layer][look, kind], layer == len(weights) - 1
            inputs, stride, live = np.intp(panels[layer, part].ctypes.data), own.strides[0], 0
            for output in range(0, 2 * channels if is_last else WIDTH, TILE_OUTPUTS):
                rows = np.intp(own[output].ctypes.data)
                out = np.intp(panels[layer + 1, part, output].ctypes.data)
                if is_last:
                    _last_tile(rows, stride, inputs, used, out, 4 * PANEL, (1, 0, 0))
                else:
                    found = _hidden_tile(rows, stride, inputs, used, out, 4 * PANEL, (1, 0, 0))
                    live |= found << output
            used = live | 1 << WIDTH
