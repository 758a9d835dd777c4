"""Opens a text file, a Parquet file or a DataFrame as its header and chunks of its chosen cells."""

import csv
import io
import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import chain, islice, takewhile
from pathlib import Path
from typing import NamedTuple, TextIO

import pandas as pd
from pyarrow import ArrowException, parquet

from marionette_env import storage
from marionette_env.flat.csv_logs import header
from marionette_env.flat.csv_logs.cells import Cells
from marionette_env.flat.csv_logs.options import MAX_FILE_BYTES, Options, check_size

CHUNK_CELLS = 2**18
HEAD_CHARACTERS, HEAD_LINES = 2**20, 1000  # in which the header must be
SNIFFED_LINES = 20
DELIMITERS = "\t;|,"  # in this order, since a comma may also begin a fraction
NAMED_DELIMITERS = {"tab": "\t", "space": " "}
SHORTER = "Import it in parts, or choose fewer columns."


class Opened(NamedTuple):
    names: list[str]  # of all its columns; empty where one has none
    places: list[int]  # of the values' columns, and then of the times'
    cells: Cells
    # Their columns are ``places``, and in a text file also any past the header. Their index is the
    # row's or the line's number.
    chunks: Iterator[pd.DataFrame]
    is_text: bool = False


@contextmanager
def opened(source: Path | pd.DataFrame, options: Options) -> Iterator[Opened]:
    if isinstance(source, pd.DataFrame):
        yield _of_frame(source, options)
        return
    storage.check_size(source, MAX_FILE_BYTES)
    if source.suffix.lower() in (".parquet", ".pq"):
        try:
            with source.open("rb") as raw, parquet.ParquetFile(raw) as file:
                yield _of_parquet(file, options)
        except ArrowException as error:
            raise ValueError(f"it is damaged or is no Parquet file ({error})") from None
        return
    with storage.open_text(source, MAX_FILE_BYTES) as text:
        yield _of_text(text, options)


def _of_frame(frame: pd.DataFrame, options: Options) -> Opened:
    """Its index comes after its columns."""
    names = [header.tidy(each or "") for each in (*map(str, frame.columns), *frame.index.names)]
    places = header.locate((*options.values, *options.time), names)
    if not options.time and frame.index.dtype.kind in "mM":
        places.append(frame.shape[1])
    check_size(len(frame), len(places), SHORTER)

    def chosen(part: pd.DataFrame, first: int) -> pd.DataFrame:
        levels = map(part.index.get_level_values, range(part.index.nlevels))
        columns = [*(own for _, own in part.items()), *levels]
        index = range(first, first + len(part))
        return pd.DataFrame({at: columns[at].array for at in places}, index)

    size = _chunk_rows(len(places))
    chunks = (chosen(frame.iloc[at : at + size], at) for at in range(0, len(frame), size))
    return _of_typed(names, places, chunks, options)


def _of_parquet(file: parquet.ParquetFile, options: Options) -> Opened:
    stored = file.schema_arrow.names
    names = [*map(header.tidy, stored)]
    places = header.locate((*options.values, *options.time), names)
    check_size(file.metadata.num_rows, len(places), SHORTER)
    size = _chunk_rows(len(places))
    batches = file.iter_batches(size, columns=[stored[at] for at in places])

    def chunks() -> Iterator[pd.DataFrame]:
        first = 0
        for batch in batches:
            columns = {at: batch[stored[at]].to_pandas().array for at in places}
            yield pd.DataFrame(columns, range(first, first := first + len(batch)))

    return _of_typed(names, places, chunks(), options)


def _of_typed(
    names: list[str], places: list[int], chunks: Iterator[pd.DataFrame], options: Options
) -> Opened:
    first = [*islice(chunks, 1)]
    sample = (cell for each in first for _, own in each.head(HEAD_LINES).items() for cell in own)
    return Opened(names, places, Cells(options, sample), chain(first, chunks))


