"""Times work by the wall clock, and waits for any GPU to finish it."""

import time
from collections.abc import Callable, Mapping
from typing import TypeVar

import torch

WINDOWS = 5

Result = TypeVar("Result")
Work = Callable[[], int]  # returns how many items it did


def clock() -> float:
    """In seconds, once any GPU has done its work."""
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    return time.perf_counter()


def timed(function: Callable[..., Result], *arguments: object) -> tuple[Result, float]:
    """What one call returns, and the seconds that it takes."""
    started = clock()
    return function(*arguments), clock() - started


def rate(work: Work, seconds: float) -> float:
    """Items per second, from calling ``work`` for about ``seconds``, and at least once."""
    started, items = clock(), 0
    while not items or time.perf_counter() - started < seconds:
        items += work()
    return items / (clock() - started)


def rates(work: Work, seconds: float, windows: int = WINDOWS) -> list[float]:
    """The rate in each of equal windows of time, which take ``seconds`` together."""
    return [rate(work, seconds / windows) for _ in range(windows)]


def rates_in_turns(works: Mapping[str, Work], seconds: float, turns: int) -> dict[str, list[float]]:
    """By name: the rate in each turn of ``seconds``. A slow spell then falls on all alike."""
    rounds = [{name: rate(work, seconds) for name, work in works.items()} for _ in range(turns)]
    return {name: [each[name] for each in rounds] for name in works}
