"""Trains a flat world's networks, and keeps each as it was when it did best on held-out steps."""

import copy
import math
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from marionette_env.fitting.flat.calibration import Calibrator
from marionette_env.fitting.flat.config import FlatFitConfig
from marionette_env.fitting.flat.lessons import Lesson, lessons_of, losses
from marionette_env.fitting.flat.splitting import Split, keep_samples
from marionette_env.fitting.flat.warm_start import take_weights
from marionette_env.fitting.optimisers import make_optimisers
from marionette_env.fitting.process_group import ALONE, ProcessGroup
from marionette_env.flat.encoding import Encoder
from marionette_env.flat.heads import NetworkSizes
from marionette_env.flat.layout import Layout
from marionette_env.flat.network import TypedModel
from marionette_env.flat.source import Source
from marionette_env.flat.survey import Survey
from marionette_env.flat.transitions import Transitions
from marionette_env.flat.world import FlatWorld, save_flat_world
from marionette_env.state.trees import pop_branch, to_device

ENDING_SHARE = 1 / 16  # of a batch: terminations that are added for their own networks
LOSS_SCALE = 0.02  # so that no batch with a rare event is clipped, which would lower its rate
AVERAGED_STEPS = 20  # over which the weights that are compared are averaged
CHECK_STEPS = 25  # between comparisons, at first
MOST_COMPARED, MOST_COMPARED_NUMBERS = 4096, 2**19  # held-out steps, and their features
MOST_CIRCLES = 128  # that get a rule


