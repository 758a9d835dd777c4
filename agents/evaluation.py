"""Scores a player on seeds that no training uses."""

import os
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from scipy.stats import binomtest

from marionette_env.agents.baselines import Policy
from marionette_env.agents.bootstrap import mean_estimate
from marionette_env.agents.players import make_player, play_out, with_own_fields
from marionette_env.agents.seeds import MAX_EPISODES, Use, first_row_seed
from marionette_env.checks import whole_number
from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.flat.real_env import RealEnv, has_time_limit
from marionette_env.flat.true_env import MAX_COPIES, real_source
from marionette_env.isolation import isolated
from marionette_env.progress import progress_bar
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import separation
from marionette_env.state.world_state import WorldState
from marionette_env.trust.off_data import OffData

ROWS_AT_ONCE = 1024
# A real env with no time limit gets so many times the model's to end an episode by itself.
PATIENCE = 10


@dataclass
class Score:
    """A flat world has no wins, clock or bodies, so there the figures of those are None."""

    episodes: int
    success_rate: float | None  # the share of episodes won
    success_interval: tuple[float, float] | None  # Wilson, 95%
    mean_return: float  # without any guard penalty
    mean_seconds: float | None  # of the world's time
    mean_separation: float | None  # metres between the roots, over all steps
    diverged_rate: float  # the share of episodes whose state left its bounds
    return_interval: tuple[float, float] | None = None  # bootstrap, 95%; None for one episode
    mean_steps: float | None = None  # in an episode
    real_steps: int = 0  # that scoring took in a flat world's real env
    cut_at: int | None = None  # steps, if that env never ended an episode, so they were cut there
    # In a flat world's model: the share of steps that are uncertain or outside the data's range,
    # and the column that is outside it most often.
    off_data_rate: float | None = None
    off_data_column: str | None = None


@dataclass
class Episodes:
    returns: np.ndarray  # (episodes,)
    wins: np.ndarray  # bool (episodes,)
    diverged: int = 0
    frames: int = 0
    separation: float | None = None  # of any bodies: metres, summed over all but the last steps
    steps: int = 0
    cut_at: int | None = None
    off_data: OffData | None = None


@isolated
def evaluate(
    player: Any,
    settings: Settings | None = None,
    episodes: int = 200,
    seed: int = 0,
    vec_normalize: Any = None,
    real_envs: int = 1,
    **arguments: Any,
) -> Score:
    """Score ``player``: an object with SB3's ``predict``, a function from one observation to an
    action, a baseline's name, a policy's path, or a "module:name".

    The env is made with ``arguments``, which are those of ``gym.make``. ``vec_normalize`` is the
    ``VecNormalize`` that a policy was trained under, or the path of its saved file. A flat
    world's real env is opened ``real_envs`` times at once.
    """
    given = Settings.from_arguments(arguments, settings)
    player = os.fspath(player) if isinstance(player, os.PathLike) else player
    before = RealEnv.steps_taken
    played = play_episodes(player, given, episodes, seed, vec_normalize, real_envs)
    interval = mean_estimate(played.returns, np.random.default_rng(0))["interval"]
    score = Score(
        episodes=episodes,
        success_rate=None,
        success_interval=None,
        mean_seconds=None,
        mean_separation=None,
        mean_return=float(played.returns.mean()),
        diverged_rate=played.diverged / episodes,
        return_interval=interval if episodes > 1 else None,
        mean_steps=played.steps / episodes,
        real_steps=RealEnv.steps_taken - before,
        cut_at=played.cut_at,
    )
    if played.off_data:
        score.off_data_rate, score.off_data_column = played.off_data.rate, played.off_data.column
    if played.separation is not None:
        score.success_rate = float(played.wins.mean())
        score.success_interval = wilson_interval(int(played.wins.sum()), episodes)
        score.mean_seconds = played.frames / FRAMES_PER_SECOND / episodes
        score.mean_separation = played.separation / max(played.steps - episodes, 1)
    return score


def play_episodes(
    player: Any,
    settings: Settings,
    episodes: int,
    seed: int,
    vec_normalize: Any = None,
    real_envs: int = 1,
) -> Episodes:
    """Play ``episodes`` to their ends, one per row, so that short ones are not over-counted."""
    whole_number("episodes", episodes, 1, MAX_EPISODES)
    whole_number("real_envs", real_envs, 1, MAX_COPIES)
    settings = replace(with_own_fields(settings, player), guard=None)
    source = real_source(settings)
    rows = min(episodes, real_envs if source else ROWS_AT_ONCE)

    def play(limit: int | None = None, gives_up: bool = False) -> Episodes | None:
        with closing(Simulation(rows, settings, limit)) as simulation:
            seat = partial(make_player, player, simulation, vec_normalize=vec_normalize)
            first = first_row_seed(Use.EVALUATION, seed)
            return _play(
                simulation, seat, range(first, first + episodes), limit if gives_up else None
            )

    if source is None or has_time_limit(source):
        played = play()
    elif not (played := play(PATIENCE * source.max_episode_steps, gives_up=True)):
        played = play(source.max_episode_steps)
        played = played and replace(played, cut_at=source.max_episode_steps)
    assert played is not None
    return played


def _play(
    simulation: Simulation, seat: Callable[[int], Policy], seeds: range, too_long: int | None
) -> Episodes | None:
    """None, as soon as an episode has lasted ``too_long``. ``seat`` makes a seed's player."""
    count = len(seeds)
    played = Episodes(np.zeros(count), np.zeros(count, bool))
    if isinstance(simulation.engine, LearnedFlatEngine):
        simulation.watch(off_data := OffData(simulation.engine.world))
        played.off_data = off_data
    shown = {"desc": f"{simulation.settings.dynamics!s:.40}", "unit": "episode"}
    with progress_bar(total=count, **shown) as bar:
        for start in range(0, count, simulation.rows):
            rows = slice(start, start + simulation.rows)
            used = torch.arange(simulation.rows, device=simulation.device) < count - start
            own = range(seeds[start], seeds[start] + simulation.rows)
            simulation.reset(own, used if start else None)
            if not (start and simulation.real):  # so that no file is loaded for each episode
                player = seat(own[0])
            for outcome in play_out(simulation, player):
                state = simulation.state
                played.wins[rows] |= outcome.success.cpu().numpy()[: count - start]
                played.returns[rows] += outcome.reward.cpu().numpy()[: count - start]
                played.diverged += int(outcome.diverged.sum())
                ended = int((outcome.terminated | outcome.truncated).sum())
                played.steps += ended + int((~state.ended).sum())
                if isinstance(state, WorldState):
                    apart = float(separation(state.roots)[~state.ended].sum())
                    played.separation = (played.separation or 0) + apart
                bar.update(ended)
            played.frames += int(simulation.state.frame[used].sum())
            if too_long and simulation.state.frame.max() >= too_long:
                return None
    return played


def wilson_interval(wins: int, trials: int) -> tuple[float, float]:
    low, high = binomtest(wins, trials).proportion_ci(method="wilson")
    return float(low), float(high)
