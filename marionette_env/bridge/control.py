"""The control image: terrain, bones and props, depth-tested and unlit, on black.

Red is height relative to the camera, green says what a pixel shows, and blue falls with depth.
"""

from collections import defaultdict
from itertools import islice
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marionette_env.bridge.camera import FAR, Camera, follow_camera
from marionette_env.bridge.cones import pack_cones
from marionette_env.bridge.pixel_math import kernel, per_pixel, run_over_rows, saturate
from marionette_env.bridge.props import PropShapes
from marionette_env.bridge.raster import rasterise
from marionette_env.kernels.formulas import Value, where
from marionette_env.kernels.jit import runs_on
from marionette_env.state.bodies import Body
from marionette_env.state.props import Props
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

HEIGHT_RANGE = (-7.0, 4.0)  # metres above the camera that each band of red spans
TERRAIN_RED, SOLID_RED = (128, 255), (0, 51)
PROP_IDS, ATTACHMENT_IDS = range(10, 60, 10), range(60, 100)
OPPONENT_IDS, PLAYER_IDS = range(105, 195), range(195, 255)
TUBE_RADIUS = 0.17  # as a share of the body's girth, or of its footprint's radius

VARIANTS = 3  # of a tube
GUIDES = 5  # points that a painter may shape a tube by


class Tube(NamedTuple):
    ends: tuple[int, int]  # points of the skeleton
    radius: float
    body: int
    part: int  # the breakable part that it belongs to, or -1
    ids: tuple[int, int, int]  # as a rule, while enraged, and once its part is broken


class Bridge:
    def __init__(self, world: World) -> None:
        self.world, self.props = world, PropShapes(world)
        tubes = [tube for index in range(len(world.bodies)) for tube in _tubes(world, index)]
        self.ends, radii, self.body, self.part, self.ids = (
            torch.tensor([getattr(tube, name) for tube in tubes], device=world.device)
            for name in Tube._fields
        )
        self.radii = radii[:, None]
        self.guides = torch.tensor(_guides(tubes), device=world.device)

    def draw(
        self,
        state: WorldState,
        size: tuple[int, int],
        props: Props | None = None,
        use_kernel: bool = True,
        camera: Camera | None = None,
    ) -> Tensor:
        """uint8 ``(rows, height, width, 3)``, from ``camera`` or else the follow camera."""
        camera = camera or follow_camera(state, self.world)
        cones, ids = self.scene(state, camera, props)
        surface = rasterise(self.world.terrain, state.terrain, camera, cones, size, use_kernel)
        seen = (camera.ray_slopes(*size)[1], ids, surface.depth, surface.cone)
        if not (use_kernel and runs_on(state.device)):
            return _encode_in_torch(*seen)
        images = torch.empty(state.rows, *size, 3, dtype=torch.uint8)
        run_over_rows(_encode_rows, (), (*seen, images))
        return images

    def depth(self, state: WorldState, size: tuple[int, int], props: Props | None = None) -> Tensor:
        """Metres ``(rows, height, width)`` from the follow camera: what blue shows, unrounded."""
        camera = follow_camera(state, self.world)
        cones, _ = self.scene(state, camera, props)
        return rasterise(self.world.terrain, state.terrain, camera, cones, size).depth

    def variants(self, state: WorldState) -> Tensor:
        """For each tube ``(rows, tubes)``: 0 as a rule, 1 while enraged, and 2 once broken."""
        variants = state.ledger.enraged[:, self.body].long()
        if not self.world.moves.parts:
            return variants
        return variants.masked_fill(state.ledger.broken[:, self.part] & (self.part >= 0), 2)

    def scene(
        self, state: WorldState, camera: Camera, props: Props | None
    ) -> tuple[Tensor, Tensor]:
        """Cones ``(rows, K, 8)`` and their ids ``(rows, K)``."""
        points = camera.to_view(self.world.skeleton.world_points(state))
        cones = pack_cones(points[:, self.ends], self.radii)
        ids = self.ids.T.gather(0, self.variants(state))
        if props is None:
            return cones, ids
        pieces, names = self.props.place(props, state, camera)
        return torch.cat([cones, pieces], 1), torch.cat(
            [ids, PROP_IDS.start + PROP_IDS.step * names], 1
        )


