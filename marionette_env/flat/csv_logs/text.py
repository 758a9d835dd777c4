"""A table in a text file: its separator, its header, and its rows through pandas."""

import csv
import io
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from itertools import chain, islice, pairwise, takewhile
from statistics import mode
from typing import TextIO

import pandas as pd

from marionette_env.flat.csv_logs import header
from marionette_env.flat.csv_logs.cells import Cells
from marionette_env.flat.csv_logs.options import Options

HEAD_CHARACTERS, HEAD_LINES = 2**20, 1000  # in which the header must be
SNIFFED_LINES = 20
DELIMITERS = "\t;|,"  # in this order, since a comma may also begin a fraction
NAMED_DELIMITERS = {"tab": "\t", "space": " "}


class TextTable:
    def __init__(self, file: TextIO, options: Options) -> None:
        lines = [*islice(io.StringIO(file.read(HEAD_CHARACTERS), newline=None), HEAD_LINES)]
        if not any(map(str.strip, lines)):
            raise ValueError("it is empty. Export the log again.")
        if any("\0" in line for line in lines[:SNIFFED_LINES]):
            raise ValueError("it is not text. Unpack it, or save it as CSV or as a .parquet file.")
        self.file, self.options = file, options
        self.delimiter = NAMED_DELIMITERS.get(mark := options.delimiter or _sniffed(lines), mark)
        last_lines, rows = zip(*_rows(lines, self.delimiter), strict=True)
        body = [*filter(any, rows[len(rows) // 2 :])] or rows
        self.usual_width = mode(map(len, body))

        heading = self._header_row(rows, Cells(options, chain.from_iterable(body)))
        self.names = [""] * max(map(len, body)) if heading is None else rows[heading]
        self.places = header.locate((*options.values, *options.time), self.names)
        self.skipped_lines = 0 if heading is None else last_lines[heading]
        below = rows if heading is None else rows[heading + 1 :]
        self.widest = max(map(len, [self.names, *below])) + 1
        columns = [[row[at] for row in below if at < len(row)] for at in self.places]
        self.cells = Cells(options, chain.from_iterable(columns))
        for column in columns[: len(options.values)]:
            self.cells.refuse_grouped(column)

    def chunks(self, size: int, may_be_cut: bool) -> Iterator[pd.DataFrame]:
        """With the chosen columns, and any past the header. The index is the line's number.

        A row counts as missing if it lacks cells, and spaces or a cut leave it open which.
        """
        chosen = [*self.places, *range(len(self.names), self.widest)]
        for chunk, following in pairwise(chain(self._read(size), [None])):
            assert chunk is not None
            is_short = chunk[self.usual_width - 1].isna()
            if self.delimiter != " ":
                is_short &= may_be_cut and following is None and chunk.index == chunk.index.max()
            if is_short.any():
                chunk = chunk.astype(object).mask(is_short & chunk.notna().any(axis=1), "-", axis=0)
            yield chunk[chosen].set_axis(chunk.index + self.skipped_lines + 1)

    def _read(self, size: int) -> Iterator[pd.DataFrame]:
        self.file.seek(0)
        for _ in range(self.skipped_lines):
            self.file.readline()
        try:
            yield from pd.read_csv(
                self.file,
                sep=r"\s+" if self.delimiter == " " else self.delimiter,
                names=range(self.widest),
                index_col=False,
                dtype=dict.fromkeys(self.places[len(self.options.values) :], "string"),
                decimal=self.cells.decimal,
                skipinitialspace=True,
                skip_blank_lines=False,  # so that the index counts lines
                # It is faster, but then a NaN cannot be told from a cell that is not there.
                keep_default_na=bool(self.options.time) and self.delimiter != " ",
                na_values=[""],
                chunksize=size,
                low_memory=False,
            )
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            cause = re.sub(r"(?<=line )\d+", lambda n: str(int(n[0]) + self.skipped_lines), cause)
            raise ValueError(
                f"its rows do not fit its header ({cause}). Correct that row or its quotes, or "
                "give the separator with --delimiter."
            ) from None

    def _header_row(self, rows: tuple[list[str], ...], cells: Cells) -> int | None:
        """The first that names the most of the chosen columns. If they are given by number, it is
        the one with the most text, of those above the numbers."""
        choices = [c for c in (*self.options.values, *self.options.time) if not header.is_number(c)]

        def names_in(row: list[str]) -> int:
            return sum(bool(header.matches(each, row)) for each in choices)

        def labels_in(row: list[str]) -> int:
            return sum(bool(x) and cells.number(x) is None for x in row[: self.usual_width])

        def is_above(row: list[str]) -> bool:
            return sum(cells.number(x) is not None for x in row) <= max(labels_in(row) / 2, 1)

        first = [*filter(None, rows[0])]
        if len(first) > 1 and first == [*map(str, range(len(first)))]:  # as pandas names an array's
            return 0
        labelled = [row for row in takewhile(is_above, rows) if labels_in(row) > 1]
        candidates = [*filter(names_in, rows)] or labelled
        best = max(candidates, key=lambda row: (names_in(row), labels_in(row)), default=None)
        return None if best is None else rows.index(best)


def _sniffed(lines: list[str]) -> str:
    """That of most lines in the middle, since titles, comments and totals are unlike the rest."""
    filled, sniffer, votes = [*filter(str.strip, lines)], csv.Sniffer(), Counter[str]()
    sniffer.preferred = [*DELIMITERS]
    for line in filled[len(filled) // 3 :][:SNIFFED_LINES]:
        mark = " "
        with suppress(csv.Error):
            mark = sniffer.sniff(re.sub('".*?"|[\'"]', "", line), DELIMITERS).delimiter
        votes[mark] += 1
    return votes.most_common(1)[0][0]


def _rows(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Each with the number of its last line."""
    if delimiter == " ":
        lines = [header.tidy(line).expandtabs() for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    try:
        for row in reader:
            yield reader.line_num, [*map(header.tidy, row)]
    except csv.Error as error:
        raise ValueError(f"line {reader.line_num:,} is no row of a table ({error})") from None
