"""Tells a log's terminations from its time limits, and makes ``Transitions`` of its episodes."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch

from marionette_env.flat.logs.log import Log, after, before, numbered, positions
from marionette_env.flat.source import USUAL_TIME_LIMIT, Source
from marionette_env.flat.spaces import StoredBox
from marionette_env.flat.transitions import Transitions
from marionette_env.wording import counted

SURE_EXCESS = 3  # episodes at the greatest length, beyond all those that are nearly as long


def with_true_terminations(log: Log, time_limit: int | None, has_env: bool) -> tuple[Log, int]:
    """Also gives the time limit for a model. ``time_limit`` is the env's own, if it has one.

    Many logs have only ``done``, which is also set at the time limit. Every other termination is
    kept, and so is that one if the log shows that its writer knew the difference.
    """
    last = np.flatnonzero(log.flagged)
    if not len(last):
        return log, time_limit or USUAL_TIME_LIMIT
    lengths = positions(log.flagged | log.cuts)[last] + 1
    terminals, timeouts = log.terminals[last], log.timeouts[last]
    is_longest = lengths == (longest := int(lengths.max()))
    is_inner = last < len(log) - 1  # the log's own end may have cut the last episode short
    marks_limits = (timeouts & is_longest & is_inner).any() and (
        not timeouts.all() or (is_longest & ~terminals).any()
    )
    may_hide_limits = not has_env and (timeouts.all() or not log.has_timeouts)
    if time_limit is None and (marks_limits or (may_hide_limits and _piles_up(lengths))):
        time_limit = longest
    at_limit = lengths == time_limit
    if at_limit.any() and terminals[at_limit].all() and not log.tells_endings:
        # If nothing else ever terminates, nor does an episode that only lacks its first rows.
        is_first = after(np.diff(numbered(log.cuts)[last], append=-1) != 0, True)
        if at_limit.sum() > 1 and not terminals[~at_limit & ~is_first].any():
            at_limit = terminals
        terminals = log.terminals.copy()
        terminals[last[at_limit]] = False
        log = replace(log, terminals=terminals, timeouts=log.flagged & ~terminals).noting(
            f"Took {counted(int(at_limit.sum()), 'termination')} at step {time_limit:,} for the "
            "time limit, since the log does not tell the two apart."
        )
    if time_limit is None and (timeouts & ~terminals & is_inner).any() and not has_env:
        time_limit = longest
    return log, time_limit or max(longest, USUAL_TIME_LIMIT)


def _piles_up(lengths: np.ndarray) -> bool:
    longest = lengths.max()
    count, nearly = (lengths == longest).sum(), (lengths >= min(0.9 * longest, longest - 1)).sum()
    return longest > 1 and (count == len(lengths) > 1 or count >= nearly - count + SURE_EXCESS)


def learnable(log: Log) -> Log:
    """Without the last step of a truncated episode, where nothing says what it led to."""
    unknown = ~log.has_next & ~log.terminals
    ends = log.flagged | log.cuts | before(unknown)
    if not log.has_next.any():
        raise ValueError("no step has the observation after it; add next_observations")
    return replace(log, timeouts=ends & ~log.terminals).without(unknown)


def in_parts(log: Log, source: Source, steps: int) -> Iterator[Transitions]:
    is_discrete = not isinstance(source.action, StoredBox)
    for first in range(0, len(log), steps):
        part = log.picked(slice(first, first + steps))
        assert part.next_observations is not None
        seen, following = (
            each[:].astype(np.float32, copy=False)
            for each in (part.observations, part.next_observations)
        )
        following[~part.has_next] = seen[~part.has_next]
        actions = part.actions[:].reshape(len(part), *source.action.value_shape)
        yield Transitions(
            observations=torch.from_numpy(seen),
            actions=torch.from_numpy(actions.astype(np.int64 if is_discrete else np.float32)),
            rewards=torch.from_numpy(part.rewards.astype(np.float32)),
            next_observations=torch.from_numpy(following),
            has_next=torch.from_numpy(part.has_next),
            terminated=torch.from_numpy(part.terminals),
            ends=torch.from_numpy(part.flagged),
        )
