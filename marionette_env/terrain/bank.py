"""A bank of height fields that all rows share."""

import math
from functools import cached_property

import torch
import torch.nn.functional as F
from torch import Tensor

from marionette_env.isolation import isolated


class TerrainBank:
    """Square height fields that repeat in x and z, so a body can never walk off one.

    ``heights`` is ``(terrains, cells, cells)`` in metres, indexed ``[terrain, z, x]``, with
    ``cell_size`` metres between samples and bilinear interpolation.
    """

    def __init__(self, heights: Tensor, cell_size: float) -> None:
        self.heights = heights.float()
        self.cell_size = cell_size
        count, cells, _ = heights.shape
        self.period = cells * cell_size

        # One square atlas lets a single grid_sample call serve rows on different terrains.
        side, tile = math.ceil(math.sqrt(count)), cells + 1
        tiles = F.pad(self.heights, (0, 1, 0, 1), mode="circular")
        tiles = F.pad(tiles, (0, 0, 0, 0, 0, side * side - count))
        atlas = tiles.view(side, side, tile, tile).transpose(1, 2)
        self._atlas = atlas.reshape(1, 1, side * tile, side * tile)
        texel = 2 / (side * tile - 1)
        index = torch.arange(count, device=heights.device)
        self._corners = torch.stack([index % side, index // side], -1) * (tile * texel) - 1
        self._per_metre = texel / cell_size
        half = torch.eye(2, device=heights.device) * (cell_size / 2)
        self._around = torch.cat([half, -half])

    @cached_property
    @isolated
    def slopes(self) -> Tensor:
        """Smooth gradients, along x and then z for each terrain: ``(2 * terrains, N, N)``, where N
        has two more cells, in which the field repeats."""
        heights, run = self.heights, 2 * self.cell_size
        slopes = [(heights.roll(-1, axis) - heights.roll(1, axis)) / run for axis in (2, 1)]
        return F.pad(torch.stack(slopes, 1).flatten(0, 1), (0, 2, 0, 2), mode="circular")

    def __len__(self) -> int:
        return len(self.heights)

    def height(self, terrain: Tensor, xz: Tensor) -> Tensor:
        """The ground's y ``(rows, points)`` at world ``xz`` ``(rows, points, 2)``."""
        grid = torch.add(self._corners[terrain, None], xz % self.period, alpha=self._per_metre)
        sampled = F.grid_sample(self._atlas, grid[None], padding_mode="border", align_corners=True)
        return sampled[0, 0]

    def gradient(self, terrain: Tensor, xz: Tensor) -> Tensor:
        """The uphill direction times the slope, ``(rows, points, 2)``, across one cell."""
        probes = xz[:, :, None] + self._around
        heights = self.height(terrain, probes.flatten(1, 2)).unflatten(1, (-1, 2, 2))
        return (heights[:, :, 0] - heights[:, :, 1]) / self.cell_size
