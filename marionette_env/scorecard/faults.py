"""Long free rollouts under random commands, with no rule to repair them."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.agents.bootstrap import mean_estimate
from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.metrics.stability import Endless, NobodyDies
from marionette_env.scorecard.protocol import SEED, Sizes
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import horizontal
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import OPPONENT, World

STRETCH, DEPTH = 0.03, 0.15  # the mean share of a bone's length, and metres under the ground
FRAMES_A_MINUTE = 60 * FRAMES_PER_SECOND


def measure_conduct(settings: Settings, sizes: Sizes, rng: np.random.Generator) -> dict[str, Any]:
    """Shares of frames that break a rule, the share of rollouts that diverge, and attacks."""
    simulation = Simulation(sizes.rollouts, replace(settings, task=Endless(), rules=[NobodyDies()]))
    simulation.reset(range(SEED, SEED + sizes.rollouts))
    counts: list[Tensor] = []
    simulation.frame_hooks.append(
        lambda state, _, __, plays: counts.append((_events(state, simulation.world) & plays).cpu())
    )
    shape = (sizes.rollout_frames // settings.frame_skip, sizes.rollouts)
    for commands in np.random.default_rng(SEED).integers(len(simulation.commands), size=shape):
        simulation.step(torch.from_numpy(commands).to(simulation.device))
    played = simulation.state.frame.cpu().clamp_min(1)
    stretched, buried, attacks = torch.stack(counts).sum(0) / played
    found = {
        "stretched_bones": stretched,
        "joints_underground": buried,
        "diverged": simulation.state.ended.float().cpu(),
        "attacks_a_minute": attacks * FRAMES_A_MINUTE,
    }
    return {name: mean_estimate(values.numpy(), rng) for name, values in found.items()}


def _events(state: WorldState, world: World) -> Tensor:
    """Bool ``(3, rows)``: a body is stretched, a joint is buried, the monster begins an attack."""
    errors = torch.stack([world.bone_error(state.pose, body.name) for body in world.bodies])
    points = world.skeleton.world_points(state)
    depths = world.terrain.height(state.terrain, horizontal(points)) - points[..., 1]
    deepest = torch.stack([depths[:, world.skeleton.groups[b.name]].amax(1) for b in world.bodies])
    ledger = state.ledger
    begins = world.moves.strikes[world.moves.entry(ledger.move)] & (ledger.phase == 0)
    return torch.stack([(errors > STRETCH).any(0), (deepest > DEPTH).any(0), begins[:, OPPONENT]])
