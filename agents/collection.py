"""Records episodes from a mix of players."""

import math
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from marionette_env import writing
from marionette_env.agents.players import (
    Players,
    absolute_name,
    make_player,
    own_observations,
    play_out,
    shares_of,
)
from marionette_env.agents.seeds import MAX_EPISODES, Use, first_row_seed
from marionette_env.checks import whole_number
from marionette_env.data import Recording
from marionette_env.data.recorder import Recorder
from marionette_env.engine.builders import find_world
from marionette_env.engine.settings import Settings
from marionette_env.envs import bodies
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import FrameWatcher
from marionette_env.isolation import isolated
from marionette_env.progress import progress_bar
from marionette_env.state import noise
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.world_state import NO_MOVE, WorldState
from marionette_env.tasks import Hunt, Verdict, resolve_task
from marionette_env.workers import Workers
from marionette_env.worlds.folder import load_world
from marionette_env.worlds.world import OPPONENT, World

DEFAULT_PLAYERS = {"noisy": 0.5, "random": 0.25, "scripted": 0.15, "attack_only": 0.1}
ROWS_AT_ONCE = 384
EPISODES_IN_A_ROUND = 256 * ROWS_AT_ONCE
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


@dataclass(frozen=True)
class _Batch:
    """Episodes of one player, for one worker to play and write."""

    folder: Path
    settings: Settings
    player: str
    player_from_anywhere: str  # a worker may be in another folder
    first_seed: int  # of episode number 0
    numbers: list[int]


@isolated
def record(
    folder: str | os.PathLike[str],
    settings: Settings | None = None,
    players: Players | None = None,
    episodes: int | None = None,
    hours: float | None = None,
    seed: int = 0,
    append: bool = False,
    use: Use = Use.RECORDING,
    workers: Workers | None = None,
    terrain_seed: int | None = None,
    **arguments: Any,
) -> Recording:
    """Record ``episodes``, or just under ``hours`` of play, whichever comes first.

    The env is made with ``arguments``, which are those of ``gym.make``. It is the game if the
    world has one, unless they or ``settings`` name the dynamics. ``terrain_seed`` gives it
    newly generated terrain.

    ``players`` is a name, a list, or each one's share of the episodes. In a quarter of the bundled
    game's, the monster starts wounded, so that poor players meet its rage too. An imported world is
    played in its own task, by default at random. The result does not depend on ``workers``.
    """
    settings = _settings_to_record(settings, arguments, terrain_seed)
    folder, world = Path(folder), find_world(settings)
    players = shares_of(players, DEFAULT_PLAYERS if world.manifest.game else "random")
    if episodes is None and hours is None:
        raise ValueError("Say how much to record: give episodes or hours.")
    if episodes is not None:
        whole_number("episodes", episodes, 1, MAX_EPISODES)
    if hours is not None and not 0 < hours < math.inf:
        raise ValueError(f"hours must be a number above 0, got {hours!r}.")
    if type(resolve_task(arguments.get("task"), world)) is not type(resolve_task(None, world)):
        raise ValueError("A recording is always of its world's own task. Leave out task.")
    task: Any = HuntWithAftermath() if world.manifest.game else resolve_task(None, world)
    settings, longest = replace(settings, task=task), task.time_limit_frames + 1
    first_seed, names = first_row_seed(use, seed), list(players)
    own = {name: replace(settings, **own_observations(name)) for name in names}
    for name in names:
        make_player(name, Simulation(1, replace(own[name], device="cpu")), first_seed)
    episodes_left = math.inf if episodes is None else episodes
    frames_left = math.inf if hours is None else max(hours * FRAMES_PER_HOUR, longest)
    slack = longest if hours is None else max(longest, frames_left / 200)
    total, unit = (episodes, "episode") if hours is None else (int(frames_left), "frame")
    workers = workers or Workers()
    with (
        writing.locked(folder),
        workers,
        progress_bar(None, "record", total=total, unit=unit) as bar,
    ):
        number = Recording.create(folder, world, append).next_number
        while episodes_left > 0 and frames_left >= slack:
            count = int(min(EPISODES_IN_A_ROUND, episodes_left, frames_left / longest))
            numbers, number = number + np.arange(count), number + count
            assignment = _assign(list(players.values()), numbers)
            batches = [
                _Batch(
                    folder.absolute(),
                    own[name],
                    name,
                    absolute_name(name),
                    first_seed,
                    some.tolist(),
                )
                for index, name in enumerate(names)
                if len(theirs := numbers[assignment == index])
                for some in np.array_split(theirs, math.ceil(len(theirs) / ROWS_AT_ONCE))
            ]
            for lengths in workers.run(_play, sorted(batches, key=lambda each: each.numbers[0])):
                episodes_left -= len(lengths)
                frames_left -= sum(lengths)
                bar.update(len(lengths) if hours is None else sum(lengths))
    return Recording(folder)


def _settings_to_record(
    settings: Settings | None, arguments: dict[str, Any], terrain_seed: int | None
) -> Settings:
    if settings is None:
        has_game = load_world(arguments.get("world", Settings.world)).manifest.game
        settings = Settings(dynamics="game" if has_game else "learned")
    settings = Settings.from_arguments(arguments, settings)
    if terrain_seed is None:
        return settings
    if settings.split == "test":
        raise ValueError("The test split has its own terrain. Leave out --terrain-seed.")
    from marionette_env.game.arena import on_new_terrain

    return replace(settings, world=on_new_terrain(load_world(settings.world), terrain_seed))


def _play(batch: _Batch) -> list[int]:
    """Write each episode as it ends. Returns their lengths."""
    if not batch.folder.is_dir():
        raise ValueError(
            f"A worker cannot see {batch.folder}. Choose an --out that all nodes share."
        )
    recording, seeds = Recording(batch.folder), [batch.first_seed + n for n in batch.numbers]
    simulation = Simulation(len(seeds), batch.settings)
    simulation.reset(seeds)
    described = bodies.describe(simulation) | {"player": batch.player}
    if isinstance(simulation.skeleton_engine.task, HuntWithAftermath):
        _wound_some(simulation.state)
        described["task"] = Hunt.__name__
    player = make_player(batch.player_from_anywhere, simulation, seeds[0])
    recorder, lengths = Recorder(simulation.state, simulation.skeleton_engine.world), []
    simulation.watch(FrameWatcher(recorder))
    for outcome in play_out(simulation, player):
        for row in outcome.terminated.nonzero()[:, 0].tolist():
            episode = recorder.episode(row, described | {"success": bool(outcome.success[row])})
            recording.append(episode, batch.numbers[row])
            lengths.append(len(episode))
    return lengths


def _assign(shares: list[float], numbers: np.ndarray) -> np.ndarray:
    """A player for each episode number. The golden ratio keeps even a short run near the shares."""
    positions = (0.25 + numbers * (math.sqrt(5) - 1) / 2) % 1
    return np.searchsorted(np.cumsum(shares)[:-1] / sum(shares), positions, side="right")


def _wound_some(state: WorldState) -> None:
    draws = noise.uniform(state.seed, state.episode, state.frame, noise.Purpose.WOUNDS, 2)
    chosen, share = draws.unbind(1)
    state.ledger.health[:, OPPONENT] *= torch.where(chosen < WOUNDED_SHARE, 0.1 + 0.4 * share, 1.0)
