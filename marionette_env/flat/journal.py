"""The part that is being recorded: rows of fixed size, each handed to the system as it is played.

So a recording loses no step, even if its process is killed or the simulator takes it down.
"""

from pathlib import Path
from typing import Any

import numpy as np
import torch

from marionette_env.flat.source import Source
from marionette_env.flat.transitions import Transitions, row_formats

SUFFIX = ".journal"


def row_type(source: Source) -> np.dtype:
    return np.dtype([(name, *column) for name, column in row_formats(source).items()])


def length(path: Path, source: Source) -> int:
    """Its whole rows. The last may have been cut off."""
    return path.stat().st_size // row_type(source).itemsize


def read(path: Path, source: Source) -> Transitions:
    rows = np.fromfile(path, row_type(source), length(path, source))
    return Transitions(
        **{name: torch.from_numpy(rows[name].copy()) for name in row_formats(source)}
    )


class Journal:
    def __init__(self, path: Path, source: Source) -> None:
        path.parent.mkdir(exist_ok=True)
        self.steps, self._row, self._file = 0, np.zeros((), row_type(source)), path.open("xb")

    def add(self, **step: Any) -> None:
        """Takes one row of each of the tensors of ``Transitions``."""
        for name, value in step.items():
            self._row[name] = value
        self._file.write(self._row.tobytes())
        self._file.flush()
        self.steps += 1

    def close(self) -> None:
        self._file.close()
