"""Fits a flat world to transitions."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
import torch.nn.functional as F
from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from marionette_env.checks import LearningRate, whole_number
from marionette_env.engine import memory
from marionette_env.fitting import loop, pooling
from marionette_env.fitting.dynamics import FIT_FOLDER, check_out
from marionette_env.fitting.optimisers import make_optimisers
from marionette_env.fitting.process_group import ALONE, CPU, ProcessGroup
from marionette_env.flat.network import LOG_DEVIATIONS, FlatModel, NetworkSizes
from marionette_env.flat.recording import FlatRecording
from marionette_env.flat.rules import find_circles
from marionette_env.flat.source import Source
from marionette_env.flat.transitions import Transitions
from marionette_env.flat.world import FlatWorld, Samples, save_flat_world
from marionette_env.isolation import isolated
from marionette_env.state.trees import take_rows, to_device

LEAST_TRANSITIONS = 100
DATA_COPIES = 1.25  # in memory, at the peak
CHUNK_NUMBERS = 2**16  # of the observations that are calibrated on at once
HELD_OUT_SHARE = 0.05
MOST_KEPT = {"starts": 4096, "visited": 16384, "best": 131072, "held_out": 16384}
MOST_KEPT_NUMBERS = 2**22  # in each of those
ENDING_SHARE = 1 / 16  # of a batch: terminations that are added for their own network
ROBUST_FROM = 0.05  # standard units of error, past which the loss grows only in proportion
# The members' disagreement counts as 1 at this quantile of the data, or at this floor in standard
# units, below which a simple env's model is as good as exact.
USUAL_QUANTILE, LEAST_DISAGREEMENT = 0.9, 0.02


class FlatFitConfig(NetworkSizes):
    """The keys of a preset of ``marionette fit dynamics`` for a flat world."""

    batch_size: Annotated[int, Field(ge=16, le=65536)]  # steps in a batch
    learning_rate: LearningRate  # the peak of the schedule
    weight_decay: NonNegativeFloat  # the optimiser's weight decay
    max_passes: PositiveFloat  # passes over the data, after which --minutes ends early
    least_steps: PositiveInt  # the fewest training steps, whatever max_passes says
    # The share of the steps, from the best episodes, that is kept for behaviour cloning.
    best_share: Annotated[float, Field(gt=0, le=1)]


@isolated
def fit_flat_world(
    recordings: Sequence[FlatRecording],
    out: Path,
    config: FlatFitConfig,
    budget: loop.Budget,
    seed: int = 0,
    group: ProcessGroup = ALONE,
    should_stop: Callable[[], bool] = lambda: False,
) -> loop.Progress:
    """Write a world to ``out``, with the recordings' env. Calling again resumes."""
    whole_number("seed", seed, 0, 2**32 - 1)
    begun = loop.stored_identity(out / FIT_FOLDER).get("recordings", [])
    recordings = pooling.in_order(recordings, begun)
    source = pooling.common_source(recordings)
    size = sum(path.stat().st_size for each in recordings for path in each.paths)
    memory.check_total(DATA_COPIES * size, CPU, "This fit", "Use fewer recordings.")
    weights = config.members * config.layers * config.width * (config.width + config.batch_size)
    memory.check_total(12 * weights, group.device, "This fit", "Lower width or batch_size.")
    data = pooling.pooled_steps(recordings)
    if len(data) < LEAST_TRANSITIONS:
        raise ValueError(
            f"A fit needs {LEAST_TRANSITIONS} steps, and has {len(data)}. Record more."
        )
    if budget.steps is None:
        steps = math.ceil(config.max_passes * len(data) / config.batch_size)
        budget = replace(budget, steps=max(steps, config.least_steps))
    with group.writing(out):
        check_out(out)
        identity = loop.identify(out / FIT_FOLDER, config, seed, recordings)
        job = _FlatJob(data, source, out, config, seed, group)
        return loop.run(job, out / FIT_FOLDER, identity, budget, should_stop)


