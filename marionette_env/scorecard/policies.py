"""Policies in the model and in the game: a fixed set, and one that is trained in the model."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy.stats import rankdata

from marionette_env.agents import ppo, runs
from marionette_env.agents.baselines import NoisyPolicy, Tactics
from marionette_env.agents.bootstrap import across_seeds, estimate, resampled
from marionette_env.agents.evaluation import Episodes, play_episodes, wilson_interval
from marionette_env.configs import load_preset
from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.scorecard.hunters import hunters
from marionette_env.scorecard.protocol import SEED, Sizes
from marionette_env.tables import Estimate

RUN_FOLDER = "ppo"
SCORED = {"win_rate": "wins", "return": "returns"}  # by figure, the field of ``Episodes``

Score = Literal["wins", "returns"]  # what a policy is judged by


def measure_ranking(model: Settings, sizes: Sizes, rng: np.random.Generator) -> dict[str, Any]:
    """How alike the two worlds rank the policies, and how far their win rates are apart."""
    ours, true = (replace(model, dynamics=each, fields="all") for each in (model.dynamics, "game"))
    seat, played, again = Simulation(1, true), {}, {}

    def play(tactics: Tactics, lapses: float, settings: Settings, seed: int = 0) -> Episodes:
        hunter = NoisyPolicy(seat, SEED + seed, lapses, tactics)
        return play_episodes(hunter, settings, sizes.ranked_episodes, seed)

    for name, hunter in hunters(seat.skeleton_engine.world).items():
        played[name] = [play(*hunter, ours), in_game := play(*hunter, true)]
        again[name] = [play(*hunter, true, seed=1), in_game]
    return {
        "rank_correlation": rank_correlation(played, rng),
        "win_rate_error": _win_rate_error(played, rng),
        # What chance alone leaves of each: the game on other episodes, in the model's place.
        "game": {
            "rank_correlation": rank_correlation(again, rng),
            "win_rate_error": _win_rate_error(again, rng),
        },
        "policies": {name: scores_in_both(both, "wins", rng) for name, both in played.items()},
    }


def rank_correlation(played: dict[str, list[Episodes]], rng: np.random.Generator) -> Estimate:
    """Spearman's, of the policies' returns. Each has its episodes in the model, then the game."""
    returns = _by_policy(played, "returns", rng)
    ours, true = (rankdata(returns[:, world], axis=0) - (len(played) + 1) / 2 for world in (0, 1))
    spreads = np.linalg.norm(ours, axis=0) * np.linalg.norm(true, axis=0)
    return estimate((ours * true).sum(0) / spreads.clip(1e-9))


def _win_rate_error(played: dict[str, list[Episodes]], rng: np.random.Generator) -> Estimate:
    wins = _by_policy(played, "wins", rng)
    return estimate(np.abs(wins[:, 0] - wins[:, 1]).mean(0))


def _by_policy(
    played: dict[str, list[Episodes]], key: Score, rng: np.random.Generator
) -> np.ndarray:
    """``(policies, worlds, resamples)``"""
    return np.array([[_resampled(getattr(e, key), rng) for e in both] for both in played.values()])


def measure_transfer(
    model: Settings,
    preset: str,
    score: Score,
    sizes: Sizes,
    folder: Path,
    seeds: range,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """For each seed, PPO trains in the model's train split, and is scored in both worlds."""
    recipe = load_preset("ppo", preset, runs.Preset, steps=sizes.ppo_steps)
    env = Settings(**recipe.env, world=model.world, dynamics=model.dynamics)
    played = []
    for index, seed in enumerate(seeds):
        own = folder / (f"{RUN_FOLDER}-{seed}" if index else RUN_FOLDER)
        run = ppo.train_run(own, recipe.ppo, env, seed, str(model.device))
        worlds = (model, replace(model, dynamics="game"))
        played.append([play_episodes(str(own), w, sizes.scored_episodes, index) for w in worlds])
    figures = over_seeds(played, score, rng)
    return figures | {"steps": run.steps_done, "seed": seeds[0], "seeds": len(seeds)}


def over_seeds(
    played: list[list[Episodes]], score: Score, rng: np.random.Generator
) -> dict[str, Any]:
    """From each seed's episodes in the model and in the game."""
    pooled = [
        Episodes(np.concatenate([e.returns for e in own]), np.concatenate([e.wins for e in own]))
        for own in zip(*played, strict=True)
    ]
    figures, by_seed = scores_in_both(pooled, score, rng), {}
    for place, (name, own) in enumerate(figures.items()):
        for key in own:
            means = np.array([getattr(both[place], SCORED[key]).mean() for both in played])
            own[key], by_seed[name, SCORED[key]] = across_seeds(means, own[key]), means
            if key == "win_rate":
                own[key]["interval"] = tuple(np.clip(own[key]["interval"], 0, 1).tolist())
    ours, true = (_resampled(getattr(each, score), rng) for each in pooled)
    gap = across_seeds(by_seed["model", score] - by_seed["game", score], estimate(ours - true))
    return figures | {"gap": gap, "by_seed": {n: by_seed[n, score].tolist() for n in figures}}


def scores_in_both(
    played: list[Episodes], score: Score, rng: np.random.Generator
) -> dict[str, Any]:
    """The return in the model and in the game, and the win rate too if ``score`` is "wins"."""
    figures: dict[str, Any] = {"model": {}, "game": {}}
    for own, episodes in zip(figures.values(), played, strict=True):
        if score == "wins":
            interval = wilson_interval(int(episodes.wins.sum()), len(episodes.wins))
            own["win_rate"] = Estimate(value=float(episodes.wins.mean()), interval=interval)
        own["return"] = estimate(_resampled(episodes.returns, rng))
    return figures


def _resampled(values: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    return resampled(values[None].astype(float), rng)
