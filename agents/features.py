"""The PPO policy's input layer."""

from collections.abc import Sequence

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor

MIN_SCALE = 0.25  # keeps a rare flag from becoming a huge input
CLIP = 6.0


class StandardisedFields(BaseFeaturesExtractor):
    """Picks ``columns`` of the observation and standardises them.

    The statistics are buffers of the policy, so there is no ``VecNormalize`` pickle to keep.
    """

    columns: Tensor
    mean: Tensor
    scale: Tensor

    def __init__(self, observation_space: spaces.Box, columns: Sequence[int]) -> None:
        super().__init__(observation_space, len(columns))
        self.register_buffer("columns", torch.tensor(columns))
        self.register_buffer("mean", torch.zeros(len(columns)))
        self.register_buffer("scale", torch.ones(len(columns)))

    def calibrate(self, observations: np.ndarray) -> None:
        """Take the statistics from ``observations`` ``(samples, size)``."""
        samples = torch.from_numpy(observations)[:, self.columns]
        self.mean.copy_(samples.mean(0))
        self.scale.copy_(samples.std(0).clamp_min(MIN_SCALE))

    def forward(self, observations: Tensor) -> Tensor:
        picked = observations.index_select(1, self.columns)
        return ((picked - self.mean) / self.scale).clamp(-CLIP, CLIP)
