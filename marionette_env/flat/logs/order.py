"""Puts a log's rows in the order of play: one env's after another's, without a buffer's padding."""

from dataclasses import replace

import numpy as np

from marionette_env.flat.logs.log import Log, after, before, is_same, numbered, spread

MOST_ENVS = 4096  # whose rows can be found to take turns
SAMPLED_ROWS, SAMPLED_COLUMNS = 2048, 32
ROWS_FOR_EACH_LAG = 128
ALWAYS_TRIED = 16  # envs
LEAST_ROWS_OF_AN_ENV = 8


def in_order_of_play(log: Log) -> Log:
    written = np.flatnonzero(~(blank := _is_blank(log)))
    if not len(written):
        raise ValueError("it holds only zeros")
    end = int(written[-1]) + 1
    # Zeros are easy to predict, so turns are sought before any padding, if that leaves enough.
    unpadded = int(blank.argmax()) if blank.argmax() > 2 * ROWS_FOR_EACH_LAG else end
    probe = replace(log, has_next=log.has_next & ~log.flagged & ~blank)  # the rows that go on
    if log.envs > 1 and (_pads_rows(blank, log.envs) or _goes_on_better(probe, end, 1, log.envs)):
        log = replace(log, cuts=np.arange(len(log)) % log.envs == log.envs - 1)  # (envs, steps)
    elif (envs := log.envs if log.envs > 1 else _interleaved_envs(probe, unpadded)) > 1:
        owners = np.arange(len(log)) % envs
        order = owners.argsort(kind="stable")
        log = replace(log.picked(order), cuts=np.append(np.diff(owners[order]) != 0, True))
        log = log.noting(f"The rows are those of {envs:,} envs in turn.")
    padding = _padding(log)
    return _unwrapped(log.counting(padding, "Dropped {} of zeros.").without(padding))


def refuse_hidden_seam(log: Log) -> None:
    """For an SB3 buffer. With optimize_memory_usage, a full one does not show where it wrapped."""
    if log.next_observations is None and not _is_blank(log.picked(slice(-1, None))).all():
        raise ValueError(
            "it is a full buffer without next_observations, so the place where it wrapped around "
            "cannot be found. Save only the rows before buffer.pos, or roll each array so that "
            "the row after buffer.pos comes first, and add --autoreset disabled"
        )


def _pads_rows(blank: np.ndarray, columns: int) -> bool:
    """Whether zeros fill up the second axis, as they do for episodes, and not the first."""
    table = blank.reshape(-1, columns).astype(np.int8)
    return bool((np.diff(table, axis=1) >= 0).all() and (np.diff(table, axis=0) < 0).any())


def _unwrapped(log: Log) -> Log:
    """A ring buffer's last row leads to its first, and its oldest episode has lost its start."""
    lasts, following = np.flatnonzero(log.cuts), log.next_observations
    if following is None:
        return log
    firsts = np.append(0, lasts[:-1] + 1)
    wraps = (
        following.picked(lasts).each(is_same, log.observations.picked(firsts)) & ~log.flagged[lasts]
    )
    if not wraps.any():
        return log
    is_seam = ~following.each(is_same, log.next_rows) & ~log.flagged & ~log.cuts
    order, is_lost = np.arange(len(log)), np.zeros(len(log), bool)
    for own in map(slice, firsts[wraps], lasts[wraps] + 1):
        if is_seam[own].sum() == 1 and log.flagged[own].any():
            order[own] = np.roll(order[own], -1 - is_seam[own].argmax())
            is_lost[own][: log.flagged[order[own]].argmax() + 1] = True
    log = replace(log.picked(order), cuts=log.cuts)
    return log.counting(is_lost, "Dropped {} whose start a ring buffer overwrote.").without(is_lost)


def _is_blank(log: Log) -> np.ndarray:
    blank = (log.rewards == 0) & ~log.flagged
    for rows in filter(None, (log.actions, log.observations, log.next_observations)):
        if blank.any():
            blank[blank] = rows.picked(blank).each(lambda x: ~x.reshape(len(x), -1).any(1))
    return blank


def _padding(log: Log) -> np.ndarray:
    """Runs of blank rows that end their stream, or that lie between two episodes. Any other is an
    env at rest."""
    blank = _is_blank(log)
    lasts = blank & (log.cuts | ~before(blank))
    firsts = np.flatnonzero(blank & after(log.cuts | ~blank, True))
    is_padding = log.cuts[lasts]
    if log.next_observations is not None and len(firsts):
        following = np.minimum(np.flatnonzero(lasts) + 1, len(log) - 1)
        is_padding |= log.observations[following].any(1) & after(log.flagged)[firsts]
    return blank & np.append(is_padding, False)[numbered(lasts)]


