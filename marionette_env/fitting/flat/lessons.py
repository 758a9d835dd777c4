"""What each network of the model learns from a batch of steps, and by which loss."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from marionette_env.flat.model import Step
from marionette_env.flat.network import ContinuousGroup, TypedModel
from marionette_env.flat.transitions import Transitions

ROBUST_FROM = 0.05  # of a linear fit's error, past which the loss grows only in proportion


class Lesson(NamedTuple):
    """Each tensor has a row for each step."""

    features: Tensor
    targets: Tensor  # (rows, outputs)
    counts: Tensor  # bool: the rows that it learns from
    before: Tensor | None = None  # the values of discrete variables

    def picked(self, rows: Any) -> "Lesson":
        return Lesson(*(each if each is None else each[rows] for each in self))  # type: ignore[arg-type]


def recorded_step(model: TypedModel, data: Transitions, rows: Tensor, times: Tensor) -> Step:
    memory = model.encoder.memory_at(data, rows, times)
    return model.begin(data.observations[rows], data.actions[rows], memory)


def lessons_of(
    model: TypedModel, data: Transitions, rows: Tensor, times: Tensor
) -> dict[str, Lesson]:
    """By the path of the network in the model. They do not depend on its weights."""
    return dict(_lessons(model, data, rows, times))


def _lessons(
    model: TypedModel, data: Transitions, rows: Tensor, times: Tensor
) -> Iterator[tuple[str, Lesson]]:
    own, layout, has_next = model.encoder.observed, model.layout, data.has_next[rows]
    step, following = recorded_step(model, data, rows, times), data.next_observations[rows]
    before, after = own.read(step.observations), own.read(following)
    for at, group in enumerate(model.groups):
        features = group.features(model, step, before, after)
        if isinstance(group, ContinuousGroup):
            changes = (own.change(before, after) * own.change_gain)[:, group.own]
            for part in ("centres", "noise"):
                yield f"groups.{at}.{part}", Lesson(features, changes, has_next)
        else:
            lesson = Lesson(features, after[:, group.own], has_next, before[:, group.own])
            yield f"groups.{at}.choices", lesson
    features, rewards = model.judged_features(step, following), data.rewards[rows, None]
    terminated = data.terminated[rows]
    yield "reward", Lesson(features, rewards, ~terminated)
    if layout.terminates:
        features = features[:, : model.last_inputs]
        yield "last_reward", Lesson(features, rewards, terminated)
        is_open = times[rows] + 1 != (layout.deadline or 0)
        yield "ending", Lesson(features, terminated[:, None].float(), is_open)


def losses(
    model: TypedModel, kept: TypedModel, name: str, lesson: Lesson, alone: bool, shift: float = 0
) -> Tensor:
    """``(rows, outputs)``, of the network ``name`` in ``model``.

    The noise is that around the ensemble of ``kept``, since the one in training may have learned
    its steps by heart. An ensemble's members are scored ``alone``, or else as they act together.
    ``shift`` is added to the ending's logits.
    """
    network: Any = model.get_submodule(name)
    features, targets, _, before = lesson
    match name.rpartition(".")[2]:
        case "centres":
            changes = network(features)
            misses = (
                (changes if alone else changes.mean(0, True)) - targets
            ) / network.linear.error
            return F.smooth_l1_loss(
                misses, 0 * misses.detach(), reduction="none", beta=ROBUST_FROM
            ).mean(0)
        case "noise":
            return -mixture_of(network, kept, name, features).log_density(targets)
        case "choices":
            stages = network.scored(features, before, targets)
            return torch.cat([surprise(x if alone else x.mean(0, True), t) for x, t in stages], 1)
        case "ending":
            logits = network(features)[:, None] + shift
            return F.binary_cross_entropy_with_logits(logits, targets, reduction="none")
    unit = network.linear.error  # 0 for a constant, which is then exact
    return ((network(features)[:, None] - targets) / unit.where(unit > 0, 1)).square()


def mixture_of(noise: Any, kept: TypedModel, name: str, features: Tensor) -> Any:
    centres: Any = kept.get_submodule(name.replace("noise", "centres"))
    with torch.no_grad():
        centre = centres(features).mean(0)
    return noise(features, centre, centres.linear.error)


def surprise(logits: Tensor, true: Tensor) -> Tensor:
    """``(rows, variables)``: the mean over the first axis of ``logits``."""
    chosen = true[..., None].expand(len(logits), -1, -1, -1)
    return -logits.log_softmax(-1).gather(-1, chosen)[..., 0].mean(0)
