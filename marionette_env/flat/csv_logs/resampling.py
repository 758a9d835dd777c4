"""Puts a log's rows on one even step, in episodes that end at its gaps."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from marionette_env.flat.csv_logs.options import Notes, Options, check_size
from marionette_env.flat.csv_logs.order import usual_interval
from marionette_env.flat.csv_logs.reading import Rows
from marionette_env.wording import significant

GAP = 2.5  # usual intervals, so that one lost row is filled in, and two are a gap
SLOWER = 1.5  # times the rows' interval, from which a column has a rate of its own
ON_TIME = 2e-3  # of an interval: a row so near to a step's time is taken as it is
MOST_CONFLICTS = 0.2  # the share of a column's values that may lose to others of the same time
MOST_LEVELS = 32  # of a column that takes only some values
SAMPLED = 4096  # values, which rule out most columns


@dataclass
class Steps:
    """Each array has a row for each step, and one more at the end of each episode."""

    columns: list[np.ndarray]  # as in ``Options.values``; an action is its mean over the step
    middles: list[np.ndarray | None]  # of an action with only whole numbers: its value mid-step
    is_last: np.ndarray  # bool: the row after an episode's last step


def natural_step(rows: Rows, options: Options) -> float:
    """The interval of its slowest observation, so that none has to be made up."""
    observed = range(len(options.observations))
    sampled = [rows.columns[at] for at in observed if not _held_for(rows, at, options)]
    intervals = (usual_interval(rows.times[~np.isnan(values)]) for values in sampled)
    return max(intervals, default=0) or usual_interval(rows.times)


def _held_for(rows: Rows, at: int, options: Options) -> float:
    """How many seconds a value lasts, in a column that is logged less often than the rows. It is 0
    for any other column, and for an observation that is sampled, whose values are interpolated."""
    is_given = ~np.isnan(rows.columns[at])
    if is_given.all() or at >= options.acted.stop:
        return 0
    times, values = rows.times[is_given], rows.columns[at][is_given]
    if 0 < (own := usual_interval(times)) <= SLOWER * usual_interval(rows.times):
        return 0
    is_regular = len(times) > 3 and np.isclose(np.diff(times), own, rtol=0.2).mean() > 0.8
    is_switch = not (values % 1).any() and len(np.unique(values)) <= MOST_LEVELS
    if at < len(options.observations) and (is_regular or not is_switch):
        return 0
    return GAP * own if is_regular else np.inf  # it is logged when it changes


def _hold(values: np.ndarray, times: np.ndarray, stretches: np.ndarray, seconds: float) -> None:
    """In place, and never across a gap."""
    before = np.maximum.accumulate(np.where(np.isnan(values), 0, np.arange(len(values))))
    lasts = (stretches[before] == stretches) & (times - times[before] <= seconds)
    values[lasts] = values[before[lasts]]


def resample(
    rows: Rows, step: float, names: Sequence[str], options: Options, notes: Notes
) -> Steps:
    """It empties ``rows.columns``, so that the log is never in memory twice."""
    times = _without_repeats(rows, names, notes)
    interval = usual_interval(times)
    usual = max(interval, natural_step(rows, options))
    longest = options.max_gap if rows.is_timed and options.max_gap else max(GAP * usual, step)
    is_long = np.diff(times) > longest * (1 + ON_TIME)
    is_break = np.isin(times[1:], rows.breaks)
    notes.add(
        "Ended an episode at {} in time. --max-gap sets how long a gap is.",
        (is_long & ~is_break).sum(),
        "gap",
    )
    stretches = np.append(0, np.cumsum(is_long | is_break, dtype=np.int32))

    # Whether all is known from each row to the next.
    is_known = ~(is_long | is_break)
    for at, values in enumerate(rows.columns):
        if seconds := _held_for(rows, at, options):
            _hold(values, times, stretches, seconds)
            notes.add(f"{names[at]!r} is logged less often, so each value is held until the next.")
        if (is_missing := np.isnan(values)).any():
            covered = _covered(times, stretches, is_missing, longest, at >= options.observed)
            filled = (is_missing[:-1] & covered).sum()
            how = "from the cells around" if at < options.observed else "with the value before"
            notes.add(f"Filled in {{}} of {names[at]!r}, {how}.", filled, "missing cell")
            lost = is_missing.sum() - filled
            notes.add(
                f"Left out {{}} of {names[at]!r}, which could not be filled in.",
                lost,
                "missing cell",
            )
            is_known = is_known & covered

    edges = np.flatnonzero(np.diff(is_known, prepend=False, append=False))
    firsts, lasts = edges[::2], edges[1::2]
    counts = np.floor((times[lasts] - times[firsts]) / step + ON_TIME * min(interval / step, 1))
    check_size(counts.sum(), len(names), "Choose a longer --step.")
    lasting = counts > 0
    unused = len(times) - (lasts - firsts + 1)[lasting].sum()
    notes.add("Left out {} with no whole step in reach.", unused)
    sizes = counts[lasting].astype(int) + 1
    is_last = np.zeros(sizes.sum(), bool)
    is_last[sizes.cumsum() - 1] = True
    numbers = np.arange(len(is_last)) - np.repeat(sizes.cumsum() - sizes, sizes)
    grid = np.repeat(times[firsts[lasting]], sizes) + step * numbers
    del numbers, stretches

    whole = _Placing(times, grid, step, interval)
    if whole.weights.any() or abs(step - interval) > ON_TIME * interval:
        notes.add(
            f"Resampled {{}} with a row about every {significant(interval, 2)} s.", noun="file"
        )
    steps = Steps([], [], is_last)
    for at in range(len(names)):
        is_given = ~np.isnan(values := rows.columns.pop(0))
        placing = whole if is_given.all() else _Placing(times[is_given], grid, step, interval)
        values = values[is_given]
        steps.columns.append(
            placing.between(values) if at < options.observed else placing.mean(values)
        )
        if at in options.acted:
            steps.middles.append(None if (values % 1).any() else placing.middle(values))
    return steps


def _without_repeats(rows: Rows, names: Sequence[str], notes: Notes) -> np.ndarray:
    """Joins rows of the same time, and keeps each column's last value there. Gives the times."""
    if (is_new := np.diff(rows.times, prepend=-np.inf) > 0).all():
        return rows.times
    notes.add("Merged {} into others of the same time, and kept the last values.", (~is_new).sum())
    moments = np.cumsum(is_new) - 1
    for at, values in enumerate(rows.columns):
        is_given = ~np.isnan(values)
        own, values = moments[is_given], values[is_given]
        is_last = np.append(np.diff(own) > 0, True)
        if (~is_last[:-1] & (np.diff(values) != 0)).sum() > max(MOST_CONFLICTS * len(values), 2):
            raise ValueError(
                f"many rows have the same time as another, but a different {names[at]!r}. If they "
                "are of several machines, give each a file. If the clock is too coarse, leave out "
                "--time, and give --step."
            )
        rows.columns[at] = np.full(moments[-1] + 1, np.nan, np.float32)
        rows.columns[at][own[is_last]] = values[is_last]
    rows.times = rows.times[is_new]
    return rows.times