class _FlatJob:
    def __init__(
        self,
        data: Transitions,
        source: Source,
        out: Path,
        config: FlatFitConfig,
        seed: int,
        group: ProcessGroup,
    ) -> None:
        self.source, self.out, self.config, self.seed, self.group = source, out, config, seed, group
        self.samples, self.fitted = _split(data, config.best_share, np.random.default_rng(0))
        self.sizes = NetworkSizes(**config.model_dump(include=set(NetworkSizes.model_fields)))
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.model = _calibrated(FlatModel(self.sizes, source), data, self.fitted)
        self.model.to(group.device)
        self.endings = data.terminated[self.fitted].nonzero()[:, 0].numpy()
        self.data = to_device(data, group.device)
        self.optimisers = make_optimisers(
            self.model, lambda name: ".hidden" in name, config.learning_rate, config.weight_decay
        )

    def loss(self, step: int, spent: float) -> Tensor:
        rng, size = np.random.default_rng([self.seed, step]), self.config.batch_size
        chosen = rng.integers(len(self.fitted), size=size)[self.group.rows]
        # Terminations are rare, so their network gets more of them.
        added = rng.choice(self.endings, int(ENDING_SHARE * size) if len(self.endings) else 0)
        rows = self.fitted[np.append(chosen, added[self.group.rows])]
        batch = take_rows(self.data, rows.to(self.group.device, non_blocking=True))
        losses = self._losses(batch)
        ending = losses.pop("termination").sum()
        return (
            self.group.total(ending + sum(e[: len(chosen)].sum() for e in losses.values())) / size
        )

    def _losses(self, batch: Transitions) -> dict[str, Tensor]:
        """Each ``(rows,)``."""
        model, seen = self.model, batch.observations
        inputs = model.inputs(seen, batch.actions)
        changes, deviations = model.predict(inputs)
        mean = changes.detach().mean(0)
        guessed = seen + model.changes.restore(mean)
        following = torch.where(batch.has_next[:, None], batch.next_observations, guessed)
        true = model.changes(following - seen)
        # The likelihood of the mean's error under a Laplace law, which a rare jolt does not sway.
        misfit = deviations + (mean - true).abs() * (-deviations.clamp(*LOG_DEVIATIONS)).exp()
        misfit = misfit + (LOG_DEVIATIONS[0] - deviations).relu()
        reward = model.standard_reward(inputs, following - seen)
        logits, ended = model.ending_logits(inputs, following), batch.terminated.float()
        return {
            "observation": _robust(changes - true).mean((0, 2)) * batch.has_next,
            "deviation": 0.003 * misfit.mean((0, 2)) * batch.has_next,
            "reward": 0.1 * _robust(reward - model.rewards(batch.rewards[:, None]))[:, 0],
            "termination": F.binary_cross_entropy_with_logits(logits, ended, reduction="none"),
        }

    @torch.no_grad()
    def validate(self, writer: SummaryWriter, step: int) -> None:
        held_out = to_device(self.samples.held_out, self.group.device)
        losses = [self._losses(take_rows(held_out, rows)) for rows in self._batches(len(held_out))]
        for name in losses[0]:
            mean = torch.cat([each[name] for each in losses]).mean()
            writer.add_scalar(f"validation/{name}", float(mean), step)

    def _batches(self, count: int) -> list[slice]:
        size = self.config.batch_size
        return [slice(first, first + size) for first in range(0, count, size)]

    def carried(self) -> dict[str, Tensor]:
        return {}

    def take_up(self, carried: dict[str, Tensor]) -> None:
        """Each step draws its batch afresh, so there is nothing to take up."""

    @torch.no_grad()
    def export(self) -> None:
        model, rng = self.model, np.random.default_rng(0)
        chosen, disagreements = self.fitted[rng.integers(len(self.fitted), size=8192)], []
        for rows in self._batches(len(chosen)):
            some = take_rows(self.data, chosen[rows])
            changes, _ = model.predict(model.inputs(some.observations, some.actions))
            disagreements.append(model.disagreement(changes, changes.mean(0)))
        usual = torch.cat(disagreements).quantile(USUAL_QUANTILE)
        model.usual_disagreement.copy_(usual.clamp_min(LEAST_DISAGREEMENT))
        weights = {name: tensor.cpu().clone() for name, tensor in model.state_dict().items()}
        circles = find_circles(self.samples.visited)
        save_flat_world(
            FlatWorld(self.source, self.sizes, weights, self.samples, circles), self.out
        )


def _robust(errors: Tensor) -> Tensor:
    return F.smooth_l1_loss(errors, torch.zeros_like(errors), reduction="none", beta=ROBUST_FROM)


def _split(
    data: Transitions, best_share: float, rng: np.random.Generator
) -> tuple[Samples, Tensor]:
    """What the world keeps, and the indices of the steps to fit to."""
    episodes, size = data.episodes, data.observations.shape[1]
    most = {name: min(count, MOST_KEPT_NUMBERS // size) for name, count in MOST_KEPT.items()}
    # Whole episodes in a random order, the last of which may be only begun.
    order = torch.from_numpy(rng.permutation(int(episodes[-1]) + 1))[episodes].argsort(stable=True)
    held = min(math.ceil(HELD_OUT_SHARE * len(data)), most["held_out"])
    held_out = take_rows(data, order[:held])
    held_out.ends[-1] = True

    def some(rows: Tensor, name: str) -> Tensor:
        return rows[torch.from_numpy(rng.permutation(len(rows))[: most[name]])]

    ranked = data.returns()[episodes].argsort(descending=True, stable=True)
    best = some(ranked[: math.ceil(best_share * len(data))], "best")
    samples = Samples(
        starts=data.observations[some(data.begins.nonzero()[:, 0], "starts")],
        visited=data.observations[some(order[held:], "visited")],
        best_observations=data.observations[best],
        best_actions=data.actions[best],
        held_out=held_out,
    )
    return samples, order[held:]


@torch.no_grad()
def _calibrated(model: FlatModel, data: Transitions, rows: Tensor) -> FlatModel:
    """On ``rows`` of the data, a few at a time, so that it is never copied."""
    chunks = rows.split(max(CHUNK_NUMBERS // data.observations.shape[1], 1))
    seen, following, rewards = data.observations, data.next_observations, data.rewards[rows]
    model.observations.calibrate(seen[each] for each in chunks)
    model.changes.calibrate((following[c] - seen[c])[data.has_next[c]] for c in chunks)
    model.actions.calibrate(model.flat_actions(data.actions[each]) for each in chunks)
    model.rewards.calibrate(rewards[:, None].split(CHUNK_NUMBERS))
    low, high = model.observed_range.copy_(seen[rows[0]])
    for values in (table[each] for table in (seen, following) for each in chunks):
        torch.minimum(low, values.amin(0), out=low)
        torch.maximum(high, values.amax(0), out=high)
    model.reward_size.copy_(rewards.abs().mean().clamp_min(1e-6))
    model.least_reward.copy_(rewards.min())
    model.can_terminate.copy_(data.terminated[rows].any())
    return model
