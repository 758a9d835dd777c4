"""Kernels check no index, so every group of them starts by checking those in the state."""

from collections.abc import Callable
from typing import Any

from marionette_env.kernels.jit import helper
from marionette_env.kernels.programs import ACCEPTED
from marionette_env.rules.checked import names_only_known
from marionette_env.state.stage import Kernel

GIVEN = "The last edit of the state"


def refuse_out_of_range(row: int, author: str) -> None:
    if row != ACCEPTED:
        raise ValueError(
            f"{author} left an action, move, phase, terrain or look out of range in env {row}. "
            "Nothing was changed. Keep them within what the world has."
        )


def _first_refused(function: Callable) -> Callable:
    def loop(own: Any, frames: Any, world: Any, count: int) -> int:
        for row in range(count):
            if not (frames.previous.ended[row] or function(own, frames[row], world)):
                return row
        return ACCEPTED

    return loop


@helper
def _is_safe(own: Any, frame: Any, world: Any) -> bool:
    known = names_only_known(frame.state, world) and names_only_known(frame.previous, world)
    return known and 0 <= frame.actions < world.action_count


CHECK = Kernel(_is_safe, loop=_first_refused)
