"""Closed-form facts about the surface that each ray meets, for a painter to shade."""

import math
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from marionette_env.bridge import shadows
from marionette_env.bridge.camera import FAR, Camera
from marionette_env.bridge.cones import END, START, surface_at
from marionette_env.bridge.ground import STAND_POSITION, STAND_TURNS, ground_at, stand_of
from marionette_env.bridge.pixel_math import kernel, per_pixel, run_over_rows, scaled, triple, unit
from marionette_env.bridge.raster import Surface, rasterise
from marionette_env.kernels.formulas import Triple, Value, atan2, cross, dot, plus, sqrt
from marionette_env.kernels.jit import runs_on
from marionette_env.terrain.bank import TerrainBank

SKY, GROUND, SOLID = KINDS = range(3)
# Each is about 1 in size, and 0 where it means nothing. The normal is in view space.
FEATURES = ("normal x", "normal y", "normal z", "facing", "depth", "height", "shadow", "slope")
SHADOW = FEATURES.index("shadow")
SHADOW_REACH = 0.25  # metres outside a shadow's outline at which its feature begins to rise
CAP_SHARE = 1 / 6  # of the places along a cone, for each of its round ends


@dataclass
class Scene:
    """Cones in view space, with what their buffers need."""

    cones: Tensor  # (rows, K, 8)
    sides: Tensor  # (rows, K, 3): a direction that fixes where each cone's turn begins
    casters: Tensor  # (rows, K, 6)
    sun_axes: Tensor  # (rows, 2, 3)


@dataclass
class Buffers:
    """Each ``(rows, size, size, ...)``."""

    depth: Tensor
    cone: Tensor  # int32: its index, or -1
    caster: Tensor  # int32: on the ground, the cone whose shadow is within reach, or -1
    features: Tensor  # the last axis is FEATURES
    # On the ground, world x and z. On a cone, turns around it and the share along it. In the sky,
    # turns of the compass and the ray's slope.
    place: Tensor

    @property
    def kind(self) -> Tensor:
        return torch.where(self.cone >= 0, SOLID, torch.where(self.depth < FAR, GROUND, SKY))


def draw_buffers(
    bank: TerrainBank,
    terrain: Tensor,
    camera: Camera,
    scene: Scene,
    size: int,
    use_kernel: bool = True,
) -> Buffers:
    shared, per_row = ray_inputs(bank, terrain, camera, scene, size, use_kernel)
    surface = Surface(*per_row[-2:])
    if use_kernel and runs_on(terrain.device):
        features, place = (torch.empty(*surface.depth.shape, n) for n in (len(FEATURES), 2))
        made = (torch.empty_like(surface.cone), features, place)
        run_over_rows(_fill_rows, shared, (*per_row, *made))
    else:
        made = _fill_in_torch(*shared, *per_row)
    return Buffers(surface.depth, surface.cone, *made)


def ray_inputs(
    bank: TerrainBank,
    terrain: Tensor,
    camera: Camera,
    scene: Scene,
    size: int,
    use_kernel: bool = True,
) -> tuple[tuple, tuple]:
    """What the buffers are made of: that which all rows share, and each row's own."""
    surface = rasterise(bank, terrain, camera, scene.cones, (size, size), use_kernel)
    across, up = camera.ray_slopes(size, size)
    solids = torch.cat([scene.cones, scene.sides], -1)
    own = (stand_of(terrain, camera), up, solids, scene.casters, scene.sun_axes.flatten(1))
    shared = (bank.slopes, bank.period, across, -across.atan() / math.tau)
    return shared, (*own, surface.depth, surface.cone)


@per_pixel
def shadow_feature(clearance: Value) -> Value:
    """0 in full light, and 1 on a shadow's outline."""
    return 1 - clearance / SHADOW_REACH


@per_pixel
def on_sky(stand: Value, ray: Triple, turns: Value) -> tuple:
    """The features and then the place, as for the next two."""
    no = 0 * ray[1]
    return no, no, no, no, no, no, no, 4 * ray[1], stand[STAND_TURNS] + turns, ray[1]


@per_pixel
def on_ground(
    slopes: Value, period: float, stand: Value, ray: Triple, depth: Value, clearance: Value
) -> tuple:
    point, rise = ground_at(slopes, period, stand, scaled(ray, depth))
    normal = unit((-rise[0], 0 * depth + 1, -rise[1]))
    tilt, place = (2 * normal[0], 4 * normal[1] - 4, 2 * normal[2]), (point[0], point[2])
    seen = (dot(normal, ray), _far(depth), point[1] / 2, shadow_feature(clearance), 4 * ray[1])
    return tilt + seen + place


