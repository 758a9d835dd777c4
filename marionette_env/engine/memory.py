"""Refuses work that would not fit in memory, before any of it is allocated."""

from contextlib import suppress
from pathlib import Path

import psutil
import torch

from marionette_env.engine.devices import free_on_gpu
from marionette_env.wording import counted, significant

TRIFLE_BYTES = 2**24  # not worth asking the system about
ADDRESS_LIMITS = (("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data"))
CGROUP_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def check_fits(rows: int, row_bytes: int, device: torch.device) -> None:
    if rows * row_bytes > TRIFLE_BYTES and rows * row_bytes > (free := free_bytes(device)):
        raise ValueError(
            f"{counted(rows, 'env needs', 'envs need')} about {_gigabytes(rows * row_bytes)} on "
            f"{device}, and {_gigabytes(free)} are free. Use at most "
            f"{counted(int(free // row_bytes), 'env')}, or free some memory."
        )


def check_total(size: float, device: torch.device, subject: str, remedy: str) -> None:
    if size > TRIFLE_BYTES and size > (free := free_bytes(device)):
        raise ValueError(
            f"{subject} needs at least {_gigabytes(size)} on {device}, and {_gigabytes(free)} "
            f"are free. {remedy}"
        )


def _gigabytes(size: float) -> str:
    return f"{significant(size / 1e9)} GB"


def free_bytes(device: torch.device, cgroup: Path = Path("/sys/fs/cgroup")) -> float:
    if device.type != "cpu":
        return free_on_gpu(device)
    free = psutil.virtual_memory().available
    for limit, statistics, key in CGROUP_FILES:  # a container may have less than its host
        with suppress(OSError, ValueError, KeyError):
            used = dict(map(str.split, (cgroup / statistics).read_text().splitlines()))[key]
            free = min(free, max(int((cgroup / limit).read_text()) - int(used), 0))
    process = psutil.Process()
    for limit, usage in ADDRESS_LIMITS if psutil.LINUX else ():  # as `ulimit` and schedulers set
        if (most := process.rlimit(getattr(psutil, limit))[0]) != psutil.RLIM_INFINITY:
            free = min(free, max(most - getattr(process.memory_info(), usage), 0))
    return free
