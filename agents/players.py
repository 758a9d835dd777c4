"""Players by name or path, and the loop that plays their episodes."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import torch

from marionette_env.agents import policies
from marionette_env.agents.baselines import BASELINES, Policy, require_arena
from marionette_env.agents.crest_runner import CrestRunner
from marionette_env.agents.planner import Planner
from marionette_env.agents.pose_reader import PoseReader
from marionette_env.agents.random_actions import RandomActions
from marionette_env.checks import unknown_name
from marionette_env.engine.fields import choose_fields
from marionette_env.engine.settings import Settings
from marionette_env.envs.face import map_observation
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import Outcome
from marionette_env.flat import is_flat
from marionette_env.plugins import names_code
from marionette_env.tasks import TASKS

if TYPE_CHECKING:
    from marionette_env.agents.runs import Run

NAMES = (*BASELINES, "pose_reader", "planner", "pretrained")
FLAT_NAMES = ("random", "planner")
FLAT_PLANNER: dict[str, Any] = {"horizon": 25, "rounds": 3, "discount": 0.99}


def make_player(given: Any, simulation: Simulation, seed: int, vec_normalize: Any = None) -> Policy:
    """From one of ``NAMES``, "planner:GUIDE", or whatever ``policies.load`` takes."""
    name, flat = given if isinstance(given, str) else "", is_flat(simulation.world)
    names = FLAT_NAMES if flat else NAMES
    if name in names or is_planner(name):
        _require_states(name, simulation)
    if is_planner(name):
        guide = name.partition(":")[2] or None
        if flat:
            return Planner(simulation, seed, guide=guide, **FLAT_PLANNER)
        return Planner(simulation, seed, guide=guide and _loaded(guide, simulation, names).model)
    if name == "random" and flat:
        return RandomActions(simulation.engine.action_space, seed)
    if name == "scripted" and "crest_offsets" in simulation.observation_fields:
        return CrestRunner(simulation, seed)
    if name in names and name != "pretrained":
        return (PoseReader if name == "pose_reader" else BASELINES[name])(simulation, seed)
    loaded = _loaded(given, simulation, names, vec_normalize)
    spaces = simulation.engine.observation_space, simulation.engine.action_space
    return policies.Player(loaded, *spaces, lambda: simulation.action_masks().cpu().numpy(), seed)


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
    if name in NAMES or (names_code(name) and not is_planner(name) and not Path(name).exists()):
        return name
    if is_planner(name):
        return f"planner:{absolute_name(guide)}" if (guide := name.partition(":")[2]) else name
    return "+".join(str(Path(each).absolute()) for each in policies.split_name(name) if each)


def is_planner(name: str) -> bool:
    return name.partition(":")[0] == "planner"


def check_known(name: str, names: Sequence[str]) -> None:
    """For a policy's name that is none of the built-in ``names``."""
    if not policies.is_loadable(name):
        raise ValueError(
            f"{unknown_name('policy', name, names)} Or give a run folder, an SB3 zip, "
            "POLICY.zip+STATISTICS.pkl, or module:name."
        )


def _loaded(
    given: Any, simulation: Simulation, names: Sequence[str], vec_normalize: Any = None
) -> policies.Loaded:
    run = None
    if isinstance(given, str) and given == "pretrained" and given in names:
        from marionette_env.agents.pretrained import load_pretrained  # baselines do without SB3

        require_arena(simulation.world)
        loaded = replace(policies.load(load_pretrained()), name=given)
    else:
        if isinstance(given, str):
            check_known(given, names)
            run = _run_of(given)
        loaded = policies.load(given, vec_normalize)
    if not is_flat(simulation.world):
        if run:
            _warn_of_another_task(loaded.name, run.env.task, simulation)
        _check_fields(loaded, run, simulation)
    return loaded


def _run_of(name: str) -> "Run | None":
    """The run that ``name`` is, or holds the policy of."""
    if not (path := Path(name)).exists():
        return None
    from marionette_env.agents import runs

    folder = path.parent if path.name == runs.POLICY_FILE else path
    return runs.read_run(folder) if runs.is_run(folder) else None


def _check_fields(loaded: policies.Loaded, run: "Run | None", simulation: Simulation) -> None:
    """A policy reads its numbers by place, so the same fields in another order would fool it."""
    shape = getattr(getattr(loaded.model, "observation_space", None), "shape", None)
    if simulation.engine.has_pixels or len(shape or ()) != 1:
        return
    shown, env = list(simulation.observation_fields), getattr(loaded.model, "env", None)
    read = getattr(loaded.model, policies.FIELD_NAMES, getattr(env, "observation_fields", None))
    if read is None and run:
        known, bodies = simulation.skeleton_engine.observer.every_field, simulation.world.bodies
        read = run.env.fields
        if isinstance(read, str):
            read = choose_fields(read, list(known), [body.name for body in bodies])
    # Fields that this env lacks belong to another task or world, which is said elsewhere.
    known_here = read is not None and set(read) <= set(simulation.skeleton_engine.observer.every_field)
    if read is not None and known_here and list(read) != shown:
        raise ValueError(
            f"The policy {loaded.name} reads the fields {' '.join(read)}, in that order, but this "
            f"env gives {' '.join(shown)}. Use the task and the fields that it was trained with."
        )


def _warn_of_another_task(name: str, trained_in: str | None, simulation: Simulation) -> None:
    """Two tasks can add the same number of fields to the observation, with other meanings."""
    kind = TASKS.get(trained_in or simulation.world.manifest.task)
    if isinstance(kind, type):
        differs = not isinstance(simulation.skeleton_engine.task, kind)
    else:  # a user's, which is not imported just to look at it
        differs = type(simulation.skeleton_engine.task).__module__.startswith("marionette_env.")
    if differs:
        warnings.warn(f"{name} was trained in another task than this one.", stacklevel=2)


def _require_states(name: str, simulation: Simulation) -> None:
    if simulation.engine.has_pixels:
        raise ValueError(f"The policy {name!r} reads states, not images. Use --obs-mode state.")


def play_out(simulation: Simulation, player: Policy) -> Iterator[Outcome]:
    """Step until every row has ended. A trained policy takes its most likely command."""
    memory, starts = None, np.ones(simulation.rows, bool)  # for a policy that remembers
    while not simulation.state.ended.all():
        seen = map_observation(lambda part: part.cpu().numpy(), simulation.observe())
        with torch.no_grad():
            actions, memory = player.predict(seen, memory, episode_start=starts, deterministic=True)
        starts = np.zeros_like(starts)
        commands = simulation.engine.checked_actions(actions, (simulation.rows,))
        yield simulation.advance(commands.to(simulation.device))
