"""The follow camera. Its direction is what movement commands are relative to."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from marionette_env.state.geometry import bearing, horizontal, rotate, with_height, wrap_angle
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import OPPONENT, PLAYER, World

FOLLOW_RATE = 0.25  # share of the remaining angle closed per frame
BEHIND, ABOVE, BESIDE = 6.0, 2.4, 1.3  # metres from the player; beside it, so that it hides less
GROUND_CLEARANCE = 1.2  # metres
HALF_VIEW = math.tan(math.radians(46) / 2)  # vertical
NEAR, FAR = 0.2, 48.0  # metres of depth
TOE_IN = math.atan2(BESIDE, BEHIND + 4.0)  # aims at a point 4 m ahead of the player
FEET_AT = 0.8  # how far down from the image's middle to its edge the player's feet appear


@dataclass
class Camera:
    """A pinhole camera that stays level, and looks up or down by shifting its image instead.

    So each column of pixels lies in one vertical plane, which makes terrain quick to draw exactly.
    View space has x to the right, y up and z along ``yaw``. Depth is z.
    """

    position: Tensor  # (rows, 3)
    yaw: Tensor  # (rows,)
    shift: Tensor  # (rows,): the slope y / z of the ray through the image's middle
    is_on: Tensor = None  # type: ignore[assignment]  # bool (rows,): kernels may skip the others

    def __post_init__(self) -> None:
        if self.is_on is None:
            self.is_on = torch.ones_like(self.yaw, dtype=torch.bool)

    def to_view(self, points: Tensor) -> Tensor:
        """World ``(rows, K, 3)`` in view space."""
        left, up, ahead = rotate(points - self.position[:, None], -self.yaw[:, None]).unbind(-1)
        return torch.stack([-left, up, ahead], -1)

    def ray_slopes(self, height: int, width: int) -> tuple[Tensor, Tensor]:
        """Through the pixels' centres: x / z by column ``(width,)``, y / z ``(rows, height)``."""
        across, down = (
            (torch.arange(count, device=self.yaw.device) + (1 - count) / 2)
            * (2 * HALF_VIEW / height)
            for count in (width, height)
        )
        return across, self.shift[:, None] - down


def follow_camera(state: WorldState, world: World) -> Camera:
    """Behind the player's shoulder, and raised where a hill would swallow it or hide the player."""
    root = state.roots[:, PLAYER]
    if world.bodies[PLAYER].root_in_body:
        place = horizontal(root)
        root = with_height(place, world.terrain.height(state.terrain, place[:, None])[:, 0])
    left, ahead = (torch.full_like(state.camera_yaw, -distance) for distance in (BESIDE, BEHIND))
    arm = rotate(torch.stack([left, ahead], -1), state.camera_yaw)
    xz = horizontal(root) + arm
    under, halfway = world.terrain.height(state.terrain, torch.stack([xz, xz - arm / 2], 1)).T
    over_the_hill = 2 * halfway - root[:, 1] + GROUND_CLEARANCE / 2
    y = torch.maximum(root[:, 1] + ABOVE, torch.maximum(under + GROUND_CLEARANCE, over_the_hill))
    shift = (root[:, 1] - y) / BEHIND + FEET_AT * HALF_VIEW
    return Camera(with_height(xz, y), state.camera_yaw + TOE_IN, shift)


def line_of_sight(roots: Tensor, headings: Tensor) -> Tensor:
    """The heading ``(rows,)`` from the player to the other body, or its own if it is alone."""
    if roots.shape[1] == 1:
        return headings[:, PLAYER]
    return bearing(roots[:, OPPONENT] - roots[:, PLAYER])


def follow(camera_yaw: Tensor, roots: Tensor, headings: Tensor) -> Tensor:
    """``WorldState.camera_yaw`` one frame later."""
    lag = wrap_angle(line_of_sight(roots, headings) - camera_yaw)
    return wrap_angle(camera_yaw.add(lag, alpha=FOLLOW_RATE))
