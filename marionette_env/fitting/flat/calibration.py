"""Sets what a model does not learn by descent: its scales before training, and its noise and
uncertainty after."""

from collections.abc import Callable, Iterator
from functools import cached_property
from itertools import chain
from typing import Any

import torch
from torch import Tensor

from marionette_env.fitting.flat import lessons
from marionette_env.fitting.flat.lessons import Lesson
from marionette_env.fitting.flat.ridge import Moments, fit_linear
from marionette_env.fitting.flat.splitting import Split
from marionette_env.flat.model import Dice, Step
from marionette_env.flat.network import TypedModel
from marionette_env.flat.spaces import MAX_SIZE
from marionette_env.flat.transitions import Transitions

CHUNK_NUMBERS = 2**16  # of the observations that are worked on at once
MOST_LINEAR_ROWS = 32768
# The members' disagreement counts as 1 at this quantile of the held-out steps, or at this floor in
# standard units, below which a simple env's model is as good as exact.
USUAL_QUANTILE, LEAST_DISAGREEMENT = 0.9, 0.02
# Likewise for the leverage, whose floor is that of a step with ten others like it.
LEVERAGE_QUANTILE, LEAST_LEVERAGE, LEVERAGE_RIDGE = 0.99, 0.1, 0.1
FACTORS = tuple(2 ** (quarter / 4) for quarter in (0, *range(-8, 0), *range(1, 13)))
LEAST_UNIT = 1e-4  # of an ensemble's corrections, in standard changes
REACH_MARGIN = 1.25
LEAST_EVIDENCE = 2.0  # in log likelihood, for any factor but 1


