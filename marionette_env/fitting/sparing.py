"""What keeps the networks from learning a few minutes of play by heart."""

from typing import Annotated

import torch
from pydantic import Field, NonNegativeFloat
from torch import Tensor, nn

from marionette_env.checks import Record
from marionette_env.dynamics.features import SIGHT_OF_OTHER
from marionette_env.dynamics.networks import WorldModel
from marionette_env.fitting.dataset import Clips
from marionette_env.fitting.losses import recorded_inputs

RIDGE = 1e-3
Share = Annotated[float, Field(ge=0, le=1)]


class Sparing(Record):
    """The table ``[sparing]`` of a preset. It also mirrors the data, and gives an uncertainty."""

    sight_noise: NonNegativeFloat  # noise on ActionGPT's inputs, in standard deviations
    token_smoothing: Share  # label smoothing for the moves
    ground_noise: NonNegativeFloat  # noise on the ground heights that PoseGPT reads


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
