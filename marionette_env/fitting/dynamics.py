"""Fits ActionGPT and PoseGPT to recordings."""

import math
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Annotated

import numpy as np
import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor
from torch.utils.tensorboard import SummaryWriter

from marionette_env import writing
from marionette_env.checks import LearningRate, whole_number
from marionette_env.data import Recording
from marionette_env.data.fingerprints import FRAMES_PER_MINUTE, describe
from marionette_env.dynamics.features import Features, second_body_channels
from marionette_env.engine import memory
from marionette_env.fitting import loop, losses
from marionette_env.fitting.dataset import ClipDataset, Clips
from marionette_env.fitting.initialise import ModelChoices, new_model
from marionette_env.fitting.optimisers import make_optimisers
from marionette_env.fitting.ordering import arranged
from marionette_env.fitting.prefetch import Prefetcher
from marionette_env.fitting.process_group import ALONE, ProcessGroup
from marionette_env.fitting.sparing import (
    Sparing,
    ease_aiming,
    narrow_action_gpt,
    spread_of_heads,
    with_second_body_of,
)
from marionette_env.isolation import isolated
from marionette_env.precision import has_fast_bfloat16, in_bfloat16
from marionette_env.state.trees import take_rows, to_device
from marionette_env.worlds.folder import save_world
from marionette_env.worlds.world import World

FIT_FOLDER = "fit-dynamics"
VALIDATION_CLIPS = 512
VALIDATION_PASSES = 4
BATCHES_AHEAD = 2
SCARCE_MINUTES, MODEST_MINUTES = 15, 8 * 60  # of the game, under which each preset is the default


class FitConfig(ModelChoices):
    """The keys of a preset of ``marionette fit dynamics``."""

    noise_scale: NonNegativeFloat  # the size of PoseGPT's noise, relative to its training error
    max_passes: PositiveFloat  # passes over the data, after which --minutes ends early
    clips: Annotated[int, Field(ge=2, le=16384)]  # clips in a batch
    clip_frames: Annotated[int, Field(ge=2, le=4096)]  # frames in each clip
    learning_rate: LearningRate  # the peak of the schedule
    weight_decay: NonNegativeFloat  # the optimiser's weight decay
    input_noise: NonNegativeFloat  # the most that is added to the motion, in standard deviations
    # The share of the budget after which it also trains on its own predicted poses.
    own_outputs_from: Annotated[float, Field(ge=0, le=1)]
    # The share of the budget for which it also trains on mirrored or otherwise varied episodes.
    variants_until: Annotated[float, Field(ge=0, le=1)]
    own_output_passes: Annotated[int, Field(ge=1, le=64)]  # the most passes on its own output
    action_share: Annotated[float, Field(gt=0, le=1)]  # ActionGPT's share of each batch
    # Share of clips in which ActionGPT sees no ground.
    action_ground_dropout: Annotated[float, Field(ge=0, le=1)]
    sparing: Sparing | None = None  # the table ``[sparing]``: regularisation for a little data


@isolated
def fit_world(
    recordings: Sequence[Recording],
    out: Path,
    config: FitConfig,
    budget: loop.Budget,
    seed: int = 0,
    group: ProcessGroup = ALONE,
    should_stop: Callable[[], bool] = lambda: False,
) -> loop.Progress:
    """Write a world to ``out``, with the bodies, terrain and starts of one of the recordings.

    Its checkpoint and curves are in ``out/fit-dynamics``; calling again goes on from there.
    """
    whole_number("seed", seed, 0, 2**32 - 1)
    folder = out / FIT_FOLDER
    recordings = arranged(recordings, loop.stored_identity(folder).get("recordings", ()))
    world = recordings[0].world
    _check_memory(config, world, group)
    with group.writing(out):
        check_out(out)
        group.check_batch(
            config.clips, math.ceil(1 / min(config.action_share, 0.5)) if group.size > 1 else 1
        )
        identity = loop.identify(folder, config, seed, recordings)
        if group.leads and world.manifest.game:
            world = replace(world, fitted_to=describe(recordings))
        # One fixed place, so that a killed fit's scratch files are removed by the next.
        scratch = folder / "scratch"
        if group.leads:
            shutil.rmtree(scratch, ignore_errors=True)
        group.agree()
        scratch.mkdir(parents=True, exist_ok=True)
        try:
            dataset = ClipDataset(
                recordings,
                scratch,
                config.sees_other,
                config.variants_until > 0,
                group,
                bool(config.sparing),
            )
            if budget.steps is None:
                frames = config.max_passes * dataset.recorded_frames
                budget = replace(
                    budget, steps=math.ceil(frames / config.clips / config.clip_frames)
                )
            job = _DynamicsJob(dataset, world, out, config, seed, group)
            return loop.run(job, folder, identity, budget, should_stop)
        finally:
            if group.leads:
                shutil.rmtree(scratch, ignore_errors=True)


