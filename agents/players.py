"""Players by name or path, and the loop that plays their episodes."""

import warnings
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from marionette_env.agents.baselines import BASELINES, Policy, require_arena
from marionette_env.agents.crest_runner import CrestRunner
from marionette_env.agents.flat_players import make_flat_player
from marionette_env.agents.planner import Planner
from marionette_env.agents.pose_reader import PoseReader
from marionette_env.checks import unknown_name
from marionette_env.engine.settings import Settings
from marionette_env.envs.face import map_observation
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import Outcome
from marionette_env.flat import is_flat
from marionette_env.tasks import TASKS

NAMES = (*BASELINES, "pose_reader", "planner", "pretrained")
FLAT_PLANNER: dict[str, Any] = {"horizon": 25, "rounds": 3, "discount": 0.99}


def make_player(name: str, simulation: Simulation, seed: int) -> Policy:
    """One of ``NAMES``, "planner:GUIDE", a run folder, an SB3 PPO zip, or "ZIP+STATISTICS"."""
    if is_flat(simulation.world):
        if is_planner(name):
            return Planner(simulation, seed, guide=name.partition(":")[2] or None, **FLAT_PLANNER)
        return make_flat_player(name, simulation.world.source, seed, "planner")
    if name in NAMES or is_planner(name):
        _require_states(name, simulation)
    if is_planner(name):
        guide = name.partition(":")[2]
        return Planner(simulation, seed, guide=_trained(guide, simulation) if guide else None)
    if name == "scripted" and "crest_offsets" in simulation.observation_fields:
        return CrestRunner(simulation, seed)
    if name == "pose_reader":
        return PoseReader(simulation, seed)
    if name in BASELINES:
        return BASELINES[name](simulation, seed)
    return _trained(name, simulation)


def own_observations(name: str) -> dict[str, Any]:
    """The env's settings that give a player what it reads, as far as they are known."""
    if is_planner(name):
        return own_observations(name.partition(":")[2] or "scripted")
    if name in NAMES:
        return {"fields": "pose" if name == "pose_reader" else "all"}
    if not Path(name).is_dir():
        return {}
    from marionette_env.agents.runs import read_run

    return read_run(Path(name)).env.model_dump(include={"obs_mode", "image_size", "fields"})


def with_own_fields(settings: Settings, player: Any) -> Settings:
    """Unless they name fields themselves, with those that a named player reads."""
    if settings.fields is not None or not isinstance(player, str) or is_flat(settings.world):
        return settings
    return replace(settings, fields=own_observations(player).get("fields"))


def absolute_name(name: str) -> str:
    """``name``, with any path in it made absolute."""
    if name in NAMES:
        return name
    if is_planner(name):
        return f"planner:{absolute_name(guide)}" if (guide := name.partition(":")[2]) else name
    return "+".join(str(Path(each).absolute()) for each in _split(name) if each)


def is_planner(name: str) -> bool:
    return name.partition(":")[0] == "planner"


def _trained(name: str, simulation: Simulation) -> Any:
    name, statistics = _split(name)
    if name != "pretrained" and not Path(name).exists():
        raise ValueError(
            f"{unknown_name('player', name, NAMES)} Or give a run folder's path, POLICY.zip, or "
            "POLICY.zip+STATISTICS.pkl."
        )
    if name == "pretrained":
        require_arena(simulation.world)
    # They load SB3, which baselines do without.
    from marionette_env.agents import preprocessing, pretrained, runs

    policy = pretrained.load_pretrained() if name == "pretrained" else runs.load_policy(name)
    if runs.is_run(Path(name)):
        _warn_of_another_task(name, runs.read_run(Path(name)).env.task, simulation)
    is_ours = type(policy.policy.features_extractor).__module__.startswith("marionette_env.")
    if not (is_ours or statistics):
        warnings.warn(
            f"{name} is shown raw observations. If it was trained under VecNormalize, give its "
            f"statistics too: {name}+vecnormalize.pkl",
            stacklevel=2,
        )
    loaded = preprocessing.load_statistics(statistics) if statistics else None
    return preprocessing.fitted_to(policy, name, simulation.observation_space.shape, loaded)


def _warn_of_another_task(name: str, trained_in: str | None, simulation: Simulation) -> None:
    """Two tasks can add the same number of fields to the observation, with other meanings."""
    kind = TASKS.get(trained_in or simulation.world.manifest.task)
    if isinstance(kind, type):
        differs = not isinstance(simulation.task, kind)
    else:  # a user's, which is not imported just to look at it
        differs = type(simulation.task).__module__.startswith("marionette_env.")
    if differs:
        warnings.warn(f"{name} was trained in another task than this one.", stacklevel=2)


def _split(name: str) -> tuple[str, str | None]:
    """A policy's path, and that of its statistics, from "POLICY.zip+STATISTICS"."""
    policy, plus, statistics = name.partition(".zip+")
    return (f"{policy}.zip", statistics) if plus and not Path(name).exists() else (name, None)


def _require_states(name: str, simulation: Simulation) -> None:
    if simulation.has_pixels:
        raise ValueError(f"The policy {name!r} reads states, not images. Use --obs-mode state.")


def play_out(simulation: Simulation, player: Policy) -> Iterator[Outcome]:
    """Step until every row has ended. A trained policy takes its most likely command."""
    memory = None  # of a recurrent policy
    while not simulation.state.ended.all():
        seen = map_observation(lambda part: part.cpu().numpy(), simulation.observe())
        with torch.no_grad():
            actions, memory = player.predict(seen, memory, deterministic=True)
        commands = simulation.checked_actions(actions, (simulation.rows,))
        yield simulation.step(commands.to(simulation.device))
