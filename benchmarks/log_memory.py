"""The peak memory of an import and of a fit's set-up, as a multiple of the data's size.

    python benchmarks/log_memory.py > benchmarks/results/log-memory.json

Each runs in a process of its own. The figure is the rise of its resident memory over that of a
process which has done the same with a few steps. It needs Linux, and 8 GB of disk.
"""

import json
import multiprocessing
import re
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd

from marionette_env.metrics.timer import timed

STEPS, SIZES, EPISODE = (100_000, 1_000_000), (17, 376), 500


def write_log(path, steps, size, has_next):
    rng = np.random.default_rng(0)
    seen = rng.standard_normal((steps // EPISODE, EPISODE + 1, size), np.float32)
    np.cumsum(seen, 1, out=seen)
    log = {
        "observations": seen[:, :-1].reshape(steps, size),
        "actions": rng.uniform(-1, 1, (steps, 6)).astype(np.float32),
        "rewards": rng.standard_normal(steps, np.float32),
        "terminals": np.zeros(steps, bool),
        "timeouts": np.arange(steps) % EPISODE == EPISODE - 1,
    }
    np.savez(
        path, **log | ({"next_observations": seen[:, 1:].reshape(steps, size)} if has_next else {})
    )


def write_table(path, rows):
    """20 columns, with uneven times, a gap in each 10,000 rows, and 0.1% of the cells missing."""
    rng = np.random.default_rng(0)
    values = (20 + 3 * rng.standard_normal((rows, 19))).round(2)
    table = pd.DataFrame(values).mask(rng.random(values.shape) < 0.001).add_prefix("sensor ")
    seconds = np.cumsum(rng.uniform(0.95, 1.05, rows) + 60 * (rng.random(rows) < 1e-4))
    table.index = pd.to_datetime(1.7e9 + seconds, unit="s").round("ms").rename("time")
    table.to_csv(path)


def run(stage, folder):
    from parts import command

    if stage == "import":
        command("import", "transitions", folder / "log.npz", "--out", folder / "steps")
    elif stage == "csv":
        roles = "--time", 0, "--actions", 1, 2, "--observations", *range(3, 20)
        command("import", "csv", folder / "log.csv", "--out", folder / "steps", *roles)
    else:
        command("fit", "dynamics", folder / "steps", "--out", folder / "world", "--steps", 1)


def memory(name):
    return 1024 * int(re.search(rf"{name}:\s+(\d+)", Path("/proc/self/status").read_text())[1])


def peak(stage, folder):
    run(stage, folder / "few")
    Path("/proc/self/clear_refs").write_text("5")  # which resets the peak
    before = memory("VmRSS")
    _, seconds = timed(run, stage, folder)
    return memory("VmHWM") - before, seconds


def apart(function, *arguments):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        return process.submit(function, *arguments).result()


def measure(steps, size, has_next):
    with tempfile.TemporaryDirectory() as scratch:
        (few := (folder := Path(scratch)) / "few").mkdir()
        write_log(few / "log.npz", 2 * EPISODE, size, has_next)
        apart(write_log, folder / "log.npz", steps, size, has_next)
        figures = {"steps": steps, "size": size, "next_observations": has_next}
        for stage, files in (("import", "log.npz"), ("fit", "steps/parts/*")):
            rise, seconds = apart(peak, stage, folder)
            data = sum(path.stat().st_size for path in folder.glob(files))
            figures[stage] = {"data_mb": data / 1e6, "copies": rise / data, "seconds": seconds}
        return figures


def measure_table(rows):
    with tempfile.TemporaryDirectory() as scratch:
        (few := (folder := Path(scratch)) / "few").mkdir()
        write_table(few / "log.csv", 2 * EPISODE)
        apart(write_table, folder / "log.csv", rows)
        (rise, seconds), data = apart(peak, "csv", folder), (folder / "log.csv").stat().st_size
        return {"rows": rows, "data_mb": data / 1e6, "copies": rise / data, "seconds": seconds}


if __name__ == "__main__":
    cases = [(n, size, has_next) for size in SIZES for n in STEPS for has_next in (True, False)]
    print(json.dumps([measure(*case) for case in cases], indent=1))
