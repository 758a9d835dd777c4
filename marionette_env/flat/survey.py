"""What a world keeps of all its data, for judging how far it can be trusted."""

import numpy as np
from torch import Tensor

from marionette_env.checks import Record
from marionette_env.flat.layout import Layout

FEW_EXCEPTIONS = 0.1


class ActionUse(Record):
    """Of one column of the actions."""

    low: float
    high: float
    missing: tuple[float, ...]  # choices that were never made
    exceptions: float  # the share of steps in which it cannot be guessed from the state


class Survey(Record):
    steps: int
    episodes: int
    mean_return: float
    reward_events: float  # about how many steps make up the reward's variance; 0 if it has none
    actions: tuple[ActionUse, ...]
    # If earlier steps help: how many, the column that they help most, and the share of its squared
    # error that they remove.
    useful_history: tuple[int, str, float] | None
    trained_share: float = 1.0  # of the preset's least_steps, that the fit has taken

    def tried(self, layout: Layout) -> list[bool]:
        """For each choice of each action column in turn, whether the data has it."""
        pairs = zip(layout.actions, self.actions, strict=True)
        return [bool(x) for each, use in pairs for x in ~np.isin(each.levels, use.missing)]


def effective_count(values: Tensor) -> float:
    """About how many of ``values`` make up their variance. For rare events, it is their number."""
    if values.min() == values.max():
        return 0.0
    squares = (values.double() - values.median()).square()
    return float(squares.sum() ** 2 / squares.square().sum())
