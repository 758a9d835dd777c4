"""Reads WildWorld's state.csv row by row, keeping the followed hunter and one type of monster."""

import csv
import math
import re
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from itertools import chain, islice
from pathlib import Path

import numpy as np

from marionette_env import storage
from marionette_env.wording import counted

MAX_CSV_BYTES = 16 * 2**30
MAX_LINE_BYTES, MAX_TITLE_LINES = 2**20, 50
DELIMITERS = ",;\t|"
BODY_COLUMNS = {"pos": 3, "rot": 4, "motion_bank_id": 1, "motion_id": 1, "hp": 1, "max_hp": 1}
OWN_COLUMNS = {"monster": {"type_id": 1}, "npc": {"member_id": 1, "sp": 1, "max_sp": 1}}
CAMERA_COLUMNS = {"camera.K": 4, "camera.pos": 3, "camera.rot": 4}


def read_table(path: Path, monster_type: int | None, with_camera: bool) -> dict[str, np.ndarray]:
    """Columns ``(frames, size)`` named like "npc.pos", with NaN where that body is absent.

    "npc.slot" and "monster.slot" say which list entry each frame was taken from.
    """
    found: dict[str, list[list[float]]] = defaultdict(list)
    with storage.open_text(path, MAX_CSV_BYTES) as file:
        lines = iter(partial(file.readline, MAX_LINE_BYTES), "")
        before, header, delimiter = _find_header(lines, path)
        rows = csv.reader(
            chain([header], lines), delimiter=delimiter, skipinitialspace=True, strict=True
        )
        try:
            table = _Table(next(rows), monster_type, with_camera)
            for row in rows:
                for name, values in table.read(row) if any(map(str.strip, row)) else ():
                    found[name].append(values)
            if not found:
                raise ValueError("it has no frames")
        except (ValueError, csv.Error) as error:
            raise ValueError(
                f"{path}, line {before + rows.line_num}: {error}. Correct it, or download it again."
            ) from None
    return {name: np.array(values) for name, values in found.items()}


def _find_header(lines: Iterator[str], path: Path) -> tuple[int, str, str]:
    """How many lines come before the one that names the columns, that line, and its delimiter."""
    for before, line in enumerate(islice(lines, MAX_TITLE_LINES)):
        if line.lower().count("npc.list.") > 1:
            return before, line, max(DELIMITERS, key=line.count)
    raise ValueError(
        f"{path} has no header with columns like 'npc.list.1.pos' in its first {MAX_TITLE_LINES} "
        "lines. Save it as CSV with the original names, or download it again."
    )


class _Table:
    def __init__(self, header: list[str], monster_type: int | None, with_camera: bool) -> None:
        self.width, self.monster_type = len(header), monster_type
        self.places = {name.strip().lower(): place for place, name in enumerate(header)}
        self.camera = CAMERA_COLUMNS if with_camera else {}
        self.slots = {
            kind: sorted(
                {
                    int(m[1])
                    for name in self.places
                    if (m := re.match(rf"{kind}\.list\.(\d+)\.", name))
                }
            )
            for kind in (["npc"] if monster_type is None else ["monster", "npc"])
        }
        needed = ["npc.tracking", *self.camera] + [
            f"{kind}.list.{slot}.{name}"
            for kind, slots in self.slots.items()
            for slot in slots or [1]
            for name in BODY_COLUMNS | OWN_COLUMNS[kind]
        ]
        if missing := [name for name in needed if name.lower() not in self.places]:
            raise ValueError(f"the header lacks the column {missing[0]!r}")

    def read(self, row: list[str]) -> Iterator[tuple[str, list[float]]]:
        if len(row) < self.width or any(map(str.strip, row[self.width :])):
            raise ValueError(f"it has {counted(len(row), 'cell')}, and the header has {self.width}")
        for name, size in self.camera.items():
            yield name, self._cell(row, name, size)
        for kind, slots in self.slots.items():
            key = "member_id" if kind == "npc" else "type_id"
            wanted = self._identity(row, "npc.tracking") if kind == "npc" else self.monster_type
            matching = (s for s in slots if self._identity(row, f"{kind}.list.{s}.{key}") == wanted)
            slot = None if wanted is None else next(matching, None)
            yield f"{kind}.slot", [math.nan if slot is None else slot]
            for name, size in (BODY_COLUMNS | OWN_COLUMNS[kind]).items():
                if name != key:
                    column = f"{kind}.list.{slot}.{name}"
                    yield (
                        f"{kind}.{name}",
                        [math.nan] * size if slot is None else self._cell(row, column, size),
                    )

    def _identity(self, row: list[str], column: str) -> int | str | None:
        text = row[self.places[column]].strip()
        if text.lower() in ("", "nan"):
            return None
        return int(match[1]) if (match := re.fullmatch(r"(-?\d+)(\.0*)?", text)) else text

    def _cell(self, row: list[str], column: str, size: int) -> list[float]:
        text = row[self.places[column.lower()]].strip()
        if text.lower() in ("", "nan"):
            return [math.nan] * size
        try:
            values = [float(part) for part in text.strip("()").split(",")]
        except ValueError:
            values = []
        if len(values) != size:
            wanted = counted(size, "number")
            raise ValueError(f"{column} should hold {wanted}, and holds {text!r:.60}")
        return values
