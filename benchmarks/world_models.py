"""The benchmark's published figures: scorecards, five minutes of data, and the lair.

    python benchmarks/world_models.py WORK [PART ...]

Datasets, worlds and runs go into the folder WORK, and each part's figures into a file in
--results. A part that has its file is skipped, so delete the file to measure it again.
"""

from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import torch
from parts import command, dataset, fitted, run_parts, scorecard
from safetensors.torch import save_file
from scipy.stats import spearmanr

from marionette_env.agents.collection import record
from marionette_env.agents.seeds import Use
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.fitting import TrainingClips
from marionette_env.metrics.replay import draw_segments, point_errors, replay
from marionette_env.scorecard import faults, motion
from marionette_env.scorecard.protocol import FULL

MINUTES, STEPS_A_MINUTE, SEEDS = (5, 30, 300), 300, 8
WORLDS = {"lair": ("ours", "gru"), "arena": ("ours", "gru", "blind")}
BLIND_STEPS, GRU_STEPS, PPO_SEEDS = 1500, 6000, 3
LAIR_BASELINES = ("idle", "random", "attack_only", "noisy", "scripted", "pose_reader")
EPISODES = ("--episodes", 500)


def by_dataset(world, model, minutes):
    out, seeds = Path(f"scorecard-{world}-{model}-{minutes}").resolve(), ("--seeds", PPO_SEEDS)
    if model != "gru":
        flags = ["--preset", "blind", "--steps", BLIND_STEPS] * (model == "blind")
        folder, fit = fitted(world, minutes, 0, *flags)
        return scorecard(out, folder, *seeds) | {"fit": fit}
    from examples import gru_dynamics

    data = dataset(world, minutes)
    (folder := Path(f"gru-{data.name}") / gru_dynamics.FOLDER).mkdir(parents=True, exist_ok=True)
    if not (weights := folder / "weights.safetensors").exists():
        save_file(gru_dynamics.fit(TrainingClips(data), GRU_STEPS), weights)
    with chdir(f"gru-{data.name}"):
        named = ("--dynamics", "examples.gru_dynamics:load", "--dataset", data)
        return scorecard(out, world, *named, *seeds)


def trained(name, *flags):
    return command("train", "--out", name, "--score-split", "test", *EPISODES, *flags)


def trained_directly(minutes):
    """In small rollouts, since the recipe's own are longer than five minutes of play."""
    steps = ("--steps", STEPS_A_MINUTE * minutes, "--num-envs", 16, "--set", "batch_size=64")
    return trained(f"direct-{minutes}", "--preset", "scorecard", "--dynamics", "game", *steps)


def from_five_minutes(seed):
    (world, fit), run = fitted("arena", 5, seed), f"five-minutes-{seed}"
    test = trained(run, "--world", world, "--seed", seed)
    return {"fit": fit, "test": test, "train": command("evaluate", run, *EPISODES)}


def held_out(name):
    game = Settings(dynamics="game", split="test", device="cpu")
    return record(Path(name), game, episodes=FULL.recorded_episodes, use=Use.REPORT)


def uncertainty():
    """Against the joint error of one frame's prediction, on the test split."""
    engine = SkeletonEngine(Settings(world=fitted("arena", 5)[0], split="test", device="cpu"))
    recording, rng = held_out("uncertainty"), np.random.default_rng(0)
    predicted, truth = next(replay(engine, draw_segments(recording, 1, 4096, rng)))
    errors = point_errors(engine.world, predicted.pose, truth.pose).mean(1)
    stated = predicted.memory["uncertainty"]
    return {
        "moments": len(errors),
        "rank_correlation": float(spearmanr(stated, errors).statistic),
        "error_m_by_fifth": [float(part.mean()) for part in errors[stated.argsort()].chunk(5)],
    }


def broken(name):
    """The scorecard's measures that need no policy."""
    model = Settings(dynamics=f"examples.broken_models:{name}", split="test", device="cpu")
    ours, recording, rng = SkeletonEngine(model), held_out(name), np.random.default_rng(0)
    true = SkeletonEngine(Settings(dynamics="game", split="test", device="cpu"))
    return {
        "error": motion.measure_error(ours, recording, rng),
        "obedience": motion.measure_obedience(ours, true, recording, rng),
        "conduct": faults.measure_faults(model, FULL, rng),
    }


def all_parts():
    lair = ("--world", "lair")
    in_lair = (*lair, "--dynamics", "game", "--steps", 1_000_000)
    weights = ("--set", "penalty_weights=[0.1,1.0]", "penalty_steps=800000")
    return {
        **{name: partial(scorecard, Path(f"scorecard-{name}"), name) for name in WORLDS},
        **{
            f"{world}-{model}-{minutes}": partial(by_dataset, world, model, minutes)
            for world, models in WORLDS.items()
            for model in models
            for minutes in MINUTES
        },
        **{f"direct-{minutes}": partial(trained_directly, minutes) for minutes in MINUTES},
        **{name.lower(): partial(broken, name) for name in ("Frozen", "Deaf", "Peaceful")},
        **{f"five-minutes-{seed}": partial(from_five_minutes, seed) for seed in range(SEEDS)},
        "uncertainty": torch.no_grad()(uncertainty),
        "lair-accuracy": partial(command, "report", *lair, "--only", "dynamics", "--split", "test"),
        **{
            f"lair-{name}": partial(command, "evaluate", name, *lair, "--split", "test", *EPISODES)
            for name in LAIR_BASELINES
        },
        "lair-ppo": partial(trained, "lair-ppo", *in_lair),
        "lair-ppo-weighted": partial(trained, "lair-ppo-weighted", *in_lair, *weights),
    }


if __name__ == "__main__":
    run_parts(all_parts(), "world-models", __doc__)