class FlatJob:
    def __init__(
        self,
        data: Transitions,
        split: Split,
        found: tuple[Layout, Survey],
        source: Source,
        out: Path,
        config: FlatFitConfig,
        seed: int,
        group: ProcessGroup = ALONE,
        earlier: FlatWorld | None = None,
    ) -> None:
        """``found`` is what the survey gave. The weights begin as those of ``earlier``."""
        self.out, self.config, self.seed, self.group = out, config, seed, group
        layout, self.survey = found
        circles = [(v.columns[0], v.columns[1]) for v in layout.variables if v.is_circle]
        uses = earlier.samples.uses if earlier else {}
        self.world = world = FlatWorld(
            source,
            NetworkSizes(**config.model_dump(include=set(NetworkSizes.model_fields))),
            weights={},
            samples=keep_samples(data, split, Encoder(layout), source, config.best_share, uses),
            circles=tuple(circles[:MOST_CIRCLES]),
            layout=layout,
            ancestors=(*earlier.ancestors, earlier.hash) if earlier else (),
        )
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            self.model = model = TypedModel(world.sizes, layout)
        self.fitted, times = split.fitted, data.times.int()
        self.calibrator = Calibrator(data, times, split, world.samples.log.get("inputs"))
        self.calibrator.prepare(model)
        self._weigh_endings(data, times)

        most = min(MOST_COMPARED, MOST_COMPARED_NUMBERS // len(model.encoder.origins))
        rows = split.calibrated[np.random.default_rng(0).permutation(len(split.calibrated))[:most]]
        lessons = lessons_of(model, data, rows, times)
        self.held_out = {name: lesson.picked(lesson.counts) for name, lesson in lessons.items()}
        self.steps, self.earlier_share = 0, 0.0  # taken; and of least_steps, before this fit
        if earlier and earlier.survey:
            take_weights(model, earlier, [*lessons])
            self.earlier_share = earlier.survey.trained_share * (earlier.layout == layout)

        self.data, self.times = to_device(data, group.device), times.to(group.device)
        model.to(group.device)
        self.averaged, self.kept = (copy.deepcopy(model).requires_grad_(False) for _ in range(2))
        self.optimisers = make_optimisers(
            model, lambda name: ".hidden" in name, config.learning_rate, config.weight_decay
        )

    def _weigh_endings(self, data: Transitions, times: Tensor) -> None:
        """Terminations are rare, so their network gets more of them. Its logits are shifted while
        it trains, so that it still learns their true rate."""
        terminated, size = data.terminated[self.fitted], self.config.batch_size
        self.endings = terminated.nonzero()[:, 0].numpy()
        self.added = int(ENDING_SHARE * size) if len(self.endings) else 0
        self.shift = math.log1p(self.added / size / max(float(terminated.float().mean()), 1e-9))
        is_open = times[self.fitted] + 1 != (self.model.layout.deadline or 0)
        if self.model.layout.terminates:
            rate = terminated[is_open].float().mean().nan_to_num()
            self.model.ending.usual.copy_(rate.logit().clamp(-30, 30))

    def loss(self, step: int, spent: float) -> Tensor:
        self._average(step)
        if step and step % (CHECK_STEPS << (step // 800).bit_length()) == 0:
            self._keep_better(self.kept)
        rng, size = np.random.default_rng([self.seed, step]), self.config.batch_size
        chosen = rng.integers(len(self.fitted), size=size)
        added = rng.choice(self.endings, self.added)[self.group.rows]
        own = np.arange(size)[self.group.rows]
        rows = self.fitted[np.append(chosen[own], added)].to(self.group.device, non_blocking=True)
        total = torch.zeros((), device=rows.device)
        for name, lesson in lessons_of(self.model, self.data, rows, self.times).items():
            if name not in ("ending", "last_reward"):
                # The noise needs a second pass of the ensemble, so it takes half of the batch.
                count = int((own < size // 2).sum()) if name.endswith("noise") else len(own)
                lesson = lesson.picked(slice(count))
            own_losses = losses(self.model, self.kept, name, lesson, alone=True, shift=self.shift)
            total = total + (own_losses.mean(1) * lesson.counts).sum()
        return self.group.total(total) * LOSS_SCALE / size

    @torch.no_grad()
    def _average(self, step: int) -> None:
        weights = [[*each.parameters()] for each in (self.averaged, self.model)]
        torch._foreach_lerp_(*weights, max(1 / AVERAGED_STEPS, 5 / (step + 5)))  # type: ignore[call-overload]

    @torch.no_grad()
    def _score(self, model: TypedModel, kept: TypedModel, name: str) -> Tensor:
        """On a scale of logarithms, so that every column counts, however small its error."""
        lesson, device = self.held_out[name], self.group.device
        lesson = Lesson(*(each if each is None else each.to(device) for each in lesson))  # type: ignore[arg-type]
        means = losses(model, kept, name, lesson, alone=False).mean(0).cpu()
        scores = means if name.endswith("noise") else (means + 1e-6).log()
        return scores.mean() if len(lesson.counts) else torch.zeros(())

    def _keep_better(self, kept: TypedModel) -> None:
        for name in self.held_out:
            if self._score(self.averaged, kept, name) <= self._score(kept, kept, name):
                better = self.averaged.get_submodule(name).state_dict()
                kept.get_submodule(name).load_state_dict(better)

    def validate(self, writer: SummaryWriter, step: int) -> None:
        self.steps = step  # for the export that follows
        for name in self.held_out:
            score = self._score(self.averaged, self.kept, name)
            writer.add_scalar(f"validation/{name}", float(score), step)

    def carried(self) -> dict[str, Tensor]:
        return self.averaged.state_dict(prefix="averaged/") | self.kept.state_dict(prefix="kept/")

    def take_up(self, carried: dict[str, Tensor]) -> None:
        self.averaged.load_state_dict(pop_branch(carried, "averaged/"))
        self.kept.load_state_dict(pop_branch(carried, "kept/"))

    def export(self) -> None:
        save_flat_world(self.fitted_world(self.steps), self.out)

    def fitted_world(self, steps: int) -> FlatWorld:
        """From a copy, so that when a fit is saved does not change how it goes on."""
        model = copy.deepcopy(self.kept)
        self._keep_better(model)
        self.calibrator.finish(model.cpu(), self.held_out)
        share = min(self.earlier_share + steps / self.config.least_steps, 1.0)
        survey = self.survey.model_copy(update={"trained_share": share})
        return replace(self.world, weights=dict(model.state_dict()), survey=survey)
