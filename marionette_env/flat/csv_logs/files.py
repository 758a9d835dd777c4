"""Opens a text file, a Parquet file or a DataFrame as its header and chunks of its chosen cells."""

from collections.abc import Iterator
from contextlib import contextmanager
from itertools import chain, islice
from pathlib import Path
from typing import NamedTuple, TextIO

import pandas as pd
from pyarrow import ArrowException, parquet

from marionette_env import storage
from marionette_env.flat.csv_logs import header
from marionette_env.flat.csv_logs.cells import Cells
from marionette_env.flat.csv_logs.options import MAX_FILE_BYTES, Options, check_size
from marionette_env.flat.csv_logs.text import TextTable

CHUNK_CELLS = 2**18
SAMPLED_ROWS = 1000
# A few names among many numbers say too little to choose among other code pages.
ENCODINGS = ("ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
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
    with _text_of(source, options.encoding) as file:
        yield _of_text(source, file, options)


def _text_of(path: Path, encoding: str | None) -> TextIO:
    if not encoding:
        return storage.open_text(path, MAX_FILE_BYTES, ENCODINGS)
    try:
        return path.open(encoding=encoding, errors="backslashreplace", newline="")
    except LookupError:
        raise ValueError(f"the --encoding {encoding!r} is unknown. Give one like cp932.") from None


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
    sample = (cell for each in first for _, own in each.head(SAMPLED_ROWS).items() for cell in own)
    return Opened(names, places, Cells(options, sample), chain(first, chunks))


def _of_text(path: Path, file: TextIO, options: Options) -> Opened:
    table = TextTable(file, options)
    with path.open("rb") as raw:
        raw.seek(max(path.stat().st_size - 4, 0))
        may_be_cut = not raw.read().rstrip(b"\0").endswith((b"\n", b"\r"))
    chunks = table.chunks(_chunk_rows(table.widest), may_be_cut)
    return Opened(table.names, table.places, table.cells, chunks, is_text=True)


def _chunk_rows(columns: int) -> int:
    return max(CHUNK_CELLS // columns, 2)
