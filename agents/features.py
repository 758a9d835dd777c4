"""The policies' own layers: the inputs for states and for images, and the output for a Box."""

from collections.abc import Sequence
from itertools import chain, pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.distributions import SquashedDiagGaussianDistribution
from stable_baselines3.common.policies import ActorCriticPolicy
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

MIN_SCALE = 0.25  # keeps a rare flag from becoming a huge input
CLIP = 6.0
PATCH = 4  # pixels to a side
WHITENING_FLOOR = 0.01  # of the largest variance; fainter patterns are not raised further
CENTRING_RATE = 0.05  # per minibatch
LOG_DEVIATIONS = (-5.0, 0.5)  # of a squashed action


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
        self.scale.copy_(samples.std(0, correction=min(len(samples) - 1, 1)).clamp_min(MIN_SCALE))

    def forward(self, observations: Tensor) -> Tensor:
        picked = observations.index_select(1, self.columns)
        return ((picked - self.mean) / self.scale).clamp(-CLIP, CLIP)


class ScaledActionsPolicy(ActorCriticPolicy):
    """Its network gives -1 to 1 for ``centre - reach`` to ``centre + reach``, so that it learns
    alike in any units. Its actions are still in those of the env."""

    centre: Tensor
    reach: Tensor

    def __init__(self, *arguments: Any, **named: Any) -> None:
        super().__init__(*arguments, **named)
        self.register_buffer("centre", torch.zeros_like(self.log_std))
        self.register_buffer("reach", torch.ones_like(self.log_std))

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Any:
        mean = torch.addcmul(self.centre, self.action_net(latent_pi), self.reach)
        return self.action_dist.proba_distribution(mean, self.log_std + self.reach.log())


class NormalisedSiLU(nn.Module):
    def forward(self, values: Tensor) -> Tensor:
        return nn.functional.silu(nn.functional.layer_norm(values, values.shape[-1:]))


class SquashedPolicy(ActorCriticPolicy):
    """That of ``marionette learn``. As in SAC, a Box's actions go through a tanh, and their noise
    depends on the state."""

    value_mean: Tensor  # the critic's output is in standard units of these
    value_scale: Tensor

    def __init__(self, *arguments: Any, **named: Any) -> None:
        named["activation_fn"] = NormalisedSiLU
        super().__init__(*arguments, **named)
        self.register_buffer("value_mean", torch.zeros(()))
        self.register_buffer("value_scale", torch.ones(()))
        if isinstance(self.action_space, spaces.Box):
            size, self._squash_output = len(self.log_std), True
            self.action_dist = SquashedDiagGaussianDistribution(size)
            self.noise_net = nn.Linear(self.mlp_extractor.latent_dim_pi, size, bias=False)
            nn.init.zeros_(self.noise_net.weight)

    def log_deviations(self, latent: Tensor) -> Tensor:
        low, high = LOG_DEVIATIONS
        return low + (high - low) * (self.noise_net(latent) + self.log_std).sigmoid()

    def _get_action_dist_from_latent(self, latent_pi: Tensor) -> Any:
        if not self.squash_output:
            return super()._get_action_dist_from_latent(latent_pi)
        mean = self.action_net(latent_pi)
        return self.action_dist.proba_distribution(mean, self.log_deviations(latent_pi))


class ImageFeatures(BaseFeaturesExtractor):
    """A small CNN for stacked frames ``(rows, 3 * frames, size, size)`` with values 0 to 255.

    It learns from few steps because it is shown only what varies: patches are whitened, each band
    of patches loses its mean (sky, ground and the look's colours), and the features are centred.
    """

    whitening: Tensor
    centre: Tensor

    def __init__(
        self, observation_space: spaces.Box, channels: Sequence[int], features: int
    ) -> None:
        super().__init__(observation_space, features)
        planes, height, width = observation_space.shape
        self.register_buffer("whitening", torch.eye(planes * PATCH**2))
        self.patches = nn.Linear(planes * PATCH**2, channels[0])
        halvings = [(nn.Conv2d(a, b, 3, 2, 1), nn.ReLU(True)) for a, b in pairwise(channels)]
        self.halvings = nn.Sequential(*chain.from_iterable(halvings))
        size = self.halvings(torch.zeros(1, channels[0], height // PATCH, width // PATCH)).numel()
        self.register_buffer("centre", torch.zeros(size))
        self.head = nn.Sequential(nn.Linear(size, features), nn.LayerNorm(features), nn.ReLU())

    def calibrate(self, observations: np.ndarray) -> None:
        """Take the whitening from stacked frames ``(samples, planes, size, size)``."""
        frames = torch.from_numpy(observations).float()
        patches = frames.unfold(2, PATCH, PATCH).unfold(3, PATCH, PATCH)
        patches = (patches - patches.mean(3, keepdim=True)).permute(0, 2, 3, 1, 4, 5)
        patches = patches.reshape(-1, len(self.whitening))
        variances, axes = torch.linalg.eigh(patches.T @ patches / len(patches))
        gains = (variances + WHITENING_FLOOR * variances.max().clamp_min(1)).rsqrt()
        gains /= (variances * gains**2).mean().clamp_min(1e-6).sqrt()
        self.whitening.copy_(axes * gains @ axes.T)

    def forward(self, observations: Tensor) -> Tensor:
        # Both linear steps act on the weights or the output, which are far smaller than the input.
        kernels = (self.patches.weight @ self.whitening).unflatten(1, (-1, PATCH, PATCH))
        frames = observations.contiguous(memory_format=torch.channels_last)
        grid = nn.functional.conv2d(frames, kernels, stride=PATCH).permute(0, 2, 3, 1)
        grid = (grid - (grid.mean(2, keepdim=True) - self.patches.bias)).relu_()
        flat = self.halvings(grid.permute(0, 3, 1, 2)).permute(0, 2, 3, 1).flatten(1)
        if self.training:
            self.centre.lerp_(flat.detach().mean(0), CENTRING_RATE)
        return self.head(flat - self.centre)
