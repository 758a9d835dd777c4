"""Figures for people: rows of values, and tables of them as text, HTML and LaTeX."""

import math
import re
import textwrap
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from html import escape
from typing import Any, TypedDict

from marionette_env.wording import percent, signed, significant

NOT_MEASURED = "not measured"
FORMULA_MARKS = tuple("=+-@\t\r")  # with which a spreadsheet would run a cell
LATEX = r"""\begin{table*}
\caption{CAPTION}
\setlength{\tabcolsep}{3pt}
\resizebox{\linewidth}{!}{%
TABULAR}
\end{table*}
"""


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


def as_latex(table: Table, title: str) -> str:
    """It needs the packages booktabs and graphicx. The note must be no user's text."""
    import pandas as pd

    header, *rows = ([" ".join(cell.split()) for cell in row] for row in table.cells())
    columns = pd.MultiIndex.from_product([[" ".join(title.split())], header])
    style = pd.DataFrame(rows, columns=columns).style.hide().format(_narrow_cell, escape="latex")
    style.format_index({1: _narrow_heading}, escape="latex", axis=1)
    tabular = style.to_latex(hrules=True, multicol_align="l")
    caption = table.note.replace("%", r"\%")
    return LATEX.replace("CAPTION", caption).replace("TABULAR", tabular)


def _narrow_cell(text: str) -> str:
    """An interval goes under its figure, since a wide table is shrunk until nobody can read it."""
    found = re.fullmatch(r"(\S+) (\(\S+ to \S+\))(.*)", text)
    return _stacked([found[1] + found[3], rf"\tiny {found[2]}"]) if found else text


def _narrow_heading(text: str) -> str:
    return _stacked(textwrap.wrap(text, 10, break_long_words=False))


def _stacked(lines: list[str]) -> str:
    return r"\begin{tabular}[t]{@{}l@{}}" + r"\\[-3pt]".join(lines) + r"\end{tabular}"


def as_csv_text(value: Any) -> Any:
    """Text that a spreadsheet will not run. Numbers stay as they are."""
    return f"'{value}" if isinstance(value, str) and value.startswith(FORMULA_MARKS) else value


def figure_at(figures: Any, path: str) -> Any:
    """``path`` has keys and indices, as in "error.-1.joint_error_m"."""
    for key in path.split("."):
        figures = figures[int(key) if isinstance(figures, list) else key]
    return figures


def aligned(cells: Sequence[Sequence[str]]) -> str:
    """Lines of text in columns."""
    import wcwidth  # a letter may take two columns, or none

    widths = [max(map(wcwidth.width, column)) for column in zip(*cells, strict=True)]
    return "\n".join("  ".join(map(wcwidth.ljust, row, widths)).rstrip() for row in cells)
