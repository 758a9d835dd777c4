"""Models of machines' logs: free runs on three public logs, and a policy from a room's log.

    python benchmarks/logs.py WORK DATA [--only PART ...] [--plot FILE.png]

DATA holds disk/disk.csv, pendubot/*.csv, heater-kit/two-heaters-{1s,3s}.txt and room_log.csv, as
docs/results/logs.md describes them. Run it with OMP_NUM_THREADS=1.
"""

import argparse
import json
import shutil
import time
from functools import partial
from importlib import import_module
from pathlib import Path

import gymnasium as gym
import numpy as np
import onnxruntime
import pandas as pd
import torch
from log_memory import measure_table
from matplotlib.figure import Figure
from parts import measure_missing

from marionette_env.agents import export_policy, train
from marionette_env.engine.settings import Settings
from marionette_env.fitting import fit_dynamics
from marionette_env.flat import import_csv
from marionette_env.metrics.flat import expecting_engine, recorded_state
from marionette_env.trust import predict

SEEDS, ROOM_EPISODES, ROOM_STEPS = 3, 200, 144
HORIZONS, WARM_UP = (1, 2, 5, 10, 20, 50), {"disk": 50, "pendulum": 9, "heater": 17}


def disk(data):
    table, roles = pd.read_csv(data / "disk/disk.csv"), {"observations": "th", "actions": "u"}
    return table[: 4 * len(table) // 5], table[4 * len(table) // 5 :], roles | {"step": 0.025}


def pendulum(data):
    runs = sorted(data.glob("pendubot/*.csv"))
    held = [each for each in runs if each.stem.endswith(("09", "10"))]
    roles = {"observations": ["pos_meas1", "pos_meas2", "vel_meas1", "vel_meas2"], "step": 0.03}
    roles |= {"actions": ["tau_con1", "tau_con2"], "time": "time"}
    return [each for each in runs if each not in held], held, roles


def heater(data):
    names = ["time", "heater 1", "heater 2", "temperature 1", "temperature 2"]
    fitted, held = (
        pd.read_csv(
            data / f"heater-kit/two-heaters-{rate}.txt", header=0, names=names, usecols=range(5)
        )
        for rate in ("3s", "1s")
    )
    return fitted, held, {"time": 0, "actions": [1, 2], "observations": [3, 4], "step": 3}


def timed_fit(table, roles, folder, seed):
    shutil.rmtree(folder, ignore_errors=True)
    recording, began = import_csv(table, folder / "fitted", **roles), time.process_time()
    trust = fit_dynamics(recording, folder / "world", seed=seed).trust
    figures = {"fit_seconds": time.process_time() - began, "fitted_steps": recording.step_count()}
    return recording, figures | {key: trust[key] for key in ("history", "verdict")}


def accuracy(system, data, folder, seed):
    fitted, held, roles = system(data)
    recording, figures = timed_fit(fitted, roles, folder, seed)
    later, warm_up = import_csv(held, folder / "held", **roles), WARM_UP[system.__name__]
    run, steps = predict(folder / "world", later, warm_up=warm_up), later.transitions
    left = steps.episodes.bincount()[steps.episodes] - steps.times
    starts = ((steps.times >= warm_up - 1) & (left >= HORIZONS[-1])).nonzero()[:, 0]

    engine = expecting_engine(Settings(world=folder / "world", device="cpu")).replaying(steps)
    state, ours = recorded_state(engine, steps, starts), []
    for ahead in range(HORIZONS[-1]):
        state, _ = engine.step(state, steps.actions[starts + ahead])
        state.ended[:] = False
        ours.append(state.observation)

    def errors(guesses):
        """The root mean square, by horizon and column."""
        misses = [guesses[h - 1] - steps.next_observations[starts + h - 1] for h in HORIZONS]
        return torch.stack(misses).square().mean(1).sqrt()

    # The baseline gets the history that suits the held-out steps best, which favours it.
    pasts = [past for past in (0, 1, 2, 4, 8, 16) if past < warm_up]
    linear = {past: Linear(recording.transitions, past) for past in pasts}
    by_past = {past: errors(own.run(steps, starts, HORIZONS[-1])) for past, own in linear.items()}
    best = min(by_past, key=lambda past: by_past[past].log().mean())
    figures |= {"columns": run.columns, "held_steps": len(steps), "linear_history": best}
    figures |= {"model": errors(ours).tolist(), "linear": by_past[best].tolist()}
    figures["holding"] = errors([steps.observations[starts]] * HORIZONS[-1]).tolist()
    if steps.ends.sum() == 1:
        guesses = linear[best].run(steps, torch.tensor([warm_up - 1]), len(steps) - warm_up + 1)
        misses = torch.cat(guesses) - steps.next_observations[warm_up - 1 :]
        figures |= {"free_run": [*run.errors.values()]}
        figures |= {"linear_free_run": misses.square().mean(0).sqrt().tolist()}
    return figures


class Linear:
    """ARX: least squares on the present observation and action, and ``past`` earlier ones."""

    def __init__(self, data, past):
        rows, self.lags = (data.times >= past).nonzero()[:, 0], torch.arange(past + 1)
        inputs = self._inputs(data.observations[rows[:, None] - self.lags], data, rows)
        targets = data.next_observations[rows].double()
        self.weights = torch.linalg.lstsq(inputs, targets, driver="gelsd").solution

    def run(self, data, rows, steps):
        seen, guesses = data.observations[rows[:, None] - self.lags].double(), []
        for ahead in range(steps):
            guesses.append(self._inputs(seen, data, rows + ahead) @ self.weights)
            seen = torch.cat([guesses[-1][:, None], seen[:, :-1]], 1)
        return guesses

    def _inputs(self, seen, data, rows):
        parts = seen, data.actions[rows[:, None] - self.lags], torch.ones(len(rows), 1)
        return torch.cat([each.flatten(1).double() for each in parts], 1)


def room_reward(observation, action, next_observation):
    return -abs(next_observation["room_temp"] - 21) - 0.15 * action["valve"] - 0.02


def room_return(env_id, act):
    env, total = gym.make(env_id), 0.0
    for episode in range(ROOM_EPISODES):
        seen, _ = env.reset(seed=episode)
        for step in range(ROOM_STEPS):
            seen, reward, *_ = env.step(act(seen, step == 0))
            total += reward
    return total / ROOM_EPISODES


def thermostat(env_id):
    """That of the simulator's module, which wrote the log."""
    act = import_module(env_id.partition(":")[0]).thermostat
    return {"mean_return": room_return(env_id, lambda seen, _: act(seen))}


def room(data, env_id, folder, seed):
    """The exported policy is scored in the room's simulator, with the fan on as in the log."""
    roles = {"observations": "room_temp", "inputs": "outside_temp", "actions": "valve"}
    _, figures = timed_fit(data / "room_log.csv", roles | {"time": "timestamp"}, folder, seed)
    trained = train(folder / "run", world=folder / "world", task="logs:room_reward", seed=seed)
    size = export_policy(folder / "run", folder / "room.onnx")["memory_size"]
    policy, memory = onnxruntime.InferenceSession(folder / "room.onnx"), None

    def act(seen, begins):
        nonlocal memory
        memory = np.zeros((1, size), np.float32) if begins else memory
        observation = np.float32([[*seen["temperature"], *seen["outside"]]])
        action, memory = policy.run(None, {"observation": observation, "memory": memory})
        return [action[0], 1]

    in_model = trained.scores.by_place["learned"]
    return figures | {
        "train_seconds": trained.seconds,
        "policy_verdict": trained.verdict,
        "model_return": in_model.mean_return * ROOM_STEPS / in_model.mean_steps,
        "mean_return": room_return(env_id, act),
    }


def plot(results, path):
    figure = Figure(figsize=(12, 3), layout="constrained")
    shown = ("disk", 0), ("pendulum", 0), ("heater", 0), ("heater", 1)
    for axes, (name, column) in zip(figure.subplots(1, len(shown)), shown, strict=True):
        seeds = [each for part, each in results.items() if part.startswith(name)]
        for key, label in (("model", "Marionette"), ("linear", "linear"), ("holding", "no change")):
            errors = np.array([each[key] for each in seeds])[..., column]
            axes.loglog(HORIZONS, errors.mean(0), "o-", label=label)
            axes.fill_between(HORIZONS, errors.min(0), errors.max(0), alpha=0.2)
        axes.set(
            title=f"{name}: {seeds[0]['columns'][column]}", xlabel="steps ahead", ylabel="RMS error"
        )
        axes.set_xticks(HORIZONS, [*map(str, HORIZONS)])
    axes.legend()
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", help="parts, such as disk-0 or room-2")
    parser.add_argument("--room", default="systems:Room-v0", help="the room's simulator")
    parser.add_argument("--plot", type=Path)
    given = parser.parse_args()
    kinds = {
        each.__name__: partial(accuracy, each, given.data) for each in (disk, pendulum, heater)
    }
    parts = {
        f"{name}-{seed}": partial(measure, given.work / f"{name}-{seed}", seed)
        for name, measure in (kinds | {"room": partial(room, given.data, given.room)}).items()
        for seed in range(SEEDS)
    }
    parts["thermostat"] = partial(thermostat, given.room)
    parts["import"] = partial(measure_table, 1_000_000)
    results = measure_missing(parts, given.work, given.only)
    if given.plot:
        plot(results, given.plot)
    return results


if __name__ == "__main__":
    print(json.dumps(main()))
