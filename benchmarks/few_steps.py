"""Returns against real steps: `marionette learn`, beside SB3 with the settings of RL Zoo.

    python benchmarks/few_steps.py WORK [ENV ...] [--only PART ...] [--plot FILE.png]

It keeps each result in the folder WORK, so it can be stopped and run again, and prints them all.
Run it with OMP_NUM_THREADS=1. The curves are scored in another copy of the env, and neither those
steps nor their time count.
"""

import argparse
import json
import shutil
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
from matplotlib.figure import Figure
from parts import measure_missing
from stable_baselines3 import DQN, PPO, SAC
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

from marionette_env import learn
from marionette_env.agents.seeds import Use, first_row_seed

SEEDS, POINTS = 3, 20
WIDE = {"policy_kwargs": {"net_arch": [256, 256]}}
CARTPOLE = partial(
    DQN,
    learning_rate=2.3e-3,
    batch_size=64,
    buffer_size=100_000,
    learning_starts=1000,
    target_update_interval=10,
    train_freq=256,
    gradient_steps=128,
    exploration_fraction=0.16,
    exploration_final_eps=0.04,
    **WIDE,
)
ACROBOT = partial(
    DQN,
    learning_rate=6.3e-4,
    batch_size=128,
    buffer_size=50_000,
    learning_starts=0,
    target_update_interval=250,
    gradient_steps=-1,
    exploration_fraction=0.12,
    exploration_final_eps=0.1,
    **WIDE,
)
MUJOCO = partial(SAC, learning_starts=10_000)


def normalised_ppo(policy, env, **arguments):
    return PPO(policy, VecNormalize(DummyVecEnv([lambda: env])), **arguments)


class Case(NamedTuple):
    real_steps: int
    baseline: object
    baseline_steps: int  # the most; for DQN, those of RL Zoo, since its exploration depends on them
    episodes: int  # that score the final policy; a point of a curve has a fifth as many


CASES = {
    "Pendulum-v1": Case(1000, partial(SAC, learning_rate=1e-3), 20_000, 100),
    "CartPole-v1": Case(3000, CARTPOLE, 50_000, 50),
    "systems:Room-v0": Case(3000, normalised_ppo, 300_000, 100),
    "Hopper-v5": Case(50_000, MUJOCO, 100_000, 20),
    "HalfCheetah-v5": Case(50_000, MUJOCO, 100_000, 20),
    "Walker2d-v5": Case(50_000, MUJOCO, 100_000, 20),
    # The preset was not tuned on these.
    "Acrobot-v1": Case(5000, ACROBOT, 100_000, 50),
    "Reacher-v5": Case(5000, MUJOCO, 20_000, 100),
    "InvertedDoublePendulum-v5": Case(10_000, MUJOCO, 24_000, 20),
}


