"""The follow camera's direction, which movement commands are relative to."""

from torch import Tensor

from marionette_env.state.geometry import bearing, wrap_angle
from marionette_env.worlds.world import OPPONENT, PLAYER

FOLLOW_RATE = 0.25  # share of the remaining angle closed per frame


def line_of_sight(roots: Tensor, headings: Tensor) -> Tensor:
    """The heading ``(rows,)`` from the player to the other body, or its own if it is alone."""
    if roots.shape[1] == 1:
        return headings[:, PLAYER]
    return bearing(roots[:, OPPONENT] - roots[:, PLAYER])


def follow(camera_yaw: Tensor, roots: Tensor, headings: Tensor) -> Tensor:
    """The camera's yaw one frame later."""
    lag = wrap_angle(line_of_sight(roots, headings) - camera_yaw)
    return wrap_angle(camera_yaw + FOLLOW_RATE * lag)
