"""Refuses a batch that would not fit in memory, before any of it is allocated."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from gymnasium import spaces

from marionette_env.engine.devices import free_on_gpu
from marionette_env.envs.protocol import Engine
from marionette_env.state.rows import named_tensors

# In copies of a row's state, and a little above the peaks that `marionette bench` measures.
STATE_COPIES = {"kernels": 3, "torch": 7, "gymnasium": 3}
GRAPH_COPIES = 4  # the fixed inputs and results of a step's graph, and of a reset's
OBSERVATION_COPIES = 4  # the last one, the new one, a final one, and the picture before its bars
TRIFLE_BYTES = 2**24  # not worth asking the system about
ADDRESS_LIMITS = (("RLIMIT_AS", "vms"), ("RLIMIT_DATA", "data"))
CGROUP_FILES = (
    ("memory.max", "memory.stat", "anon"),
    ("memory/memory.limit_in_bytes", "memory/memory.stat", "total_rss"),
)


def bytes_per_row(engine: Engine) -> int:
    state = sum(tensor.nbytes for tensor in named_tensors(engine.example).values())
    space = engine.observation_space
    boxes: Any = space.values() if isinstance(space, spaces.Dict) else [space]
    copies = STATE_COPIES[engine.execution_plan()[0]["runs_in"]]  # the dynamics' stage
    copies += 0 if engine.graphs.obstacle else GRAPH_COPIES
    return copies * state + OBSERVATION_COPIES * sum(box.low.nbytes for box in boxes)


def check_fits(rows: int, row_bytes: int, device: torch.device, kind: str = "envs") -> None:
    if rows * row_bytes > TRIFLE_BYTES and rows * row_bytes > (free := free_bytes(device)):
        raise ValueError(
            f"{rows:,} {kind} need about {rows * row_bytes / 1e9:.1f} GB on {device}, and "
            f"{free / 1e9:.1f} GB are free. Use at most {int(free // row_bytes):,} {kind}, or free "
            "some memory."
        )


def check_total(size: float, device: torch.device, subject: str, remedy: str) -> None:
    if size > TRIFLE_BYTES and size > (free := free_bytes(device)):
        raise ValueError(
            f"{subject} needs at least {size / 1e9:.1f} GB on {device}, and {free / 1e9:.1f} GB "
            f"are free. {remedy}"
        )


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