class Curve:
    """Scores policies as they come, and keeps the processor's time without that."""

    def __init__(self, env, episodes):
        self.env, self.episodes = gym.make(env), episodes
        self.points, self.began = [], time.process_time()

    def add(self, steps, predict, is_final=False):
        paused = time.process_time()
        # A curve's episodes are others than the final ones, which nothing is chosen on.
        first = first_row_seed(Use.EVALUATION, int(is_final))
        seeds = range(first, first + self.episodes // (1 if is_final else 5))
        mean = np.mean([self._played(predict, seed) for seed in seeds])
        seconds = round(paused - self.began, 1)
        self.points.append({"steps": steps, "seconds": seconds, "mean_return": round(mean, 2)})
        self.began += time.process_time() - paused

    def _played(self, predict, seed):
        (seen, _), total, begins, ends = self.env.reset(seed=seed), 0.0, True, ()
        while not any(ends):
            action, _ = predict(seen, episode_start=begins, deterministic=True)
            seen, reward, *ends, _ = self.env.step(action)
            total, begins = total + float(reward), False
        return total


def learned(env, case, seed, folder):
    curve = Curve(env, case.episodes)
    shutil.rmtree(folder, ignore_errors=True)  # a resumed run would have only part of its curve

    def after_round(steps, policy):
        if POINTS * steps >= (len(curve.points) + 1) * case.real_steps:
            curve.add(steps, policy.predict)

    policy = learn(env, case.real_steps, folder, seed=seed, after_round=after_round)
    curve.add(policy.real_steps, policy.predict, is_final=True)
    return {"curve": curve.points, "verdict": policy.verdict, "model_return": policy.model_return}


def model_free(env, case, seed):
    curve, own = Curve(env, case.episodes), gym.make(env)
    policy = (
        "MultiInputPolicy" if isinstance(own.observation_space, gym.spaces.Dict) else "MlpPolicy"
    )
    agent = case.baseline(policy, own, seed=seed, device="cpu")
    statistics = agent.get_vec_normalize_env()

    def predict(seen, **arguments):
        return agent.predict(statistics.normalize_obs(seen) if statistics else seen, **arguments)

    def after_step(*_):
        steps = agent.num_timesteps
        if steps == case.real_steps or steps % (case.baseline_steps // (2 * POINTS)) == 0:
            curve.add(steps, predict, is_final=steps == case.real_steps)
        return steps < case.baseline_steps

    agent.learn(case.baseline_steps, after_step)
    return {"curve": curve.points, "algorithm": type(agent).__name__}


def case_of(env):
    """Another module's Room has the case of ours."""
    return CASES.get(env) or CASES[f"systems:{env.rpartition(':')[2]}"]


def parts_of(env, folder):
    case = case_of(env)
    ours = {f"learn-{n}": partial(learned, env, case, n, folder / f"run-{n}") for n in range(SEEDS)}
    return ours | {f"baseline-{n}": partial(model_free, env, case, n) for n in range(SEEDS)}


def tables_of(parts, kind, case):
    """The curves ``(seeds, points, 3)``, and the final scores ``(seeds, 3)``, which are on other
    episodes. A point has the steps, the seconds and the return."""
    curves = [each["curve"] for name, each in parts.items() if name.startswith(kind)]
    if not curves:
        return None
    table = np.array([[[*point.values()] for point in curve] for curve in curves])
    is_final = table[0, :, 0] == case.real_steps
    return table[:, ~is_final], table[:, is_final][:, 0]


def summary(parts, case):
    """Both are timed to the same return: the highest that the means of both their curves reach."""
    found = {}
    if ours := tables_of(parts, "learn", case):
        _, seconds, final = ours[1].mean(0)
        found |= {"mean_return": final, "minutes": seconds / 60}
    if theirs := tables_of(parts, "baseline", case):
        found["baseline_return"] = theirs[1][:, 2].mean()
    if ours and theirs:
        curves = {"learn": ours[0].mean(0), "baseline": theirs[0].mean(0)}
        found["same_return"] = same = min(curve[:, 2].max() for curve in curves.values())
        for name, curve in curves.items():
            steps, seconds, _ = curve[curve[:, 2] >= same][0]
            found[name] = {"steps": steps, "minutes": seconds / 60, "best": curve[:, 2].max()}
    return found


def plot(results, path):
    rows = -(-len(results) // 3)
    figure = Figure(figsize=(11, 2.8 * rows), layout="constrained")
    for at, (env, parts) in enumerate(results.items(), 1):
        axes = figure.add_subplot(rows, 3, at, xscale="log", xlabel="real steps", ylabel="return")
        axes.set_title(env.rpartition(":")[2])
        axes.tick_params(which="minor", labelbottom=False)
        for kind in ("learn", "baseline"):
            if tables := tables_of(parts, kind, case_of(env)):
                steps, returns = tables[0][0, :, 0], tables[0][..., 2]
                label = parts[f"{kind}-0"].get("algorithm", "marionette learn")
                axes.plot(steps, returns.mean(0), label=label)
                axes.fill_between(steps, returns.min(0), returns.max(0), alpha=0.2)
        axes.legend(fontsize=8)
    figure.savefig(path, dpi=90)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("envs", nargs="*", default=CASES)
    parser.add_argument("--only", nargs="+", help="parts, such as learn-0 or baseline-2")
    parser.add_argument("--plot", type=Path)
    arguments = parser.parse_args()
    folders = {env: arguments.work / env.replace(":", "-") for env in arguments.envs}
    results = {
        env: measure_missing(parts_of(env, folder), folder, arguments.only)
        for env, folder in folders.items()
    }
    if arguments.plot:
        plot(results, arguments.plot)
    return {
        env: parts | {"summary": summary(parts, case_of(env))} for env, parts in results.items()
    }


if __name__ == "__main__":
    print(json.dumps(main()))
