"""Reads one file of a log as columns of numbers, in the order of time."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from marionette_env.flat.csv_logs import files, header
from marionette_env.flat.csv_logs.options import Notes, Options, check_size
from marionette_env.flat.csv_logs.order import in_order
from marionette_env.flat.csv_logs.outliers import check_outliers
from marionette_env.flat.csv_logs.times import Times
from marionette_env.flat.rounding import Rounding

MOST_LABELS = 1000  # cells of a chunk, that are compared with the header


@dataclass
class Rows:
    names: list[str]  # of the columns; empty where a file has no header
    columns: list[np.ndarray]  # float32, as in ``Options.values``, with NaN for a missing cell
    times: np.ndarray  # seconds, which never go back; or with no column of times, row numbers
    breaks: np.ndarray  # the times of rows that do not go on from the row before
    is_timed: bool
    words: dict[
        int, str
    ]  # by column that has a word such as "off": the fault, unless it is a switch

    def equals(self, other: "Rows") -> bool:
        pairs = zip([self.times, *self.columns], [other.times, *other.columns], strict=True)
        return all(np.array_equal(*pair, equal_nan=True) for pair in pairs)


def read_rows(source: Path | pd.DataFrame, options: Options, notes: Notes) -> Rows:
    with files.opened(source, options) as table:
        reader = _Reader(table, options, notes)
        for chunk in table.chunks:
            reader.add(chunk)
    return reader.finish()


class _Reader:
    def __init__(self, table: files.Opened, options: Options, notes: Notes) -> None:
        self.table, self.options, self.notes = table, options, notes
        chosen = zip(options.values, table.places, strict=False)
        self.names = [header.name_of(choice, table.names, at) for choice, at in chosen]
        self.time_places = table.places[len(self.names) :]
        self.row_word = "line" if table.is_text else "row"
        time_name = " ".join([*table.names, ""][at] for at in self.time_places)
        self.times = Times(options, table.cells, self.row_word, time_name)
        self.rounding = Rounding(options.observed)
        self.pieces: list[list[np.ndarray]] = [[] for _ in self.names]
        self.are_kept: list[np.ndarray] = []  # of each row that is not blank
        self.first_text = ""  # why the first row with text in it has no number
        self.words: dict[int, str] = {}

    def add(self, chunk: pd.DataFrame) -> None:
        cells, count = self.table.cells, len(self.names)
        read = [cells.numbers(chunk[at]) for at in self.table.places[:count]]
        numbers, is_word, is_text = (np.stack(each, 1) for each in zip(*read, strict=True))
        values = cells.measured(numbers)
        for column in {*np.flatnonzero(is_word.any(0)).tolist()} - self.words.keys():
            self.words[column] = self._fault(chunk, is_word & (np.arange(count) == column))
        is_kept = ~np.isnan(values).all(1)
        self.first_text = self.first_text or self._fault(chunk, is_text)
        if fault := self._fault(chunk, is_text & is_kept[:, None]):
            raise ValueError(fault)
        if (is_long := chunk.iloc[:, len(self.table.places) :].notna().any(axis=1) & is_kept).any():
            raise ValueError(
                f"line {is_long.idxmax():,} has more cells than its header has names. Correct one "
                "of them, or give the separator with --delimiter."
            )
        self._refuse_other_header(chunk, is_text)
        is_blank = chunk.isna().all(axis=1).to_numpy() & self.table.is_text
        self.notes.add(
            "Left out {} with no numbers, or with too few cells.", (~is_kept & ~is_blank).sum()
        )
        if self.time_places:
            times = self._joined_times(chunk)
            self.notes.add("Left out {} with no time.", (is_kept & times.isna()).sum())
            is_kept &= times.notna().to_numpy()
            self.times.add(times[is_kept])
        self.are_kept.append(is_kept[~is_blank])
        check_size(sum(map(len, self.are_kept)), len(self.table.places), files.SHORTER)

        seen = values[is_kept, : self.options.observed]
        is_pair = ~np.isnan(seen[:-1] + seen[1:])
        self.rounding.add(np.where(is_pair, seen[:-1], 0), np.where(is_pair, seen[1:], 0))
        for pieces, column in zip(self.pieces, values.T, strict=True):
            pieces.append(column[is_kept].astype(np.float32))

    def finish(self) -> Rows:
        if sum(each.sum() for each in self.are_kept) < 2:
            raise ValueError(self.first_text or "it has under two rows of data. Export more rows.")
        labels = self._labels()
        if fault := self.rounding.fault(labels):
            raise ValueError(fault)
        columns = [np.concatenate(self.pieces.pop(0)) for _ in self.names]
        for label, values in zip(labels, columns, strict=True):
            if np.isnan(values).all():
                raise ValueError(f"{label} has no numbers. Leave it out, or leave the file out.")
            if label not in labels[self.options.acted.stop :]:  # a reward may have prizes
                check_outliers(values, label, self.options, self.notes)
        if self.time_places:
            times, breaks = in_order(self.times.seconds(self.notes), columns, self.notes)
        else:
            times = np.flatnonzero(np.concatenate(self.are_kept)).astype(float)
            breaks = times[1:][np.diff(times) > 1]
        return Rows(self.names, columns, times, breaks, bool(self.time_places), self.words)

    def _labels(self) -> list[str]:
        named = zip(self.names, self.table.places, strict=False)
        return [f"the column {name or at!r}" for name, at in named]

    def _fault(self, chunk: pd.DataFrame, is_text: np.ndarray) -> str:
        """Empty if no cell is text."""
        if not is_text.any():
            return ""
        row, column = np.argwhere(is_text)[0]
        text = str(chunk.iloc[row, column])
        return (
            f"{self.row_word} {chunk.index[row]:,} has {text!r:.60} in {self._labels()[column]}, "
            f"which is no number. {self.table.cells.remedy(text)}"
        )

    def _refuse_other_header(self, chunk: pd.DataFrame, is_text: np.ndarray) -> None:
        """As where files were joined end to end."""
        for row, column in np.argwhere(is_text)[:MOST_LABELS]:
            found = header.matches(str(chunk.iloc[row, column]), self.table.names)
            if found and self.table.places[column] not in found:
                raise ValueError(
                    f"{self.row_word} {chunk.index[row]:,} is a header with the columns in another "
                    "order. Split the file there, and import both parts."
                )

    def _joined_times(self, chunk: pd.DataFrame) -> pd.Series:
        """A date and a time of day may have a column each."""
        first, *others = (chunk[at] for at in self.time_places)
        if not others and first.dtype.kind in "iufmM":
            return first
        texts = [each.astype("string").str.strip() for each in (first, *others)]
        joined = texts[0] + " " + texts[1] if others else texts[0]
        return joined.where(joined != "")
