"""What a user says about a log, and what the import says back."""

from collections import Counter
from typing import Annotated, Literal

from pydantic import Field, PositiveFloat, StringConstraints

from marionette_env.checks import Record
from marionette_env.flat.spaces import MAX_SIZE
from marionette_env.wording import counted

MAX_FILE_BYTES = 2**31
MAX_NUMBERS = 250_000_000  # in the chosen columns, before resampling and after
SECONDS_IN = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1, "min": 60, "h": 3600, "d": 86400}

Choice = Annotated[int, Field(ge=0)] | str  # a column's number or name
Choices = Annotated[tuple[Choice, ...], Field(min_length=1, max_length=MAX_SIZE)]


class Options(Record):
    """The arguments of ``import_csv``."""

    observations: Choices
    actions: Choices
    inputs: tuple[Choice, ...]
    reward: Annotated[tuple[Choice, ...], Field(max_length=1)]
    time: Annotated[tuple[Choice, ...], Field(max_length=2)]
    step: PositiveFloat | None
    max_gap: PositiveFloat | None
    delimiter: Annotated[str, StringConstraints(pattern=r"^([^\r\n]|tab|space)$")] | None
    encoding: str | None
    decimal: Literal[".", ","] | None
    missing: tuple[str | float, ...]
    time_format: str | None
    time_unit: Literal[*SECONDS_IN] | None  # type: ignore[valid-type]

    @property
    def observed(self) -> int:
        """How many of ``values`` make up an observation. They are the first."""
        return len(self.observations) + len(self.inputs)

    @property
    def acted(self) -> range:
        """The actions' places in ``values``."""
        return range(self.observed, self.observed + len(self.actions))

    @property
    def values(self) -> tuple[Choice, ...]:
        return *self.observations, *self.inputs, *self.actions, *self.reward


class Notes:
    """What was done to the log, added up over its files."""

    def __init__(self) -> None:
        self.counts: Counter[tuple[str, str]] = Counter()

    def add(self, text: str, count: object = 1, noun: str = "row") -> None:
        """The first braces in ``text`` take the count."""
        self.counts[text, noun] += int(count)  # type: ignore[call-overload]

    def lines(self) -> list[str]:
        found = self.counts.items()
        return [text.replace("{}", counted(n, noun), 1) for (text, noun), n in found if n]


def check_size(rows: float, columns: int, remedy: str) -> None:
    if rows * columns > MAX_NUMBERS:
        raise ValueError(
            f"{rows:,.0f} rows of {columns:,} columns are over the limit of {MAX_NUMBERS:,} "
            f"numbers. {remedy}"
        )