def check_out(out: Path) -> None:
    if writing.holds_files(out) and not (out / FIT_FOLDER).is_dir():
        raise ValueError(f"{out} holds files that are not a fit in progress. Choose another --out.")


def usual_preset(recordings: Sequence[Recording], out: Path) -> str | None:
    """The preset that suits the data, if the default does not. A fit in ``out`` keeps its own."""
    if any(each.world.codebooks for each in recordings):
        return "mocap"
    minutes = sum(sum(each.frame_counts()) for each in recordings) / FRAMES_PER_MINUTE
    is_little = minutes < MODEST_MINUTES and all(each.world.manifest.game for each in recordings)
    if preset := loop.stored_identity(out / FIT_FOLDER).get("preset"):
        is_little = bool(preset.get("sparing"))
    return None if not is_little else "scarce" if minutes < SCARCE_MINUTES else "modest"


def _check_memory(config: FitConfig, world: World, group: ProcessGroup) -> None:
    """A lower bound: PoseGPT's weights with their optimiser, and what a backward pass keeps."""
    shape, frames = config.pose, config.clips * config.clip_frames / group.size
    weights = shape.layers * shape.width * 2 * (shape.width + shape.mlp_width)
    kept = shape.layers * (6 * shape.width + shape.mlp_width) + 24 * world.skeleton.point_count
    remedy = "Lower clips, clip_frames or the networks' sizes with --set."
    memory.check_total(4 * (3 * weights + frames * kept), group.device, "This fit", remedy)


