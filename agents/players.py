"""Players by name or path, and the loop that plays their episodes."""

from collections.abc import Iterator
from pathlib import Path

import torch

from marionette_env.agents.baselines import BASELINES, Policy
from marionette_env.agents.crest_runner import CrestRunner
from marionette_env.checks import unknown_name
from marionette_env.envs import inputs
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import Outcome


def make_player(name: str, simulation: Simulation, seed: int) -> Policy:
    """A baseline by name, or the policy in a run folder or an SB3 PPO zip."""
    if name == "scripted" and "crest_offsets" in simulation.observation_fields:
        return CrestRunner(simulation, seed)
    if name in BASELINES:
        return BASELINES[name](simulation, seed)
    if not Path(name).exists():
        raise ValueError(f"{unknown_name('player', name, BASELINES)} Or give a run folder's path.")
    from marionette_env.agents import runs  # loads SB3, which the baselines do without

    policy = runs.load_policy(name)
    seen, given = policy.observation_space.shape, simulation.observation_space.shape
    if seen != given:
        raise ValueError(
            f"The policy in {name} reads observations of shape {seen}, but this env gives {given}. "
            "Use the world and task that it was trained in."
        )
    return policy


def play_out(simulation: Simulation, player: Policy) -> Iterator[Outcome]:
    """Step until every row has ended. A trained policy takes its most likely command."""
    while not simulation.state.ended.all():
        with torch.no_grad():
            actions, _ = player.predict(simulation.observe().cpu().numpy(), deterministic=True)
        commands = inputs.commands(actions, (simulation.rows,), simulation.commands)
        yield simulation.step(commands.to(simulation.device))
