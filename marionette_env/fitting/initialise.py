"""A new model, shaped and scaled to its data."""

from typing import Annotated

import numpy as np
import torch
from pydantic import Field
from torch import Tensor

from marionette_env.checks import Record
from marionette_env.dynamics.networks import MAX_PHASES, ModelConfig, WorldModel
from marionette_env.dynamics.rigid import RigidBones
from marionette_env.dynamics.transformer import TransformerConfig
from marionette_env.fitting.dataset import ClipDataset
from marionette_env.worlds.world import World

HELD_MOVE_PHASES = 8  # a held move settles, so its later phases share one beat
CLUSTER_PHASES = 2  # a cluster of motion is no clip, and has only a start
SAMPLE_CLIPS, SAMPLE_FRAMES = 4096, 16
# Floors on the scales, since some channels never change.
MIN_SCALES = {"motion": 0.04, "situation": 0.1, "ground": 0.1}
RIGID = 0.02  # the share of its length that a rigid bone may vary by within a clip
MIN_VELOCITY_SCALE = 0.1  # of the motion's scale


class ModelChoices(Record):
    """The part of a preset that shapes the networks."""

    action: TransformerConfig  # the table ``[action]``: ActionGPT's sizes
    pose: TransformerConfig  # the table ``[pose]``: PoseGPT's sizes
    sees_other: bool  # the networks are told where the other body is
    sees_velocity: bool  # they also read how the motion changed in the last frame
    rigid_bones: bool  # a bone that never stretched in the recordings keeps its length
    # Poses get noise along so many principal components of PoseGPT's residuals.
    noise_rank: Annotated[int, Field(ge=0, le=1024)]
    # Above 0, rollouts keep to each channel's recorded range, less this share at either end.
    range_trim: Annotated[float, Field(ge=0, le=0.1)]


def new_model(
    dataset: ClipDataset,
    world: World,
    choices: ModelChoices,
    seed: int,
    gives_uncertainty: bool = False,
) -> WorldModel:
    sample = dataset.sample(np.random.default_rng(seed), SAMPLE_CLIPS, SAMPLE_FRAMES, "varied")
    config = ModelConfig(
        **{name: getattr(choices, name) for name in ModelChoices.model_fields},
        reaches=dataset.reaches,
        phases=_phase_counts(dataset, world),
        situation_size=sample.features.situation.shape[-1],
        ground_size=sample.features.ground.shape[-1],
        repeats=any(move.repeats_after for body in world.bodies for move in body.moves),
        predicts_vitals=world.manifest.learned_vitals,
        gives_uncertainty=gives_uncertainty,
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = WorldModel(config, world)
    for name, floor in MIN_SCALES.items():
        values, standardiser = getattr(sample.features, name).flatten(0, 1), getattr(model, name)
        # Rounded as the weights are stored, so that saving changes no statistic.
        standardiser.mean.copy_(values.mean(0).half())
        standardiser.scale.copy_(values.std(0).clamp_min(floor).half())
        if hasattr(standardiser, "bounds"):
            shares = (choices.range_trim, 1 - choices.range_trim)
            standardiser.bounds.copy_(torch.from_numpy(np.quantile(values, shares, 0)).half())
    motion = model.motion(sample.features.motion)
    if choices.rigid_bones:
        for layer, own in zip(
            model.rigid, sample.features.motion.split(model.sizes, -1), strict=True
        ):
            assert isinstance(layer, RigidBones)
            lengths = layer.bones(own)[1]
            layer.is_rigid.copy_(
                (lengths.std(1) <= RIGID * lengths.mean(1) + 1e-3).float().mean(0) > 0.9
            )
    if choices.sees_velocity:
        changes = motion.diff(dim=1).flatten(0, 1)
        model.velocity_scale.copy_(changes.std(0).clamp_min(MIN_VELOCITY_SCALE).half())
    else:
        _fill_beat_tables(
            model,
            motion,
            model.beats(sample.move, sample.phase)[:, 1:].flatten(0, 1),
            sample.posed[:, 1:].flatten(0, 1),
        )
    return model


def _phase_counts(dataset: ClipDataset, world: World) -> tuple[tuple[int, ...], ...]:
    counts = []
    for index, body in enumerate(world.bodies):
        longest = np.zeros(len(body.moves), dtype=np.int32)
        for shard in dataset.shards:
            np.maximum.at(longest, shard["move"][:, index], shard["phase"][:, index])
        # Without a move table, any label may name a clip.
        held = HELD_MOVE_PHASES if any(move.duration for move in body.moves) else MAX_PHASES
        held = CLUSTER_PHASES if str(index) in world.codebooks else held
        limits = [
            MAX_PHASES if move.duration else move.repeats_after or held for move in body.moves
        ]
        counts.append(tuple(np.minimum(longest + 1, limits).tolist()))
    return tuple(counts)


@torch.no_grad()
def _fill_beat_tables(model: WorldModel, motion: Tensor, beats: Tensor, posed: Tensor) -> None:
    """Start each beat's bias at the mean of what the first carry-over, one half, leaves out."""
    residuals = (motion[:, 1:] - motion[:, :-1] / 2).flatten(0, 1).split(model.sizes, -1)
    for body, (table, residual) in enumerate(
        zip(model.beat_tables.parameters(), residuals, strict=True)
    ):
        own, residual = beats[posed[:, body], body], residual[posed[:, body]]
        sums = torch.zeros(len(table), residual.shape[1]).index_add_(0, own, residual)
        counts = own.bincount(minlength=len(table)).clamp_min(1)
        table[:, : residual.shape[1]] = sums / counts[:, None]
