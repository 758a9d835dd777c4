"""The benchmark's published figures: scorecards, five minutes of data, and the lair.

    python benchmarks/world_models.py WORK [PART ...]

Datasets, worlds and runs go into the folder WORK, and each part's figures into a file in
--results. A part that has its file is skipped, so delete the file to measure it again.
"""

import argparse
import sys
from contextlib import chdir
from functools import partial
from pathlib import Path

import numpy as np
import torch
from parts import command, measure_missing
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

ROOT = Path(__file__).resolve().parent.parent
MINUTES, STEPS_A_MINUTE, SEEDS = (5, 30, 300), 300, 8
FIT_STEPS, GRU_STEPS = 1500, 6000
LAIR_BASELINES = ("idle", "random", "attack_only", "noisy", "scripted", "pose_reader")
EPISODES = ("--episodes", 500)


def dataset(minutes, seed=0):
    folder = Path(f"arena-{minutes}-{seed}")
    command("dataset", "arena", "--minutes", minutes, "--seed", seed, "--out", folder)
    return folder


def fitted(minutes, seed=0, *flags):
    """The folder of a world that is fitted to a dataset, and the fit's figures."""
    out = Path("-".join(map(str, ["world", minutes, seed, *flags])))
    return out, command("fit", "dynamics", dataset(minutes, seed), "--out", out, *flags)


def scorecard(model, minutes):
    out = Path(f"scorecard-{model}-{minutes}").resolve()
    if model != "gru":
        flags = ["--preset", "blind"] * (model == "blind")
        flags += ["--steps", FIT_STEPS] * (model == "blind" or minutes > 5)
        world, fit = fitted(minutes, 0, *flags)
        return command("scorecard", world, "--out", out) | {"fit": fit}
    from examples import gru_dynamics

    weights = gru_dynamics.fit(TrainingClips(dataset(minutes)), GRU_STEPS)
    (folder := Path(f"gru-{minutes}") / gru_dynamics.FOLDER).mkdir(parents=True, exist_ok=True)
    save_file(weights, folder / "weights.safetensors")
    with chdir(f"gru-{minutes}"):
        named = "examples.gru_dynamics:load"
        return command("scorecard", "arena", "--dynamics", named, "--out", out)


def trained(name, *flags):
    return command("train", "--out", name, "--score-split", "test", *EPISODES, *flags)


def trained_directly(minutes):
    """In small rollouts, since the recipe's own are longer than five minutes of play."""
    steps = ("--steps", STEPS_A_MINUTE * minutes, "--num-envs", 16, "--set", "batch_size=64")
    return trained(f"direct-{minutes}", "--preset", "scorecard", "--dynamics", "game", *steps)


def from_five_minutes(seed):
    (world, fit), run = fitted(5, seed), f"five-minutes-{seed}"
    test = trained(run, "--world", world, "--seed", seed)
    return {"fit": fit, "test": test, "train": command("evaluate", run, *EPISODES)}


def held_out(name):
    game = Settings(dynamics="game", split="test", device="cpu")
    return record(Path(name), game, episodes=FULL.recorded_episodes, use=Use.REPORT)


def uncertainty():
    """Against the joint error of one frame's prediction, on the test split."""
    engine = SkeletonEngine(Settings(world=fitted(5)[0], split="test", device="cpu"))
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
        **{
            name: partial(command, "scorecard", name, "--out", f"scorecard-{name}")
            for name in ("arena", "lair")
        },
        **{
            f"{model}-{minutes}": partial(scorecard, model, minutes)
            for model in ("ours", "blind", "gru")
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


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(all_parts())}")
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results/world-models")
    arguments = parser.parse_args()
    results = arguments.results.resolve()
    sys.path.insert(0, str(ROOT))  # for the examples
    arguments.work.mkdir(parents=True, exist_ok=True)
    with chdir(arguments.work):
        measure_missing(all_parts(), results, arguments.parts)


if __name__ == "__main__":
    main()
