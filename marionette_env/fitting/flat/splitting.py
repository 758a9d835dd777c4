"""Divides the data into steps to fit to, to calibrate on and to check on, and keeps samples."""

import math
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from marionette_env.flat.encoding import Encoder
from marionette_env.flat.logged_inputs import LoggedInputs
from marionette_env.flat.source import Source
from marionette_env.flat.transitions import Transitions
from marionette_env.flat.world import Samples, uses_by_episode
from marionette_env.state.trees import take_rows

HELD_OUT_SHARE = 0.1  # for calibration, and as much again for the trust check
MOST_KEPT = {"starts": 4096, "visited": 16384, "best": 131072, "held_out": 16384}
MOST_KEPT_NUMBERS = 2**22  # in each of those
NEW = 255  # among the uses of steps, which are otherwise their sets' places in a ``Split``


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


def split_again(data: Transitions, earlier: dict[str, Tensor]) -> Split:
    """For a model that goes on from one whose ``uses_of`` are ``earlier``. Episodes that it knew
    keep their use, since a step that it was fitted to can no longer check it."""
    known = uses_by_episode(earlier)
    lengths = data.episodes.bincount().tolist()
    uses = torch.cat(
        [
            known[each].popleft() if known[each] else torch.full((length,), NEW, dtype=torch.uint8)
            for each, length in zip(data.episode_hashes(), lengths, strict=True)
        ]
    )
    sets = [(uses == use).nonzero()[:, 0] for use in range(len(Split._fields))]
    if len(new := (uses == NEW).nonzero()[:, 0]):
        own = split_steps(take_rows(data, new))
        sets = [torch.cat([new[rows], old]) for rows, old in zip(own, sets, strict=True)]
    if not all(map(len, sets)):
        raise ValueError(
            "These recordings lack the steps that --start-from held out, and have too few new "
            "ones. Give all the recordings that it was fitted to."
        )
    most = _most("held_out", data.observations.shape[1])
    return Split(sets[0], sets[1][:most], sets[2][:most])


def uses_of(data: Transitions, split: Split, earlier: dict[str, Tensor]) -> dict[str, Tensor]:
    """The ``hashes`` and ``lengths`` of the episodes that a model has met, and each of their
    ``steps``' set. It includes those of ``earlier`` that ``data`` lacks."""
    steps = torch.full((len(data),), len(split) - 1, dtype=torch.uint8)
    for use, rows in enumerate(split):
        steps[rows] = use
    met = [*zip(data.episode_hashes(), steps.split(data.episodes.bincount().tolist()), strict=True)]
    present = {each for each, _ in met}
    met += [(h, x) for h, own in uses_by_episode(earlier).items() if h not in present for x in own]
    hashes = np.frombuffer(b"".join(each for each, _ in met), np.uint8)
    return {
        "hashes": torch.tensor(hashes).view(len(met), -1),
        "lengths": torch.tensor([len(each) for _, each in met]),
        "steps": torch.cat([each for _, each in met]),
    }


def keep_samples(
    data: Transitions,
    split: Split,
    encoder: Encoder,
    source: Source,
    best_share: float,
    earlier: dict[str, Tensor],
) -> Samples:
    """``earlier`` is as for ``uses_of``."""
    rng, times, size = np.random.default_rng(0), data.times, data.observations.shape[1]
    remembered = size + encoder.history * (size + encoder.action_size)

    def some(rows: Tensor, name: str, numbers: int) -> Tensor:
        return rows[torch.from_numpy(rng.permutation(len(rows))[: _most(name, numbers)])]

    held_out = take_rows(data, split.checked)
    held_out.ends |= split.checked.diff(append=split.checked[-1:]) != 1
    ranked = data.returns()[data.episodes].argsort(descending=True, stable=True)
    # A log's episodes end at its gaps, so their returns say little but how long they are.
    best = some(
        ranked if source.log else ranked[: math.ceil(best_share * len(data))], "best", remembered
    )
    has_past = times[split.fitted] >= (encoder.history if source.log else 0)
    visited = some(
        split.fitted[has_past] if has_past.any() else split.fitted, "visited", remembered
    )
    # Each once, so that a learner which starts from them meets rare states as often as usual ones.
    memory = encoder.memory_at(data, visited, times)
    states = encoder.state_features(encoder.observed.read(data.observations[visited]), memory)
    visited = visited[np.sort(np.unique(states.numpy(), axis=0, return_index=True)[1])]
    log = {"following": data.next_observations[best]} if source.log else {}
    if log and (logged := LoggedInputs.of(data, encoder)):
        log |= logged._asdict() | {"visited": visited}
    return Samples(
        starts=data.observations[some(data.begins.nonzero()[:, 0], "starts", size)],
        visited=data.observations[visited],
        best_observations=data.observations[best],
        best_actions=data.actions[best],
        held_out=held_out,
        visited_memory=encoder.memory_at(data, visited, times),
        best_memory=encoder.memory_at(data, best, times),
        uses=uses_of(data, split, earlier),
        log=log,
    )


def _most(name: str, numbers: int) -> int:
    return min(MOST_KEPT[name], MOST_KEPT_NUMBERS // numbers)
