"""What the two networks are trained to minimise."""

from collections import defaultdict

import torch
import torch.nn.functional as F
from torch import Tensor

from marionette_env.dynamics import vitals
from marionette_env.dynamics.features import Features
from marionette_env.dynamics.networks import WorldModel
from marionette_env.fitting.dataset import Clips
from marionette_env.fitting.process_group import ProcessGroup
from marionette_env.precision import full_precision
from marionette_env.state.geometry import horizontal
from marionette_env.state.skeleton import Skeleton
from marionette_env.state.trees import take_rows
from marionette_env.worlds.world import MIN_BONE, OPPONENT

# Errors in the step and the turn add up from frame to frame, so they weigh more than the joints'.
WEIGHTS = {
    "joints": 1.0,
    "bones": 0.15,
    "step": 2.0,
    "turn": 2.0,
    "altitude": 0.3,
    "token": 0.02,
    "vitals": 0.05,
}
SMOOTHING = 1e-3  # metres or radians under which an error counts quadratically
AIM_SMOOTHING = 0.05  # radians; most frames have no turn, and would drown those that do


def errors(
    model: WorldModel,
    skeleton: Skeleton,
    clips: Clips,
    inputs: Tensor,
    action_inputs: Tensor,
    group: ProcessGroup,
    smoothing: float = 0.0,
    aim_weight: float | None = None,
) -> dict[str, Tensor]:
    """Mean one-frame errors by kind, ``(bodies,)`` each: metres, radians, the share of
    its length for a bone, and nats for a token.

    ``inputs`` ``(clips, frames - 1, size)`` are standardised, and may differ from the recording.
    ActionGPT reads ``action_inputs``, which may cover only the first clips. With
    ``aim_weight``, the error of the first body's turn is mostly quadratic, and scaled by that.
    """
    inputs, action_inputs = model.with_velocity(inputs), model.with_velocity(action_inputs)
    beats, real = model.beats(clips.move, clips.phase), clips.real[:, 1:]
    predicted = model.next_motion(inputs, _but_last(clips), beats[:, 1:])
    found: dict[str, list[Tensor]] = defaultdict(list)
    truths = clips.features.motion[:, 1:].split(model.sizes, -1)
    for body, (guess, truth) in enumerate(
        zip(predicted.split(model.sizes, -1), truths, strict=True)
    ):
        miss, posed = guess - truth, real & clips.posed[:, 1:, body]
        lengths = [_bone_lengths(each, skeleton, body) for each in (guess, truth)]
        stretch = (lengths[0] / lengths[1] - 1).abs() * (lengths[1] > MIN_BONE)
        found["bones"].append(_tally(stretch.sum(-1) / max(stretch.shape[-1], 1), posed))
        found["joints"].append(
            _tally(_length(miss[..., 3:-1].unflatten(-1, (-1, 3))).mean(-1), posed)
        )
        found["step"].append(_tally(_length(horizontal(miss[..., :3])), real))
        found["altitude"].append(_tally(_length(miss[..., 1:2]), real))
        if aim_weight and body == OPPONENT:
            found["turn"].append(_tally(aim_weight * _length(miss[..., -1:], AIM_SMOOTHING), real))
        else:
            found["turn"].append(_tally(_length(miss[..., -1:]), real))

    some = len(action_inputs)
    for body, logits in enumerate(model.token_logits(action_inputs, beats[:some, :-1])):
        surprise = F.cross_entropy(
            logits.mT, clips.move[:some, 1:, body], reduction="none", label_smoothing=smoothing
        )
        found["token"].append(_tally(surprise, real[:some] & clips.free[:some, :-1, body]))
    if model.config.predicts_vitals:
        found["vitals"] = [_tally(each, real) for each in _vitals_surprise(model, clips).unbind(-1)]
    totals = group.total(torch.stack([torch.stack(values) for values in found.values()]))
    return dict(zip(found, totals[..., 0] / totals[..., 1].clamp_min(1), strict=True))


def total_loss(found: dict[str, Tensor]) -> Tensor:
    return torch.stack([WEIGHTS[name] * values.sum() for name, values in found.items()]).sum()


def recorded_inputs(model: WorldModel, clips: Clips) -> Tensor:
    """The standardised features of all frames but the last."""
    return model.standardise(clips.features)[:, :-1]


@torch.no_grad()
def with_own_outputs(model: WorldModel, clips: Clips, inputs: Tensor, passes: int) -> Tensor:
    """``inputs`` with each frame's motion replaced by the model's own, ``passes`` frames deep.

    Each pass predicts all frames at once from the pass before. Situation and ground stay as
    recorded, so the recorded next frame stays the right answer.
    """
    inputs, next_beats = inputs.clone(), model.beats(clips.move, clips.phase)[:, 1:]
    for _ in range(passes):
        seen = model.with_velocity(inputs)
        predicted = model.next_motion(seen, _but_last(clips), next_beats)
        inputs[:, 1:, : predicted.shape[-1]] = model.motion(predicted[:, :-1])
    return inputs


@torch.no_grad()
def error_axes(model: WorldModel, clips: Clips, count: int) -> Tensor:
    """``(count, motion)``: the principal axes of its one-frame errors, each at its deviation."""
    inputs = model.with_velocity(recorded_inputs(model, clips))
    predicted = model.next_motion(
        inputs, _but_last(clips), model.beats(clips.move, clips.phase)[:, 1:]
    )
    misses = (clips.features.motion[:, 1:] - predicted) / model.motion.scale
    misses = misses[:, 1:][clips.real[:, 2:]]  # a clip's first frame shows no velocity
    variances, axes = torch.linalg.eigh(misses.T @ misses / max(len(misses), 1))
    scaled = (axes * variances.clamp_min(0).sqrt()).T.flip(0) * model.motion.scale
    return F.pad(scaled, (0, 0, 0, count - len(scaled)))


def _but_last(clips: Clips) -> Features:
    return take_rows(clips.features, (slice(None), slice(-1)))


def _vitals_surprise(model: WorldModel, clips: Clips) -> Tensor:
    """``(clips, frames - 1, bodies)``."""
    move, phase, before = clips.move[:, 1:], clips.phase[:, 1:], clips.vitals[:, :-1].clone()
    before[..., 2] *= model.phase_in_repeat(move, phase) > 0  # a new move has not hit yet
    outputs = model.vitals_outputs(recorded_inputs(model, clips), before, model.beats(move, phase))
    return vitals.surprise(outputs, clips.vitals[..., :2].diff(dim=1))


def _bone_lengths(motion: Tensor, skeleton: Skeleton, body: int) -> Tensor:
    """``(..., bones)`` from one body's channels. A product is quicker to differentiate."""
    points = motion[..., :-1].unflatten(-1, (-1, 3))
    bones = list(skeleton.bones.values())[body] - skeleton.point_slices[body].start
    identity = torch.eye(points.shape[-2], device=motion.device)
    with full_precision(motion.device):
        along = points.mT @ (identity[bones[:, 0]] - identity[bones[:, 1]]).T
    return (along.square().sum(-2) + SMOOTHING**2).sqrt()


def _length(vectors: Tensor, smoothing: float = SMOOTHING) -> Tensor:
    return (torch.linalg.vector_norm(vectors, dim=-1).square() + smoothing**2).sqrt()


def _tally(values: Tensor, mask: Tensor) -> Tensor:
    """The sum and the count."""
    return torch.stack([(values * mask).sum(), mask.sum()])
