"""Figures for people: rows of values, and tables of them as text and as HTML."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import TypedDict

from marionette_env.wording import percent, signed, significant

NOT_MEASURED = "not measured"


class Estimate(TypedDict):
    value: float
    interval: tuple[float, float]  # 95%


Value = str | float | Estimate | list[float | None] | None

# How a number is written, and what follows it. Any other unit follows three significant figures.
_UNITS: dict[str, tuple[Callable[[float], str], str]] = {
    "%": (percent, ""),
    "+%": (lambda share: signed(percent(share)), ""),
    "+": (lambda difference: signed(significant(difference)), ""),
    "cm": (lambda metres: significant(100 * metres), "cm"),
    "dB": (lambda decibels: significant(decibels, 4), "dB"),  # painters differ by hundredths
}


class Row:
    """A measure, and a value for each column, as ``shown`` takes them."""

    def __init__(self, measure: str, *values: Value, unit: str = "") -> None:
        self.measure, self.values, self.unit = measure, values, unit

    def cells(self) -> list[str]:
        return [self.measure, *(shown(value, self.unit) for value in self.values)]


@dataclass(frozen=True)
class Table:
    header: Sequence[str]
    rows: Sequence[Row]
    note: str = ""

    def cells(self) -> list[list[str]]:
        """The header first. Short rows are filled up, and columns that no row reaches are cut."""
        rows = [row.cells() for row in self.rows]
        width = max(map(len, rows), default=len(self.header))
        return [[*row, *[""] * width][:width] for row in (self.header, *rows)]


def shown(value: Value, unit: str = "") -> str:
    """Text as it is, an int as a count, an estimate with its interval, or a list of numbers.

    Give shares for the unit "%", and metres for "cm". "+" and "+%" mark differences.
    """
    if isinstance(value, str):
        return value
    if isinstance(value, int) and not unit:
        return f"{value:,}"
    form, suffix = _UNITS.get(unit, (significant, unit))
    if isinstance(value, dict):
        low, high = map(form, value["interval"])
        text = form(value["value"]) + ("" if low == high else f" ({low} to {high})")
    else:
        numbers = value if isinstance(value, list) else [value]
        known = [each for each in numbers if each is not None and not math.isnan(each)]
        if len(known) < len(numbers):
            return NOT_MEASURED
        text = ", ".join(map(form, known))
    return f"{text} {suffix}".rstrip()


def as_text(*tables: Table) -> str:
    return "\n\n".join(f"{aligned(table.cells())}\n{table.note}".rstrip() for table in tables)


def as_html(table: Table) -> str:
    lines = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in row) + "</tr>\n"
        for index, row in enumerate(table.cells())
        for tag in ["td" if index else "th"]
    )
    note = f"\n<p>{escape(table.note)}</p>" if table.note else ""
    return f"<table>{''.join(lines)}</table>{note}"


def aligned(cells: Sequence[Sequence[str]]) -> str:
    """Lines of text in columns."""
    import wcwidth  # a letter may take two columns, or none

    widths = [max(map(wcwidth.width, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(wcwidth.ljust, row, widths)).rstrip() for row in cells)
