"""Finds each column's kind, from its space and from the values that it takes."""

import math
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from marionette_env.flat.layout import Kind, Variable
from marionette_env.flat.source import Source
from marionette_env.flat.spaces import MAX_SIZE, Column
from marionette_env.flat.transitions import Transitions

MOST_WHOLE_LEVELS, MOST_OTHER_LEVELS = 64, 32  # past these, a number is no list of values
VISITS = 5  # to each value, on average, before a fraction's values count as a list
USUAL_PERIODS = (2 * math.pi, 360.0)
LEAST_WRAPS = 3
CIRCLE_TOLERANCE = 1e-3
CLOCK_TOLERANCE = 1e-3  # of a step
SAMPLED_ROWS = 4096  # that rule most pairs out
BY_CHANCE = 1e-3  # episodes that end together less often than this have a deadline


class _Series:
    """One variable's values, before and after each step that has both."""

    def __init__(self, before: np.ndarray, after: np.ndarray, has_next: np.ndarray) -> None:
        self.values = np.append(before, after[has_next]).astype(float)
        self.before, self.after = before[has_next].astype(float), self.values[len(before) :]
        self.changes = self.after - self.before
        self.low, self.high = float(self.values.min()), float(self.values.max())
        self.is_whole = not (self.values % 1).any()

    def levels(self, most: int) -> tuple[float, ...]:
        """Empty if there are more."""
        if len(np.unique(self.values[:SAMPLED_ROWS])) > most:
            return ()
        found = np.unique(self.values)
        return tuple(found.tolist()) if len(found) <= most else ()

    def variable(self, name: str, kind: Kind, columns: tuple[int, ...], **own: Any) -> Variable:
        changes = _wrapped(self.changes, own.get("period", 0))
        # A steady drift with a little noise must not look like a vast change.
        spread = max(_deviation(changes), 0.01 * abs(changes.mean())) if len(changes) else 0
        sizes = {"mean": self.values.mean(), "scale": self.values.std(), "change_scale": spread}
        sizes = {key: float(x) if abs(x) > 1e-30 else 0.0 for key, x in sizes.items()}
        sizes["scale"] *= self.high > self.low
        return Variable(name=name, kind=kind, columns=columns, **sizes, **own)

    def turning(self, period: float) -> dict[str, float]:
        """It wraps halfway between its greatest value and its least."""
        return {"period": period, "low": (self.high - period + self.low) / 2}


def find_variables(
    data: Transitions, source: Source, corrections: Mapping[str, Kind]
) -> tuple[Variable, ...]:
    """In the order of their first columns."""
    asked = {at: kind for name, kind in corrections.items() for at in source.column_indices(name)}
    tables = data.observations.numpy(), data.next_observations.numpy()
    has_next, found = data.has_next.numpy(), {}
    for at, column in enumerate(source.columns):
        series = _Series(tables[0][:, at], tables[1][:, at], has_next)
        found[at] = _variable(series, column, at, asked.get(at))
    moving = [at for at, each in found.items() if each.kind != "constant"]
    turning = {at: asked.get(at) for at in moving if asked.get(at) in (None, "angle", "clock")}
    flags = [at for at in moving if found[at].levels == (0, 1) and asked.get(at) != "flag"]
    circles = _circles(tables, has_next, found, turning)
    for joined in [*circles, *_one_hots(tables, has_next, found, flags)]:
        if all(at in found and len(found[at].columns) == 1 for at in joined.columns):
            found = {at: each for at, each in found.items() if at not in joined.columns}
            found[min(joined.columns)] = joined
    return tuple(found[at] for at in sorted(found))


