"""Throughput and memory of the native batch."""

import statistics
import sys
import time
from typing import Any

import numpy as np
from tqdm import tqdm

from marionette_env.envs.vector import MarionetteEnv

WINDOWS = 5
WARM_UP_STEPS = 3


def measure_speed(env: MarionetteEnv, seconds: float) -> dict[str, Any]:
    """Step under random commands, observations and resets included, in equal windows of time."""
    rng = np.random.default_rng(0)

    def step() -> None:
        # NumPy output waits for the device, so the clock sees finished work.
        env.step(rng.integers(len(env.commands), size=env.num_envs))

    env.reset(seed=0)
    for _ in range(WARM_UP_STEPS):
        step()
    frame_skip, rates, peaks = env.simulation.settings.frame_skip, [], []
    for _ in tqdm(range(WINDOWS), "bench", leave=False, delay=1):
        started, steps = time.perf_counter(), 0
        while (elapsed := time.perf_counter() - started) < seconds / WINDOWS or not steps:
            step()
            steps += 1
        rates.append(steps * env.num_envs * frame_skip / elapsed)
        peaks.append(peak_memory_mb())
    return {
        "frames_per_second": statistics.median(rates),
        "steps_per_second": statistics.median(rates) / frame_skip,
        "peak_memory_mb": peaks[-1],
        "frames_per_second_by_window": rates,
        "peak_memory_mb_by_window": peaks,
    }


def peak_memory_mb() -> float | None:
    """The most that this process has held so far. None on Windows."""
    if sys.platform == "win32":
        return None
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e6
