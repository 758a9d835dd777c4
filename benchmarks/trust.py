"""Does the trust check's verdict agree with what policies then score in the real env?

    python benchmarks/trust.py WORK [CASE ...]

Each case is recorded, fitted and trained with the default presets. It keeps each result in the
folder WORK, so it can be stopped and run again, or run in several processes. It prints them all,
as JSON or with `--table` as the rows of docs/results/trust.md.
"""

import argparse
import json
import time
from functools import partial
from pathlib import Path
from typing import NamedTuple

import gymnasium as gym
import numpy as np
import systems
from parts import command, measure_missing

import marionette_env
from marionette_env.agents import evaluate
from marionette_env.agents.random_actions import RandomActions
from marionette_env.flat import load_flat_world
from marionette_env.metrics.flat import recorded_state
from marionette_env.trust import verdict_of
from marionette_env.wording import significant

SHORTFALL = 0.25  # of the gain over random play


class Case(NamedTuple):
    env: str
    steps: int = 20_000
    players: str = "random"
    changes: tuple[str, ...] = ()
    episodes: int = 200  # to score on
    seeds: int = 1  # of the recording


TUNED = {
    "MountainCarContinuous": Case("MountainCarContinuous-v0", players="systems:Rocking", seeds=3),
    **{
        name: Case(f"systems:{name}-v0", seeds=3)
        for name in ("Chance", "Minute", "Rotor", "Line", "Kelvin", "Micro", "HiddenSpeed")
    },
    "FrozenLake": Case("FrozenLake-v1", episodes=1000, seeds=3),
    "Blackjack": Case("Blackjack-v1", 50_000, episodes=20_000, seeds=3),
    "Room": Case("systems:Room-v0", 2880, seeds=3),
    "CartPole": Case("CartPole-v1", episodes=50),
    "Pendulum": Case("Pendulum-v1"),
}
UNTUNED = {
    **{
        name: Case(f"systems:{name}-v0")
        for name in ("Shop", "Lamps", "Boat", "Battery", "Corridor")
    },
    "Acrobot": Case("Acrobot-v1", 50_000, "ppo", episodes=50),
    "InvertedPendulum": Case("InvertedPendulum-v5", episodes=20),
}
INADEQUATE = {
    "Pendulum, 300 steps": Case("Pendulum-v1", 300),
    "Hopper, 1,500 steps": Case("Hopper-v5", 1500, episodes=32),
    "HalfCheetah, 5,000 steps": Case("HalfCheetah-v5", 5000, episodes=10),
    "Room, no history": Case("systems:Room-v0", 2880, changes=("history=0",)),
    "HiddenSpeed, no history": Case("systems:HiddenSpeed-v0", changes=("history=0",)),
    "Room, under its thermostat": Case("systems:Room-v0", 2880, "systems:thermostat"),
    "Line, under a controller": Case("systems:Line-v0", players="systems:to_the_middle"),
    "CartPole, under a controller": Case("CartPole-v1", players="systems:balance", episodes=50),
    "MountainCar, goal never reached": Case("MountainCar-v0", episodes=50),
    "Pendulum, weak actions": Case("Pendulum-v1", players="systems:Timid"),
}
OF_THE_MODEL = ("Chance", "Minute", "Rotor")  # no policy is trained on their later seeds
CASES = TUNED | UNTUNED | INADEQUATE