def action_variables(data: Transitions, source: Source) -> tuple[Variable, ...]:
    """A choice has all the levels of its space, so that one which the data lacks stands out."""
    table, found = data.actions.numpy().reshape(len(data), -1), []
    for at, (name, low, high, is_choice) in enumerate(source.action_columns):
        values, reach = table[:, at].astype(float), (high - low) / 2
        scale = _deviation(values) or (reach if 0 < reach < 1e30 else 1.0)
        levels = tuple(np.arange(low, high + 1).tolist()) if is_choice else ()
        own = {"levels": levels, "mean": float(values.mean()), "scale": scale}
        kind = "category" if is_choice else "continuous"
        found.append(Variable.parse({"name": name, "kind": kind, "columns": [at]} | own, name))
    return tuple(found)


def find_deadline(data: Transitions) -> int | None:
    """The step at which all episodes that get so far terminate, if that is no accident."""
    lengths, terminated = (data.times + 1)[data.ends].numpy(), data.terminated[data.ends].numpy()
    last = int(lengths.max())
    if (count := int((lengths == last).sum())) < 2 or not terminated[lengths == last].all():
        return None
    earlier = terminated & (lengths < last)
    just_before = (earlier & (lengths == last - 1)).sum() / (lengths >= last - 1).sum()
    return last if max(just_before, earlier.sum() / len(data)) ** count < BY_CHANCE else None


def _variable(series: _Series, column: Column, at: int, asked: Kind | None) -> Variable:
    def variable(kind: Kind, **own: Any) -> Variable:
        return series.variable(column.name, kind, (at,), **own)

    def refuse(cause: str) -> ValueError:
        return ValueError(
            f"The column {column.name!r} cannot be {asked}: {cause}. Correct --kinds."
        )

    is_counted = column.is_choice or series.is_whole
    most = MOST_WHOLE_LEVELS if is_counted else MOST_OTHER_LEVELS
    levels = series.levels(MAX_SIZE if column.is_choice or asked == "category" else most)
    if asked == "constant" or not (asked or series.changes.any()):
        return variable("constant", levels=levels if is_counted else ())
    if not series.changes.any():
        raise refuse("it never changes in the data")
    if asked in (None, "clock") and (clock := _clock(series)):
        return variable("clock", **clock)
    if asked == "clock":
        return variable("clock", step=float(series.changes.mean()))
    if asked in ("continuous", "angle") and column.is_choice:
        raise refuse("its space has only whole numbers")
    if asked == "integer" and not series.is_whole:
        raise refuse("it holds fractions")
    if (asked == "flag" and len(levels) != 2) or (asked == "category" and not levels):
        raise refuse("it takes too many values")
    if asked == "angle":
        period = _known_period(series, column, 0) or series.high - series.low
        return variable("angle", **series.turning(period))
    if asked:
        return variable(asked, levels=() if asked == "continuous" else levels)
    if levels and (is_counted or np.count_nonzero(series.changes) >= VISITS * len(levels)):
        is_integer = series.is_whole and not column.is_choice
        kind: Kind = "flag" if len(levels) == 2 else "integer" if is_integer else "category"
        return variable(kind, levels=levels)
    if series.is_whole:
        return variable("integer")
    if found := _period(series, column):
        return variable("angle", **series.turning(found))
    return variable("continuous")


def _clock(series: _Series, period: float = 0.0) -> dict[str, float]:
    """Its step and any period, if they give every change. ``period`` is one that is known."""
    changes = _wrapped(series.changes, period)
    step = float(np.quantile(changes, 0.5, method="lower"))
    rounding = 2.5e-7 * max(abs(series.low), abs(series.high), period)
    slack = CLOCK_TOLERANCE * abs(step) + rounding
    if slack > 0.1 * abs(step):
        return {}
    is_step = np.abs(changes - step) <= slack
    step = float(changes[is_step].mean())
    if is_step.all():
        return {"step": step}
    jumps = changes[~is_step]
    own = abs(step - float(jumps.mean()))
    is_wrap = np.ptp(jumps) <= 2 * slack and jumps[0] * step < 0 and series.high - series.low < own
    return {"step": step} | series.turning(own) if is_wrap and not period else {}


