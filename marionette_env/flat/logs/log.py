"""A log's rows as its writer left them, before anything is known about its resets."""

from collections.abc import Iterator
from dataclasses import dataclass, fields, replace
from typing import Any

import numpy as np

from marionette_env.wording import counted

CHUNK_NUMBERS = 2**16  # work on whole tables goes in such pieces, so that it copies none of them


@dataclass(frozen=True)
class Rows:
    """Some rows of a large table, in any order, without a copy of it."""

    table: np.ndarray
    index: np.ndarray

    @classmethod
    def of(cls, table: np.ndarray) -> "Rows":
        return cls(table, np.arange(len(table), dtype=np.int32))

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Any) -> np.ndarray:
        return self.table[self.index[rows]]

    def picked(self, rows: Any) -> "Rows":
        return Rows(self.table, self.index[rows])

    def chunks(self) -> Iterator[slice]:
        size = max(CHUNK_NUMBERS // self.table[:1].size, 1)
        return (slice(first, first + size) for first in range(0, max(len(self), 1), size))

    def each(self, test: Any, *others: "Rows") -> np.ndarray:
        """``test``, which gives one value for each row, of these rows and those of ``others``."""
        return np.concatenate([test(self[c], *(o[c] for o in others)) for c in self.chunks()])


@dataclass(frozen=True)
class Log:
    """Each array has one row for each logged step."""

    observations: Rows  # (size,) each
    actions: Rows
    rewards: np.ndarray
    next_observations: Rows | None
    has_next: np.ndarray  # bool: False where the row's next observation is known to be none
    terminals: np.ndarray  # bool
    timeouts: np.ndarray  # bool
    cuts: np.ndarray  # bool: the last row of one env's stream, which no row goes on from
    envs: int = 1  # the size of the arrays' second axis, where they had two leading ones
    lists_episodes: bool = False  # whether the format says where each episode ends
    has_timeouts: bool = True  # whether the writer had a place for truncations
    tells_endings: bool = False  # whether it is sure never to call a time limit a termination
    notes: tuple[str, ...] = ()  # for the user: how it was read

    def __len__(self) -> int:
        return len(self.rewards)

    @property
    def flagged(self) -> np.ndarray:
        return self.terminals | self.timeouts

    def picked(self, rows: np.ndarray | slice) -> "Log":
        columns: dict[str, Any] = {field.name: getattr(self, field.name) for field in fields(self)}
        for name, column in columns.items():
            if isinstance(column, Rows | np.ndarray):
                columns[name] = column.picked(rows) if isinstance(column, Rows) else column[rows]
        return Log(**columns)

    def without(self, dropped: np.ndarray) -> "Log":
        """A stream that loses its last rows ends earlier."""
        if not dropped.any():
            return self
        if dropped.all():
            raise ValueError(" ".join(["none of its rows is a whole step.", *self.notes]))
        streams = numbered(self.cuts)[~dropped]
        cuts = np.append(np.diff(streams) != 0, True)
        return replace(self.picked(~dropped), cuts=cuts)

    @property
    def next_rows(self) -> Rows:
        """The observation of the row after each. The last row gets its own."""
        index = self.observations.index
        return Rows(self.observations.table, np.append(index[1:], index[-1]))

    def with_next_rows(self) -> "Log":
        """With each row's observation as the next observation of the row before."""
        return replace(self, next_observations=self.next_rows, has_next=~self.cuts)

    def noting(self, note: str) -> "Log":
        return replace(self, notes=(*self.notes, note))

    def counting(self, rows: np.ndarray, note: str, noun: str = "row") -> "Log":
        """With a note whose braces take the number of ``rows`` that are set, if any is."""
        return self.noting(note.format(counted(int(rows.sum()), noun))) if rows.any() else self

    def row_name(self, row: Any) -> str:
        """As the user would find it in the file."""
        return f"row {int(self.actions.index[row]):,}"


def after(mask: np.ndarray, first: bool = False) -> np.ndarray:
    """The rows that follow those in ``mask``. Row 0 gets ``first``."""
    return np.append(first, mask[:-1])


def before(mask: np.ndarray) -> np.ndarray:
    return np.append(mask[1:], False)


def numbered(ends: np.ndarray) -> np.ndarray:
    """The index of each row's stretch, where ``ends`` marks each stretch's last row."""
    return np.cumsum(after(ends), dtype=np.int32)


def positions(ends: np.ndarray) -> np.ndarray:
    """Each row's place in its stretch, from 0."""
    rows = np.arange(len(ends), dtype=np.int32)
    return rows - np.maximum.accumulate(rows * after(ends))


def spread(rows: np.ndarray, most: int) -> np.ndarray:
    """At most so many of ``rows``. They are drawn at random, since logs have periods."""
    if len(rows) <= most:
        return rows
    return np.sort(rows[np.random.default_rng(0).integers(len(rows), size=most)])


def is_same(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For each row, up to the rounding of float32."""
    return np.isclose(first, second, rtol=1e-6, atol=0).all(1)
