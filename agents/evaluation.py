"""Scores a player on seeds that no training uses."""

import math
from dataclasses import dataclass

import numpy as np

from marionette_env.agents.players import make_player, play_out
from marionette_env.agents.seeds import MAX_EPISODES, Use, first_row_seed
from marionette_env.checks import whole_number
from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import separation
from marionette_env.workers import progress_bar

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


@dataclass
class Episodes:
    returns: np.ndarray  # (episodes,)
    wins: np.ndarray  # bool (episodes,)
    diverged: int = 0
    frames: int = 0
    separation: float = 0.0  # metres, summed over steps
    steps: int = 0


def evaluate(player: str, settings: Settings, episodes: int = 200, seed: int = 0) -> Score:
    played = play_episodes(player, settings, episodes, seed)
    return Score(
        episodes=episodes,
        success_rate=float(played.wins.mean()),
        success_interval=wilson_interval(int(played.wins.sum()), episodes),
        mean_return=float(played.returns.mean()),
        mean_seconds=played.frames / FRAMES_PER_SECOND / episodes,
        mean_separation=played.separation / max(played.steps, 1),
        diverged_rate=played.diverged / episodes,
    )


def play_episodes(player: str, settings: Settings, episodes: int, seed: int) -> Episodes:
    """Play ``episodes`` to their ends, one per row, so that short ones are not over-counted."""
    whole_number("episodes", episodes, 1, MAX_EPISODES)
    first = first_row_seed(Use.EVALUATION, seed)
    played = Episodes(np.zeros(episodes), np.zeros(episodes, bool))
    shown = {"desc": f"{settings.dynamics!s:.40}", "unit": "episode", "leave": False, "delay": 1}
    with progress_bar(total=episodes, **shown) as bar:
        for start in range(0, episodes, ROWS_AT_ONCE):
            simulation = Simulation(min(ROWS_AT_ONCE, episodes - start), settings)
            simulation.reset(range(first + start, first + start + simulation.rows))
            rows = slice(start, start + simulation.rows)
            for outcome in play_out(simulation, make_player(player, simulation, first + start)):
                state = simulation.state
                played.wins[rows] |= outcome.success.cpu().numpy()
                played.returns[rows] += outcome.reward.cpu().numpy()
                played.diverged += int(outcome.diverged.sum())
                gap = separation(state.roots)[~state.ended]
                played.separation += float(gap.sum())
                played.steps += len(gap)
                bar.update(int(outcome.terminated.sum()))
            played.frames += int(simulation.state.frame.sum())
    return played


def wilson_interval(wins: int, trials: int, z: float = 1.96) -> tuple[float, float]:
    centre = (wins + z**2 / 2) / (trials + z**2)
    half = z * math.sqrt(wins * (trials - wins) / trials + z**2 / 4) / (trials + z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)
