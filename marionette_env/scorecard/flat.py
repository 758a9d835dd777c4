"""The scorecard's measures for a flat world, against its real env."""

from contextlib import closing
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.agents import learner, runs
from marionette_env.agents.bootstrap import mean_estimate
from marionette_env.agents.evaluation import play_episodes
from marionette_env.agents.policies import for_its_env
from marionette_env.agents.random_actions import RandomActions
from marionette_env.configs import load_preset
from marionette_env.engine import inputs
from marionette_env.engine.settings import Settings
from marionette_env.envs.sb3 import make_sb3_env
from marionette_env.envs.simulation import Simulation
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.metrics import flat
from marionette_env.scorecard import policies
from marionette_env.scorecard.motion import share_obeyed
from marionette_env.scorecard.protocol import FLAT_RECIPE, SEED, Sizes
from marionette_env.tables import Estimate

LAPSE_RATES = (0.0, 0.05, 0.15, 0.3, 0.6, 1.0)  # of the cloned policy, in each step
TRIED_ACTIONS, HELD_STEPS = 8, 3


class _Lapsing:
    def __init__(self, policy: Any, rate: float) -> None:
        self.policy, self.rate = for_its_env(policy), rate
        self.random = RandomActions(self.policy.action_space, SEED)

    def predict(self, observation: Any, state: Any = None, **named: Any) -> tuple[np.ndarray, None]:
        actions = self.policy.predict(observation, **named)[0]
        lapses = self.random.rng.random(len(actions)) < self.rate
        actions[lapses] = self.random.sample(len(actions))[lapses]
        return actions, None


def measure_error(model: Settings, rng: np.random.Generator) -> list[dict[str, Any]]:
    """On the steps that the fit held out. Intervals are over their episodes."""
    engine, figures = flat.expecting_engine(model), []
    for ahead, found in flat.errors_by_horizon(engine, engine.world.samples.held_out).items():
        episodes, errors = (
            found["episode"].cpu().unique(return_inverse=True)[1],
            found["model"].cpu(),
        )
        means = episodes.bincount(errors) / episodes.bincount()
        figures.append({"steps": ahead, "error": mean_estimate(means.numpy(), rng)})
    return figures


def measure_obedience(model: Settings, sizes: Sizes, rng: np.random.Generator) -> Estimate:
    """As for bodies, from the real env's resets, since it can be put into no other state."""
    engine, starts = flat.expecting_engine(model), sizes.recorded_episodes
    tried = np.unique(RandomActions(engine.action_space, SEED).sample(TRIED_ACTIONS), axis=0)
    actions = inputs.actions_in(engine.action_space, tried, (len(tried),)).to(engine.device)
    ours, true = [], []
    with closing(Simulation(1, replace(model, dynamics="game"))) as game:
        for seed in range(SEED, SEED + starts):
            firsts, lasts = zip(*(_held(game, seed, action) for action in tried), strict=True)
            state = flat.state_at(engine, torch.cat(firsts))
            for _ in range(HELD_STEPS):
                state, _ = engine.step(state, actions)
            ours.append(engine.model.observations(state.observation))
            true.append(engine.model.observations(torch.cat(lasts).to(engine.device)))
    return share_obeyed(torch.stack(ours), torch.stack(true), rng)


def _held(game: Simulation, seed: int, action: np.ndarray) -> tuple[Tensor, Tensor]:
    """The real env's observation ``(1, size)`` at a reset, and after holding ``action``."""
    game.reset([seed])
    first = game.state.observation.float()
    for _ in range(HELD_STEPS):
        game.advance(game.engine.checked_actions(action[None], (1,)))
    return first, game.state.observation.float()


def measure_faults(model: Settings, sizes: Sizes, rng: np.random.Generator) -> dict[str, Any]:
    """Under random actions with no rules: the share of steps that the world's rules would have to
    repair by over 1% of an entry's deviation, and the share of episodes that diverge."""
    ruled = LearnedFlatEngine(model)
    free = Simulation(sizes.rollouts, replace(model, rules=(), device=ruled.device))
    player, broken, diverged = RandomActions(ruled.action_space, SEED), [], []
    free.reset(range(SEED, SEED + free.rows))
    for _ in range(sizes.rollout_frames):
        if not (plays := ~free.state.ended).any():
            break
        actions = free.engine.checked_actions(player.sample(free.rows), (free.rows,))
        diverged.append(free.advance(actions.to(free.device)).diverged)
        repaired: Any = free.state
        for rule in ruled.chain.rules:
            repaired = rule.apply(repaired, repaired, ruled.chain.world)
        misses = (repaired.observation - free.state.observation).abs()
        broken.append(plays & (misses > 0.01 * ruled.model.observations.scale).any(1))
    found = {
        "broken_rules": torch.stack(broken).sum(0) / free.state.frame,
        "diverged": torch.stack(diverged).any(0).float(),
    }
    return {name: mean_estimate(values.cpu().numpy(), rng) for name, values in found.items()}


def measure_ranking(model: Settings, sizes: Sizes, rng: np.random.Generator) -> dict[str, Any]:
    """The policies depend on the data alone: a clone of its best episodes, with lapses."""
    config = load_preset("ppo", FLAT_RECIPE, runs.Preset).ppo
    clone = learner.new_model(
        make_sb3_env(config.num_envs, world=model.world, device="cpu"), config, 0
    )
    played = {
        f"the clone, {rate:.0%} lapses": [
            play_episodes(_Lapsing(clone, rate), settings, sizes.ranked_episodes, 0)
            for settings in (model, replace(model, dynamics="game"))
        ]
        for rate in LAPSE_RATES
    }
    return {
        "rank_correlation": policies.rank_correlation(played, rng),
        "policies": {
            name: policies.scores_in_both(both, "returns", rng) for name, both in played.items()
        },
    }
