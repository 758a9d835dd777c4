"""A small CNN that reads fields of the state from a stack of frames.

A policy's zip carries this file's source, so it imports nothing of Marionette.
"""

from collections.abc import Mapping, Sequence
from itertools import accumulate, pairwise
from typing import Any

import torch
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3.common.torch_layers import BaseFeaturesExtractor
from torch import Tensor, nn

PATCH = 4  # pixels to a side
CHANGE_GAIN = 2.0  # of the difference between two frames, beside the newest frame itself
MIN_SCALE = 0.25  # so that a number that has hardly varied yet does not swamp the others
NUMBERS, FLAGS, CHOICE = "numbers", "flags", "choice"
NUMBERS_WEIGHT, FLAGS_WEIGHT, CHOICE_WEIGHT = 3.0, 1.0, 0.5
QUADRATIC_WITHIN = 0.2  # deviations of error; beyond that, a number's loss is linear
SURE = 3.0  # a policy's input for a probability of 1, about that of a standardised flag

Fields = Mapping[str, Sequence[Any]]  # by name: the kind, and how many values it has


class PerceptionNetwork(nn.Module):
    """Reads ``fields`` from uint8 or float frames ``(rows, planes, size, size)``, from 0 to 255.

    The planes are the colours of each frame, oldest first. ``channels`` are those of the 4x4
    patches, and then of each halving.
    """

    mean: Tensor
    scale: Tensor
    is_number: Tensor
    is_flag: Tensor

    def __init__(
        self, shape: Sequence[int], fields: Fields, channels: Sequence[int], width: int
    ) -> None:
        super().__init__()
        self.fields = {name: (kind, size) for name, (kind, size) in fields.items()}
        ends = pairwise([0, *accumulate(size for _, size in self.fields.values())])
        self.places = {name: slice(*span) for name, span in zip(fields, ends, strict=True)}
        kinds = [kind for kind, size in self.fields.values() for _ in range(size)]
        self.choices = [self.places[name] for name in fields if fields[name][0] == CHOICE]
        self.register_buffer("is_number", torch.tensor([k == NUMBERS for k in kinds]), False)
        self.register_buffer("is_flag", torch.tensor([k == FLAGS for k in kinds]), False)
        self.register_buffer("mean", torch.zeros(len(kinds)))
        self.register_buffer("scale", torch.ones(len(kinds)))

        # Plain parameters, which SB3's orthogonal initialisation leaves alone.
        self.patches = nn.Parameter(0.05 * torch.randn(channels[0], shape[0], PATCH, PATCH))
        self.outputs = nn.Parameter(0.01 * torch.randn(len(kinds), width))
        self.bias = nn.Parameter(torch.zeros(len(kinds)))
        layers: list[nn.Module] = [nn.BatchNorm2d(channels[0]), nn.ReLU(True)]
        for before, after in pairwise(channels):
            for inputs, stride in ((before, 2), (after, 1)):
                layers += [nn.Conv2d(inputs, after, 3, stride, 1, bias=False)]
                layers += [nn.BatchNorm2d(after), nn.ReLU(True)]
        self.layers = nn.Sequential(*layers)
        height, across = (-(-(side // PATCH) // 2 ** (len(channels) - 1)) for side in shape[1:])
        self.head = nn.Sequential(
            nn.Linear(channels[-1] * height * across, width, bias=False),
            nn.BatchNorm1d(width),
            nn.ReLU(True),
        )

    @property
    def has_learned(self) -> bool:
        return bool(self.head[1].num_batches_tracked)

    def calibrate(self, labels: Tensor) -> None:
        """Take the numbers' means and deviations from ``labels`` ``(samples, values)``."""
        self.mean.copy_(labels.mean(0) * self.is_number)
        self.scale.copy_(labels.std(0, correction=0).clamp_min(MIN_SCALE).where(self.is_number, 1))

    def forward(self, frames: Tensor) -> Tensor:
        """``(rows, values)``: standardised numbers, and the logits of flags and choices."""
        # The weights are those of the newest frame, and of each change from a frame to the next.
        *of_changes, of_newest = self.patches.split(3, 1)
        gained = [0 * of_newest, *(CHANGE_GAIN * each for each in of_changes), -of_newest]
        kernels = torch.cat([after - before for after, before in pairwise(gained)], 1)
        kind = frames.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else kernels.dtype
        grid = F.conv2d(frames.to(dtype, copy=True).sub_(128), kernels, stride=PATCH)
        grid = self.layers(grid.contiguous(memory_format=torch.channels_last))
        hidden = self.head(grid.permute(0, 2, 3, 1).flatten(1))
        with torch.autocast(kind, enabled=False):
            return F.linear(hidden.to(self.outputs.dtype), self.outputs, self.bias)

    def loss(self, outputs: Tensor, labels: Tensor) -> Tensor:
        """``labels`` are ``(rows, values)``, in the fields' own units."""
        targets = (labels - self.mean) / self.scale
        errors = F.smooth_l1_loss(outputs, targets, reduction="none", beta=QUADRATIC_WITHIN)
        surprises = F.binary_cross_entropy_with_logits(
            outputs, labels * self.is_flag, reduction="none"
        )
        loss = NUMBERS_WEIGHT * _mean_where(errors, self.is_number)
        loss = loss + FLAGS_WEIGHT * _mean_where(surprises, self.is_flag)
        for at in self.choices:
            loss = loss + CHOICE_WEIGHT * F.cross_entropy(outputs[:, at], labels[:, at])
        return loss

    def standardised(self, outputs: Tensor) -> Tensor:
        """The outputs with probabilities in place of logits."""
        parts = []
        for name, (kind, _) in self.fields.items():
            own = outputs[:, self.places[name]]
            parts.append(
                own if kind == NUMBERS else own.sigmoid() if kind == FLAGS else own.softmax(1)
            )
        return torch.cat(parts, 1)


def _mean_where(values: Tensor, columns: Tensor) -> Tensor:
    return (values.mean(0) * columns).sum() / columns.sum().clamp_min(1)


class PerceptionFeatures(BaseFeaturesExtractor):
    """Gives an SB3 policy what a ``PerceptionNetwork`` reads. The policy's own loss does not train
    that network: ``LabelLoss`` does."""

    is_learning = False  # whether a ``LabelLoss`` has taken it on

    def __init__(
        self, observation_space: spaces.Box, fields: Fields, channels: Sequence[int], width: int
    ) -> None:
        super().__init__(observation_space, sum(size for _, size in fields.values()))
        self.perception = PerceptionNetwork(observation_space.shape, fields, channels, width).eval()

    def train(self, mode: bool = True) -> "PerceptionFeatures":
        """Its batch norms stay as they are, so that an update sees what the rollout saw."""
        if mode and not (self.is_learning or self.perception.has_learned):
            raise ValueError(
                "Nothing trains this policy's encoder. Give its LabelLoss to learn(), as callback=."
            )
        return self

    def forward(self, observations: Tensor) -> Tensor:
        """From frames. What it has already given for some passes through."""
        if observations.dim() == 2:
            return observations
        with torch.no_grad():
            return self.of_outputs(self.perception(observations))

    def of_outputs(self, outputs: Tensor) -> Tensor:
        values = self.perception.standardised(outputs)
        return values.where(self.perception.is_number, SURE * values)
