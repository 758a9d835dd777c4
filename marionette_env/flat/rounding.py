"""Finds a column of observations that float32, in which they are stored, cannot follow."""

from collections.abc import Sequence

import numpy as np

FLOAT32_MOST = np.float64(np.finfo(np.float32).max)
MOST_LOST = 0.1  # of a column's changes
LEAST_CHANGE = 1e-7  # in a step; less is a solver's noise around a constant


class Rounding:
    """Adds up what each column's changes lose."""

    def __init__(self, size: int) -> None:
        self.steps, self.change, self.lost = 0, np.zeros(size), np.zeros(size)

    def add(self, before: np.ndarray, after: np.ndarray) -> None:
        """Both are ``(steps, size)``, in the type that the env gave."""
        self.steps += len(before)
        if not np.can_cast(after.dtype, np.float32):
            change = after.astype(float) - before
            kept = after.astype(np.float32).astype(float) - before.astype(np.float32)
            self.change += np.abs(change).sum(0)
            self.lost += np.abs(kept - change).sum(0)

    def fault(self, labels: Sequence[str] = ()) -> str | None:
        """``labels`` are what to call the columns."""
        is_lost = (self.lost > MOST_LOST * self.change) & (self.change > LEAST_CHANGE * self.steps)
        if not is_lost.any():
            return None
        column = int(is_lost.argmax())
        label = labels[column] if labels else f"column {column} of the observations"
        return (
            f"{label} changes by about "
            f"{self.change[column] / self.steps:.2g} a step, which float32 rounds away at its "
            "size; subtract a constant from it, such as its first value, or leave it out"
        )
