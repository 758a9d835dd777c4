"""Runs kernels on plain threads. Numba's own pool fights torch's, and does not survive a fork."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import torch

LEAST_ROWS, MOST_ROWS = 12, 96


def over_rows(
    task: Callable[[int, int], Any], rows: int, least: int = LEAST_ROWS, most: int = MOST_ROWS
) -> None:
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


def on_one_thread(rows: int, work: Callable[..., None], *arguments: Any) -> None:
    """For light work in torch between kernels on ``rows``. After even one ``sin`` of a few thousand
    numbers, torch's threads spin for milliseconds, on the cores that the kernels need."""
    if rows < 2 * LEAST_ROWS:
        return work(*arguments)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return work(*arguments)
    finally:
        torch.set_num_threads(threads)


@cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, since threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "marionette")