class _DynamicsJob:
    def __init__(
        self,
        dataset: ClipDataset,
        world: World,
        out: Path,
        config: FitConfig,
        seed: int,
        group: ProcessGroup,
    ) -> None:
        self.dataset, self.world, self.out = dataset, world, out
        self.config, self.seed, self.group, self.device = config, seed, group, group.device
        self.model = new_model(dataset, world, config, seed, bool(config.sparing)).to(self.device)
        self.mixed_channels: Features | None = None
        if config.sparing and config.sees_other and len(world.bodies) == 2:
            self.mixed_channels = second_body_channels(world)
            narrow_action_gpt(self.model)
            ease_aiming(self.model)
        self.skeleton = world.to(self.device).skeleton
        self.bfloat16 = has_fast_bfloat16(self.device)
        self.optimisers = make_optimisers(
            self.model, lambda name: ".layers." in name, config.learning_rate, config.weight_decay
        )
        self.batches = Prefetcher(self._read, self.device)

    def loss(self, step: int, spent: float) -> Tensor:
        config, model, rows = self.config, self.model, self.group.rows
        split = "varied" if spent < config.variants_until else "train"
        clips, rng = self.batches.take((step, split))
        self.batches.expect((step + 1 + later, split) for later in range(BATCHES_AHEAD))
        generator = torch.Generator(self.device).manual_seed(int(rng.integers(2**62)))

        def uniform(count: int, *shape: int) -> Tensor:
            return torch.rand(count, *shape, generator=generator, device=self.device)[rows]

        inputs = losses.recorded_inputs(model, clips)
        motion = inputs[..., : sum(model.sizes)]
        # Ground is unique to a moment, so ActionGPT could use it to memorise each random choice.
        acting = max(round(config.action_share * config.clips), 1)
        keeps_ground = uniform(acting, 1, 1) >= config.action_ground_dropout
        action_inputs = inputs[: len(keeps_ground)].clone()
        action_inputs[..., -model.config.ground_size :] *= keeps_ground

        def jitter(values: Tensor, count: int, deviation: Tensor | float) -> None:
            values += (uniform(count, *values.shape[1:]) - 0.5) * (12**0.5 * deviation)

        level = config.input_noise * uniform(config.clips, 1, 1) ** 2
        jitter(motion, config.clips, level)
        if sparing := config.sparing:
            situation = action_inputs[..., sum(model.sizes) : -model.config.ground_size]
            jitter(situation, acting, sparing.sight_noise)
            jitter(inputs[..., -model.config.ground_size :], config.clips, sparing.ground_noise)
        changes = (sparing.token_smoothing, sparing.aim_weight) if sparing else ()
        with in_bfloat16(self.device, self.bfloat16):
            if spent >= config.own_outputs_from:
                half = slice(len(range(config.clips // 2)[rows]))
                passes = int(rng.integers(config.own_output_passes)) + 1
                inputs[half] = losses.with_own_outputs(
                    model, take_rows(clips, half), inputs[half], passes
                )
            if config.sees_velocity:  # ActionGPT then reads the pose, flaws and all
                size = sum(model.sizes)
                action_inputs[..., :size] = inputs[: len(action_inputs), :, :size]
            return losses.total_loss(
                losses.errors(
                    model, self.skeleton, clips, inputs, action_inputs, self.group, *changes
                )
            )

    @torch.no_grad()
    def validate(self, writer: SummaryWriter, step: int) -> None:
        count = min(VALIDATION_CLIPS, 8 * self.config.clips)
        split = "validation" if "validation" in self.dataset.weights else "train"
        clips = self._fixed_sample(count, split)
        recorded = losses.recorded_inputs(self.model, clips)
        inputs = losses.with_own_outputs(self.model, clips, recorded, VALIDATION_PASSES)
        found = losses.errors(self.model, self.skeleton, clips, inputs, recorded, ALONE)
        for name, values in found.items():
            for body, value in zip(self.world.bodies, values, strict=True):
                writer.add_scalar(f"{split}/{body.name}_{name}", float(value), step)

    def carried(self) -> dict[str, Tensor]:
        return {}

    def take_up(self, carried: dict[str, Tensor]) -> None:
        """Each step draws its batch afresh, so there is nothing to take up."""

    def export(self) -> None:
        if self.config.noise_rank:
            clips = self._fixed_sample(VALIDATION_CLIPS, "train")
            axes = losses.error_axes(self.model, clips, self.config.noise_rank)
            self.model.noise_axes.copy_(self.config.noise_scale * axes)
        if self.config.sparing:
            clips = self._fixed_sample(2 * VALIDATION_CLIPS, "varied")
            self.model.spread.copy_(spread_of_heads(self.model, clips))
        weights = {name: tensor.cpu().half() for name, tensor in self.model.state_dict().items()}
        config = self.model.config.model_dump(mode="json")
        save_world(replace(self.world, model_config=config, weights=weights), self.out)

    def _read(self, key: tuple[int, str]) -> tuple[Clips, np.random.Generator]:
        """A step's batch from a split, and the generator for the rest of that step's draws."""
        (step, split), config = key, self.config
        rng, frames = np.random.default_rng([self.seed, step]), config.clip_frames + 1
        draw = partial(self.dataset.sample, rng, config.clips, frames, split, self.group.rows)
        if self.mixed_channels:
            return with_second_body_of(draw(), draw(), self.mixed_channels), rng
        return draw(), rng

    def _fixed_sample(self, count: int, split: str) -> Clips:
        rng, frames = np.random.default_rng(0), self.config.clip_frames + 1
        return to_device(self.dataset.sample(rng, count, frames, split), self.device)
