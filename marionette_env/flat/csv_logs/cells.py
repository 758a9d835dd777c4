"""Turns a column's cells into numbers."""

import re
import unicodedata
from collections.abc import Iterable, Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from marionette_env.flat.csv_logs.options import Options
from marionette_env.flat.rounding import FLOAT32_MOST

WORDS = {"true": 1, "on": 1, "yes": 1, "open": 1, "false": 0, "off": 0, "no": 0, "closed": 0}
MISSING = ("", "-", "--", "?", "na", "n/a", "none", "null", "<na>", "∞", "-∞")
# No digit grouping looks like these, as it could like 1,234.
SURE_DECIMAL_COMMA = re.compile(r"[-+]?((0|\d{4,})?,\d+|\d+,(\d{1,2}|\d{4,}|\d+[eE][-+]?\d+))")


def is_switch(values: np.ndarray) -> bool:
    """Whether all that are there are 0 or 1. Among measurements, "off" is no 0."""
    return bool((np.isin(values, (0, 1)) | np.isnan(values)).all())


class Cells:
    def __init__(self, options: Options, sample: Iterable[object]) -> None:
        """``sample`` is some of the cells."""
        has_commas = any(SURE_DECIMAL_COMMA.fullmatch("".join(str(x).split())) for x in sample)
        self.decimal = options.decimal or ("," if has_commas else ".")
        self.grouping = "." if self.decimal == "," else ","
        self.may_group = options.decimal is not None
        self.markers = {*MISSING, *(str(each).strip().lower() for each in options.missing)}
        self.codes = pd.to_numeric(pd.Series([*self.markers]), errors="coerce").dropna().to_numpy()

    def numbers(self, cells: pd.Series) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The values, with NaN for a missing one, and two bool masks: the cells whose value is
        that of a word such as "off", and those that hold other text."""
        is_word, is_text = np.zeros((2, len(cells)), bool)
        if cells.dtype.kind in "biuf":
            return cells.to_numpy(float, na_value=np.nan), is_word, is_text
        texts = cells.astype("string")
        is_plain = texts.str.fullmatch(rf"[-+]?[0-9]+[{self.decimal}]?[0-9]*").fillna(False)
        values = (
            texts.where(is_plain)
            .str.replace(",", ".")
            .astype("Float64")
            .to_numpy(float, True, np.nan)
        )
        others = np.flatnonzero(~is_plain & texts.notna())
        which, distinct = pd.factorize(texts.iloc[others])
        read = [self.number(each) for each in distinct]
        values[others] = np.array(read, float)[which]
        if is_switch(values):
            is_word[others] = np.array([self._word(t) in WORDS for t in distinct], bool)[which]
            read = [WORDS.get(self._word(t), x) for x, t in zip(read, distinct, strict=True)]
            values[others] = np.array(read, float)[which]
        is_unknown = [
            x is None and not self._is_marker(text) for x, text in zip(read, distinct, strict=True)
        ]
        is_text[others] = np.array(is_unknown, bool)[which]
        return values, is_word, is_text

    def measured(self, values: np.ndarray) -> np.ndarray:
        """With NaN for infinity, and for the numbers that stand for a missing value."""
        is_real = (np.abs(values) <= FLOAT32_MOST) & ~np.isin(values, self.codes)
        return np.where(is_real, values, np.nan)

    def number(self, text: str) -> float | None:
        text = unicodedata.normalize("NFKC", text).strip().lower().replace("\N{MINUS SIGN}", "-")
        marks = " '" + self.grouping * self.may_group
        if re.fullmatch(rf"[-+]?\d{{1,3}}([{marks}]\d{{3}})+(\D\d+)?", text):
            text = re.sub(f"[{marks}]", "", text)
        if self.grouping not in text and "_" not in text:
            with suppress(ValueError):
                return float(text.replace(",", "."))
        return None

    def refuse_grouped(self, column: Sequence[str]) -> None:
        """1.002 after 998 is far likelier a thousand than one."""
        others = [text for text in column if re.fullmatch(r"-?\d+\.\d+", text)]
        is_grouped = others and all(re.fullmatch(r"-?[1-9]\d?\.\d{3}", text) for text in others)
        if is_grouped and not self.may_group and any(re.fullmatch(r"-?\d{3}", x) for x in column):
            raise ValueError(f"{others[0]} could have a fraction or thousands. {self.remedy('0')}")

    def remedy(self, text: str) -> str:
        """For a cell that holds no number."""
        if re.fullmatch(r"[-+]?\d[\d.,' ]*", text.strip()):
            return "Say which mark begins a fraction, with --decimal . or --decimal ,"
        return (
            "If that stands for a missing value, give it with --missing. If the column has "
            "categories or units in its cells, write them as plain numbers."
        )

    def _word(self, text: str) -> str:
        return "" if self._is_marker(text) else text.strip().lower()

    def _is_marker(self, text: str) -> bool:
        """A spreadsheet's errors begin with "#"."""
        return (own := text.strip().lower()) in self.markers or own.startswith("#")
