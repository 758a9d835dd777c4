"""The networks that predict continuous variables, discrete ones, and one number."""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import Annotated, Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from marionette_env.checks import Record
from marionette_env.flat.encoding import WithConstants
from marionette_env.flat.layout import Variable
from marionette_env.precision import has_fast_bfloat16, in_bfloat16, processor_has
from marionette_env.state.noise import pick, tempered

LINEAR_FEATURES = 1024  # the most that a linear fit reads; they are the first
MOST_STAGES = 8  # in which discrete variables are drawn, each given the ones before
# The mixture begins with two components around the prediction, and two rare ones for jumps.
FIRST_LOGITS, FIRST_LOG_DEVIATIONS = (0.0, 0.0, -4.0, -4.0), (-2.0, -0.5, 0.0, 0.0)
FIRST_JUMPS, JUMP_GAIN = (-1.5, 1.5), 3.0
MOST_OFFSET = 2.0  # deviations
LOG_DEVIATIONS = (-8.0, 4.0)
LOGIT_GAIN = 4.0  # so that a sharp threshold is learned in few steps
ONEDNN_ROWS = 128  # from which it is worth its overhead
HAS_ONEDNN = hasattr(torch.ops.mkldnn, "_linear_pointwise")

Width = Annotated[int, Field(ge=1, le=4096)]


class NetworkSizes(Record):
    members: Annotated[int, Field(ge=2, le=32)]  # MLPs in the ensemble
    width: Width  # of their hidden layers
    layers: Annotated[int, Field(ge=1, le=16)]  # hidden layers in each
    judge_width: Width  # of the networks for the noise, the reward and the termination


def mlp(inputs: int, hidden: list[int], outputs: int, first_gain: float = 0.1) -> nn.Sequential:
    """Its outputs begin small, since they correct a simpler guess."""
    layers = nn.Sequential()
    for index, (before, after) in enumerate(pairwise([inputs, *hidden])):
        layers.add_module(f"hidden{index}" if index else "first", nn.Linear(before, after))
        layers.add_module(f"activation{index}", nn.SiLU())
    last = nn.Linear([inputs, *hidden][-1], outputs)
    for weights in last.parameters():
        weights.data.mul_(first_gain)
    layers.add_module("last", last)
    return layers


class LinearFit(nn.Module):
    """A ridge regression, which a network then corrects. It needs little data."""

    weight: Tensor
    bias: Tensor
    error: Tensor  # of each output, and so the unit of a correction

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.register_buffer("weight", torch.zeros(min(inputs, LINEAR_FEATURES), outputs))
        self.register_buffer("bias", torch.zeros(outputs))
        self.register_buffer("error", torch.ones(outputs))

    def forward(self, features: Tensor) -> Tensor:
        return torch.addmm(self.bias, features[:, :LINEAR_FEATURES], self.weight)


class Regression(nn.Module):
    """The mean of one number."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.linear, self.net = LinearFit(inputs, 1), mlp(inputs, [width] * 2, 1)

    def forward(self, features: Tensor) -> Tensor:
        return torch.addcmul(self.linear(features), self.net(features), self.linear.error)[:, 0]


class Chance(nn.Module):
    """The logit of one event."""

    usual: Tensor  # that of its rate in the data
    sharpness: Tensor

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__()
        self.net = mlp(inputs, [width] * 2, 1)
        self.register_buffer("usual", torch.zeros(()))
        self.register_buffer("sharpness", torch.ones(()))

    def forward(self, features: Tensor) -> Tensor:
        return self.sharpness * (self.usual + LOGIT_GAIN * self.net(features)[:, 0])


class Centres(nn.Module):
    """An ensemble for the usual change of continuous variables, in their standard units."""

    def __init__(self, inputs: int, outputs: int, sizes: NetworkSizes) -> None:
        super().__init__()
        self.linear, hidden = LinearFit(inputs, outputs), [sizes.width] * sizes.layers
        self.members = nn.ModuleList(mlp(inputs, hidden, outputs) for _ in range(sizes.members))

    def forward(self, features: Tensor) -> Tensor:
        """``(members, rows, variables)``"""
        corrections = _outputs(self.members, features)
        return torch.addcmul(self.linear(features), corrections, self.linear.error)

    def one_each(self, features: Tensor) -> Tensor:
        """``(1, rows, variables)``: the members share the rows out equally. For a fitted model."""
        hidden = features.view(len(self.members), -1, features.shape[1])
        for at, (weight, bias) in enumerate(self._stacked):
            hidden = torch.baddbmm(bias, (F.silu(hidden) if at else hidden).to(bias.dtype), weight)
        return torch.addcmul(self.linear(features), hidden.flatten(0, 1), self.linear.error)[None]

    @cached_property
    def _stacked(self) -> list[tuple[Tensor, Tensor]]:
        """Each layer's weights and biases, in the precision that they were trained in."""
        members: Any = self.members
        layers = [each for each in zip(*members, strict=True) if isinstance(each[0], nn.Linear)]
        found = []
        for at, own in enumerate(layers):
            is_short = 0 < at < len(layers) - 1 and has_fast_bfloat16(self.linear.error.device)
            dtype = torch.bfloat16 if is_short else torch.float32
            weight = torch.stack([each.weight.T for each in own])
            found.append((weight.to(dtype), torch.stack([x.bias[None] for x in own]).to(dtype)))
        return found


