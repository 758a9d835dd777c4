"""Casts one ray per pixel at the terrain and at a list of cones, exactly."""

from dataclasses import dataclass

from torch import Tensor

from marionette_env.bridge import raster_numba, raster_torch
from marionette_env.bridge.camera import Camera
from marionette_env.kernels.jit import runs_on
from marionette_env.terrain.bank import TerrainBank


@dataclass
class Surface:
    """What each pixel sees, ``(rows, height, width)``."""

    depth: Tensor  # FAR for the sky
    cone: Tensor  # int32: the index of the cone, or -1 for terrain and sky


def rasterise(
    bank: TerrainBank,
    terrain: Tensor,
    camera: Camera,
    cones: Tensor,
    size: tuple[int, int],
    use_kernel: bool = True,
) -> Surface:
    """``cones`` is ``(rows, K, 8)`` and ``size`` (height, width). The kernel is for the CPU."""
    backend = raster_numba if use_kernel and runs_on(cones.device) else raster_torch
    return Surface(*backend.cast(bank, terrain, camera, cones, *camera.ray_slopes(*size)))