@per_pixel
def on_solid(solid: Value, stand: Value, ray: Triple, depth: Value) -> tuple:
    along, normal = surface_at(solid, scaled(ray, depth))
    axis = unit(plus(triple(solid, END), triple(solid, START), -1.0))
    first = cross(axis, triple(solid, 8))
    # A prop has no side, and the signs of the zeros must not decide its turn.
    around = atan2(dot(normal, cross(axis, first)), dot(normal, first) + 1e-12) / math.tau
    along = CAP_SHARE * (1 + dot(normal, axis)) + (1 - 2 * CAP_SHARE) * along
    place = (around, along)
    height = stand[STAND_POSITION + 1] + depth * ray[1]
    seen = (dot(normal, ray), _far(depth), height / 2, 0 * depth, 4 * ray[1])
    return normal + seen + place


@per_pixel
def _far(depth: Value) -> Value:
    return 4 * sqrt(depth / FAR) - 2


def _fill_in_torch(
    slopes: Tensor,
    period: float,
    across: Tensor,
    turns: Tensor,
    stands: Tensor,
    up: Tensor,
    solids: Tensor,
    casters: Tensor,
    axes: Tensor,
    depth: Tensor,
    cone: Tensor,
) -> tuple[Tensor, Tensor, Tensor]:
    stand, axes = (each.T[..., None, None] for each in (stands, axes))
    ray, rows = (across, up[..., None], 1.0), torch.arange(len(up), device=up.device)
    u, v = (dot(scaled(ray, depth), triple(axes, first)) for first in (0, 3))
    clearance, caster = shadows.least_clearance(casters, u, v, SHADOW_REACH)
    sky, ground, solid = (
        torch.stack([each.expand_as(depth) for each in values], -1)
        for values in (
            on_sky(stand, ray, turns),
            on_ground(slopes, period, stand, ray, depth, clearance),
            on_solid(solids[rows[:, None, None], cone].permute(3, 0, 1, 2), stand, ray, depth),
        )
    )
    is_ground = (cone < 0) & (depth < FAR)
    values = torch.where(is_ground[..., None], ground, torch.where(cone[..., None] < 0, sky, solid))
    return caster.masked_fill(~is_ground, -1), values[..., :-2], values[..., -2:]


@kernel
def _fill_rows(
    slopes: np.ndarray,
    period: float,
    across: np.ndarray,
    turns: np.ndarray,
    stands: np.ndarray,
    up: np.ndarray,
    solids: np.ndarray,
    casters: np.ndarray,
    axes: np.ndarray,
    depths: np.ndarray,
    cones: np.ndarray,
    nearest: np.ndarray,
    features: np.ndarray,
    places: np.ndarray,
) -> None:
    scratch = np.empty((3, len(across)))
    for row, line in np.ndindex(up.shape):
        slope, depth, cone = np.float64(up[row, line]), depths[row, line], cones[row, line]
        caster = nearest[row, line]
        shadows.clear_line(
            casters[row], axes[row], across, slope, depth, cone, SHADOW_REACH, scratch, caster
        )
        _fill_line(
            (slopes, period, across, turns),
            (stands[row], solids[row], slope),
            (depth, cone, scratch[0]),
            caster,
            features[row, line],
            places[row, line],
        )


@kernel
def _fill_line(
    shared: tuple,
    own: tuple,
    found: tuple,
    caster: np.ndarray,
    features: np.ndarray,
    place: np.ndarray,
) -> None:
    (slopes, period, across, turns), (stand, solids, slope) = shared, own
    depths, cones, clearances = found
    for at in range(len(across)):
        depth, ray = np.float64(depths[at]), (np.float64(across[at]), slope, 1.0)
        if cones[at] >= 0:
            values, caster[at] = on_solid(solids[cones[at]], stand, ray, depth), -1
        elif depth < FAR:
            values = on_ground(slopes, period, stand, ray, depth, clearances[at])
        else:
            values, caster[at] = on_sky(stand, ray, np.float64(turns[at])), -1
        features[at, 0], features[at, 1], features[at, 2], features[at, 3] = values[:4]
        features[at, 4], features[at, 5], features[at, 6], features[at, 7] = values[4:8]
        place[at, 0], place[at, 1] = values[8:]
