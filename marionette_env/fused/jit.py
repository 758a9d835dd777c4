"""How kernels are compiled, and run on several threads."""

import logging
import os
import zlib
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
import torch
from numba import extending
from numba.core import event

# Kernels allocate nothing, so they do without reference counts, which would be most of their time.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
helper = extending.register_jitable(**_OPTIONS)
inlined = extending.register_jitable(forceinline=True, **_OPTIONS)
kernel = numba.njit(nogil=True, cache=True, **_OPTIONS | {"no_cfunc_wrapper": True})
variable: Any = np.intp  # around a constant argument, which would compile a helper of its own
intrinsic: Any = extending.intrinsic

ROWS_PER_THREAD = 12  # fewer are not worth waking one for
ROWS_PER_TASK = 96
_SOURCES = ("fused/*", "game/fused*", "rules/*", "dynamics/*", "state/*", "bridge/camera")


class _Notice(event.Listener):
    """Explains the one long wait, which would otherwise look like a hang."""

    def on_start(self, happening: Any) -> None:
        function = happening.data["dispatcher"].py_func
        if (
            function.__module__.startswith("marionette_env.")
            and function.__name__ == "advance_rows"
        ):
            logging.getLogger("marionette_env").warning(
                "Marionette is compiling its CPU kernels. This takes about 20 s, once; "
                "fused=False does without them."
            )

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Notice())


def source_digest() -> str:
    """Numba renews a cached kernel only when its own file or its arguments' types change. So this
    digest of all the files that kernels draw on is made part of a type."""
    package = Path(__file__).parent.parent
    files = sorted(path for pattern in _SOURCES for path in package.glob(f"{pattern}.py"))
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in files)):08x}"


def over_rows(task: Callable[[int, int], Any], rows: int) -> None:
    """Call ``task(first, last)`` on spans that cover ``rows``, on as many threads as torch has."""
    threads = min(torch.get_num_threads(), rows // ROWS_PER_THREAD)
    if threads <= 1:
        for first in range(0, rows, ROWS_PER_TASK):
            task(first, min(first + ROWS_PER_TASK, rows))
        return
    count = threads * -(-rows // (threads * ROWS_PER_TASK))
    span = ROWS_PER_THREAD * -(-rows // (count * ROWS_PER_THREAD))
    firsts = iter(range(0, rows, span))

    def work() -> None:
        for first in firsts:
            task(first, min(first + span, rows))

    helpers = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        work()
    finally:
        started = [each for each in helpers if not each.cancel()]
        wait(started)
    for each in started:
        each.result()


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "marionette")
