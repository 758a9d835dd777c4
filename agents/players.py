"""Players by name or path, and the loop that plays their episodes."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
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
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs.face import map_observation
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import Outcome
from marionette_env.plugins import names_code
from marionette_env.tasks import TASKS

if TYPE_CHECKING:
    from marionette_env.agents.runs import AnyRun

Players = str | Sequence[str] | Mapping[str, float]


def shares_of(players: Players | None, usual: Players) -> dict[str, float]:
    """Each player's share of a recording. Those that are only named share it equally."""
    given = usual if players is None else players
    names = [given] if isinstance(given, str) else given
    shares = dict(names) if isinstance(names, Mapping) else dict.fromkeys(names, 1.0)
    if not shares or not all(0 < share < np.inf for share in shares.values()):
        raise ValueError(f"Give at least one policy, each with a share above 0; got {players}.")
    return shares


def _scripted(simulation: Simulation, seed: int) -> Policy:
    runs_for_crests = "crest_offsets" in simulation.observation_fields
    return (CrestRunner if runs_for_crests else BASELINES["scripted"])(simulation, seed)


def _pretrained(simulation: Simulation, seed: int) -> Policy:
    return _playing(_loaded("pretrained", simulation), simulation, seed)


# By the world's kind and then by name, what makes a built-in policy for a simulation and a seed.
BUILT_IN: dict[str, dict[str, Callable[[Simulation, int], Policy]]] = {
    "bodies": {
        **BASELINES,
        "scripted": _scripted,
        "pose_reader": PoseReader,
        "planner": Planner,
        "pretrained": _pretrained,
    },
    "flat": {
        "random": lambda simulation, seed: RandomActions(simulation.engine.action_space, seed),
        "planner": partial(Planner, horizon=25, rounds=3, discount=0.99),
    },
}
NAMES = tuple(BUILT_IN["bodies"])


def make_player(given: Any, simulation: Simulation, seed: int, vec_normalize: Any = None) -> Policy:
    """From a name in ``BUILT_IN``, "planner:GUIDE", or whatever ``policies.load`` takes."""
    name, built_in = given if isinstance(given, str) else "", BUILT_IN[simulation.world.kind]
    if name in built_in or is_planner(name):
        _require_states(name, simulation)
    if name in built_in:
        return built_in[name](simulation, seed)
    if is_planner(name):
        return Planner(simulation, seed, guide=_loaded(name.partition(":")[2], simulation).model)
    return _playing(_loaded(given, simulation, vec_normalize), simulation, seed)


def _playing(loaded: policies.Loaded, simulation: Simulation, seed: int) -> Policy:
    spaces = simulation.engine.observation_space, simulation.engine.action_space
    return policies.Player(loaded, *spaces, lambda: simulation.action_masks().cpu().numpy(), seed)


def own_observations(name: str) -> dict[str, Any]:
    """The env's settings that give a player what it reads, as far as they are known."""
    if is_planner(name):
        return own_observations(name.partition(":")[2] or "scripted")
    if name in NAMES:
        return {"fields": "pose" if name == "pose_reader" else "all"}
    if not (run := run_of(name)):
        return {}
    return {key: getattr(run.env, key) for key in ("obs_mode", "image_size", "fields")}


def with_own_fields(settings: Settings, player: Any) -> Settings:
    """Unless they name fields themselves, with those that a named player reads."""
    if settings.fields is not None or not isinstance(player, str):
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


def _loaded(given: Any, simulation: Simulation, vec_normalize: Any = None) -> policies.Loaded:
    names, run = list(BUILT_IN[simulation.world.kind]), None
    if isinstance(given, str) and given == "pretrained" and given in names:
        from marionette_env.agents.pretrained import load_pretrained  # baselines do without SB3

        require_arena(simulation.skeleton_engine.world)
        loaded = replace(policies.load(load_pretrained()), name=given)
    else:
        if isinstance(given, str):
            check_known(given, names)
            run = run_of(given)
        loaded = policies.load(given, vec_normalize)
    if isinstance(engine := simulation.engine, SkeletonEngine):
        if run:
            _warn_of_another_task(loaded.name, run.env.task, engine)
        _check_fields(loaded, run, engine)
    return loaded


def run_of(name: str) -> "AnyRun | None":
    """The run that ``name`` is, or holds the policy of."""
    if name in NAMES or not (path := Path(name)).exists():
        return None
    from marionette_env.agents import runs

    folder = path.parent if path.name == runs.POLICY_FILE else path
    return runs.read_any_run(folder) if path.is_dir() or runs.is_run(folder) else None


def _check_fields(loaded: policies.Loaded, run: "AnyRun | None", engine: SkeletonEngine) -> None:
    """A policy reads its numbers by place, so the same fields in another order would fool it."""
    shape = getattr(getattr(loaded.model, "observation_space", None), "shape", None)
    if engine.has_pixels or len(shape or ()) != 1:
        return
    shown, env = list(engine.observation_fields), getattr(loaded.model, "env", None)
    read = getattr(loaded.model, policies.FIELD_NAMES, getattr(env, "observation_fields", None))
    if read is None and run and isinstance(read := run.env.fields, str):
        read = choose_fields(read, engine.field_names, [each.name for each in engine.world.bodies])
    # Fields that this env lacks belong to another task or world, which is said elsewhere.
    if read is not None and set(read) <= set(engine.field_names) and list(read) != shown:
        raise ValueError(
            f"The policy {loaded.name} reads the fields {' '.join(read)}, in that order, but this "
            f"env gives {' '.join(shown)}. Use the task and the fields that it was trained with."
        )


def _warn_of_another_task(name: str, trained_in: object, engine: SkeletonEngine) -> None:
    """Two tasks can add the same number of fields to the observation, with other meanings."""
    kind = TASKS.get(str(trained_in or engine.world.manifest.task))
    if isinstance(kind, type):
        differs = not isinstance(engine.task, kind)
    else:  # a user's, which is not imported just to look at it
        differs = type(engine.task).__module__.startswith("marionette_env.")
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
