"""Runs independent jobs in other processes: on this machine, or on a Ray cluster."""

import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from concurrent.futures.process import BrokenProcessPool
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from multiprocessing.connection import Connection
from typing import Any, Self

import torch

from marionette_env import progress
from marionette_env.checks import whole_number

MAX_JOBS = 1024
POLL_SECONDS = 1.0

Submit = Callable[..., Future]


@dataclass
class Workers:
    """A context manager. A job's result depends on ``threads``, and not on where it runs.

    ``jobs`` run at once here, and one runs in this process. With ``ray``, an address as
    ``ray.init`` takes it, they go to that cluster instead, and each asks it for ``gpus``.
    """

    jobs: int = 1
    threads: int | None = None  # torch's, for each job; None leaves this process's number
    ray: str | None = None
    gpus: float = 0

    def __post_init__(self) -> None:
        whole_number("jobs", self.jobs, 1, MAX_JOBS)
        self._threads = whole_number("threads", self.threads or torch.get_num_threads(), 1, 4096)
        self._closing = ExitStack()
        self._submit: Submit | None = None

    def __enter__(self) -> Self:
        if self.ray is not None:
            self._submit = self._closing.enter_context(_on_ray(self.ray, self._threads, self.gpus))
        elif self.jobs > 1:
            self._submit = self._closing.enter_context(_in_processes(self.jobs))
        return self

    def __exit__(self, *error: Any) -> None:
        self._closing.close()

    def run(
        self,
        function: Callable[[Any], Any],
        items: Sequence[Any],
        while_waiting: Callable[[], Any] = lambda: None,
    ) -> Iterator[Any]:
        """``function(item)`` for each item, begun in order and yielded as they finish."""
        if self._submit is None:
            yield from (_with_threads(self._threads, function, item) for item in items)
            return
        pending = {self._submit(_as_worker, self._threads, function, item) for item in items}
        while pending:
            done, pending = wait(pending, POLL_SECONDS, FIRST_COMPLETED)
            while_waiting()
            yield from map(_result, done)


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def _as_worker(threads: int, function: Callable[[Any], Any], item: Any) -> Any:
    progress.is_hidden.set(True)
    return _with_threads(threads, function, item)


def _with_threads(threads: int, function: Callable[[Any], Any], item: Any) -> Any:
    before = torch.get_num_threads()
    torch.set_num_threads(threads)
    try:
        return function(item)
    finally:
        torch.set_num_threads(before)


def _result(future: Future) -> Any:
    try:
        return future.result()
    except BrokenProcessPool:
        raise OSError("A worker died, perhaps for want of memory. Try fewer --jobs.") from None
    except Exception as error:
        # Ray puts the worker's traceback in the message, and keeps the error itself here.
        if isinstance(cause := getattr(error, "cause", None), ValueError | OSError):
            raise cause from None
        raise


@contextmanager
def _in_processes(jobs: int) -> Iterator[Submit]:
    context = multiprocessing.get_context("spawn")
    lifeline, held = context.Pipe(duplex=False)
    pool = ProcessPoolExecutor(jobs, context, _start_worker, (lifeline,))
    try:
        yield pool.submit
    finally:
        held.close()
        pool.shutdown(cancel_futures=True)
        lifeline.close()


def _start_worker(lifeline: Connection) -> None:
    """A worker ends with its parent, even a killed one, so it cannot race a resumed command."""

    def watch() -> None:
        with suppress(EOFError, OSError):
            lifeline.recv_bytes()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


@contextmanager
def _on_ray(address: str, threads: int, gpus: float) -> Iterator[Submit]:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray
    except ImportError:
        raise ValueError('Ray is not installed. Run: pip install "marionette-env[ray]"') from None
    with ExitStack() as closing:
        if not ray.is_initialized():
            try:
                ray.init(address, log_to_driver=False, logging_level=logging.ERROR)
            except ConnectionError as error:
                raise OSError(
                    f"No Ray cluster answers at {address!r} ({error}). Start one with `ray start "
                    "--head`, or leave out --ray."
                ) from None
            closing.callback(ray.shutdown)
        nodes = [node["Resources"] for node in ray.nodes()]
        if not any(n.get("CPU", 0) >= threads and n.get("GPU", 0) >= gpus for n in nodes):
            raise ValueError(
                f"No node of the Ray cluster has the {threads} CPUs and {gpus:g} GPUs that a job "
                "asks for. Lower --threads, or change --device."
            )

        def submit(function: Callable[..., Any], *arguments: Any) -> Future:
            task = ray.remote(function).options(num_cpus=threads, num_gpus=gpus)
            return task.remote(*arguments).future()

        yield submit
