"""What the two networks are trained to minimise."""

import torch
import torch.nn.functional as F
from torch import Tensor

from marionette_env.dynamics.networks import WorldModel
from marionette_env.fitting.dataset import Clips
from marionette_env.precision import full_precision
from marionette_env.state.geometry import horizontal
from marionette_env.state.skeleton import Skeleton

# Errors in the step and the turn add up from frame to frame, so they weigh more than the joints'.
WEIGHTS = {"joints": 1.0, "bones": 0.15, "step": 2.0, "turn": 2.0, "altitude": 0.3, "token": 0.02}
SMOOTHING = 1e-3  # metres or radians under which an error counts quadratically


def errors(
    model: WorldModel, skeleton: Skeleton, clips: Clips, inputs: Tensor, action_inputs: Tensor
) -> dict[str, Tensor]:
    """Mean one-frame errors by kind, ``(bodies,)`` each: metres, radians, the share of
    its length for a bone, and nats for a token.

    ``inputs`` ``(clips, frames - 1, size)`` are standardised, and may differ from the recording.
    ActionGPT reads ``action_inputs``, which may cover only the first clips.
    """
    beats, real = model.beats(clips.move, clips.phase), clips.real[:, 1:]
    predicted = model.next_motion(inputs, clips.features.view[:, :-1], beats[:, 1:])
    found: dict[str, list[Tensor]] = {name: [] for name in WEIGHTS}
    truths = clips.features.motion[:, 1:].split(model.sizes, -1)
    for body, (guess, truth) in enumerate(
        zip(predicted.split(model.sizes, -1), truths, strict=True)
    ):
        miss = guess - truth
        lengths = [_bone_lengths(each, skeleton, body) for each in (guess, truth)]
        stretch = (lengths[0] / lengths[1] - 1).abs()
        found["bones"].append(_mean(stretch.sum(-1) / max(stretch.shape[-1], 1), real))
        found["joints"].append(
            _mean(_length(miss[..., 3:-1].unflatten(-1, (-1, 3))).mean(-1), real)
        )
        found["step"].append(_mean(_length(horizontal(miss[..., :3])), real))
        found["altitude"].append(_mean(_length(miss[..., 1:2]), real))
        found["turn"].append(_mean(_length(miss[..., -1:]), real))

    some = len(action_inputs)
    for body, logits in enumerate(model.token_logits(action_inputs, beats[:some, :-1])):
        surprise = F.cross_entropy(logits.mT, clips.move[:some, 1:, body], reduction="none")
        found["token"].append(_mean(surprise, real[:some] & clips.free[:some, :-1, body]))
    return {name: torch.stack(values) for name, values in found.items()}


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
        predicted = model.next_motion(inputs, clips.features.view[:, :-1], next_beats)
        inputs[:, 1:, : predicted.shape[-1]] = model.motion(predicted[:, :-1])
    return inputs


def _bone_lengths(motion: Tensor, skeleton: Skeleton, body: int) -> Tensor:
    """``(..., bones)`` from one body's channels. A product is quicker to differentiate."""
    points = motion[..., :-1].unflatten(-1, (-1, 3))
    bones = list(skeleton.bones.values())[body] - skeleton.point_slices[body].start
    identity = torch.eye(points.shape[-2], device=motion.device)
    with full_precision(motion.device):
        along = points.mT @ (identity[bones[:, 0]] - identity[bones[:, 1]]).T
    return (along.square().sum(-2) + SMOOTHING**2).sqrt()


def _length(vectors: Tensor) -> Tensor:
    return (torch.linalg.vector_norm(vectors, dim=-1).square() + SMOOTHING**2).sqrt()


def _mean(values: Tensor, mask: Tensor) -> Tensor:
    return (values * mask).sum() / mask.sum().clamp_min(1)
