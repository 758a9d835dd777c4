"""Seeded hills with a few steep ledges."""

import numpy as np
import torch
from torch import Tensor

CELLS = 128
CELL_SIZE = 0.5
PERIOD = CELLS * CELL_SIZE
LEDGES = 5
LEDGE_WIDTH = 0.9  # metres from foot to lip


def generate_hills(seed: int, count: int) -> Tensor:
    """``(count, CELLS, CELLS)`` heights in metres that tile without a seam, as stored: float16."""
    fields = [_field(np.random.default_rng([seed, index])) for index in range(count)]
    return torch.from_numpy(np.stack(fields)).half()


def _field(rng: np.random.Generator) -> np.ndarray:
    z, x = np.mgrid[:CELLS, :CELLS] * CELL_SIZE
    heights = np.zeros_like(x)
    for _ in range(14):
        waves = rng.integers(-5, 6, size=2)  # whole waves per period, so the field tiles
        amplitude = rng.uniform(0.3, 1.0) / max(np.hypot(*waves), 1.0)
        angle = 2 * np.pi * (waves[0] * x + waves[1] * z) / PERIOD
        heights += amplitude * np.sin(angle + rng.uniform(0, 2 * np.pi))
    for _ in range(LEDGES):
        heights += _ledge(rng, x, z)
    return heights - heights.mean()


def _ledge(rng: np.random.Generator, x: np.ndarray, z: np.ndarray) -> np.ndarray:
    """A mound cut off on one side: a cliff in front, and gentle ways up from behind."""
    dx, dz = ((axis - rng.uniform(0, PERIOD) + PERIOD / 2) % PERIOD - PERIOD / 2 for axis in (x, z))
    angle = rng.uniform(0, 2 * np.pi)
    across, along = dx * np.cos(angle) + dz * np.sin(angle), dz * np.cos(angle) - dx * np.sin(angle)
    mound = np.exp(-((across / 5.5) ** 2) - (along / rng.uniform(4.0, 5.5)) ** 2)
    return rng.uniform(1.6, 2.2) * mound * np.clip(across / LEDGE_WIDTH + 0.5, 0, 1)
