"""Times this checkout against another, such as the last release: python benchmarks/against.py PATH

Several fresh processes of each take turns, so that the machine's drift falls on all of them, and
so that one process that happens to be fast or slow decides nothing.
"""

import argparse
import json
import os
import resource
import statistics
import subprocess
import sys
import time
from pathlib import Path

CASES = {
    "gym.make": {"num_envs": 1},
    "256 envs": {"num_envs": 256},
    "1,024 envs": {"num_envs": 1024},
    "10,240 envs": {"num_envs": 10240},
    "painted, 64 envs": {"num_envs": 64, "obs_mode": "rgb"},
    "painted, 1 env": {"num_envs": 1, "obs_mode": "rgb"},
    "painted, 128x128": {"num_envs": 64, "obs_mode": "rgb", "image_size": 128},
    "draft, 64 envs": {"num_envs": 64, "obs_mode": "rgb", "denoising_steps": 0},
}
TURN_SECONDS = 0.3
WARM_UP_STEPS = 4  # 16 frames, which fill the attention windows


def serve(num_envs, threads, **settings):
    """Answers each line of input with the steps/s of one turn, and the peak memory in MB."""
    import gymnasium as gym
    import numpy as np
    import torch

    torch.set_num_threads(threads)
    name, rng = "marionette_env:Marionette-v0", np.random.default_rng(0)
    env = gym.make(name, **settings) if num_envs == 1 else gym.make_vec(name, num_envs, **settings)
    env.reset(seed=0)
    # Episodes end at different steps, as they do in training.
    env.unwrapped.simulation.state.frame[:] = torch.from_numpy(rng.integers(1200, size=num_envs))

    def step():
        if num_envs > 1:
            env.step(rng.integers(17, size=num_envs))
        elif env.step(rng.integers(17))[2]:
            env.reset()

    for _ in range(WARM_UP_STEPS):
        step()
    for _ in sys.stdin:
        steps, started = 0, time.perf_counter()
        while (spent := time.perf_counter() - started) < TURN_SECONDS:
            step()
            steps += num_envs
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        print(steps / spent, peak / (1e6 if sys.platform == "darwin" else 1e3), flush=True)


def measure(checkouts, settings, processes, turns):
    """Pairs are of this checkout and the other. A process's speed is the median of its turns."""

    def take_turn(server):
        print(file=server.stdin, flush=True)
        return [*map(float, server.stdout.readline().split())]

    # A draft is timed against the other's default, which may be all that it has.
    others = {name: value for name, value in settings.items() if name != "denoising_steps"}
    servers = []
    for _ in range(processes):
        for checkout, own in zip(checkouts, (settings, others), strict=True):
            command = [sys.executable, __file__, str(checkout), "--serve", json.dumps(own)]
            variables = os.environ | {"PYTHONPATH": str(checkout)}
            pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
            servers.append(subprocess.Popen(command, env=variables, **pipes))
        for server in servers[-2:]:
            take_turn(server)
    rounds = [[take_turn(server) for server in servers] for _ in range(turns)]
    for server in servers:
        server.communicate()
    medians = [statistics.median(speed for speed, _ in own) for own in zip(*rounds, strict=True)]
    speeds = [sorted(medians[0::2]), sorted(medians[1::2])]
    own, other = map(statistics.median, speeds)
    return {
        "speed_ratio": own / other,
        "steps_per_second": [own, other],
        "slowest_over_fastest": [each[0] / each[-1] for each in speeds],
        "processes": [[*map(round, each)] for each in speeds],
        "peak_memory_mb": [memory for _, memory in rounds[-1][:2]],
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("other", type=Path, help="another checkout of Marionette")
    parser.add_argument("--processes", type=int, default=10, help="of each checkout")
    parser.add_argument("--turns", type=int, default=7, help="of each process")
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--precision", default="auto")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    parser.add_argument("--serve", type=json.loads, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.serve:
        serve(**arguments.serve)
        return
    if not (arguments.other / "marionette_env").is_dir():
        parser.error(f"{arguments.other} is not a checkout of Marionette.")
    checkouts = Path(__file__).resolve().parent.parent, arguments.other.resolve()
    common = {"device": "cpu", "precision": arguments.precision, "threads": arguments.threads}
    found = {
        n: measure(checkouts, CASES[n] | common, arguments.processes, arguments.turns)
        for n in arguments.cases
    }
    print(json.dumps(found, indent=1))


if __name__ == "__main__":
    main()
