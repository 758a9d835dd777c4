"""Scores a player on seeds that no training uses."""

import math
from dataclasses import dataclass

import torch
from tqdm import tqdm

from marionette_env.agents.players import make_player, play_out
from marionette_env.agents.seeds import MAX_EPISODES, Use, first_row_seed
from marionette_env.checks import whole_number
from marionette_env.envs.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import horizontal
from marionette_env.worlds.world import OPPONENT, PLAYER

ROWS_AT_ONCE = 1024


@dataclass
class Score:
    episodes: int
    success_rate: float
    success_interval: tuple[float, float]  # Wilson, 95%
    mean_return: float
    mean_seconds: float  # of the world's time
    mean_separation: float  # metres between the roots, over all steps
    diverged_rate: float


def evaluate(player: str, settings: Settings, episodes: int = 200, seed: int = 0) -> Score:
    """Play ``episodes`` to their ends, one per row, so that short ones are not over-counted."""
    whole_number("episodes", episodes, 1, MAX_EPISODES)
    first = first_row_seed(Use.EVALUATION, seed)
    wins = diverged = frames = steps = 0
    returns = separation = 0.0
    with tqdm(total=episodes, desc=settings.dynamics, unit="episode", leave=False, delay=1) as bar:
        for start in range(0, episodes, ROWS_AT_ONCE):
            simulation = Simulation(min(ROWS_AT_ONCE, episodes - start), settings)
            simulation.reset(range(first + start, first + start + simulation.rows))
            for outcome in play_out(simulation, make_player(player, simulation, first + start)):
                state = simulation.state
                wins += int(outcome.success.sum())
                diverged += int(outcome.diverged.sum())
                returns += float(outcome.reward.sum())
                gap = horizontal(state.roots[:, OPPONENT] - state.roots[:, PLAYER])[~state.ended]
                separation += float(torch.linalg.norm(gap, dim=-1).sum())
                steps += len(gap)
                bar.update(int(outcome.terminated.sum()))
            frames += int(simulation.state.frame.sum())
    return Score(
        episodes=episodes,
        success_rate=wins / episodes,
        success_interval=wilson_interval(wins, episodes),
        mean_return=returns / episodes,
        mean_seconds=frames / FRAMES_PER_SECOND / episodes,
        mean_separation=separation / max(steps, 1),
        diverged_rate=diverged / episodes,
    )


def wilson_interval(wins: int, trials: int, z: float = 1.96) -> tuple[float, float]:
    centre = (wins + z**2 / 2) / (trials + z**2)
    half = z * math.sqrt(wins * (trials - wins) / trials + z**2 / 4) / (trials + z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)
