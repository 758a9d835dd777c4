"""What PPO takes from a flat world's data: its scales, and a first policy."""

from typing import Any

import torch
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor

from marionette_env.agents.runs import PPOConfig
from marionette_env.flat import FlatWorld

USUAL_VALUE = 3.0  # what the critic learns for a run of usual rewards
LEAST_SCALE = 1e-4
CLONE_BATCH, CLONE_RATE = 512, 3e-3
LEAST_NOISE = 0.1  # of the cloned policy, in standard deviations of the data's actions


class ScaledRewards(VecEnvWrapper):
    """So that one preset suits any env. Episode statistics keep the true rewards."""

    def __init__(self, venv: VecEnv, world: FlatWorld, gamma: float) -> None:
        super().__init__(venv)
        self.scale = USUAL_VALUE * max(1 - gamma, 1e-3) / float(world.model.reward_size)

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, self.scale * rewards, dones, infos


def check_actions(space: spaces.Space) -> None:
    if getattr(space, "start", 0) or (isinstance(space, spaces.Box) and not space.is_bounded()):
        raise ValueError(
            f"SB3 cannot act in {space}: it needs a bounded Box, or a Discrete that starts at 0. "
            "Register the env with a wrapper that gives one, and record that."
        )


def from_data(model: PPO, world: FlatWorld, config: PPOConfig) -> PPO:
    """``model``, with its input layer calibrated, and as a clone of the best episodes."""
    if config.state_stack != 1:
        raise ValueError("A flat world's observation is its whole state. Set state_stack=1.")
    samples, extractor = world.samples, model.policy.features_extractor
    extractor.calibrate(samples.visited.numpy(), LEAST_SCALE)  # type: ignore[operator]
    if config.clone_updates:
        clone(model, samples.best_observations, samples.best_actions, config.clone_updates)
    return model


def clone(model: PPO, observations: Tensor, actions: Tensor, updates: int) -> None:
    """Behaviour cloning. A continuous policy's noise is set to what the clone cannot explain."""
    policy: Any = model.policy
    is_discrete = isinstance(model.action_space, spaces.Discrete)
    features = policy.features_extractor(observations.to(model.device))
    actions = actions.to(model.device).reshape(len(actions), *(() if is_discrete else (-1,)))
    actor = torch.nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net)
    optimiser = torch.optim.Adam(actor.parameters(), fused=True)
    # A little data would be learned by heart, noise and all.
    updates = min(updates, 20 * len(actions) // CLONE_BATCH + 1)
    generator = torch.Generator().manual_seed(model.seed or 0)
    for update in range(updates):
        optimiser.param_groups[0]["lr"] = CLONE_RATE * (1 - update / updates)
        rows = torch.randint(len(actions), (CLONE_BATCH,), generator=generator)
        loss = (F.cross_entropy if is_discrete else F.mse_loss)(
            actor(features[rows]), actions[rows]
        )
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
    if not is_discrete:
        with torch.no_grad():
            unexplained = (actor(features) - actions).square().mean(0).sqrt()
            least = (LEAST_NOISE * actions.std(0, correction=0)).clamp_min(LEAST_SCALE)
            policy.log_std.copy_(unexplained.maximum(least).log())
