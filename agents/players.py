"""Players by name or path, and the loop that plays their episodes."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import torch

from marionette_env.agents.baselines import BASELINES, Policy, require_arena
from marionette_env.agents.crest_runner import CrestRunner
from marionette_env.agents.planner import Planner
from marionette_env.checks import unknown_name
from marionette_env.envs import inputs
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import Outcome

NAMES = (*BASELINES, "planner", "pretrained")


def make_player(name: str, simulation: Simulation, seed: int) -> Policy:
    """One of ``NAMES``, "planner:GUIDE", or the policy in a run folder or an SB3 PPO zip."""
    if name in NAMES or is_planner(name):
        _require_states(name, simulation)
    if is_planner(name):
        guide = name.partition(":")[2]
        return Planner(simulation, seed, guide=_trained(guide, simulation) if guide else None)
    if name == "scripted" and "crest_offsets" in simulation.observation_fields:
        return CrestRunner(simulation, seed)
    if name in BASELINES:
        return BASELINES[name](simulation, seed)
    return _trained(name, simulation)


def own_observations(name: str) -> dict[str, Any]:
    """The env's settings that give a run's policy what it was trained to read. Else none."""
    if name in NAMES or not Path(name).is_dir():
        return {}
    from marionette_env.agents.runs import read_run

    return read_run(Path(name)).env.model_dump(include={"obs_mode", "image_size"})


def absolute_name(name: str) -> str:
    """``name``, with any path in it made absolute."""
    if name in NAMES:
        return name
    if is_planner(name):
        return f"planner:{absolute_name(guide)}" if (guide := name.partition(":")[2]) else name
    return str(Path(name).absolute())


def is_planner(name: str) -> bool:
    return name.partition(":")[0] == "planner"


def _trained(name: str, simulation: Simulation) -> Any:
    if name != "pretrained" and not Path(name).exists():
        raise ValueError(f"{unknown_name('player', name, NAMES)} Or give a run folder's path.")
    if name == "pretrained":
        require_arena(simulation.world)
    from marionette_env.agents import pretrained, runs  # they load SB3, which baselines do without

    policy = pretrained.load_pretrained() if name == "pretrained" else runs.load_policy(name)
    seen, given = policy.observation_space.shape, simulation.observation_space.shape
    if seen and given and len(seen) == len(given) == 3:
        if seen[1:] == given[:2] and seen[0] % 3 == 0:
            from marionette_env.agents.stacking import StackedFrames

            return StackedFrames(policy)
        remedy = "Use the image size that it was trained on."
    elif seen == given:
        return policy
    elif seen and given and len(seen) != len(given):
        wanted = "rgb or control" if len(seen) == 3 else "state"
        remedy = f"Give it the observation mode that it was trained on: --obs-mode {wanted}."
    else:
        remedy = "Use the world and task that it was trained in."
    raise ValueError(
        f"The policy in {name} reads observations of shape {seen}, but this env gives {given}. "
        + remedy
    )


def _require_states(name: str, simulation: Simulation) -> None:
    if simulation.has_pixels:
        raise ValueError(f"The player {name!r} reads states, not images. Use --obs-mode state.")


def play_out(simulation: Simulation, player: Policy) -> Iterator[Outcome]:
    """Step until every row has ended. A trained policy takes its most likely command."""
    while not simulation.state.ended.all():
        with torch.no_grad():
            actions, _ = player.predict(simulation.observe().cpu().numpy(), deterministic=True)
        commands = inputs.commands(actions, (simulation.rows,), simulation.commands)
        yield simulation.step(commands.to(simulation.device))
