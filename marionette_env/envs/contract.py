"""Tests a user's dynamics against what the env relies on."""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marionette_env import plugins
from marionette_env.checks import real_number, whole_number
from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.isolation import isolated
from marionette_env.state.trees import map_tensors, named_tensors, take_rows

ROWS = 5  # no axis of a state has this length, so a mixed-up axis fails


@isolated
def check_dynamics(dynamics: Any, steps: int = 8, tolerance: float = 1e-3, **settings: Any) -> None:
    """Raise ValueError unless ``dynamics``, an object or "module:name", keeps the contract.

    It plays ``steps`` at a time in an env made with ``settings``, and checks shapes and finite
    values, replay from a snapshot, resets, and that no env depends on the others. Numbers that
    should be equal may differ by ``tolerance``.
    """
    whole_number("steps", steps, 1, 10_000)
    real_number("tolerance", tolerance, 0, 1e6)
    made = Settings.from_arguments(settings | {"dynamics": plugins.resolve("dynamics", dynamics)})
    batch, generator = Simulation(ROWS, made), torch.Generator().manual_seed(0)
    actions = torch.randint(len(batch.world.commands), (steps, ROWS), generator=generator).to(
        batch.device
    )

    def refuse(fault: str) -> None:
        raise ValueError(f"Dynamics {batch.engine.identity[1]!r} {fault}")

    def play(simulation: Simulation, chosen: Tensor) -> Any:
        """The states ``(rows, steps, ...)``, without the memory, which shows in what follows."""
        states = []
        for each in chosen:
            if simulation.advance(each).diverged.any():
                refuse("left the observation's bounds. Check the units: metres and radians.")
            states.append(replace(simulation.state, memory={}, canvas={}))
        return map_tensors(lambda *parts: torch.stack(parts, 1), *states)

    def compare(found: Any, expected: Any, fault: str) -> None:
        for name, value in named_tensors(found).items():
            if not torch.allclose(
                value.double(), named_tensors(expected)[name].double(), 0, tolerance
            ):
                refuse(f"{fault} The first difference is in {name}.")

    global_noise = torch.get_rng_state()
    batch.reset(range(ROWS))
    first = play(batch, actions)
    if not torch.equal(global_noise, torch.get_rng_state()):
        refuse(
            "draws from torch's global generator, so a seed would not repeat. Use the draws given "
            "to choose(), or marionette_env.rules.random_draws, and turn dropout off with eval()."
        )
    snapshot, later = batch.get_state(), play(batch, actions)
    batch.set_state(snapshot)
    remedy = "Keep all that changes in the memory, and use no random generator of your own."
    compare(play(batch, actions), later, f"does not replay from a snapshot. {remedy}")
    batch.reset(range(ROWS))
    compare(play(batch, actions), first, f"does not repeat an episode after a reset. {remedy}")

    mixes = (
        "lets an env depend on the others, or on its place in the batch. Reduce over no batch "
        "axis, and turn batch norm off with eval()."
    )
    # The first env's episode begins again in the last place, among others that are under way.
    batch.reset([0] * ROWS, torch.arange(ROWS, device=batch.device) == ROWS - 1)
    compare(take_rows(play(batch, actions.flip(1)), -1), take_rows(first, 0), mixes)
    # One step only, since a batch of another size may round otherwise.
    alone = Simulation(1, made)
    alone.reset([0])
    compare(play(alone, actions[:1, :1]), take_rows(first, (slice(1), slice(1))), mixes)
