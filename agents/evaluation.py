"""Scores a player on seeds that no training uses."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from marionette_env.agents.bootstrap import mean_estimate
from marionette_env.agents.players import make_player, play_out, with_own_fields
from marionette_env.agents.seeds import MAX_EPISODES, Use, first_row_seed
from marionette_env.checks import whole_number
from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation, make_simulation
from marionette_env.flat import is_flat
from marionette_env.isolation import isolated
from marionette_env.progress import progress_bar
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import separation

ROWS_AT_ONCE = 1024
TRUE_ENVS_AT_ONCE = 64  # each is an env of its own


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
    return_interval: tuple[float, float] | None = None  # bootstrap, 95%
    mean_steps: float | None = None  # in an episode


@dataclass
class Episodes:
    returns: np.ndarray  # (episodes,)
    wins: np.ndarray  # bool (episodes,)
    diverged: int = 0
    frames: int = 0
    separation: float = 0.0  # metres, summed over all steps but each episode's last
    steps: int = 0


@isolated
def evaluate(
    player: Any,
    settings: Settings | None = None,
    episodes: int = 200,
    seed: int = 0,
    vec_normalize: Any = None,
    **arguments: Any,
) -> Score:
    """Score ``player``: an object with SB3's ``predict``, a baseline's name, or a policy's path.

    The env is made with ``arguments``, which are those of ``gym.make``. ``vec_normalize`` is the
    ``VecNormalize`` that a policy was trained under, or the path of its saved file.
    """
    given = Settings.from_arguments((vars(settings) if settings else {}) | arguments)
    if isinstance(player, str | os.PathLike):
        player = os.fspath(player)
        if vec_normalize is not None:
            from marionette_env.agents.runs import load_any_policy

            player = load_any_policy(Path(player))
    elif not callable(getattr(player, "predict", None)):
        raise ValueError(f"{player!r:.80} has no predict(). Give an SB3 model, a name or a path.")
    played = play_episodes(player, given, episodes, seed, vec_normalize)
    of_bodies: dict[str, Any] = {
        "success_rate": float(played.wins.mean()),
        "success_interval": wilson_interval(int(played.wins.sum()), episodes),
        "mean_seconds": played.frames / FRAMES_PER_SECOND / episodes,
        "mean_separation": played.separation / max(played.steps - episodes, 1),
    }
    return Score(
        episodes=episodes,
        mean_return=float(played.returns.mean()),
        diverged_rate=played.diverged / episodes,
        return_interval=mean_estimate(played.returns, np.random.default_rng(0))["interval"],
        mean_steps=played.steps / episodes,
        **(dict.fromkeys(of_bodies) if is_flat(given.world) else of_bodies),
    )


def play_episodes(
    player: Any, settings: Settings, episodes: int, seed: int, vec_normalize: Any = None
) -> Episodes:
    """Play ``episodes`` to their ends, one per row, so that short ones are not over-counted."""
    whole_number("episodes", episodes, 1, MAX_EPISODES)
    first, settings = first_row_seed(Use.EVALUATION, seed), with_own_fields(settings, player)
    flat, settings = is_flat(settings.world), replace(settings, guard=None)
    together = TRUE_ENVS_AT_ONCE if flat and settings.dynamics == "game" else ROWS_AT_ONCE
    played = Episodes(np.zeros(episodes), np.zeros(episodes, bool))
    shown = {"desc": f"{settings.dynamics!s:.40}", "unit": "episode"}
    with progress_bar(total=episodes, **shown) as bar:
        for start in range(0, episodes, together):
            simulation = make_simulation(min(together, episodes - start), settings)
            simulation.reset(range(first + start, first + start + simulation.rows))
            rows = slice(start, start + simulation.rows)
            for outcome in play_out(
                simulation, _seated(player, simulation, first + start, vec_normalize)
            ):
                state = simulation.state
                played.wins[rows] |= outcome.success.cpu().numpy()
                played.returns[rows] += outcome.reward.cpu().numpy()
                played.diverged += int(outcome.diverged.sum())
                ended = int((outcome.terminated | outcome.truncated).sum())
                played.steps += ended + int((~state.ended).sum())
                if not flat:
                    played.separation += float(separation(state.roots)[~state.ended].sum())
                bar.update(ended)
            played.frames += int(simulation.state.frame.sum())
            simulation.close()
    return played


def _seated(player: Any, simulation: Simulation, seed: int, vec_normalize: Any) -> Any:
    if isinstance(player, str):
        return make_player(player, simulation, seed)
    from marionette_env.agents.preprocessing import fitted_to, load_statistics

    if vec_normalize is None and hasattr(player, "get_vec_normalize_env"):
        vec_normalize = player.get_vec_normalize_env()
    statistics = None if vec_normalize is None else load_statistics(vec_normalize)
    return fitted_to(player, type(player).__name__, simulation.observation_space.shape, statistics)


def wilson_interval(wins: int, trials: int, z: float = 1.96) -> tuple[float, float]:
    centre = (wins + z**2 / 2) / (trials + z**2)
    half = z * math.sqrt(wins * (trials - wins) / trials + z**2 / 4) / (trials + z**2)
    return max(centre - half, 0.0), min(centre + half, 1.0)