def _interleaved_envs(log: Log, end: int) -> int:
    """How many envs' rows take turns among the first ``end``."""
    most = min(MOST_ENVS, end // LEAST_ROWS_OF_AN_ENV)
    if most < 2:
        return 1
    rows = spread(np.flatnonzero(log.has_next[: end - most]), ROWS_FOR_EACH_LAG)
    columns, deviations = _varying_columns(log, end)
    if not len(rows) or not len(columns):
        return 1
    seen, known = log.observations, log.next_observations
    if known is not None and _share_linked(log, rows, 1) > 0.95:
        return 1
    ours = (known or seen)[rows][:, columns].astype(float)
    distances = [
        _typical(np.abs(seen.table[seen.index[rows + lag, None], columns] - ours) / deviations)
        for lag in range(1, most + 1)
    ]
    # An env that oscillates comes closest to itself at a multiple of the true lag.
    nearest = 1 + int(np.nanargmin(distances))
    lags = [lag for lag in range(2, most + 1) if nearest % lag == 0 or lag <= ALWAYS_TRIED]
    if known is None:
        fitted = spread(np.flatnonzero(log.has_next[: end - most]), SAMPLED_ROWS)
        lags.sort(key=lambda lag: _unexplained(log, end, fitted, lag))
    if not (lag := next((each for each in lags if _goes_on_better(log, end, each, 1)), 0)):
        return 1
    # Episodes of one length, played alike, also resemble the rows so many ahead.
    ends = np.flatnonzero(log.flagged)
    return 1 if len(ends) > 2 and (np.diff(ends) == lag).all() else lag


def _typical(errors: np.ndarray) -> float:
    """Of ``(rows, columns)``. It is a geometric mean, so that noisy columns hide no smooth one."""
    return float(np.exp(np.log(errors.mean(0) + 1e-3).mean()))


def _goes_on_better(log: Log, end: int, lag: int, rival: int) -> bool:
    """Whether a row leads to the one ``lag`` ahead, clearly more than to that ``rival`` ahead."""
    rows = spread(np.flatnonzero(log.has_next[: max(end - max(lag, rival), 0)]), SAMPLED_ROWS)
    if log.next_observations is None:
        margin = 0.05 + 3 / np.sqrt(len(rows) + 1)  # more than chance
        ours, theirs = (_unexplained(log, end, rows, each) for each in (lag, rival))
        return ours < (1 - margin) * theirs
    ours, theirs = (_share_linked(log, rows, each) for each in (lag, rival))
    return ours > 0.9 and ours > theirs + 0.05


def _share_linked(log: Log, rows: np.ndarray, lag: int) -> float:
    assert log.next_observations is not None
    rows = spread(rows, 2 * ROWS_FOR_EACH_LAG)
    return is_same(log.next_observations[rows], log.observations[rows + lag]).sum() / max(
        len(rows), 1
    )


def _unexplained(log: Log, end: int, rows: np.ndarray, lag: int) -> float:
    """The usual error, in standard deviations, of a linear guess at the row ``lag`` ahead. A fast
    env's rows differ as much as two envs' do, but they can be predicted."""
    columns, deviations = _varying_columns(log, end)
    seen, actions = (
        log.observations,
        log.actions[rows].reshape(len(rows), log.actions.table[:1].size),
    )
    now, later = (
        seen.table[seen.index[at, None], columns] / deviations for at in (rows, rows + lag)
    )
    known = np.hstack([now, actions[:, :SAMPLED_COLUMNS]])
    if not len(columns) or len(rows) < 8 * (known.shape[1] + 1):
        return np.nan
    known, later = known - known.mean(0), later - later.mean(0)
    return _typical(np.abs(later - known @ np.linalg.lstsq(known, later, rcond=None)[0]))


def _varying_columns(log: Log, end: int) -> tuple[np.ndarray, np.ndarray]:
    """Some of them, with their standard deviations."""
    deviations = log.observations[spread(np.arange(end), 256)].std(0, dtype=float)
    columns = np.unique(spread(np.flatnonzero(deviations > 0), SAMPLED_COLUMNS))
    return columns, deviations[columns]
