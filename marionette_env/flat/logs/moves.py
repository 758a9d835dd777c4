"""Tells a reset from a step by how far the observation moves."""

import numpy as np
from scipy.stats import binom

from marionette_env.flat.logs.log import CHUNK_NUMBERS, Log, Rows, after, before, is_same, spread

OFFSETS = (0, -1, 1)
LEAST_STEPS = 8  # to learn what a usual step is from
LEAST_STARTS = 5  # to learn where episodes begin from
SMOOTH = 0.7  # a column tells of resets if a usual step is under so many of its deviations
JUMP = 3.0  # usual steps
CHANCE = 1e-3  # below which a group of moves is taken to be no group of steps


class Moves:
    """A move is from a row's observation to its next one. Its size is in usual steps, as the mean
    over the columns that change smoothly, and infinite if the next row does not go on from it."""

    def __init__(self, log: Log, linked: np.ndarray) -> None:
        """``linked`` marks the rows that, for all that the log says, the next row goes on from."""
        assert log.next_observations is not None
        self.seen, flagged = log.observations, log.flagged
        steps = linked & ~flagged & ~after(flagged)
        if (sure := steps & ~before(flagged)).sum() >= LEAST_STEPS:
            steps = sure
        most = max(CHUNK_NUMBERS // self.seen.table.shape[1], 1024)
        rows = spread(np.flatnonzero(steps), most)
        self.columns, self.units = np.empty(0, int), np.empty(0)
        if len(rows) >= LEAST_STEPS:
            changes = np.abs(self.seen[rows + 1].astype(float) - self.seen[rows])
            deviations = self.seen[spread(np.arange(len(log)), most)].std(0, dtype=float)
            units = np.maximum(np.quantile(changes, 0.75, axis=0), changes.mean(0))
            self.columns = np.flatnonzero(units < SMOOTH * deviations)
            self.units = np.maximum(units, 1e-3 * deviations)[self.columns]
        self.sizes, shares = self.seen.each(self._measure, log.next_observations).T
        # Moves that jump far in most columns, or from far away to where the episodes start.
        self.are_far = shares > 0.5
        starts = np.flatnonzero(after(flagged & ~log.cuts))
        large = np.flatnonzero(linked & (self.sizes > 1.5))
        if len(starts) >= LEAST_STARTS and len(large):
            outside = columns_outside(self.seen, starts, large)
            is_away = outside > max(min(self.seen.table.shape[1] / 2, 5), 3)
            self.are_far[large] |= is_away & (columns_outside(self.seen, starts, large + 1) == 0)
        self.sizes[~linked & ~log.cuts], self.sizes[log.cuts & ~log.has_next] = np.inf, np.nan
        self.of_steps = np.sort(self.sizes[rows])

    def usual_size(self, rows: np.ndarray) -> float:
        """The median over the moves that leave ``rows``, which may lie outside the log."""
        sizes = np.sort(self.sizes[rows[(rows >= 0) & (rows < len(self.sizes))]])
        sizes = sizes[~np.isnan(sizes)]
        return float(sizes[(len(sizes) - 1) // 2]) if len(sizes) else 0.0

    def are_resets(self, rows: np.ndarray) -> bool:
        """Whether the moves that leave ``rows`` are, as a group, too large to be steps."""
        size, steps = self.usual_size(rows), self.of_steps
        if size == np.inf or not len(self.columns) or not len(rows):
            return size == np.inf
        rarity = ((steps >= size).sum() + 1) / (len(steps) + 1)
        is_rare = rarity < 0.1 and binom.sf(len(rows) // 2, len(rows), rarity) < CHANCE
        are_far = self.are_far[rows.clip(0, len(self.sizes) - 1)].all()
        return bool(is_rare or are_far or size > JUMP * max(steps[-1], 1))

    def offset_of_resets(self, rows: np.ndarray) -> int | None:
        """Whether resets follow ``rows`` (0), the rows before (-1) or those after (1)."""
        inner = spread(rows[rows + 2 < len(self.seen)], 256)
        like_first = [n for n in OFFSETS if is_same(self.seen[inner + n + 1], self.seen[:1]).all()]
        if len(inner) > 1 and len(like_first) == 1 and self.usual_size(rows) < np.inf:
            return like_first[0]  # every episode has the same start
        sizes = {offset: self.usual_size(rows + offset) for offset in OFFSETS}
        best, second, _ = sorted(OFFSETS, key=sizes.__getitem__, reverse=True)
        is_clear = sizes[best] > 2 * sizes[0 if best else second] and self.are_resets(rows + best)
        return best if is_clear else None

    def are_steps(self, rows: np.ndarray) -> bool:
        """Whether they are as small as steps, where a reset would have been far larger."""
        if not len(self.columns) or not len(rows):
            return False
        step = max(float(np.quantile(self.of_steps, 0.9)), 1)
        return self.usual_size(rows) <= step < self.reset_size(rows) / JUMP

    def could_be_resets(self) -> np.ndarray:
        """Each move that is large, or that ends far nearer to the first observation than it began.
        Many steps do so too, but not at fixed times."""
        deviations = _deviations(self.seen)
        away = self.seen.each(lambda x: np.abs((x - self.seen[:1]) / deviations).mean(1, "f4"))
        return (self.sizes > JUMP) | np.append(away[1:] < away[:-1] / 2, False)

    def reset_size(self, rows: np.ndarray) -> float:
        """That of a move from ``rows`` to the log's first observation."""
        return float(np.median(self._measure(self.seen[spread(rows, 256)], self.seen[:1])[:, 0]))

    def jump_in_most_columns(self, rows: np.ndarray) -> bool:
        """As a reset does. A clock or an angle that wraps moves only its own."""
        rows = spread(rows, 256)
        by_column = self._by_column(self.seen[rows], self.seen[rows + 1]).mean(0)
        return len(self.columns) > 1 and (by_column > 2).mean() > 0.5

    def _by_column(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        return np.abs(second[:, self.columns].astype(float) - first[:, self.columns]) / self.units

    def _measure(self, first: np.ndarray, second: np.ndarray) -> np.ndarray:
        """``(rows, 2)``: each move's size, and the share of its columns that jump far."""
        sizes, count = self._by_column(first, second), max(len(self.columns), 1)
        both = sizes.sum(1), (sizes > 2 * JUMP).sum(1)
        return (np.stack(both, 1) / count).astype(np.float32)


def usual_distance(log: Log, mask: np.ndarray) -> float:
    """From the observations of these rows to the next row's, in standard deviations."""
    rows = spread(np.flatnonzero(mask), 256)
    changes = np.abs(log.next_rows[rows].astype(float) - log.observations[rows])
    return float(np.median((changes / _deviations(log.observations)).mean(1)))


def look_like_starts(seen: Rows, starts: np.ndarray, rows: np.ndarray) -> np.ndarray | None:
    """Whether each of ``rows`` lies about where ``starts`` do. None if those are too few to say,
    as they are while one half of them lies outside the range of the other."""
    if len(starts) < LEAST_STARTS or columns_outside(seen, starts[::2], starts[1::2]).mean() > 0.05:
        return None
    return columns_outside(seen, starts, rows) == 0


def columns_outside(seen: Rows, starts: np.ndarray, rows: np.ndarray) -> np.ndarray:
    """For each of ``rows``, in how many columns it lies well outside the range of ``starts``."""
    known = seen[spread(starts, 1024)].astype(float)
    low, high = known.min(0), known.max(0)
    margin = (high - low) * (0.25 + 20 / len(known)) + 1e-6 * np.abs(high)
    return seen.picked(rows).each(lambda x: ((x < low - margin) | (x > high + margin)).sum(1))


def _deviations(seen: Rows) -> np.ndarray:
    """Of each column. A constant's is infinite."""
    deviations = seen[spread(np.arange(len(seen)), 256)].std(0, dtype=float)
    return np.where(deviations > 0, deviations, np.inf)
