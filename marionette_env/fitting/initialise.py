"""A new model, shaped and scaled to its data."""

import numpy as np
import torch
from torch import Tensor

from marionette_env.dynamics.networks import MAX_PHASES, ModelConfig, WorldModel
from marionette_env.dynamics.transformer import TransformerConfig
from marionette_env.fitting.dataset import ClipDataset
from marionette_env.worlds.world import World

HELD_MOVE_PHASES = 8  # a held move settles, so its later phases share one beat
SAMPLE_CLIPS, SAMPLE_FRAMES = 4096, 16
# Floors on the scales, since some channels never change.
MIN_SCALES = {"motion": 0.04, "situation": 0.1, "ground": 0.1}


def new_model(
    dataset: ClipDataset,
    world: World,
    action: TransformerConfig,
    pose: TransformerConfig,
    seed: int,
) -> WorldModel:
    sample = dataset.sample(np.random.default_rng(seed), SAMPLE_CLIPS, SAMPLE_FRAMES)
    config = ModelConfig(
        action=action,
        pose=pose,
        reaches=dataset.reaches,
        phases=_phase_counts(dataset, world),
        situation_size=sample.features.situation.shape[-1],
        ground_size=sample.features.ground.shape[-1],
        sees_other=dataset.sees_other,
    )
    with torch.random.fork_rng(devices=[]):
        torch.default_generator.manual_seed(seed)
        model = WorldModel(config, world)
    for name, floor in MIN_SCALES.items():
        values, standardiser = getattr(sample.features, name).flatten(0, 1), getattr(model, name)
        # Rounded as the weights are stored, so that saving changes no statistic.
        standardiser.mean.copy_(values.mean(0).half())
        standardiser.scale.copy_(values.std(0).clamp_min(floor).half())
    beats = model.beats(sample.move, sample.phase)[:, 1:].flatten(0, 1)
    _fill_beat_tables(model, model.motion(sample.features.motion), beats)
    return model


def _phase_counts(dataset: ClipDataset, world: World) -> tuple[tuple[int, ...], ...]:
    counts = []
    for index, body in enumerate(world.bodies):
        longest = np.zeros(len(body.moves), dtype=np.int32)
        np.maximum.at(longest, dataset.arrays["move"][:, index], dataset.arrays["phase"][:, index])
        limits = [MAX_PHASES if move.duration else HELD_MOVE_PHASES for move in body.moves]
        counts.append(tuple(np.minimum(longest + 1, limits).tolist()))
    return tuple(counts)


@torch.no_grad()
def _fill_beat_tables(model: WorldModel, motion: Tensor, beats: Tensor) -> None:
    """Start each beat's bias at the mean of what the first carry-over, one half, leaves out."""
    residuals = (motion[:, 1:] - motion[:, :-1] / 2).flatten(0, 1).split(model.sizes, -1)
    for body, (table, residual) in enumerate(
        zip(model.beat_tables.parameters(), residuals, strict=True)
    ):
        sums = torch.zeros(len(table), residual.shape[1]).index_add_(0, beats[:, body], residual)
        counts = beats[:, body].bincount(minlength=len(table)).clamp_min(1)
        table[:, : residual.shape[1]] = sums / counts[:, None]
