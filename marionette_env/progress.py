"""Progress bars, which become a line a minute when the output is not a terminal."""

import math
import sys
from collections.abc import Iterable
from contextvars import ContextVar
from typing import Any

from tqdm import tqdm

LOG_SECONDS = 60
is_hidden = ContextVar("is_hidden", default=False)  # in a worker, whose parent shows them all


class _Log(tqdm):
    def display(self, msg: str | None = None, pos: int | None = None) -> bool:
        if msg is None:
            print(self, file=sys.stderr, flush=True)
        return False


def progress_bar(items: Iterable | None = None, name: str | None = None, /, **options: Any) -> tqdm:
    """Takes tqdm's options. By default it appears after a second, and leaves nothing behind."""
    options = {"desc": name, "leave": False, "delay": 1} | options
    if is_hidden.get():
        options["disable"] = True
    if sys.stderr is not None and sys.stderr.isatty():
        return tqdm(items, **options)
    seldom = {"delay": LOG_SECONDS, "mininterval": LOG_SECONDS, "maxinterval": math.inf}
    return _Log(items, **options | seldom | {"leave": False, "ascii": True})