def _covered(
    times: np.ndarray, stretches: np.ndarray, is_missing: np.ndarray, most: float, is_held: bool
) -> np.ndarray:
    """For each row but the last: whether a column is known from there to the next. Its values
    must be at most ``most`` seconds apart, with no gap between them."""
    numbers, last = np.arange(len(times), dtype=np.int32), len(times) - 1
    before = np.maximum.accumulate(np.where(is_missing, 0, numbers))[:-1]
    after = np.minimum.accumulate(np.where(is_missing, last, numbers)[::-1])[::-1][1:]
    is_begun = ~is_missing[before] & (stretches[before] == stretches[1:])
    is_near = ~is_missing[after] & (times[after] - times[before] <= most * (1 + ON_TIME))
    is_near &= stretches[before] == stretches[after]
    return is_begun & (is_near | (is_held & ~is_missing[:-1]))


class _Placing:
    """Where the times of the steps lie among those of a column's values."""

    def __init__(self, times: np.ndarray, grid: np.ndarray, step: float, interval: float) -> None:
        self.times, self.grid, self.step = times, grid, step
        self.slack = 1.01 * ON_TIME * min(step, interval)
        self.before = self._latest(grid + self.slack)
        self.after = np.minimum(self.before + 1, len(times) - 1)
        late, spans = grid - times[self.before], times[self.after] - times[self.before]
        is_between = (late > self.slack) & (spans > 0)
        self.weights = np.divide(late, spans, np.zeros(len(grid), np.float32), where=is_between)

    def between(self, values: np.ndarray) -> np.ndarray:
        """A straight line, but the nearer value where no value lies between the two."""
        before, after = values[self.before], values[self.after]
        if not self.weights.any():
            return before
        has_levels = len(np.unique(values[:: -(-len(values) // SAMPLED)])) <= min(
            MOST_LEVELS, len(values) / 10
        )
        wraps = np.abs(after - before) > 0.75 * np.ptp(values)  # as an angle does
        nearer = np.where(self.weights > 0.5, after, before)
        is_stepped = wraps | has_levels | (not (values % 1).any())
        return np.where(is_stepped, nearer, before + self.weights * (after - before))

    def mean(self, values: np.ndarray) -> np.ndarray:
        """Over each step, with each value held until the next."""
        ends = self.grid + self.step
        lasts = self._latest(ends - self.slack)
        if (is_one := lasts == self.before).all():
            return values[self.before]
        sums = np.append(0, np.cumsum(values[:-1] * np.diff(self.times)))
        first, last = (
            sums[rows] + values[rows] * (moments - self.times[rows])
            for rows, moments in ((self.before, self.grid), (lasts, ends))
        )
        means = ((last - first) / self.step).astype(np.float32).clip(values.min(), values.max())
        return np.where(is_one, values[self.before], means)

    def middle(self, values: np.ndarray) -> np.ndarray:
        return values[self._latest(self.grid + self.step / 2 - self.slack)]

    def _latest(self, moments: np.ndarray) -> np.ndarray:
        return (self.times.searchsorted(moments, "right") - 1).clip(0).astype(np.int32)
