"""Runs kernels on plain threads. Numba's own pool fights torch's, and does not survive a fork."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor, wait
from functools import cache
from typing import Any

import torch

from marionette_env.isolation import usable_threads

LEAST_ROWS = 12  # fewer envs are not worth waking a thread for


def thread_count(rows: int, least: int) -> int:
    """As many as torch has, if each gets ``least`` rows."""
    return max(min(usable_threads(), rows // least), 1)


def span_count(rows: int, threads: int, most: int) -> int:
    """Spans of up to ``most`` rows that the threads can share evenly."""
    return threads * -(-rows // (threads * most))


def over_rows(task: Callable[[int, int], Any], rows: int, least: int, most: int) -> None:
    """Call ``task(first, last)`` on spans of up to ``most`` rows that cover ``rows``."""
    threads = thread_count(rows, least)
    count = min(span_count(rows, threads, most), rows)
    spans = iter(range(count))

    def work() -> None:
        for span in spans:
            task(rows * span // count, rows * (span + 1) // count)

    on_threads(work, threads)


def on_threads(work: Callable[[], Any], threads: int) -> list[Any]:
    """The results of up to ``threads`` calls at once. Each must go on until no work is left."""
    if threads == 1:
        return [work()]
    helpers = [_pool(os.getpid()).submit(work) for _ in range(threads - 1)]
    try:
        own = work()
    finally:
        started = [each for each in helpers if not each.cancel()]
        wait(started)
    return [own, *(each.result() for each in started)]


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
