"""What the engine and the measures know of a flat world's model."""

from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from marionette_env.flat.encoding import Encoder, Memory
from marionette_env.flat.layout import Layout
from marionette_env.state import noise

DIVERGED_BEYOND = 20.0  # times a column's range in the data


class Dice(NamedTuple):
    """The noise of one step."""

    seed: Tensor
    episode: Tensor
    frame: Tensor
    temperature: float
    keeps_gradients: bool = False  # see ``LearnedFlatEngine.imagine``
    inputs: Tensor | None = None  # (rows, inputs): those after the step; NaN where they are drawn

    def normal(self, count: int) -> Tensor:
        return noise.normal(*self[:3], noise.Purpose.POSE, count)

    def uniform(self, count: int, purpose: int) -> Tensor:
        return noise.uniform(*self[:3], purpose, count)


class Step(NamedTuple):
    """A step that is being taken."""

    observations: Tensor
    features: Tensor  # of all that is known before it, with the action
    memory: Memory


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


class Model(nn.Module, ABC):
    observed_range: Tensor  # (2, columns): the least and the greatest in the data
    usual_disagreement: Tensor  # the unit of ``uncertainty``
    reward_size: Tensor  # the mean absolute reward in the data
    least_reward: Tensor

    def __init__(self, layout: Layout) -> None:
        super().__init__()
        self.layout, self.encoder = layout, Encoder(layout)
        size = len(self.encoder.observed.owner)
        self.observations, self.changes = Scaling(size), Scaling(size)
        self.register_buffer("observed_range", torch.zeros(2, size))
        for name in ("usual_disagreement", "reward_size", "least_reward"):
            self.register_buffer(name, torch.ones(()))

    def sane_range(self) -> tuple[Tensor, Tensor]:
        """Outside it, an episode has diverged."""
        low, high = self.observed_range
        return low - DIVERGED_BEYOND * self.spans(), high + DIVERGED_BEYOND * self.spans()

    @abstractmethod
    def spans(self) -> Tensor:
        """The range of each column that counts as usual."""

    @abstractmethod
    def begin(self, observations: Tensor, actions: Tensor, memory: Memory) -> Step: ...

    @abstractmethod
    def next_observation(self, step: Step, dice: Dice) -> tuple[Tensor, Tensor]:
        """Also gives the uncertainty ``(rows,)``."""

    @abstractmethod
    def judge(
        self, step: Step, following: Tensor, terminated: Tensor, dice: Dice | None
    ) -> tuple[Tensor, Tensor]:
        """The reward, and ``terminated`` with the learned terminations, if there are ``dice``."""