class Calibrator:
    def __init__(
        self, data: Transitions, times: Tensor, split: Split, inputs: Tensor | None
    ) -> None:
        """``inputs`` are the outside inputs after each step, if the model will be given them."""
        self.data, self.times, self.split, self.inputs = data, times, split, inputs

    @torch.no_grad()
    def prepare(self, model: TypedModel) -> None:
        """On the CPU, and a few steps at a time, so that the data is never copied."""
        data, rows = self.data, self.split.fitted
        chunks = self._chunks(rows)
        seen, following, rewards = data.observations, data.next_observations, data.rewards[rows]
        model.observations.calibrate(seen[each] for each in chunks)
        model.changes.calibrate((following[c] - seen[c])[data.has_next[c]] for c in chunks)
        low, high = model.observed_range.copy_(seen[0])
        for table in (seen, following):
            torch.minimum(low, table.amin(0), out=low)
            torch.maximum(high, table.amax(0), out=high)
        model.reward_size.fill_(float(rewards.abs().mean()) or 1)
        model.least_reward.copy_(rewards.min())
        model.least_chance.fill_(min(1 / len(rows), 0.5 / MAX_SIZE))  # so some level is always left

        for name in lessons.lessons_of(model, data, rows[:1], self.times):
            if linear := getattr(model.get_submodule(name), "linear", None):
                both = (Moments(self._pairs(model, name, each)) for each in self.split[:2])
                fit_linear(linear, *both)
                if name.endswith("centres"):  # a column may change only in the checked steps
                    linear.error.clamp_(min=LEAST_UNIT)
        steps = (self._step(model, each).features for each in self._chunks(self._enough(rows)))
        moments = Moments((each, each[:, :0]) for each in steps)
        variances, axes = moments.axes()
        model.feature_mean.copy_(moments.mean)
        model.whitening.copy_(axes / (len(rows) * variances + LEVERAGE_RIDGE).sqrt())

    @torch.no_grad()
    def finish(self, model: TypedModel, held_out: dict[str, Lesson]) -> None:
        """``held_out`` has only the rows that count."""
        for name, lesson in held_out.items():
            network: Any = model.get_submodule(name)
            if name.endswith("noise"):
                _calibrate_noise(network, model, name, lesson)
                network.reach.copy_(REACH_MARGIN * self._greatest_errors(model, name))
            elif name.endswith("choices"):
                scored = network.scored(lesson.features, lesson.before, lesson.targets)
                for stage, (logits, true) in zip(network.stages, scored, strict=True):
                    mean = logits.mean(0, True)
                    best = _best_factor(lambda f, x=mean, t=true: lessons.surprise(f * x, t))
                    stage.sharpness.copy_(best[:, None])
            elif name == "ending":
                logits = torch.stack([0 * (own := network(lesson.features)), own], 1)[None, :, None]
                true = lesson.targets.long()
                best = _best_factor(lambda f, x=logits, t=true: lessons.surprise(f * x, t))
                network.sharpness.copy_(best[0])
        if model.layout.terminates and model.layout.sees_last:
            self._choose_last_reward(model)
        doubts = [
            model.predict(self._step(model, rows), self._dice(rows))[1]
            for rows in self._chunks(self.split.calibrated)
        ]
        disagreement, leverage = map(torch.cat, zip(*doubts, strict=True))
        usual = disagreement.quantile(USUAL_QUANTILE).clamp_min(LEAST_DISAGREEMENT)
        model.usual_disagreement.copy_(usual)
        model.usual_leverage.copy_(leverage.quantile(LEVERAGE_QUANTILE).clamp_min(LEAST_LEVERAGE))

    def _choose_last_reward(self, model: TypedModel) -> None:
        """Each way counts by its worse error, on the fitted steps or on the held-out ones."""
        own, usual = [], []
        for rows in self.split[:2]:
            if pairs := [*self._pairs(model, "last_reward", rows)]:
                own.append(torch.cat([y[:, 0] - model.last_reward(x) for x, y in pairs]))
                usual.append(torch.cat([y[:, 0] - model.reward(x) for x, y in pairs]))
        bonus = model.last_bonus.copy_(usual[0].mean())
        worst = max(float((each - bonus).square().mean()) for each in usual)
        model.last_is_usual.fill_(worst < max(float(each.square().mean()) for each in own))

    def _greatest_errors(self, model: TypedModel, name: str) -> Tensor:
        centres = model.get_submodule(name.replace("noise", "centres"))
        pairs = chain.from_iterable(self._pairs(model, name, rows) for rows in self.split[:2])
        return torch.cat([(centres(x).mean(0) - y).abs() for x, y in pairs]).amax(0)

    def _chunks(self, rows: Tensor) -> tuple[Tensor, ...]:
        return rows.split(min(max(CHUNK_NUMBERS // self.data.observations.shape[1], 1), 2048))

    def _step(self, model: TypedModel, rows: Tensor) -> Step:
        return lessons.recorded_step(model, self.data, rows, self.times)

    def _dice(self, rows: Tensor) -> Dice:
        return Dice(rows, rows, rows, 0, inputs=None if self.inputs is None else self.inputs[rows])

    def _pairs(self, model: TypedModel, name: str, rows: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
        rows = rows[self.data.terminated[rows]] if name == "last_reward" else rows
        for chunk in self._chunks(self._enough(rows)) if len(rows) else ():
            lesson = lessons.lessons_of(model, self.data, chunk, self.times)[name]
            yield lesson.features[lesson.counts], lesson.targets[lesson.counts]

    def _enough(self, rows: Tensor) -> Tensor:
        """Of ``rows``, for a linear fit. They include the extremes, which set the scales."""
        chosen = rows[torch.randperm(len(rows), generator=torch.Generator().manual_seed(0))]
        if len(rows) <= MOST_LINEAR_ROWS:
            return chosen
        return torch.cat([chosen[:MOST_LINEAR_ROWS], rows[torch.isin(rows, self._extremes)]])

    @cached_property
    def _extremes(self) -> Tensor:
        """The fitted steps with the least and the greatest reward, and change of each column."""
        data, rows = self.data, self.split.fitted
        going_on = rows[~data.terminated[rows]]
        found = [own[data.rewards[own].argsort()[[0, -1]]] for own in (rows, going_on) if len(own)]
        for before, after in zip(data.observations.T, data.next_observations.T, strict=True):
            changes = (after - before)[rows]
            found.append(rows[torch.stack([changes.argmin(), changes.argmax()])])
        return torch.cat(found)


def _calibrate_noise(noise: Any, model: TypedModel, name: str, lesson: Lesson) -> None:
    mixture, targets = lessons.mixture_of(noise, model, name, lesson.features), lesson.targets
    is_near = (torch.arange(len(mixture.means)) < 2)[:, None, None]

    def stretched(factor: Any) -> Any:
        return mixture._replace(deviations=mixture.deviations * torch.where(is_near, factor, 1))

    noise.stretch.copy_(_best_factor(lambda factor: -stretched(factor).log_density(targets)))
    mixture = stretched(noise.stretch)
    chances = mixture.logits.softmax(0)
    shares = (chances * torch.special.ndtr((targets - mixture.means) / mixture.deviations)).sum(0)
    noise.correlation.copy_(_correlation_factor(shares))
    noise.size_correlation.copy_(_correlation_factor((2 * shares - 1).abs()))


def _correlation_factor(shares: Tensor) -> Tensor:
    """Of a Gaussian copula, from ``(rows, variables)`` that are each uniform."""
    scores = torch.special.ndtri(shares.clamp(1e-3, 1 - 1e-3)).double()
    # With few steps, it is drawn towards no correlation.
    products = scores.T @ scores + scores.shape[1] * torch.eye(scores.shape[1])
    sizes = products.diagonal().sqrt()
    return torch.linalg.cholesky(products / sizes.outer(sizes))


def _best_factor(losses: Callable[..., Tensor]) -> Tensor:
    """For each output of ``losses(factor)``, which are negative log likelihoods."""
    totals = torch.stack([losses(factor).sum(0) for factor in FACTORS])
    totals[0] -= LEAST_EVIDENCE
    return torch.tensor(FACTORS)[totals.argmin(0)]
