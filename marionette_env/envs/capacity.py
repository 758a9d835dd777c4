"""Refuses a batch that would not fit in memory, before any of it is allocated."""

from contextlib import suppress
from pathlib import Path
from typing import Any

import psutil
import torch
from gymnasium import spaces

from marionette_env.engine.devices import free_on_gpu
from marionette_env.envs.protocol import Engine
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.flat.world import FlatWorld
from marionette_env.state.rows import named_tensors
from marionette_env.wording import counted, significant

# In copies of a row's state, and a little above the peaks that `marionette bench` measures.
STATE_COPIES = {"kernels": 3, "torch": 7, "gymnasium": 3}
GRAPH_COPIES = 4  # the fixed inputs and results of a step's graph, and of a reset's
OBSERVATION_COPIES = 4  # the last one, the new one, a final one, and the picture before its bars
RESULT_COPIES = 3  # of a rollout's results: in parts, joined, and with their axes in order
PLAN_COPIES = 2 * RESULT_COPIES  # of a future's actions, and as much again for its rewards
SEARCH_COPIES = 5  # a planner's random draws, and what it holds of the round before
SB3_INFO_BYTES = 1300  # for each env: SB3 takes a dict from each, and all may end at once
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
    observations = OBSERVATION_COPIES * sum(box.low.nbytes for box in boxes)
    networks = _activation_bytes(engine.world) if isinstance(engine, LearnedFlatEngine) else 0
    return copies * state + observations + networks


def _activation_bytes(world: FlatWorld) -> int:
    """For one env, at the peak of a step. They are far larger than a flat state."""
    sizes, source = world.sizes, world.source
    inputs = source.observation_size + source.action_size
    outputs = sizes.members * 2 * source.observation_size
    hidden = 2 * max(sizes.width, sizes.judge_width)  # a layer's input and its output
    # Beside the members' outputs there is either a member at work, or a stacked copy of them.
    return 4 * (inputs + outputs + max(hidden, outputs))


def check_rollouts(
    engine: Any, starts: int, candidates: int, plan_bytes: int, is_planned: bool = False
) -> None:
    """``plan_bytes`` is of one sequence of actions. A future of each start is played at once."""
    plans = (PLAN_COPIES + is_planned * SEARCH_COPIES) * plan_bytes
    future = plans + RESULT_COPIES * engine.state_observation(engine.example).nbytes
    check_total(
        starts * (bytes_per_row(engine) + candidates * future),
        engine.device,
        f"Playing {counted(starts * candidates, 'future')}",
        "Use fewer envs or candidates, or a shorter horizon.",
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