class Mixture(NamedTuple):
    """Of normal distributions. Each is ``(components, rows, variables)``."""

    logits: Tensor
    means: Tensor
    deviations: Tensor

    def log_density(self, values: Tensor) -> Tensor:
        """Up to a constant."""
        own = ((values - self.means) / self.deviations).square() / -2 - self.deviations.log()
        return (self.logits.log_softmax(0) + own).logsumexp(0)


class Noise(nn.Module):
    """How the true change lies around the ensemble's. Fitted by its likelihood, it has the data's
    mean, even where the ensemble passes over rare jumps."""

    stretch: Tensor  # of each variable's deviations, from held-out steps
    reach: Tensor  # the ensemble's greatest error in the data, with a margin
    # Cholesky factors: of the correlation of the errors' sizes, since a jolt or a jump is seldom in
    # one variable alone, and of that of the errors themselves.
    size_correlation: Tensor
    correlation: Tensor

    def __init__(self, inputs: int, outputs: int, width: int) -> None:
        super().__init__()
        self.net = mlp(inputs + outputs, [width] * 2, 3 * len(FIRST_LOGITS) * outputs)
        first = [FIRST_LOGITS, (0, 0, *(x / JUMP_GAIN for x in FIRST_JUMPS)), FIRST_LOG_DEVIATIONS]
        self.net.get_parameter("last.bias").data.copy_(
            torch.tensor(first).flatten().repeat_interleave(outputs)
        )
        self.register_buffer("stretch", torch.ones(outputs))
        self.register_buffer("reach", torch.full((outputs,), 1e6))
        for name in ("size_correlation", "correlation"):
            self.register_buffer(name, torch.eye(outputs))

    def forward(self, features: Tensor, centre: Tensor, unit: Tensor) -> Mixture:
        """``unit`` is the size of a linear fit's errors."""
        outputs = self.net(torch.cat([features, centre], 1)).view(len(centre), 3, -1, len(unit))
        logits, offsets, deviations = outputs.permute(1, 2, 0, 3).contiguous()
        near, far = deviations.clamp(*LOG_DEVIATIONS).exp().chunk(2)
        near = near * unit
        # An offset in units of its own deviation cannot blur an exact prediction.
        shifts = MOST_OFFSET * (offsets[:2] / MOST_OFFSET).tanh()
        means = [torch.addcmul(centre, shifts, near.detach()), JUMP_GAIN * offsets[2:]]
        return Mixture(logits, torch.cat(means), torch.cat([near * self.stretch, far]))

    def draw(
        self, mixture: Mixture, centre: Tensor, least_chance: Tensor, draws: Tensor | None
    ) -> tuple[Tensor, Tensor | None]:
        """The mean, and a sample. ``draws`` is normal, ``(rows, 2, size)``."""
        # Where a component has almost no chance, nothing has held it to the data.
        low, high = centre - self.reach, centre + self.reach
        chances = without_specks(mixture.logits.softmax(0), least_chance)
        sums, means = chances.cumsum(0), mixture.means.clamp(low, high)
        mean = (chances * means).sum(0) / sums[-1]
        if draws is None:
            return mean, None
        uniform = torch.special.ndtr(draws[:, 0] @ self.size_correlation.T).clamp(max=1 - 1e-6)
        chosen = (sums[:-1] <= uniform * sums[-1]).sum(0, keepdim=True)
        own, deviation = (each.gather(0, chosen)[0] for each in (means, mixture.deviations))
        return mean, torch.addcmul(own, deviation, draws[:, 1] @ self.correlation.T).clamp(
            low, high
        )


class _Stage(WithConstants):
    """Discrete variables that are drawn side by side. A level's logit is the sum of one for the
    level and one for the step to it, so that both "go to 0" and "go up by 1" are easy to learn."""

    sharpness: Tensor  # of each variable's logits, from held-out steps

    def __init__(self, variables: Sequence[Variable], sizes: NetworkSizes) -> None:
        super().__init__()
        self.count, self.most = len(variables), max(len(each.levels) for each in variables)
        padded = np.full((self.count, self.most), np.inf)
        for row, each in zip(padded, variables, strict=True):
            row[: len(each.levels)] = each.levels
        self.levels = self.constant("levels", padded.tolist())
        self.edges = self.constant("edges", ((padded[:, 1:] + padded[:, :-1]) / 2).tolist())
        self.closed = self.constant("closed", np.where(np.isinf(padded), -1e9, 0).tolist())
        self.places = self.indices("places", range(self.most))
        self.starts = self.indices("starts", range(0, 3 * self.most * self.count, 3 * self.most))
        outputs = 3 * self.most * self.count
        self.weight = nn.Parameter(0.01 * torch.randn(sizes.members, sizes.width, outputs))
        self.bias = nn.Parameter(torch.zeros(sizes.members, 1, outputs))
        self.told = nn.Parameter(0.3 * torch.randn(outputs, sizes.members * sizes.width))
        self.register_buffer("sharpness", torch.ones(self.count, 1))

    def place_of(self, values: Tensor) -> Tensor:
        """The nearest level's index."""
        return (values[..., None] > self.edges).sum(-1)

    def logits(self, hidden: Tensor, places: Tensor) -> Tensor:
        """``(members, rows, variables, levels)``"""
        outputs = torch.baddbmm(self.bias, F.silu(hidden), self.weight).unflatten(
            2, (self.count, -1)
        )
        steps = (self.places - places[..., None] + 2 * self.most).expand(len(hidden), -1, -1, -1)
        logits = outputs[..., : self.most] + outputs.gather(3, steps)
        return torch.addcmul(self.closed, logits, LOGIT_GAIN * self.sharpness)

    def informed(self, hidden: Tensor, places: Tensor, following: Tensor) -> Tensor:
        """``hidden``, for a later stage."""
        rows = torch.cat([following, following - places + 2 * self.most], 1) + self.starts.repeat(2)
        told = F.embedding(rows, self.told).sum(1).view(len(rows), len(hidden), -1)
        return hidden + told.transpose(0, 1)


