"""Casts one ray per pixel at the terrain and at a list of cones, exactly."""

from dataclasses import dataclass

import torch
from torch import Tensor

from marionette_env.bridge import raster_numba, raster_torch
from marionette_env.bridge.camera import Camera
from marionette_env.kernels import gpu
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
    """``cones`` is ``(rows, K, 8)`` and ``size`` (height, width). The kernels are Numba's for the
    CPU and Triton's for a GPU."""

    def trial() -> Tensor:
        first = Camera(camera.position[:1], camera.yaw[:1], camera.shift[:1])
        surface = rasterise(bank, terrain[:1], first, cones[:1], (32, 32))
        return torch.stack([surface.depth, surface.cone], -1)

    rays = camera.ray_slopes(*size)
    if use_kernel and gpu.is_sound("rasteriser", cones.device, trial):
        given = [bank.heights, terrain, camera.position, camera.yaw, camera.is_on, *rays, cones]
        return Surface(*cast_on_gpu(given, bank.cell_size))
    backend = raster_numba if use_kernel and runs_on(cones.device) else raster_torch
    return Surface(*backend.cast(bank, terrain, camera, cones, *rays))


# As an operator, it is one step to a tracer, and gives its shapes on meta tensors.
@torch.library.custom_op("marionette::cast", mutates_args=())
def cast_on_gpu(given: list[Tensor], cell_size: float) -> list[Tensor]:
    from marionette_env.bridge import raster_triton

    made = _blank_surface(given, cell_size)
    grid, arguments = raster_triton.arguments(given, cell_size, made)
    with torch.cuda.device_of(made[0]):
        raster_triton.kernel[grid](*arguments, num_warps=raster_triton.WARPS)
    return made


@cast_on_gpu.register_fake
def _blank_surface(given: list[Tensor], cell_size: float) -> list[Tensor]:
    *_, across, up, _ = given
    return [up.new_empty(*up.shape, len(across), dtype=kind) for kind in (torch.float, torch.int)]
