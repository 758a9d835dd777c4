"""The returns of policies trained in models of MuJoCo envs, beside the data's and two baselines'.

    ACTORS=FOLDER python benchmarks/flat_worlds.py WORK [ENV ...]

It keeps each result in the folder WORK, so it can be stopped and run again, and prints them all.
See actors.py for $ACTORS. `--speed` instead times the worlds in WORK beside EnvPool.
"""

import argparse
import json
import statistics
from dataclasses import asdict
from functools import partial
from pathlib import Path

import gymnasium as gym
import numpy as np
import torch
from parts import command, measure_missing
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

import marionette_env
from marionette_env.agents import flat_learner, learner, runs
from marionette_env.agents.evaluation import evaluate
from marionette_env.agents.random_actions import RandomActions
from marionette_env.flat import FlatRecording
from marionette_env.metrics.timer import rates_in_turns

MUJOCO = ("HalfCheetah-v5", "Hopper-v5", "Walker2d-v5")
STEPS = 500_000
CLONE_UPDATES = 16_000
SEEDS, EPISODES, TIMED_ENVS = 3, 32, 1024


def in_true_env(policy, folder):
    real = {"world": folder / "world", "dynamics": "game", "real_envs": EPISODES}
    return asdict(evaluate(policy, episodes=EPISODES, **real))


def cloned(folder, everything, seed=0):
    """The clone with which `marionette train` begins, or a longer one of all the data."""
    world, changes = folder / "world", ["clone_updates=0"] * everything
    config = runs.choose_preset(None, changes, {"world": str(world)}).ppo
    model = learner.new_model(marionette_env.make_sb3_env(256, world=world), config, seed)
    if everything:
        data = FlatRecording(folder / "steps").transitions
        flat_learner.clone(
            model, data.observations, data.actions.view(len(data), -1), CLONE_UPDATES
        )
    return in_true_env(model, folder)


def trained_directly(folder, env):
    envs = VecNormalize(DummyVecEnv([partial(gym.make, env)] * 4))
    agent = PPO("MlpPolicy", envs, n_steps=512, seed=0, device="cpu")
    return in_true_env(agent.learn(STEPS), folder)


def parts_of(env, folder):
    player, recording, world = f"actors:{env[:-3]}", folder / "steps", folder / "world"
    record = ["record", "--env", env, "--players", player, "--steps", STEPS, "--seed", 0]
    train = ["train", "--world", world, "--episodes", EPISODES, "--real-envs", EPISODES]
    fit = ["fit", "dynamics", recording, "--out", world]
    return {
        "data": partial(command, *record, "--out", recording),
        "fit": partial(command, *fit),
        "report": partial(command, "report", "--world", world),
        **{
            f"seed-{n}": partial(command, *train, "--seed", n, "--out", folder / f"run-{n}")
            for n in range(SEEDS)
        },
        **{f"clone-{n}": partial(cloned, folder, False, n) for n in range(SEEDS)},
        "clone-of-all": partial(cloned, folder, True),
        "ppo-in-the-env": partial(trained_directly, folder, env),
    }


def speeds(env, folder):
    """Steps/s in turns, on the same threads. EnvPool gets the better of two batch sizes."""
    import envpool

    ours = gym.make_vec(marionette_env.ENV_ID, TIMED_ENVS, world=folder / "world", device="cpu")
    actions, threads = RandomActions(ours.single_action_space, 0), torch.get_num_threads()
    batches = {"model": (ours, TIMED_ENVS)}
    for rows in (64, TIMED_ENVS):
        pool = envpool.make_gymnasium(f"{env[:-1]}4", num_envs=rows, num_threads=threads)
        batches[f"envpool-{rows}"] = pool, rows
    for batch, _ in batches.values():
        batch.reset()
    works = {name: partial(_step, batch, rows, actions) for name, (batch, rows) in batches.items()}
    found = rates_in_turns(works, 1.0, 5)
    return {name: statistics.median(rates) for name, rates in found.items()} | {"threads": threads}


def _step(batch, rows, actions):
    batch.step(actions.sample(rows).astype(np.float64))
    return rows


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("envs", nargs="*", default=MUJOCO)
    parser.add_argument("--only", nargs="+", help="parts, such as fit or seed-0")
    parser.add_argument("--speed", action="store_true")
    arguments = parser.parse_args()
    if arguments.speed:
        return {env: speeds(env, arguments.work / env) for env in MUJOCO}
    folders = {env: arguments.work / env for env in arguments.envs}
    return {
        env: measure_missing(parts_of(env, folder), folder, arguments.only)
        for env, folder in folders.items()
    }


if __name__ == "__main__":
    print(json.dumps(main(), indent=1))