def run(case, seed, folder):
    steps, world, systems.Noisy.seed = folder / "steps", folder / "world", seed
    if not steps.exists():
        played = ["--players", case.players, "--steps", case.steps, "--seed", seed]
        command("record", "--env", case.env, *played, "--out", steps)
    started, changes = time.perf_counter(), ["--set", *case.changes] if case.changes else []
    fit = command("fit", "dynamics", steps, "--out", world, *changes)
    found = {"history": fit["history"], "fit_verdict": fit["verdict"], "findings": fit["findings"]}
    if not (seed and any(name in case.env for name in OF_THE_MODEL)):
        scoring = ["--episodes", case.episodes, "--real-envs", min(case.episodes, 200)]
        trained = command("train", "--world", world, "--out", folder / "run", *scoring)
        # The verdict is judged against the real env, so it must not have seen that.
        findings = [each for each in trained["findings"] if each["column"] != "return"]
        found |= {
            "seconds": time.perf_counter() - started,
            "verdict": verdict_of(findings),
            "findings": findings,
            "data_return": trained["data_return"],
            "model_return": trained["learned"]["mean_return"],
            "real_return": trained["game"]["mean_return"],
            "real_interval": trained["game"]["return_interval"],
            "off_data_rate": trained["learned"]["off_data_rate"],
        }
    episodes = 2000 if "Chance" in case.env else case.episodes
    at_random = {
        place: evaluate("random", None, episodes, real_envs=200, world=world, dynamics=place)
        for place in ("learned", "game")
    }
    return found | {
        "random": {
            n: {"return": x.mean_return, "steps": x.mean_steps} for n, x in at_random.items()
        },
        "valid_observations": valid_share(world),
        **(rotor_events(world) if "Rotor" in case.env else {}),
        **({"rewards": chance_rewards(world)} if "Chance" in case.env else {}),
    }


def valid_share(world):
    """Of the observations under random actions in the model, with no rules to repair them."""
    envs = gym.make_vec(marionette_env.ENV_ID, 64, world=world, rules=(), device="cpu")
    actions, space = RandomActions(envs.single_action_space, 0), envs.single_observation_space
    envs.reset(seed=0)
    batches = (envs.step(actions.sample(64))[0] for _ in range(100))
    each = (x for batch in batches for x in gym.vector.utils.iterate(envs.observation_space, batch))
    return float(np.mean([space.contains(x) for x in each]))


def from_held_out(world, actions=None):
    """The held-out steps, and what the model does in each."""
    data = load_flat_world(world).samples.held_out
    envs = gym.make_vec(marionette_env.ENV_ID, len(data), world=world, device="cpu")
    envs.reset(seed=0)
    snapshot = envs.get_state()
    snapshot.state = recorded_state(envs.simulation.engine, data, snapshot.state.seed)
    envs.set_state(snapshot)
    return data, envs.step(data.actions if actions is None else 0 * data.actions + actions)


def rotor_events(world):
    data, (ours, *_) = from_held_out(world)
    before, true = data.observations.numpy(), data.next_observations.numpy()
    wraps, flips = true[:, 0] < before[:, 0], true[:, 1] != before[:, 1]
    return {
        "wraps": float((ours[:, 0] < before[:, 0])[wraps].mean()),
        "flips": float((ours[:, 1] == true[:, 1])[flips].mean()),
    }


def chance_rewards(world):
    return [float(from_held_out(world, action)[1][1].mean()) for action in (0, 1)]


def falls_short(found):
    """Whether the real return is below the model's by over a quarter of the gain over random play.
    Of the two gains, that in the real env is the stricter."""
    gain = max(found["real_return"] - found["random"]["game"]["return"], 0)
    return found["model_return"] - found["real_return"] > SHORTFALL * gain


def table_row(name, found):
    returns = found["random"]["game"]["return"], found["model_return"], found["real_return"]
    verdicts = found["fit_verdict"], found["verdict"]
    cells = name, *map(significant, returns), "yes" if falls_short(found) else "no", *verdicts
    return f"| {' | '.join(cells)} |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("cases", nargs="*", default=[*CASES])
    parser.add_argument("--seeds", type=int, nargs="+", default=range(3))
    parser.add_argument("--table", action="store_true")
    arguments, results = parser.parse_args(), {}
    for name in arguments.cases:
        case, folder = CASES[name], arguments.work / name
        seeds = [seed for seed in arguments.seeds if seed < case.seeds]
        parts = {f"seed-{n}": partial(run, case, n, folder / str(n)) for n in seeds}
        results[name] = measure_missing(parts, folder)
    if not arguments.table:
        return json.dumps(results, indent=1)
    return "\n".join(table_row(name, seeds["seed-0"]) for name, seeds in results.items())


if __name__ == "__main__":
    print(main())
