"""Reads a log's times as seconds."""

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
COMPACT = {8: "%Y%m%d", 10: "%Y%m%d%H", 12: "%Y%m%d%H%M", 14: "%Y%m%d%H%M%S"}
UNIT_WORDS = {"µs": "us", "millis": "ms", "milliseconds": "ms", "minutes": "min", "hours": "h"}
MIDNIGHT = r"[ T]24:00"
EXAMPLE = '--time-format "%d/%m/%Y %H:%M:%S"'

Reader = Callable[[pd.Series], pd.Series]  # gives numbers, durations or dates; NaN where it fails


class Times:
    """Takes a file's times chunk by chunk, in every way that they could be meant."""

    def __init__(self, options: Options, cells: Cells, row_word: str, name: str) -> None:
        self.name = name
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
        readings = {reader: np.concatenate(pieces) for reader, pieces in self.readings.items()}
        best = min(readings, key=lambda reader: np.ptp(readings[reader]))
        first = readings[best]
        if not all(np.array_equal(first, each) for each in readings.values()):
            # Time that runs on through a midnight shows which of the numbers is the day.
            days = (first + self.origins[best].timestamp()) // DAY
            passes_midnight = (np.diff(days) != 0) & (np.abs(np.diff(first)) < DAY / 4)
            if not passes_midnight.any():
                raise ValueError(
                    f"its dates, such as {self.first!r:.60}, could begin with the day or with the "
                    f"month. Give their form, as in {EXAMPLE}."
                )
            day = f"{self.origins[best]:%d %B %Y}"
            notes.add(f"Read {self.first!r:.60} as {day}, so that time runs on at midnight.")
        if re.fullmatch(r"\d+:\d\d", self.first) and not self.options.time_format:
            notes.add('Took the times as hours and minutes. If not, add --time-format "%M:%S".')
        if not self.origins:
            return (first - first[0]) * self._unit(first, notes)
        if re.match(r"\d+:\d", self.first):  # a clock begins again at midnight, or on the hour
            lap = SECONDS_IN["h"] if (self.options.time_format or "").startswith("%M") else DAY
            first[1:] += lap * np.cumsum(np.diff(first) < -lap / 2)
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
        elif (
            (compact := COMPACT.get(len(self.first)))
            and re.fullmatch(r"20\d+", self.first)
            and not self.options.time_unit
            and _dates(format=compact)(times).notna().all()
        ):
            yield _dates(format=compact)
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
            # Such as 25/03/14, where the year may come first.
            forms |= {re.sub(r"^%d(.)%m.%y", r"%y\1%m\1%d", form or "") for form in forms}
            fitting = [_dates(format=form) for form in sorted(filter(None, forms))]
            fitting = [each for each in fitting if each(sample).notna().all()]
            yield from fitting or (_dates(format="mixed", dayfirst=order) for order in orders)

    def _unit(self, numbers: np.ndarray, notes: Notes) -> float:
        if self.options.time_unit:
            return SECONDS_IN[self.options.time_unit]
        words = [UNIT_WORDS.get(word, word) for word in re.findall(r"[a-zµ]+", self.name.lower())]
        if unit := next((word for word in words if word in SECONDS_IN), None):
            notes.add(f"Took the times' unit, {unit}, from their name. --time-unit changes that.")
            return SECONDS_IN[unit]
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
        notes.add("Took the times as seconds. --time-unit or --time-format changes that.")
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

    def read(times: pd.Series) -> pd.Series:
        texts = _texts(times)
        ends_day = texts.str.contains(MIDNIGHT)
        days = pd.to_timedelta(ends_day.to_numpy(int), "D")
        return (
            parse(texts.str.replace(MIDNIGHT, " 00:00", regex=True) if ends_day.any() else texts)
            + days
        )

    return read


def _texts(times: pd.Series) -> pd.Series:
    """Without a zone's name, such as EDT, which may stand for several."""
    texts = times.astype("string").str.upper().str.replace(r"(:\d\d),(\d)", r"\1.\2", regex=True)
    return texts.str.replace(r"([\dM]) [A-Z]{1,3}[TZC]$", r"\1", regex=True)