def _of_text(text: TextIO, options: Options) -> Opened:
    lines = [*islice(io.StringIO(text.read(HEAD_CHARACTERS), newline=None), HEAD_LINES)]
    if not any(map(str.strip, lines)):
        raise ValueError("it is empty. Export the log again.")
    if any("\0" in line for line in lines[:SNIFFED_LINES]):
        raise ValueError("it is not text. Unpack it, or save it as CSV or as a .parquet file.")
    delimiter = NAMED_DELIMITERS.get(given := options.delimiter or _sniffed(lines), given)
    rows = [_split(line, delimiter) for line in lines]
    body = rows[len(rows) // 2 :]
    heading = _header_row(rows, options, Cells(options, chain.from_iterable(body)))
    names = [] if heading is None else rows[heading]
    width = len(names) or max(map(len, body))
    places = header.locate((*options.values, *options.time), names := names or [""] * width)
    first = 0 if heading is None else heading + 1
    cells = Cells(options, (row[at] for row in rows[first:] for at in places if at < len(row)))

    def chunks() -> Iterator[pd.DataFrame]:
        text.seek(0)
        for _ in range(first):
            text.readline()
        columns = range(max(width, *map(len, rows[first - 1 :]), *map(len, body)) + 1)
        try:
            for chunk in pd.read_csv(
                text,
                sep=r"\s+" if delimiter == " " else delimiter,
                names=columns,
                index_col=False,
                dtype=dict.fromkeys(places[len(options.values) :], "string"),
                decimal=cells.decimal,
                skipinitialspace=True,
                skip_blank_lines=False,  # so that the index counts lines
                # With no times, a row of NaN stands for a step, and a blank row does not.
                keep_default_na=bool(options.time),
                na_values=[""],
                chunksize=_chunk_rows(len(columns)),
                low_memory=False,
            ):
                yield chunk[[*places, *columns[width:]]].set_axis(chunk.index + first + 1)
        except pd.errors.ParserError as error:
            cause = str(error).rpartition("error: ")[2].strip()
            cause = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + first), cause)
            raise ValueError(
                f"its rows do not fit its header ({cause}). Correct that row or its quotes, or "
                "give the separator with --delimiter."
            ) from None

    return Opened(names, places, cells, chunks(), is_text=True)


def _sniffed(lines: list[str]) -> str:
    """From the middle, since titles and totals are unlike the table's rows."""
    filled, sniffer = [*filter(str.strip, lines)], csv.Sniffer()
    sniffer.preferred, middle = [*DELIMITERS], filled[len(filled) // 2 : -1] or filled[:1]
    with suppress(csv.Error):
        return sniffer.sniff("".join(middle[:SNIFFED_LINES]).replace('"', ""), DELIMITERS).delimiter
    return " "


def _split(line: str, delimiter: str) -> list[str]:
    line = header.tidy(line).expandtabs() if delimiter == " " else line
    with suppress(csv.Error):
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
        return [*map(header.tidy, cells)]
    return []


def _header_row(rows: Sequence[list[str]], options: Options, cells: Cells) -> int | None:
    """Of the rows above the numbers: the first that names the most of the chosen columns."""

    def is_counting(row: list[str]) -> bool:  # pandas names an array's columns 0, 1, ...
        return len(own := [*filter(None, row)]) > 1 and own == [*map(str, range(len(own)))]

    def is_label(cell: str) -> bool:
        return bool(cell) and cells.number(cell) is None

    def score(row: list[str]) -> tuple[int, int]:
        choices = (*options.values, *options.time)
        named = sum(bool(header.matches(c, row)) for c in choices if not header.is_number(c))
        return named, sum(map(is_label, row[: len(rows[len(rows) // 2])]))

    def is_above(row: list[str]) -> bool:
        numbers = sum(cells.number(cell) is not None for cell in row)
        return numbers < min(2, len(options.values)) or not numbers > score(row)[1] / 2

    if is_counting(rows[0]):
        return 0
    above = [*takewhile(is_above, rows)]
    named = [row for row in rows if score(row)[0]]
    best = max(named or above, key=score, default=[])
    return rows.index(best) if named or score(best)[1] > 1 else None


def _chunk_rows(columns: int) -> int:
    return max(CHUNK_CELLS // columns, 2)
