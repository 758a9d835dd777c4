"""Makes an episode's frames from world positions."""

import numpy as np
import torch
from torch import Tensor

from marionette_env.bridge import camera
from marionette_env.state.geometry import rotate, wrap_angle
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World


def frames_from_points(
    points: list[Tensor], headings: Tensor, terrain: int, world: World
) -> WorldState:
    """From each body's ``points`` ``(frames, points, 3)``, root first, and ``headings``
    ``(frames, bodies)``. The ledger is a fresh one."""
    poses = [
        rotate(torch.cat([_changes(own[:, :1]), own[:, 1:] - own[:, :1]], 1), -heading[:, None])
        for own, heading in zip(points, headings.T, strict=True)
    ]
    roots, zero = torch.stack([own[:, 0] for own in points], 1), torch.zeros(len(headings)).long()
    return WorldState(
        pose=torch.cat(poses, 1),
        headings=wrap_angle(headings),
        turns=wrap_angle(_changes(headings)),
        roots=roots,
        repair=torch.zeros_like(roots),
        terrain=zero + terrain,
        look=zero,
        camera_yaw=_camera_yaws(camera.line_of_sight(roots, headings)),
        seed=zero,
        episode=zero,
        frame=torch.arange(len(zero)),
        ended=zero.bool(),
        ledger=world.moves.fresh_ledger(len(zero)),
    )


def _changes(values: Tensor) -> Tensor:
    """From frame to frame. The first frame has none, as a start has."""
    return values.diff(dim=0, prepend=values[:1])


def _camera_yaws(sights: Tensor) -> Tensor:
    """``camera.follow`` over a whole episode, in plain numbers, which is far quicker."""
    yaws = sights.tolist()
    for frame in range(1, len(yaws)):
        lag = (yaws[frame] - yaws[frame - 1] + np.pi) % (2 * np.pi) - np.pi
        yaws[frame] = yaws[frame - 1] + camera.FOLLOW_RATE * lag
    return wrap_angle(torch.tensor(yaws, dtype=torch.float64)).float()
