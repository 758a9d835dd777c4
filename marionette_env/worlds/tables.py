"""A world's constants, as kernels take them."""

import numpy as np
from torch import Tensor

from marionette_env.kernels.structs import Struct
from marionette_env.worlds.world import World


def tabulate(world: World) -> Struct:
    """``moves`` is the ``MoveTable``: index it by an entry, or for its vitals by a body."""
    skeleton, moves = world.skeleton, world.moves
    return Struct(
        moves={name: each for name, each in vars(moves).items() if isinstance(each, Tensor)},
        rigs={
            "first_entry": moves.first_entry,
            "first_point": skeleton.root_points,
            "last_joint": np.array([skeleton.groups[body.name].stop for body in world.bodies]),
            "last_point": np.array([points.stop for points in skeleton.point_slices]),
        },
        body_count=len(world.bodies),
        look_count=len(world.manifest.looks),
        temperament_count=len(world.manifest.temperaments),
        action_count=len(world.commands),
        heights=np.pad(world.terrain.heights.numpy(), ((0, 0), (0, 1), (0, 1)), "wrap"),
        cell_size=np.float32(world.terrain.cell_size),
    )