def _period(series: _Series, column: Column) -> float | None:
    """If its leaps from end to end are usual steps on a circle."""
    span, sizes = series.high - series.low, np.abs(series.changes)
    if (leaps := sizes > span / 2).sum() < LEAST_WRAPS or leaps.all():
        return None
    known = _known_period(series, column, 0.98)
    period, others = known or span, sizes[~leaps]
    # A long step is the likelier to cross the end, so the usual ones are weighted by their length.
    usual = np.square(others).sum() / max(others.sum(), 1e-300)
    is_smooth = (period - sizes[leaps]).mean() < min(3 * usual, 0.2 * period)
    fills_circle = np.histogram(series.values, 8)[0].all()
    return period if is_smooth and (known or fills_circle) else None


def _known_period(series: _Series, column: Column, least_filled: float) -> float | None:
    span = series.high - series.low
    fitting = [
        each
        for each in (column.high - column.low, *USUAL_PERIODS)
        if least_filled * each <= span <= (1 + 1e-6) * each < math.inf
    ]
    return min(fitting, default=None)


def _circles(
    tables: tuple[np.ndarray, ...],
    has_next: np.ndarray,
    found: dict[int, Variable],
    asked: dict[int, Kind | None],
) -> Iterator[Variable]:
    """Pairs of the columns in ``asked`` whose squares add up to 1."""
    squares = np.square(tables[0][:: -(-len(has_next) // SAMPLED_ROWS)], dtype=float)
    # Two flags of which one is always set add up as well.
    is_between = ((squares > 0.1) & (squares < 0.9)).any(0)
    left = [at for at in asked if is_between[at] and squares[:, at].max() < 1 + CIRCLE_TOLERANCE]
    while len(left) > 1:
        first = left.pop(0)
        fitting = np.array(left)
        for rows in (squares[:4], squares):  # a few rule most out
            misses = np.abs(rows[:, fitting] + rows[:, [first]] - 1).max(0)
            fitting = fitting[misses < CIRCLE_TOLERANCE]
        if not len(fitting):
            continue
        pair = first, left.pop(left.index(fitting[0]))
        before, after = (
            np.arctan2(each[:, pair[1]], each[:, first], dtype=float) for each in tables
        )
        series, name = _Series(before, after, has_next), ", ".join(found[at].name for at in pair)
        kind, turn = asked[first] or asked[pair[1]], {"period": 2 * math.pi, "low": -math.pi}
        if kind == "clock" or (not kind and _clock(series, 2 * math.pi)):
            step = float(_wrapped(series.changes, 2 * math.pi).mean())
            yield series.variable(name, "clock", pair, step=step, **turn)
        elif kind or not found[first].levels:
            yield series.variable(name, "angle", pair, **turn)


def _one_hots(
    tables: tuple[np.ndarray, ...],
    has_next: np.ndarray,
    found: dict[int, Variable],
    flags: list[int],
) -> Iterator[Variable]:
    """Runs of flags of which just one is set."""
    while len(flags) > 1:
        count, index, run = np.zeros((2, len(has_next))), np.zeros((2, len(has_next))), 0
        while run < len(flags) and count.max() <= 1 and not count.all():
            own = np.stack([each[:, flags[run]] for each in tables])
            count, index, run = count + own, index + run * own, run + 1
        if not (count == 1).all():
            flags = flags[1:]
            continue
        columns, flags = tuple(flags[:run]), flags[run:]
        name = f"{found[columns[0]].name} to {found[columns[-1]].name}"
        series = _Series(index[0], index[1], has_next)
        yield series.variable(name, "category", columns, levels=series.levels(MAX_SIZE))


def _wrapped(changes: np.ndarray, period: float) -> np.ndarray:
    return changes - period * np.round(changes / period) if period else changes


def _deviation(values: np.ndarray) -> float:
    return float(values.std()) if np.ptp(values) else 0.0
