"""What PPO takes from a flat world's data: its scales, and a first policy."""

import math
from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor

from marionette_env.agents.flat_view import View, carry_over
from marionette_env.agents.policies import VIEW
from marionette_env.agents.runs import PPOConfig
from marionette_env.envs.simulation import Simulation
from marionette_env.flat import FlatWorld
from marionette_env.flat.learned import LearnedFlatEngine

USUAL_VALUE = 3.0  # what the critic learns for a run of usual rewards
NEVER = -30.0  # the logit of a choice that the data never shows
CLONE_BATCH, CLONE_RATE = 512, 3e-3
LEAST_NOISE = 0.1  # of the cloned policy, in standard deviations of the data's actions


class ScaledRewards(VecEnvWrapper):
    """So that one preset suits any env. Episode statistics keep the true rewards."""

    def __init__(self, venv: VecEnv, reward_size: float, gamma: float) -> None:
        super().__init__(venv)
        self.scale = USUAL_VALUE * max(1 - gamma, 1e-3) / reward_size

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        return observations, self.scale * rewards, dones, infos


def stagger(simulation: Simulation, seed: int) -> None:
    """Cuts the first episodes short at random. If all ended at once, each rollout would show the
    critic only one part of an episode, and it would forget the others."""
    if isinstance(engine := simulation.engine, LearnedFlatEngine) and engine.guard:
        state, generator = simulation.state, torch.Generator().manual_seed(seed)
        frames = torch.randint(engine.time_limit, (state.rows,), generator=generator)
        simulation.state = replace(state, frame=frames.to(state.device))


def from_data(model: PPO, world: FlatWorld, config: PPOConfig) -> PPO:
    """``model``, with the data's scales, and as a clone of the best episodes."""
    samples, view = world.samples, View.of(world)
    policy: Any = model.policy
    view.set_up(model, world)
    actions = view.actions.for_policy(samples.best_actions)
    if isinstance(space := model.action_space, spaces.Box):
        low, high = actions.aminmax(dim=0)
        whole = torch.from_numpy((space.high - space.low).ravel()).float().clamp_min(1e-30)
        policy.centre.copy_((high + low) / 2)
        policy.reach.copy_((high - low).where(high > low, whole) / 2)
    if config.clone_updates:
        seen = view.shown(samples.best_observations, samples.best_memory)
        clone(model, seen, actions, config.clone_updates)
        if isinstance(space, spaces.Box):
            policy.log_std.data += math.log(config.clone_noise)
    return with_tried_choices(model, world)


def with_tried_choices(model: PPO, world: FlatWorld) -> PPO:
    """``model``, which now takes just the choices that the world's data shows."""
    if world.survey and not isinstance(model.action_space, spaces.Box):
        policy: Any = model.policy
        logits = policy.action_net.bias.data
        is_tried = torch.tensor(world.survey.tried(world.model.layout), device=logits.device)
        logits[is_tried & (logits < NEVER / 2)] = 0
        logits[~is_tried] = NEVER
    return model


def moved(old: PPO, new: PPO, world: FlatWorld) -> PPO | None:
    """The untrained ``new`` as a copy of ``old``, or None if that can see ``world`` as it is."""
    View.of(world).set_up(new, world)
    if getattr(old, VIEW, None) == getattr(new, VIEW, None):
        return None
    carry_over(old, new, world.samples.held_out)
    new.num_timesteps = old.num_timesteps
    return with_tried_choices(new, world)


def clone(model: PPO, observations: Tensor, actions: Tensor, updates: int) -> None:
    """Behaviour cloning, from what the policy sees and ``actions`` ``(rows, columns)``.

    A continuous policy's noise is set to what the clone cannot explain.
    """
    policy: Any = model.policy
    is_box = isinstance(model.action_space, spaces.Box)
    features = policy.features_extractor(observations.to(model.device))
    actions = actions.to(model.device)
    actions = (actions - policy.centre) / policy.reach if is_box else actions.squeeze(1)
    actor = torch.nn.Sequential(policy.mlp_extractor.policy_net, policy.action_net)

    def loss(outputs: Tensor, taken: Tensor) -> Tensor:
        if is_box:
            return F.mse_loss(outputs, taken)
        choices = policy.action_dist.proba_distribution(outputs)
        return -choices.log_prob(taken.view(len(taken), *model.action_space.shape or ())).mean()

    optimiser = torch.optim.Adam(actor.parameters(), fused=True)
    # A little data would be learned by heart, noise and all.
    updates = min(updates, 20 * len(actions) // CLONE_BATCH + 1)
    generator = torch.Generator().manual_seed(model.seed or 0)
    for update in range(updates):
        optimiser.param_groups[0]["lr"] = CLONE_RATE * (1 - update / updates)
        rows = torch.randint(len(actions), (CLONE_BATCH,), generator=generator)
        optimiser.zero_grad()
        loss(actor(features[rows]), actions[rows]).backward()
        optimiser.step()
    if is_box:
        with torch.no_grad():
            unexplained = (actor(features) - actions).square().mean(0).sqrt()
            least = (LEAST_NOISE * actions.std(0, correction=0)).clamp_min(1e-4)
            policy.log_std.copy_(unexplained.maximum(least).log())
