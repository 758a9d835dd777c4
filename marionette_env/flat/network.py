"""A flat world's networks: an ensemble for the next observation, and one each for the reward and
the termination."""

from collections.abc import Iterable
from itertools import pairwise
from typing import Annotated

import torch
from pydantic import Field
from torch import Tensor, nn

from marionette_env.checks import Record
from marionette_env.flat.source import Source, StoredDiscrete

LOG_DEVIATIONS = (-9.0, 1.0)
Width = Annotated[int, Field(ge=1, le=4096)]


class NetworkSizes(Record):
    members: Annotated[int, Field(ge=2, le=32)]  # MLPs in the ensemble
    width: Width  # of their hidden layers
    layers: Annotated[int, Field(ge=1, le=16)]  # hidden layers in each
    judge_width: Width  # of the networks for the reward and the termination


class Scaling(nn.Module):
    """Between a quantity and its standard units. A constant has the scale 0, and stays exact."""

    mean: Tensor
    scale: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))

    def calibrate(self, pieces: Iterable[Tensor]) -> None:
        """From all of ``pieces``, each ``(samples, size)``."""
        origin, count, sums = None, 0, torch.zeros(2, len(self.mean), dtype=torch.float64)
        for piece in filter(len, pieces):
            origin = piece[0].double() if origin is None else origin  # so that nothing cancels
            offsets, count = piece - origin, count + len(piece)
            sums += torch.stack([offsets.sum(0), offsets.square().sum(0)])
        if origin is not None:
            mean, square = sums / count
            self.mean.copy_(origin + mean)
            self.scale.copy_((square - mean.square()).relu().sqrt())

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / torch.where(self.scale > 0, self.scale, torch.inf)

    def restore(self, standard: Tensor) -> Tensor:
        return torch.addcmul(self.mean, standard, self.scale)


class FlatModel(nn.Module):
    observed_range: Tensor  # (2, size): the least and the greatest in the data
    usual_disagreement: Tensor  # the unit of ``uncertainty``
    reward_size: Tensor  # the mean absolute reward in the data
    least_reward: Tensor
    can_terminate: Tensor  # 0 if the data has no termination

    def __init__(self, sizes: NetworkSizes, source: Source) -> None:
        super().__init__()
        size, self.action = source.observation_size, source.action
        inputs, judging = size + source.action_size, [sizes.judge_width] * 2
        # Each gives the change of the observation, and the logarithm of its own error's size.
        hidden = [sizes.width] * sizes.layers
        self.members = nn.ModuleList(_mlp(inputs, hidden, 2 * size) for _ in range(sizes.members))
        self.reward_net, self.ending_net = _mlp(inputs + size, judging, 1), _mlp(inputs, judging, 1)
        self.observations, self.changes = Scaling(size), Scaling(size)
        self.actions, self.rewards = Scaling(source.action_size), Scaling(1)
        self.register_buffer("observed_range", torch.zeros(2, size))
        for name in ("usual_disagreement", "reward_size", "least_reward", "can_terminate"):
            self.register_buffer(name, torch.ones(()))

    def flat_actions(self, actions: Tensor) -> Tensor:
        if isinstance(self.action, StoredDiscrete):
            known = self.action.start + torch.arange(self.action.n, device=actions.device)
            return (actions[:, None] == known).float()
        return actions.reshape(len(actions), -1)

    def inputs(self, observations: Tensor, actions: Tensor) -> Tensor:
        standard = self.observations(observations), self.actions(self.flat_actions(actions))
        return torch.cat(standard, 1)

    def predict(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Each member's change and log deviation, ``(members, rows, size)``, in standard units."""
        changes, deviations = torch.stack([member(inputs) for member in self.members]).chunk(2, -1)
        return changes, deviations

    def next_observation(
        self, observations: Tensor, inputs: Tensor, noise: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """The members' mean, with ``noise`` in units of their error. Also the uncertainty."""
        changes, deviations = self.predict(inputs)
        change = changes.mean(0)
        uncertainty = self.disagreement(changes, change) / self.usual_disagreement
        if noise is not None:
            change = torch.addcmul(change, noise, deviations.mean(0).clamp(*LOG_DEVIATIONS).exp())
        return observations + self.changes.restore(change), uncertainty

    def disagreement(self, changes: Tensor, mean: Tensor) -> Tensor:
        """The members' root mean square distance ``(rows,)`` from their mean."""
        varies = self.changes.scale > 0
        return ((changes - mean).square().mean(0) * varies).mean(1).sqrt()

    def standard_reward(self, inputs: Tensor, changes: Tensor) -> Tensor:
        return self.reward_net(torch.cat([inputs, self.changes(changes)], 1))

    def reward(self, inputs: Tensor, changes: Tensor) -> Tensor:
        return self.rewards.restore(self.standard_reward(inputs, changes))[:, 0]

    def ending_logits(self, inputs: Tensor, following: Tensor) -> Tensor:
        """From the action and the observation that follows it."""
        actions = inputs[:, following.shape[1] :]
        return self.ending_net(torch.cat([self.observations(following), actions], 1))[:, 0]

    def terminates(self, inputs: Tensor, following: Tensor) -> Tensor:
        return self.ending_logits(inputs, following) * self.can_terminate > 0


def _mlp(inputs: int, hidden: list[int], outputs: int) -> nn.Sequential:
    layers = nn.Sequential()
    for index, (before, after) in enumerate(pairwise([inputs, *hidden])):
        layers.add_module(f"hidden{index}" if index else "first", nn.Linear(before, after))
        layers.add_module(f"activation{index}", nn.SiLU())
    layers.add_module("last", nn.Linear(hidden[-1], outputs))
    return layers
