"""Long free rollouts under random commands, with no rule to repair them."""

import numpy as np
import torch

from marionette_env.agents.bootstrap import mean_estimate
from marionette_env.engine.settings import Settings
from marionette_env.metrics.gauge import Gauge
from marionette_env.metrics.rollouts import endless_play, roll_out
from marionette_env.scorecard.protocol import SEED, Sizes
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.world_state import NO_MOVE
from marionette_env.tables import Estimate
from marionette_env.worlds.world import OPPONENT

STRETCH = 0.03  # the mean share of a bone's length
FRAMES_A_MINUTE = 60 * FRAMES_PER_SECOND


def measure_faults(
    settings: Settings, sizes: Sizes, rng: np.random.Generator
) -> dict[str, Estimate]:
    """Shares of frames that break a rule, the share of rollouts that diverge, and attacks."""
    play = endless_play(settings, sizes.rollouts, SEED, rules=())
    shape = (sizes.rollout_frames // settings.frame_skip, sizes.rollouts)
    actions = torch.from_numpy(
        np.random.default_rng(SEED).integers(len(play.world.commands), size=shape)
    )
    states = roll_out(play.skeleton_engine, play.state, actions, settings.frame_skip)
    readings, moves = (
        Gauge(play.skeleton_engine.world).of_rollouts(states).played(),
        play.world.moves,
    )
    strikes = moves.strikes[moves.entry(readings.begun_move.clamp_min(0).to(play.device))].cpu()
    attacks = (strikes & (readings.begun_move != NO_MOVE))[..., OPPONENT]

    def share_of_frames(happens: torch.Tensor) -> torch.Tensor:
        return (happens & readings.plays).sum(0) / readings.plays.sum(0).clamp_min(1)

    found = {
        "stretched_bones": share_of_frames((readings.bone_error > STRETCH).any(-1)),
        "joints_underground": share_of_frames(readings.penetrates),
        "diverged": readings.diverged.float(),
        "attacks_a_minute": share_of_frames(attacks) * FRAMES_A_MINUTE,
    }
    return {name: mean_estimate(values.numpy(), rng) for name, values in found.items()}
