"""The parts of ``gpu.py``. Each yields figures as it gets them, the cheapest first."""

import json
import statistics
import sys
from itertools import count
from pathlib import Path

import gymnasium as gym
import networks
import pytest

import marionette_env
from marionette_env.agents import ppo as training
from marionette_env.agents import runs, timing
from marionette_env.agents.collection import record
from marionette_env.agents.planner import Planner
from marionette_env.configs import load_preset
from marionette_env.data import Recording
from marionette_env.engine.cuda import graphs
from marionette_env.engine.devices import GPU_FROM, resolve_device
from marionette_env.engine.settings import Settings
from marionette_env.fitting.dynamics import FitConfig, fit_world
from marionette_env.fitting.loop import Budget
from marionette_env.fitting.painter import add_painter
from marionette_env.fitting.painter_config import PainterConfig
from marionette_env.fitting.process_group import ProcessGroup
from marionette_env.metrics import timer

STATE_ENVS, PAINTED_ENVS, PAPER_ENVS = 65536, 1024, 4096
REHEARSAL_SHARE = 1 / 256  # of those, on a CPU
FIT_STEPS, PPO_STEPS = (16, 48), 65536


def rate(device, rows, seconds=1.0, **settings):
    env = gym.make_vec(marionette_env.ENV_ID, rows, device=device, **settings)
    started = timer.clock()
    env.reset(seed=0)
    timing.spread_episodes(env.simulation)
    work = timing.random_play(env)
    work()
    first = timer.clock() - started
    steps = statistics.median(timer.rates(work, seconds, 3))
    return {
        "num_envs": rows,
        "steps_per_second": steps,
        "frames_per_second": steps * env.simulation.settings.frame_skip,
        "seconds_to_first_step": first,
        "launches": env.execution_plan()[-1],
    }


def by_launch(device, rows, ways=("eager", "graph"), **settings):
    rows = int(rows * REHEARSAL_SHARE) if device == "cpu" else rows
    options = {"compiled": {}, "graph": {"fused": False}, "eager": {"cuda_graph": False}}
    for way in ways:
        yield {way: rate(device, rows, output="torch", **options[way], **settings)}


def compiled_rate(device, rows, **settings):
    graphs.COMPILE_AFTER = 0  # or else it would happen while the clock runs
    return next(by_launch(device, rows, ["compiled"], **settings))["compiled"]


def run_tests(*options):
    class Keeper:
        def pytest_runtest_logreport(self, report):
            if report.when == "call" or not report.passed:
                keep({report.nodeid.partition("::")[2]: report.outcome})

    path = Path(__file__).parents[1] / "tests" / "test_cuda.py"
    if pytest.main([str(path), "-q", "--tb=short", *options], [Keeper()]):
        sys.exit(1)
    return ()


def tests(device, scratch):
    """Agreement with the CPU, replay, snapshots across devices, and users' code."""
    return run_tests("-k", "not compiled", "--numprocesses=4")


def test_compiled(device, scratch):
    return run_tests("-k", "compiled")


def compile_states(device, scratch):
    yield {"seconds": compiled_rate(device, STATE_ENVS)["seconds_to_first_step"]}


def compile_pictures(device, scratch):
    yield {"seconds": compiled_rate(device, PAINTED_ENVS, obs_mode="rgb")["seconds_to_first_step"]}


def compiled(device, scratch):
    yield {"states": compiled_rate(device, STATE_ENVS)}
    yield {"pictures": compiled_rate(device, PAINTED_ENVS, obs_mode="rgb")}


def prepare(device, scratch):
    """A recording for the fits, and the CPU's kernels for the comparisons."""
    record(scratch / "recording", Settings(dynamics="game", device="cpu"), episodes=32)
    rate("cpu", 2, 0, obs_mode="state+rgb")
    return ()


def states(device, scratch):
    return by_launch(device, STATE_ENVS)


def pictures(device, scratch):
    """A step paints one picture for each env."""
    return by_launch(device, PAINTED_ENVS, obs_mode="rgb")


def crossovers(device, scratch):
    """Steps/s with NumPy output, at each row of the table for "auto" and then around it. The GPU's
    graphs are not compiled, so these show the most envs that it can need to be ahead."""
    paper = networks.paper_sized_world()
    kinds = (
        {"dynamics": "game"},
        {},
        {"world": paper},
        {"obs_mode": "control"},
        {"obs_mode": "rgb"},
    )
    for factor in (1, 1 / 8, 4):
        for (work, least), settings in zip(GPU_FROM.items(), kinds, strict=True):
            rows = max(int(least * factor * (REHEARSAL_SHARE if device == "cpu" else 1)), 1)
            on_cpu = rate("cpu", rows, 0.3, **settings)["steps_per_second"]
            on_gpu = rate(device, rows, 0.3, fused=False, **settings)["steps_per_second"]
            yield {f"{work}, {rows} envs": {"cpu": on_cpu, "gpu": on_gpu}}


def fit_rate(fit, config, device, scratch, out):
    """Steps/s once the fit has warmed up. It asks whether to stop before each step."""
    first, last = (1, 3) if device == "cpu" else FIT_STEPS
    steps, times = count(), []

    def should_stop():
        if next(steps) in (first, last):
            times.append(timer.clock())
        return False

    group, recordings = ProcessGroup(resolve_device(device)), [Recording(scratch / "recording")]
    fit(recordings, scratch / out, config, Budget(steps=last), 0, group, should_stop)
    return {"steps_per_second": (last - first) / (times[1] - times[0]), "clips": config.clips}


def fits(device, scratch):
    config = load_preset("dynamics", None, FitConfig)
    yield {"dynamics": fit_rate(fit_world, config, device, scratch, "dynamics")}
    config = load_preset("painter", None, PainterConfig)
    yield {"painter": fit_rate(add_painter, config, device, scratch, "painter")}


def ppo(device, scratch):
    """`marionette train`, shortened: under "auto", on the CPU, and with the env on the GPU."""
    steps = 4096 if device == "cpu" else PPO_STEPS
    config = load_preset("ppo", None, runs.PPOConfig, steps=steps)
    for name, where in {"auto": "auto", "cpu": "cpu", "gpu": device}.items():
        run = training.train_run(scratch / f"run-{name}", config, Settings(), 0, where)
        yield {name: {"steps_per_second": run.steps_done / run.seconds}}


def planner(device, scratch):
    """Seconds for a decision, with graphs that are not compiled."""
    for name, settings in {
        "gpu": {"device": device, "fused": False},
        "cpu": {"device": "cpu"},
    }.items():
        env = gym.make_vec(marionette_env.ENV_ID, 1, **settings)
        seen, player = env.reset(seed=0)[0], Planner(env, seed=0)
        player.predict(seen)
        yield {name: 1 / timer.rate(lambda: len(player.predict(seen)[0]), 1)}  # noqa: B023


def paper(device, scratch):
    """The `paper` preset: an untrained env of its sizes, and its fit."""
    yield from by_launch(device, PAPER_ENVS, ["graph"], world=networks.paper_sized_world())
    small = {"clips": 2} if device == "cpu" else {}
    config = load_preset("dynamics", "paper", FitConfig, **small)
    yield {"fit": fit_rate(fit_world, config, device, scratch, "paper")}


def keep(figures):
    with open(sys.argv[4], "a") as file:
        file.write(json.dumps(figures) + "\n")


if __name__ == "__main__":
    for found in globals()[sys.argv[1]](sys.argv[2], Path(sys.argv[3])):
        keep(found)
