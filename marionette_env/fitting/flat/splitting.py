"""Divides the data into steps to fit to, to calibrate on and to check on, and keeps samples."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marionette_env.flat.encoding import Encoder
from marionette_env.flat.transitions import Transitions
from marionette_env.flat.world import Samples
from marionette_env.state.trees import take_rows

HELD_OUT_SHARE = 0.1  # for calibration, and as much again for the trust check
MOST_KEPT = {"starts": 4096, "visited": 16384, "best": 131072, "held_out": 16384}
MOST_KEPT_NUMBERS = 2**22  # in each of those


class Split(NamedTuple):
    """Indices of steps."""

    fitted: Tensor
    calibrated: Tensor  # they choose the checkpoint, and set the noise and the uncertainty
    checked: Tensor  # nothing is chosen on them


def split_steps(data: Transitions) -> Split:
    """Episodes in a random order, cut only where one set ends and the next begins."""
    episodes, rng = data.episodes, np.random.default_rng(0)
    order = torch.from_numpy(rng.permutation(int(episodes[-1]) + 1))[episodes].argsort(stable=True)
    held = min(math.ceil(HELD_OUT_SHARE * len(data)), _most("held_out", data.observations.shape[1]))
    if not data.begins[order[2 * held :]].any():  # the model must learn how episodes begin
        order = order.roll(len(order) // 2)
    return Split(order[2 * held :], order[held : 2 * held], order[:held])


def keep_samples(data: Transitions, split: Split, encoder: Encoder, best_share: float) -> Samples:
    rng, times, size = np.random.default_rng(0), data.times, data.observations.shape[1]
    remembered = size + encoder.history * (size + encoder.action_size)

    def some(rows: Tensor, name: str, numbers: int) -> Tensor:
        return rows[torch.from_numpy(rng.permutation(len(rows))[: _most(name, numbers)])]

    held_out = take_rows(data, split.checked)
    held_out.ends[-1] = True
    ranked = data.returns()[data.episodes].argsort(descending=True, stable=True)
    best = some(ranked[: math.ceil(best_share * len(data))], "best", remembered)
    visited = some(split.fitted, "visited", remembered)
    # Each once, so that a learner which starts from them meets rare states as often as usual ones.
    memory = encoder.memory_at(data, visited, times)
    states = encoder.state_features(encoder.observed.read(data.observations[visited]), memory)
    visited = visited[np.sort(np.unique(states.numpy(), axis=0, return_index=True)[1])]
    return Samples(
        starts=data.observations[some(data.begins.nonzero()[:, 0], "starts", size)],
        visited=data.observations[visited],
        best_observations=data.observations[best],
        best_actions=data.actions[best],
        held_out=held_out,
        visited_memory=encoder.memory_at(data, visited, times),
        best_memory=encoder.memory_at(data, best, times),
    )


def _most(name: str, numbers: int) -> int:
    return min(MOST_KEPT[name], MOST_KEPT_NUMBERS // numbers)
