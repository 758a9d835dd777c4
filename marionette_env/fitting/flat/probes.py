"""Asks of the data what a model should read, by fitting small networks with and without it."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from marionette_env.fitting.flat.config import FlatFitConfig
from marionette_env.fitting.flat.ridge import Moments, fit_linear
from marionette_env.flat.encoding import ACTION, TIME, Encoder, Origin
from marionette_env.flat.heads import LinearFit, mlp
from marionette_env.flat.layout import Layout
from marionette_env.flat.transitions import Transitions

HISTORIES = (1, 2, 4, 8, 16, 32)
MOST_PAST_FEATURES = 512
MOST_ROWS, MOST_NUMBERS = 24_000, 2**21
BLOCK_STEPS = 64  # in a row, which are held out together
WIDTH, BATCH, RATE, CHECKS = 64, 256, 1e-2, 10
# Without history, a probe trains longer, so that history gains nothing by merely easing the task.
HEAD_START = 4
# More to read helps if it cuts a squared error by this share, and by this much in standard units,
# and by the preset's least_evidence.
LEAST_SHARE, LEAST_CUT = 0.05, 3e-4
SIGNIFICANT = 4.0  # standard errors of a correlation
LEAST_ENDING_SHARE = 0.01  # since most of a random ending can never be foreseen
NEARLY_BEST = 0.03  # in the logarithm of a squared error
EXCEPTION = 0.2  # standard deviations from the action that the state suggests


class Help(NamedTuple):
    """What the history that helps most does."""

    steps: int
    target: str  # the column that it helps most
    share: float  # of its squared error that goes


class Probes:
    """Each is scored on a quarter of the steps, which it is not fitted to."""

    def __init__(
        self, data: Transitions, rows: Tensor, layout: Layout, config: FlatFitConfig
    ) -> None:
        """``rows`` are the steps that may be used. ``layout`` gives the variables."""
        self.steps, self.margin = config.probe_steps, config.history_margin
        self.least_evidence = config.least_evidence
        self.layout, times = layout, data.times
        one = Encoder(layout.model_copy(update={"history": 1}))
        each_step = sum(origin.lag for origin in one.origins)
        self.histories = [h for h in HISTORIES if h == 1 or h * each_step <= MOST_PAST_FEATURES]
        self.time_scale = int(times.max()) + 1
        widest = {"history": self.histories[-1], "time_scale": self.time_scale}
        self.encoder = encoder = Encoder(layout.model_copy(update=widest))

        rng, most = np.random.default_rng(0), min(MOST_ROWS, MOST_NUMBERS // len(encoder.origins))
        rows = rows[rng.permutation(len(rows))[:most]]
        blocks = ((times % BLOCK_STEPS == 0).cumsum(0)[rows]).unique(return_inverse=True)[1]
        self.is_held = (blocks if blocks.max() >= 7 else torch.arange(len(rows))) % 4 == 3
        before = encoder.observed.read(data.observations[rows])
        memory = encoder.memory_at(data, rows, times)
        self.features = encoder.features(before, data.actions[rows], memory)
        self.actions = self.features[:, : len(layout.actions)]

        after, own = encoder.observed.read(data.next_observations[rows]), encoder.observed
        self.moving = encoder.moving.tolist()
        self.changes = (own.change(before, after) * own.change_gain)[:, encoder.moving]
        has_ended = data.terminated[rows] & (times[rows] + 1 != (layout.deadline or 0))
        self.targets = _standard(
            torch.cat([self.changes, data.rewards[rows, None], has_ended[:, None]], 1)
        )
        names = [layout.variables[at].name for at in self.moving]
        self.names = [*names, "the reward", "the termination"]
        self.least_shares = torch.full((len(self.names),), LEAST_SHARE)
        self.least_shares[-1] = LEAST_ENDING_SHARE
        self.least_shares.clamp_(min=config.least_help)
        self._by_history: dict[int, Tensor] = {}

    def useful_history(self) -> Help | None:
        base = self._with_history(0)
        helps = torch.stack([self._helps(base, self._with_history(h)) for h in self.histories])
        if not (helped := helps.any(0)).any():
            return None
        errors = torch.stack([self._with_history(h).mean(0) for h in self.histories])
        scores = (errors[:, helped] + LEAST_CUT).log()
        excess = (scores - scores.amin(0)).mean(1)
        best = int((excess <= excess.min() + NEARLY_BEST).nonzero()[0])
        # Where the networks are what limits the model, history only lets their errors feed back.
        hasty = self._errors(self._reading(0), self.targets)
        by_training = (hasty - base).mean(0).relu().sum()
        if (base.mean(0) - errors[best])[helped].sum() < self.margin * by_training:
            return None
        shares = (1 - errors[best] / base.mean(0)).where(helped, -torch.inf)
        return Help(self.histories[best], self.names[int(shares.argmax())], float(shares.max()))

    def time_helps(self, history: int) -> bool:
        history = self._nearest(history)
        timed = self._errors(lambda origin: origin.lag <= history, self.targets)
        return bool(self._helps(self._with_history(history), timed).any())

    def exceptions(self, history: int) -> list[float]:
        """For each action column, the share of steps in which the state does not give it away."""
        misses = self._misses(
            lambda origin: origin.owner >= 0 and origin.lag <= history,
            self.actions,
            HEAD_START * self.steps,
            F.l1_loss,
        )
        # The nearest level is right if the guess is within half a step of it.
        slack = [0.5 / each.scale if each.levels else EXCEPTION for each in self.layout.actions]
        return (misses.abs() > torch.tensor(slack)).float().mean(0).tolist()

    def outside_inputs(self, history: int) -> set[int]:
        """Continuous variables that keep changing, in ways that depend only on one another."""
        variables, history = self.layout.variables, self._nearest(history)
        is_restless = ((self.changes != 0).float().mean(0) > 0.9).tolist()
        left = {at for at, restless in zip(self.moving, is_restless, strict=True) if restless}
        left = {at for at in left if not variables[at].is_discrete}
        if not left:
            return left
        # The size of a change shows what its mean cannot, such as a jump in any direction.
        changes = self.targets[:, : len(self.moving)]
        targets = torch.cat([changes, _standard(changes.abs())], 1)
        full = self._errors(lambda origin: origin.lag <= history, targets)
        exact = {at for at, each in enumerate(variables) if each.is_exact} | {TIME}
        acting = self._columns(lambda origin: origin.owner == ACTION and origin.lag <= 8)
        while left:
            read = left | exact
            misses = self._misses(
                lambda o, read=read: o.owner in read and o.lag <= history, targets
            )
            is_driven = self._helps(misses.square(), full, LEAST_SHARE / 2)
            is_driven |= _correlates(misses, self.features[self.is_held][:, acting])
            driven = {self.moving[at] for at in is_driven.view(2, -1).any(0).nonzero()[:, 0]}
            if not driven & left:
                break
            left -= driven
        return left

    def _nearest(self, history: int) -> int:
        return min(history, self.histories[-1])

    def _reading(self, history: int) -> Callable[[Origin], bool]:
        """With the step count only if the env has a deadline."""
        return lambda x: x.lag <= history and (x != (TIME, 0) or bool(self.layout.deadline))

    def _with_history(self, history: int) -> Tensor:
        if history not in self._by_history:
            steps = self.steps * (1 if history else HEAD_START)
            self._by_history[history] = (
                self._misses(self._reading(history), self.targets, steps) ** 2
            )
        return self._by_history[history]

    def _helps(self, without: Tensor, given: Tensor, share: float | None = None) -> Tensor:
        """For each target, from squared errors ``(rows, targets)``."""
        cut = (without - given).mean(0)
        doubt = (without - given).std(0) / len(given) ** 0.5
        least = (share or self.least_shares) * without.mean(0)
        return (cut > least) & (cut > LEAST_CUT) & (cut > self.least_evidence * doubt)

    def _columns(self, reads: Callable[..., bool]) -> list[int]:
        return [at for at, origin in enumerate(self.encoder.origins) if reads(origin)]

    def _errors(self, reads: Callable[..., bool], targets: Tensor) -> Tensor:
        return self._misses(reads, targets).square()

    def _misses(
        self, reads: Callable[..., bool], targets: Tensor, steps: int = 0, loss: Any = F.mse_loss
    ) -> Tensor:
        """The held-out errors ``(rows, targets)``, each target's from where they were least."""
        features, steps = self.features[:, self._columns(reads)], steps or self.steps
        fitted, held = ((features[rows], targets[rows]) for rows in (~self.is_held, self.is_held))
        fit_linear(linear := LinearFit(features.shape[1], targets.shape[1]), *(
            Moments([each]) for each in (fitted, held)
        ))  # fmt: skip
        unit = linear.error.clamp_min(1e-6)
        wanted, best = (fitted[1] - linear(fitted[0])) / unit, linear(held[0]) - held[1]
        with torch.random.fork_rng(devices=[]), torch.enable_grad():
            torch.default_generator.manual_seed(0)
            net = mlp(features.shape[1], [WIDTH] * 2, targets.shape[1])
            optimiser, linear_misses = torch.optim.Adam(net.parameters(), fused=True), best
            for step in range(1, steps + 1):
                optimiser.param_groups[0]["lr"] = RATE * min(step / 20, 1 - (step - 1) / steps)
                rows = torch.randint(len(wanted), (BATCH,))
                optimiser.zero_grad()
                loss(net(fitted[0][rows]), wanted[rows]).backward()
                optimiser.step()
                if (steps - step) % max(steps // CHECKS, 1) == 0:
                    misses = linear_misses + net(held[0]).detach() * unit
                    old, new = (loss(x, 0 * x, reduction="none").mean(0) for x in (best, misses))
                    best = misses.where(new < old, best)
        return best


def _standard(values: Tensor) -> Tensor:
    deviations = values.double().std(0, correction=0)
    return ((values - values.double().mean(0)) / deviations.where(deviations > 0, 1)).float()


def _correlates(misses: Tensor, others: Tensor) -> Tensor:
    """For each of ``misses``, whether with any of ``others``. It finds even a faint effect."""
    correlations = _standard(misses).T @ _standard(others) / len(misses)
    return correlations.abs().amax(1) * len(misses) ** 0.5 > SIGNIFICANT
