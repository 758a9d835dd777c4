"""Reads a log's times as seconds, and puts its rows in order."""

import re
import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import pandas as pd
from pandas.tseries.api import guess_datetime_format

from marionette_env.flat.csv_logs.cells import Cells
from marionette_env.flat.csv_logs.options import SECONDS_IN, Notes, Options

DAY = SECONDS_IN["d"]
SPREADSHEET_DAYS = (32874, 73051)  # from 1990 to 2100
MOST_UNIX_SECONDS = 1e11
GUESSED_FROM = 50  # cells
SHUFFLED = 0.2  # the share of rows that go back in time, from which their order says nothing
COVERED_TWICE = 1.5  # times the rows that a span of time should hold
EXAMPLE = '--time-format "%d/%m/%Y %H:%M:%S"'

Reader = Callable[[pd.Series], pd.Series]  # gives numbers, durations or dates; NaN where it fails


class Times:
    """Takes a file's times chunk by chunk, in every way that they could be meant."""

    def __init__(self, options: Options, cells: Cells, row_word: str) -> None:
        self.options, self.cells, self.row_word = options, cells, row_word
        self.readings: dict[Reader, list[np.ndarray]] = {}
        self.origins: dict[Reader, pd.Timestamp | pd.Timedelta] = {}
        self.first = ""

    def add(self, times: pd.Series) -> None:
        """None of ``times`` is missing."""
        if not len(times):
            return
        with warnings.catch_warnings(action="ignore"):  # pandas' advice is for programmers
            if not self.readings:
                self.first = str(times.iloc[0])
                self.readings = {each: [] for each in self._readers(times)}
            read = {reader: self._seconds(reader, times) for reader in self.readings}
        lasts = {
            reader: np.append(np.isfinite(own), False).argmin() for reader, own in read.items()
        }
        if (at := max(lasts.values())) < len(times):
            raise ValueError(
                f"{self.row_word} {times.index[at]:,} has the time {str(times.iloc[at])!r:.60}, "
                f"which cannot be read. Correct or delete it, or give its form, as in {EXAMPLE}."
            )
        self.readings = {r: [*self.readings[r], read[r]] for r in read if lasts[r] == len(times)}

    def seconds(self, notes: Notes) -> np.ndarray:
        first, *others = map(np.concatenate, self.readings.values())
        if not all(np.array_equal(first, each) for each in others):
            raise ValueError(
                f"its dates, such as {self.first!r:.60}, could begin with the day or with the "
                f"month. Give their form, as in {EXAMPLE}."
            )
        if not self.origins:
            return (first - first[0]) * self._unit(first, notes)
        if re.match(r"\d+:\d", self.first):  # a time of day begins again at midnight
            first[1:] += DAY * np.cumsum(np.diff(first) < -DAY / 2)
        return first

    def _seconds(self, reader: Reader, times: pd.Series) -> np.ndarray:
        if (read := reader(times)).dtype.kind not in "mM":
            return read.to_numpy(float)
        return (read - self.origins.setdefault(reader, read.iloc[0])).dt.total_seconds().to_numpy()

    def _readers(self, times: pd.Series) -> Iterator[Reader]:
        if times.dtype.kind in "mM":
            yield lambda own: own
        elif self.options.time_format:
            yield _dates(format=self.options.time_format)
        elif times.dtype.kind in "iuf" or self.cells.number(self.first) is not None:
            yield lambda own: pd.Series(self.cells.numbers(own)[0])
        elif re.fullmatch(r"(\d+ days?,? )?\d+:\d\d:[\d.,]+", self.first):
            yield lambda own: pd.to_timedelta(_texts(own), errors="coerce")
        elif (iso := _dates(format="ISO8601"))(times[:1]).notna().all():
            yield iso
        else:
            sample = _texts(times.iloc[:: -(-len(times) // GUESSED_FROM)])
            orders = (False, True)[: 1 if self.first[:4].isdecimal() else 2]
            forms = {_form_of(text, order) for text in sample for order in orders}
            fitting = [_dates(format=form) for form in sorted(filter(None, forms))]
            fitting = [each for each in fitting if each(sample).notna().all()]
            yield from fitting or (_dates(format="mixed", dayfirst=order) for order in orders)

    def _unit(self, numbers: np.ndarray, notes: Notes) -> float:
        if self.options.time_unit:
            return SECONDS_IN[self.options.time_unit]
        if numbers.max() > MOST_UNIX_SECONDS:
            raise ValueError(
                f"its times, such as {self.first}, are too large to be seconds. Give their unit "
                "with --time-unit ms, us or ns, or the form of a date with --time-format."
            )
        low, high = SPREADSHEET_DAYS
        if low < numbers.min() and numbers.max() < high and (numbers % 1).any():
            raise ValueError(
                f"its times, such as {self.first}, could be seconds or a spreadsheet's days. Add "
                "--time-unit s or --time-unit d."
            )
        notes.add("Took the times as seconds. --time-unit changes that.")
        return 1


def _form_of(text: str, day_first: bool) -> str | None:
    """pandas finds none for a year of two digits, or with AM and PM, so it is not shown those."""
    text, is_short = re.subn(r"^(\d\d?\W\w+\W)(\d\d)\b", r"\g<1>20\2", text.title())
    half_day = re.search(r"( ?)[AP]m$", text)
    if not (form := guess_datetime_format(text[: half_day and half_day.start()], day_first)):
        return None
    form = form.replace("%Y", "%y") if is_short else form
    return form.replace("%H", "%I") + f"{half_day[1]}%p" if half_day else form


def _dates(**how: object) -> Reader:
    parse = partial(pd.to_datetime, errors="coerce", utc=True, **how)
    return lambda times: parse(_texts(times))


def _texts(times: pd.Series) -> pd.Series:
    return times.astype("string").str.upper().str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)


def usual_interval(times: np.ndarray) -> float:
    """The mean of those near the median, which is free of jitter and of gaps. 0 if time stands."""
    intervals = np.diff(times)
    if not len(intervals := intervals[intervals > 0]):
        return 0.0
    median = np.quantile(intervals, 0.5, method="lower")
    return float(f"{intervals[np.abs(intervals - median) < 0.6 * median].mean():.7g}")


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
