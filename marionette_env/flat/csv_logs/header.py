"""Finds the columns that a user has chosen, by name or by number."""

import re
import unicodedata
from collections.abc import Sequence

from marionette_env.checks import unknown_name
from marionette_env.flat.csv_logs.options import Choice

MOST_LISTED = 40  # columns, in an error


def tidy(name: object) -> str:
    """NumPy begins a header with "#"."""
    return re.sub(r"^#+\s*(?=\S)", "", str(name).strip())


def matches(choice: Choice, names: Sequence[str]) -> list[int]:
    """The columns of that name, or else those that differ only in letter case and spacing."""
    if not isinstance(choice, str):
        return []
    exact = [at for at, name in enumerate(names) if name == tidy(choice)]
    return exact or [at for at, name in enumerate(names) if name and _key(name) == _key(choice)]


def is_number(choice: Choice) -> bool:
    return not isinstance(choice, str) or choice.isdecimal()


def locate(choices: Sequence[Choice], names: Sequence[str]) -> list[int]:
    """Each choice's place among ``names``, which are empty where a column has none."""
    places = [_place(each, names) for each in choices]
    if twice := [choice for at, choice in enumerate(choices) if places[at] in places[:at]]:
        raise ValueError(f"the column {twice[0]!r} is chosen twice. Give each column one role.")
    return places


def name_of(choice: Choice, names: Sequence[str], place: int) -> str:
    """As the user wrote it, so that their code does not depend on a file's spelling."""
    return str(choice).strip() if matches(choice, names) else names[place]


def _place(choice: Choice, names: Sequence[str]) -> int:
    if len(found := matches(choice, names)) > 1:
        raise ValueError(
            f"the columns {found[0]} and {found[1]} are both named {choice!r}. Give the number of "
            "the one that you mean."
        )
    if found:
        return found[0]
    if is_number(choice):
        if int(choice) >= len(names):
            raise ValueError(
                f"it has no column {choice}. Its columns are numbered from 0 to {len(names) - 1}. "
                "If it has more, give their separator with --delimiter."
            )
        return int(choice)
    if not (known := [name[:60] for name in names if name]):
        raise ValueError(
            f"it has no header, and so no column {choice!r}. Give the columns' numbers, from 0."
        )
    remedy = " If its columns were split wrongly, give their separator with --delimiter."
    if not "".join([choice, *known]).isascii():  # type: ignore[list-item]
        remedy += " If their names are garbled, give its --encoding, or save it as UTF-8."
    raise ValueError(unknown_name("column", choice, known[:MOST_LISTED]) + remedy)


def _key(name: str) -> list[str]:
    return unicodedata.normalize("NFKC", tidy(name)).casefold().replace("_", " ").split()
