"""Runs kernels on plain threads. Numba's own pool fights torch's, and does not survive a fork."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import numba
import torch


def cached_kernel(**options: Any) -> Callable[[Callable], Any]:
    """A decorator for a function that is compiled once, and lets other threads run beside it."""

    def decorate(function: Callable) -> Any:
        try:
            return numba.njit(nogil=True, cache=True, **options)(function)
        except RuntimeError:  # no folder can be written to, so each process compiles its own
            return numba.njit(nogil=True, **options)(function)

    return decorate


def over_rows(task: Callable[[int, int], Any], rows: int, least: int = 12, most: int = 96) -> None:
    """Call ``task(first, last)`` on spans that cover ``rows``, on as many threads as torch has.

    A span has up to ``most`` rows, and under ``least`` are not worth waking a thread for.
    """
    threads = min(torch.get_num_threads(), rows // least)
    if threads <= 1:
        for first in range(0, rows, most):
            task(first, min(first + most, rows))
        return
    count = threads * -(-rows // (threads * most))
    span = least * -(-rows // (count * least))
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
