"""What keeps the networks from learning a few minutes of play by heart."""

from dataclasses import replace
from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat, PositiveFloat
from torch import Tensor, nn

from marionette_env.checks import Record
from marionette_env.dynamics.features import AIMING_ANGLES, SIGHT_OF_OTHER, Features
from marionette_env.dynamics.networks import WorldModel
from marionette_env.fitting.dataset import Clips
from marionette_env.fitting.losses import recorded_inputs
from marionette_env.state.trees import map_tensors

RIDGE = 1e-3
FINE_RANGES = (1 / 32, 1 / 6)  # of each of AIMING_ANGLES, in half turns
BEAT_GAIN, NO_CARRY_LOGIT = 5.0, -6.0
Share = Annotated[float, Field(ge=0, le=1)]


class Sparing(Record):
    """The table ``[sparing]`` of a preset. It mirrors and mixes clips, and adds uncertainty."""

    sight_noise: NonNegativeFloat  # noise on ActionGPT's inputs, in standard deviations
    token_smoothing: Share  # label smoothing for the moves
    ground_noise: NonNegativeFloat  # noise on the ground heights that PoseGPT reads
    aim_weight: PositiveFloat  # scales the loss on the first body's turn


def narrow_action_gpt(model: WorldModel) -> None:
    """Let it read only where the first body sees the other. Minutes of play hold a few hundred
    choices, and anything more tells them apart."""
    trunk = model.action_gpt
    is_read = torch.zeros_like(trunk.embed.weight[0])
    is_read[len(model.root_channels) + torch.tensor(SIGHT_OF_OTHER)] = 1
    _keep_zero(trunk.embed.weight, is_read)
    for table in trunk.beats.parameters():
        _keep_zero(table, torch.zeros_like(table))


@torch.no_grad()
def ease_aiming(model: WorldModel) -> None:
    """Start PoseGPT where it can learn that bodies turn toward each other in some beats only.

    Otherwise it repeats the last turn, and a policy learns to sidestep attacks that it cannot in
    the game. A degree matters, so angles are magnified and clipped; their sines keep the rest.
    """
    seen = model.situation
    if model.config.range_trim:  # without it, inputs are not clipped
        for channel, limit in zip(AIMING_ANGLES, torch.tensor(FINE_RANGES).half(), strict=True):
            seen.bounds[:, channel] = torch.stack([-limit, limit])
            seen.mean[channel], seen.scale[channel] = 0, limit / 2
    for table in model.pose_gpt.beats.parameters():
        table.mul_(BEAT_GAIN)
    for table, size in zip(model.beat_tables.parameters(), model.sizes, strict=True):
        table[:, -1] = NO_CARRY_LOGIT
        table[:, size - 1] *= 2  # the turn's bias was set for a carry of one half


def with_second_body_of(other: Clips, clips: Clips, channels: Features) -> Clips:
    """``clips``, with all that belongs to the second body taken from ``other``.
    ``channels`` is from ``second_body_channels``.

    Each body keeps its own sight of its true opponent, and that is all that its motion depends
    on. So PoseGPT cannot recognise a moment by what the other body was doing.
    """
    features = map_tensors(torch.where, channels, other.features, clips.features)
    per_body = {
        name: torch.cat([getattr(clips, name)[:, :, :1], getattr(other, name)[:, :, 1:]], 2)
        for name in ("move", "phase", "free", "vitals", "posed")
    }
    return replace(clips, features=features, real=clips.real & other.real, **per_body)


@torch.no_grad()
def spread_of_heads(model: WorldModel, clips: Clips) -> Tensor:
    """``WorldModel.spread``. Linear heads on the same features, each fitted to its own draw of the
    data, vary at the features h in proportion to h' inverse(mean of h h') h."""
    inputs = model.with_velocity(recorded_inputs(model, clips))
    hidden = model.pose_gpt(inputs, model.beats(clips.move, clips.phase)[:, 1:], None)
    hidden = hidden[clips.real[:, 1:]].double()
    variances, axes = torch.linalg.eigh(hidden.T @ hidden / len(hidden))
    whitening = (axes / (variances.clamp_min(0) + RIDGE).sqrt()).T
    return (whitening / (hidden @ whitening.T).square().sum(1).mean().sqrt()).float()


def _keep_zero(weight: nn.Parameter | Tensor, is_free: Tensor) -> None:
    weight.data *= is_free
    weight.register_hook(lambda gradient: gradient * is_free)
