"""Puts a log's rows in the order of time."""

import numpy as np
import pandas as pd

from marionette_env.flat.csv_logs.options import Notes

SHUFFLED = 0.2  # the share of rows that go back in time, from which their order says nothing
COVERED_TWICE = 1.5  # times the rows that a span of time should hold


def usual_interval(times: np.ndarray) -> float:
    """The mean of those near the median, which is free of jitter and of gaps. 0 if time stands."""
    intervals = np.diff(times)
    if not len(intervals := intervals[intervals > 0]):
        return 0.0
    median = np.quantile(intervals, 0.5, method="lower")
    mean = intervals[np.abs(intervals - median) < 0.6 * median].mean()
    return rounded if abs((rounded := float(f"{mean:.3g}")) / mean - 1) < 1e-5 else float(mean)


def in_order(
    times: np.ndarray, columns: list[np.ndarray], notes: Notes
) -> tuple[np.ndarray, np.ndarray]:
    """Sorts ``columns`` in place. Gives times that never go back, and the times at which the clock
    was set back, as in autumn or for a new run."""
    if not (goes_back := np.diff(times) < 0).any():
        return times, times[:0]
    hashes = pd.util.hash_array(times)
    for values in columns:
        hashes = hashes * 1_000_003 + pd.util.hash_array(values)
    rows = np.flatnonzero(~pd.Series(hashes).duplicated())
    notes.add("Left out {} that the log has twice.", len(times) - len(rows))
    if goes_back.sum() > 4 * (np.diff(times) > 0).sum():
        notes.add("Reversed {} with the latest row first.", noun="file")
        rows = rows[::-1]
    times = times[rows]
    backs, interval = np.flatnonzero(np.diff(times) < 0) + 1, usual_interval(times)
    ordered = np.sort(times)
    held = ordered.searchsorted(times[backs - 1], "right") - ordered.searchsorted(times[backs])
    is_reset = held >= COVERED_TWICE * ((times[backs - 1] - times[backs]) / (interval or 1) + 1)
    resets = backs[is_reset & (len(backs) < SHUFFLED * len(times))]
    notes.add("Began a new episode at {} where the clock goes back.", len(resets), "row")
    notes.add("Sorted the rows, since time went back at {}.", len(backs) - len(resets), "place")

    # Each later run is moved to after the one before.
    firsts = np.append(0, resets)
    low, high = np.minimum.reduceat(times, firsts), np.maximum.reduceat(times, firsts)
    begins = np.append(0, np.cumsum(high - low + interval)[:-1])
    times = times + np.repeat(begins - low, np.diff(firsts, append=len(times)))
    order = times.argsort(stable=True)
    for at, values in enumerate(columns):
        columns[at] = values[rows[order]]
    return times[order], times[order][resets]