@per_pixel
def _red_and_blue(depth: Value, slope: Value, solid: Value) -> tuple[Value, Value]:
    """Before rounding down."""
    level = saturate((depth * slope - HEIGHT_RANGE[0]) / (HEIGHT_RANGE[1] - HEIGHT_RANGE[0]))
    on_solid = SOLID_RED[0] + level * (SOLID_RED[1] - SOLID_RED[0])
    on_terrain = TERRAIN_RED[0] + level * (TERRAIN_RED[1] - TERRAIN_RED[0])
    return where(solid, on_solid, on_terrain) * (depth < FAR) + 0.5, 255.5 - depth * (255 / FAR)


def _encode_in_torch(up: Tensor, ids: Tensor, depth: Tensor, cone: Tensor) -> Tensor:
    red, blue = _red_and_blue(depth, up[..., None], cone >= 0)
    green = ids.gather(1, cone.flatten(1).long().clamp_min(0)).view(cone.shape) * (cone >= 0)
    return torch.stack([red, green, blue], -1).to(torch.uint8)


@kernel
def _encode_rows(
    up: np.ndarray, ids: np.ndarray, depth: np.ndarray, cone: np.ndarray, images: np.ndarray
) -> None:
    for row, line in np.ndindex(up.shape):
        for column in range(depth.shape[2]):
            index = cone[row, line, column]
            red, blue = _red_and_blue(depth[row, line, column], up[row, line], index >= 0)
            images[row, line, column, 0], images[row, line, column, 2] = red, blue
            images[row, line, column, 1] = ids[row, index] if index >= 0 else 0


def _guides(tubes: list[Tube]) -> list[list[int]]:
    """For each tube, the ``GUIDES`` points nearest to it along the skeleton, its own ends first."""
    linked: dict[int, list[int]] = defaultdict(list)
    for child, parent in (tube.ends for tube in tubes):
        linked[child].append(parent)
        linked[parent].append(child)
    guides = []
    for tube in tubes:
        points = list(tube.ends[::-1])
        for point in islice(points, GUIDES):
            points += [each for each in linked[point] if each not in points]
        guides.append((points * GUIDES)[:GUIDES])
    return guides


def _tubes(world: World, index: int) -> list[Tube]:
    """One per bone. Ids that the bones leave over mark broken parts first, and then rage."""
    body: Body = world.bodies[index]
    first = world.skeleton.point_slices[index].start
    radius = TUBE_RADIUS * (body.girth or body.footprint.radius)
    ids = PLAYER_IDS if index == len(world.bodies) - 1 else OPPONENT_IDS
    links = list(enumerate(body.parents))[1:]
    bones = [(joint, parent) for joint, parent in links if parent or body.root_in_body] or links
    parts = {
        body.joints.index(joint): number
        for number, (owner, part) in enumerate(world.moves.parts)
        for joint in part.joints
        if owner == index
    }
    spare = iter(ids[len(bones) :])
    broken = {joint: next(spare, ids[-1]) for joint in parts}
    tubes = []
    for number, (joint, parent) in enumerate(bones):
        usual = ids[number % len(ids)]
        variants = (usual, next(spare, usual), broken.get(joint, usual))
        tubes.append(
            Tube((first + joint, first + parent), radius, index, parts.get(joint, -1), variants)
        )
    for link, point in enumerate(range(first + len(body.joints), first + len(body.points) - 1)):
        same = ATTACHMENT_IDS[link % len(ATTACHMENT_IDS)]
        tubes.append(Tube((point, point + 1), radius, index, -1, (same, same, same)))
    return tubes
