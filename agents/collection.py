"""Records episodes from a mix of players."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from marionette_env.agents.baselines import Policy
from marionette_env.agents.players import is_planner, make_player, play_out
from marionette_env.agents.seeds import Use, first_row_seed
from marionette_env.data import Recording
from marionette_env.data.recorder import Recorder
from marionette_env.envs.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.state import noise
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.world_state import NO_MOVE, WorldState
from marionette_env.tasks import Hunt, Verdict
from marionette_env.worlds.world import OPPONENT, World

DEFAULT_PLAYERS = {"noisy": 0.5, "random": 0.25, "scripted": 0.15, "attack_only": 0.1}
ROWS_AT_ONCE = 384
AFTERMATH_FRAMES = 24
WOUNDED_SHARE = 0.25
FRAMES_PER_HOUR = 3600 * FRAMES_PER_SECOND


@dataclass(frozen=True)
class HuntWithAftermath(Hunt):
    """The hunt, held open after a death so that a model can learn how a body falls and lies."""

    def judge(self, state: WorldState, previous: WorldState, world: World) -> Verdict:
        ledger = state.ledger
        already_over = (previous.ledger.health <= 0).any(1)
        fallen = (ledger.health <= 0) & (ledger.interrupt == NO_MOVE)
        lain = (fallen & (ledger.phase >= AFTERMATH_FRAMES - 1)).any(1)
        verdict = super().judge(state, previous, world)
        timed_out = state.frame >= self.time_limit_frames
        return Verdict(verdict.reward * ~already_over, lain | timed_out, verdict.success)


class _Team:
    """Gives each row to one of several players."""

    def __init__(self, players: list[Policy], assignment: np.ndarray) -> None:
        self.players, self.assignment = players, assignment

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, None]:
        commands = np.zeros(len(observation), dtype=np.int64)
        for index in np.unique(self.assignment):
            rows = self.assignment == index
            commands[rows], _ = self.players[index].predict(
                observation[rows], None, None, deterministic
            )
        return commands, None


def record(
    folder: Path,
    settings: Settings,
    players: Mapping[str, float] = DEFAULT_PLAYERS,
    episodes: int | None = None,
    hours: float | None = None,
    seed: int = 0,
    append: bool = False,
    use: Use = Use.RECORDING,
) -> Recording:
    """Record ``episodes``, or just under ``hours`` of play, whichever comes first.

    ``players`` gives each one's share of the episodes. In a quarter of them the monster starts
    wounded, so that poor players meet its rage too.
    """
    if episodes is None and hours is None:
        raise ValueError("Say how much to record: give episodes or hours.")
    if not players or not all(0 < share < math.inf for share in players.values()):
        raise ValueError(f"Give at least one player, each with a share above 0; got {players}.")
    if any(map(is_planner, players)):
        raise ValueError(
            "The planner cannot join a mix. Use `marionette rollout planner --record`."
        )
    task = HuntWithAftermath()
    settings, longest = replace(settings, task=task), task.time_limit_frames + 1
    first_seed, probe = first_row_seed(use, seed), Simulation(1, settings)
    team = [make_player(name, probe, first_seed + at) for at, name in enumerate(players)]
    recording = Recording.create(folder, probe.world, append)

    episodes_left = math.inf if episodes is None else episodes
    frames_left = math.inf if hours is None else max(hours * FRAMES_PER_HOUR, longest)
    slack = longest if hours is None else max(longest, frames_left / 200)
    total, unit = (episodes, "episode") if hours is None else (int(frames_left), "frame")
    with tqdm(total=total, unit=unit, desc="record", leave=False, delay=1) as bar:
        while episodes_left > 0 and frames_left >= slack:
            rows = int(min(ROWS_AT_ONCE, episodes_left, frames_left / longest))
            numbers = recording.next_number + np.arange(rows)
            assignment = _assign(list(players.values()), numbers)
            simulation = Simulation(rows, settings)
            simulation.reset((first_seed + numbers).tolist())
            _wound_some(simulation.state)
            recorder = Recorder(simulation.state, simulation.world)
            simulation.frame_hooks.append(recorder)
            for outcome in play_out(simulation, _Team(team, assignment)):
                for row in outcome.terminated.nonzero()[:, 0].tolist():
                    player, won = list(players)[assignment[row]], bool(outcome.success[row])
                    info = simulation.describe() | {"player": player, "success": won}
                    episode = recorder.episode(row, info)
                    recording.add(int(numbers[row]), episode)
                    episodes_left, frames_left = episodes_left - 1, frames_left - len(episode)
                    bar.update(1 if hours is None else len(episode))
    return Recording(folder)


def _assign(shares: list[float], numbers: np.ndarray) -> np.ndarray:
    """A player for each episode number. The golden ratio keeps even a short run near the shares."""
    positions = (0.25 + numbers * (math.sqrt(5) - 1) / 2) % 1
    return np.searchsorted(np.cumsum(shares)[:-1] / sum(shares), positions, side="right")


def _wound_some(state: WorldState) -> None:
    draws = noise.uniform(state.seed, state.episode, state.frame, noise.Purpose.WOUNDS, 2)
    chosen, share = draws.unbind(1)
    state.ledger.health[:, OPPONENT] *= torch.where(chosen < WOUNDED_SHARE, 0.1 + 0.4 * share, 1.0)
