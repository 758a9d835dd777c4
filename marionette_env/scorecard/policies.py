"""Policies in the model and in the game: a fixed set, and one that is trained in the model."""

from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
from scipy.stats import rankdata

from marionette_env.agents import ppo, runs
from marionette_env.agents.baselines import NoisyPolicy
from marionette_env.agents.bootstrap import estimate, resampled
from marionette_env.agents.evaluation import Episodes, play_episodes, wilson_interval
from marionette_env.configs import load_preset
from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.scorecard.protocol import SEED, Sizes
from marionette_env.tables import Estimate

NAMED = ("idle", "random", "attack_only", "pose_reader", "scripted")
LAPSE_RATES = (0.05, 0.15, 0.3, 0.6)  # of the scripted hunter, in each step

Score = Literal["wins", "returns"]  # what a policy is judged by


def measure_ranking(model: Settings, sizes: Sizes, rng: np.random.Generator) -> dict[str, Any]:
    """How alike the two worlds rank the policies, and how far their win rates are apart."""
    played: dict[str, list[Episodes]] = {}
    for settings in (model, replace(model, dynamics="game")):
        seeing_all = replace(settings, fields="all")
        for name in NAMED:
            played.setdefault(name, []).append(
                play_episodes(name, settings, sizes.ranked_episodes, 0)
            )
        for rate in LAPSE_RATES:
            player = NoisyPolicy(Simulation(1, seeing_all), SEED, rate)
            episodes = play_episodes(player, seeing_all, sizes.ranked_episodes, 0)
            played.setdefault(f"scripted, {rate:.0%} lapses", []).append(episodes)
    wins = _by_policy(played, "wins", rng)
    return {
        "rank_correlation": rank_correlation(played, rng),
        "win_rate_error": estimate(np.abs(wins[:, 0] - wins[:, 1]).mean(0)),
        "policies": {name: scores_in_both(both, "wins", rng) for name, both in played.items()},
    }


def rank_correlation(played: dict[str, list[Episodes]], rng: np.random.Generator) -> Estimate:
    """Spearman's, of the policies' returns. Each has its episodes in the model, then the game."""
    returns = _by_policy(played, "returns", rng)
    ours, true = (rankdata(returns[:, world], axis=0) - (len(played) + 1) / 2 for world in (0, 1))
    spreads = np.linalg.norm(ours, axis=0) * np.linalg.norm(true, axis=0)
    return estimate((ours * true).sum(0) / spreads.clip(1e-9))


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
    seed: int,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """PPO trains in the model's train split, into ``folder``, and is scored in both worlds."""
    recipe = load_preset("ppo", preset, runs.Preset, steps=sizes.ppo_steps)
    env = Settings(**recipe.env, world=model.world, dynamics=model.dynamics)
    run = ppo.train_run(folder, recipe.ppo, env, seed, str(model.device))
    played = [
        play_episodes(str(folder), settings, sizes.scored_episodes, 0)
        for settings in (model, replace(model, dynamics="game"))
    ]
    ours, true = (_resampled(getattr(each, score), rng) for each in played)
    figures = {"gap": estimate(ours - true), "steps": run.steps_done, "seed": seed}
    return scores_in_both(played, score, rng) | figures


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