class Choices(nn.Module):
    """An ensemble for the next level of discrete variables."""

    def __init__(self, inputs: int, variables: Sequence[Variable], sizes: NetworkSizes) -> None:
        super().__init__()
        hidden = [sizes.width] * max(sizes.layers - 1, 1)
        self.members = nn.ModuleList(
            mlp(inputs, hidden[:-1], sizes.width, 1.0) for _ in range(sizes.members)
        )
        groups = np.array_split(np.arange(len(variables)), min(len(variables), MOST_STAGES))
        self.stages = nn.ModuleList(_Stage([variables[at] for at in own], sizes) for own in groups)
        self.counts = [len(own) for own in groups]

    def scored(
        self, features: Tensor, values: Tensor, following: Tensor
    ) -> list[tuple[Tensor, Tensor]]:
        """For each stage: its logits, given the true earlier stages, and the true places."""
        hidden, found = _outputs(self.members, features), []
        for stage, own, after in self._by_stage(values, following):
            places, true = stage.place_of(own), stage.place_of(after)
            found.append((stage.logits(hidden, places), true))
            if stage is not self.stages[-1]:
                hidden = stage.informed(hidden, places, true)
        return found

    def draw(
        self, features: Tensor, values: Tensor, draws: Tensor, temperature: float, least: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The next values, and the members' variance about their chances, each like ``values``."""
        hidden, drawn, variances = _outputs(self.members, features), [], []
        for stage, own, uniform in self._by_stage(values, draws):
            logits = stage.logits(hidden, places := stage.place_of(own))
            chances = tempered(logits.mean(0), temperature)
            following = pick(without_specks(chances, least), uniform)
            drawn.append(stage.levels.T.gather(0, following))
            variances.append(variance(logits.softmax(-1)).sum(-1))
            if stage is not self.stages[-1]:
                hidden = stage.informed(hidden, places, following)
        return torch.cat(drawn, 1), torch.cat(variances, 1)

    def _by_stage(self, *tables: Tensor) -> zip:
        return zip(self.stages, *(each.split(self.counts, 1) for each in tables), strict=True)


def _outputs(members: Any, features: Tensor) -> Tensor:
    """``(members, rows, outputs)``. In training, the middle layers take half the time in bfloat16.
    The first and the last need their precision."""
    is_large = (
        features.is_cpu and len(features) >= ONEDNN_ROWS and not torch.compiler.is_compiling()
    )
    if is_large and not torch.is_grad_enabled() and processor_has("avx512f") and HAS_ONEDNN:
        return torch.stack([_in_onednn(member, features) for member in members])
    if not (torch.is_grad_enabled() and has_fast_bfloat16(features.device)):
        return torch.stack([member(features) for member in members])
    outputs = []
    for *layers, last in members:
        hidden = features
        for at, layer in enumerate(layers):
            with in_bfloat16(features.device, at > 1):
                hidden = layer(hidden)
        outputs.append(last(hidden.float()))
    return torch.stack(outputs)


def _in_onednn(layers: Any, values: Tensor) -> Tensor:
    """An ``mlp``. It takes half the time on AMD's processors, where MKL leaves out AVX-512."""
    for layer in layers:
        if isinstance(layer, nn.Linear):
            then = "none" if layer is layers.last else "swish"
            values = torch.ops.mkldnn._linear_pointwise(
                values, layer.weight, layer.bias, then, [], ""
            )
    return values


def variance(members: Tensor) -> Tensor:
    """Over the first axis. It is several times as fast as torch's own."""
    return (members - members.mean(0)).square().mean(0)


def straight_through(values: Tensor, smooth: Tensor) -> Tensor:
    """``values``, with the gradient of ``smooth``."""
    return values.detach() + (smooth - smooth.detach()) if smooth.requires_grad else values


def without_specks(chances: Tensor, least: Tensor) -> Tensor:
    """A network never says zero, and the data cannot show a chance under ``least``."""
    return chances * (chances >= least)
