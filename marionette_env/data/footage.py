"""Puts recorded states under the camera that their imported pictures were taken with."""

from dataclasses import replace

from torch import Tensor

from marionette_env.bridge.camera import Camera, follow_camera
from marionette_env.state.geometry import horizontal, with_height
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World


def as_filmed(
    state: WorldState, footage: dict[str, Tensor], world: World
) -> tuple[WorldState, Camera]:
    """``footage`` is an episode's, with the rows of ``state``. It may be empty."""
    if "camera" not in footage:
        return state, follow_camera(state, world)
    roots = with_height(horizontal(state.roots), state.roots[..., 1] + footage["lift"])
    position, yaw, shift = footage["camera"].split([3, 1, 1], 1)
    return replace(state, roots=roots), Camera(position, yaw[:, 0], shift[:, 0])
