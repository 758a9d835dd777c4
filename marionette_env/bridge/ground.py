"""From a point in view space to its place on the terrain.

A stand is where a row's camera is: the numbers at the offsets below.
"""

import math

import torch
from torch import Tensor

from marionette_env.bridge.camera import Camera
from marionette_env.bridge.pixel_math import per_pixel, sample
from marionette_env.kernels.formulas import Pair, Triple, Value, to_index

STAND_TERRAIN, STAND_POSITION = 0, 1
STAND_SIN, STAND_COS, STAND_TURNS = 4, 5, 6  # of the camera's yaw


def stand_of(terrain: Tensor, camera: Camera) -> Tensor:
    """``(rows, 7)``."""
    yaw = camera.yaw[:, None]
    return torch.cat([terrain[:, None], camera.position, yaw.sin(), yaw.cos(), yaw / math.tau], 1)


@per_pixel
def ground_at(slopes: Value, period: float, stand: Value, point: Triple) -> tuple[Triple, Pair]:
    """``point`` in the world, and the ground's gradient there along the view's x and z.

    ``slopes`` and ``period`` are the terrain bank's.
    """
    sin, cos, layer = stand[STAND_SIN], stand[STAND_COS], to_index(2 * stand[STAND_TERRAIN])
    x = stand[STAND_POSITION] + point[2] * sin - point[0] * cos
    z = stand[STAND_POSITION + 2] + point[2] * cos + point[0] * sin
    along_x = sample(slopes, layer, x / period, z / period)
    along_z = sample(slopes, layer + 1, x / period, z / period)
    rise = along_z * sin - along_x * cos, along_x * sin + along_z * cos
    return (x, stand[STAND_POSITION + 1] + point[1], z), rise
