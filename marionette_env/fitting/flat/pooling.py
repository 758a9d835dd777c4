"""Joins flat recordings into one set of steps, which is the same however they are listed."""

import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import spaces

from marionette_env.flat.recording import FlatRecording, read_transitions
from marionette_env.flat.source import Source
from marionette_env.flat.transitions import Transitions
from marionette_env.state.trees import take_rows
from marionette_env.wording import counted

BY_CHANCE = 0.02  # if a recording repeats such a share of its own episodes, the env has few
MOVED_AT_ONCE = 1024  # steps


def in_order(recordings: Sequence[FlatRecording], begun: Sequence[Any]) -> list[FlatRecording]:
    """By their content. ``begun`` has the fingerprints in a checkpoint, whose order stands."""

    def place(recording: FlatRecording) -> tuple:
        fingerprint = recording.fingerprint()
        stored = begun.index(fingerprint) if fingerprint in begun else len(begun)
        return stored, fingerprint, recording.source.model_dump_json()

    return sorted(recordings, key=place)


def common_source(recordings: Sequence[FlatRecording]) -> Source:
    """The env that they name. If none does, spaces that hold all of their actions."""
    sources = sorted((each.source for each in recordings), key=lambda each: not each.has_reward)
    named = [each for each in sources if each.env_id]
    source = (named or sources)[0]
    for recording in recordings:
        recording.check_source(source)
    if all(each.log for each in sources):
        source = _of_logs(sources)
    elif not named and isinstance(source.action.space(), spaces.Box):
        actions: list[Any] = [each.action.space() for each in sources]
        low, high = np.min([a.low for a in actions], 0), np.max([a.high for a in actions], 0)
        widest = spaces.Box(low, high, dtype=low.dtype.type)
        source = Source.of("The data", source.observation.space(), widest, None)
    return source.with_limit(max(each.max_episode_steps for each in named or sources))


def _of_logs(sources: Sequence[Source]) -> Source:
    """Each log's action space has only the values that it happens to show."""
    bounds = np.array([[column[1:3] for column in each.action_columns] for each in sources])
    whole = set.intersection(*(set(each.log.whole_actions) for each in sources if each.log))
    log: Any = sources[0].log
    log = log.model_copy(update={"whole_actions": tuple(sorted(whole))})
    return Source.of_log(log, bounds[..., 0].min(0), bounds[..., 1].max(0), None)


def pooled_steps(recordings: Sequence[FlatRecording], source: Source) -> Transitions:
    """Without the episodes that an earlier recording has too. A copy of a fitted episode among
    the held-out ones would flatter the model."""
    data = read_transitions(recordings, source)
    if len(recordings) == 1:
        return data
    bounds = np.cumsum([0, *(each.step_count() for each in recordings)]).tolist()
    is_copy = _copied_episodes([data.between(*b).episode_hashes() for b in pairwise(bounds)])
    if not is_copy.any():
        return data
    warnings.warn(
        f"The recordings share {counted(int(is_copy.sum()), 'episode')}, and each is used once. "
        "For new episodes, record with another --seed, or with none.",
        stacklevel=2,
    )
    kept = (~is_copy[data.episodes]).nonzero()[:, 0]
    for first in range(0, len(kept), MOVED_AT_ONCE):  # in place, since the data may be large
        some = take_rows(data, kept[first : first + MOVED_AT_ONCE])
        for name, values in vars(some).items():
            getattr(data, name)[first : first + len(some)] = values
    return data.between(0, len(kept))


def _copied_episodes(recordings: list[list[bytes]]) -> torch.Tensor:
    """Where episodes repeat by chance, their numbers matter, so only a whole recording is one."""
    by_chance = any(len(set(each)) < (1 - BY_CHANCE) * len(each) for each in recordings)
    seen: set[bytes] = set()
    is_copy: list[bool] = []
    for at, hashes in enumerate(recordings):
        is_whole = hashes in recordings[:at]
        is_copy += [is_whole or (not by_chance and each in seen) for each in hashes]
        seen.update(hashes)
    return torch.tensor(is_copy)
