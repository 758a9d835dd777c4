"""Improves a policy in a model, with gradients that pass through the model's steps.

Each update imagines a few steps of a batch of rollouts. A critic learns their lambda-returns, and
stands for all later rewards. The actor of a Box climbs the returns' gradient, as in stochastic
value gradients (arXiv:1510.09142). Choices and discrete columns have no gradient, so where there
are any, the actor also makes actions likelier by their advantages.
"""

import copy
import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from gymnasium import spaces
from stable_baselines3 import PPO
from torch import Tensor, nn

from marionette_env.agents.features import SquashedPolicy, StandardisedFields
from marionette_env.agents.flat_view import View
from marionette_env.agents.learning.config import LearnConfig
from marionette_env.fitting.loop import schedule
from marionette_env.fitting.optimisers import make_optimisers
from marionette_env.flat import FlatState, FlatWorld
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.precision import has_fast_bfloat16, in_bfloat16
from marionette_env.state import trees
from marionette_env.state.noise import pick

WARM_UP_UPDATES = 10
WEIGHT_DECAY = 0.01
TARGET_RATE = 0.1  # at which the critic's slow copy follows it
VALUE_RATE = 0.02  # at which the critic's units follow the returns
TEMPERATURE_RATE = 0.01  # the most that its logarithm moves in one update
TEMPERATURES = (1e-4, 10.0)  # in usual rewards
MOST_GRADIENT = 5.0  # of one action, in usual ones
FIRST_NOISE = 1.5  # a logit, for a deviation of about 0.6


def new_model(view: View, world: FlatWorld, config: LearnConfig) -> PPO:
    """SB3's PPO only holds the networks, so that the run's zip is an ordinary one."""
    arguments = {
        "net_arch": list(config.hidden_sizes),
        "log_std_init": FIRST_NOISE,
        "features_extractor_class": StandardisedFields,
        "features_extractor_kwargs": {"columns": list(range(spaces.flatdim(view.space)))},
    }
    no_env: Any = None
    model = PPO(
        SquashedPolicy, no_env, policy_kwargs=arguments, device="cpu", _init_setup_model=False
    )
    model.observation_space, model.action_space, model.n_envs = view.space, view.actions.space, 1
    model._setup_model()
    view.set_up(model, world)
    return model


class _Acted(NamedTuple):
    """In one step. The last two are ``(rows,)``."""

    features: Tensor
    entropy: Tensor  # beyond the wanted one
    log_chance: Tensor  # of the action; 0 if the model's gradient tells all


class Learner:
    """For one round, since it belongs to one model."""

    def __init__(
        self,
        policy: Any,
        view: View,
        engine: LearnedFlatEngine,
        config: LearnConfig,
        reward_unit: float,
        temperature: float,
    ) -> None:
        """``reward_unit`` is the size of a reward that matters."""
        self.policy, self.view, self.engine, self.config = policy, view, engine, config
        self.reward_unit, self.temperature = reward_unit, temperature
        self.critic = nn.Sequential(*policy.mlp_extractor.value_net, policy.value_net)
        self.target = copy.deepcopy(self.critic).requires_grad_(False)
        self.actor_weights = [w for name, w in policy.named_parameters() if "value_net" not in name]
        self.optimisers = make_optimisers(
            policy,
            lambda name: name.startswith("mlp_extractor") and ".0." not in name,
            config.learning_rate,
            WEIGHT_DECAY,
        )
        space = view.actions.space
        if isinstance(space, spaces.Box):
            self.low, self.high = (torch.tensor(x).float().ravel() for x in (space.low, space.high))
        self.counts = np.ravel(getattr(space, "nvec", getattr(space, "n", ()))).tolist()
        self.columns = math.prod(space.shape or ())
        self.has_jumps = any(v.is_discrete and not v.is_input for v in view.stored.layout.variables)

    def improve(self, updates: int, seed: int) -> dict[str, float]:
        """Gives the means of some figures."""
        members, config = self.engine.world.sizes.members, self.config
        seeds = seed + torch.arange(-(-config.num_envs // members) * members)
        state, set_rates = (
            self.engine.start(seeds, 0 * seeds),
            schedule(self.optimisers, WARM_UP_UPDATES),
        )
        figures = []
        for update in range(updates):
            set_rates(update, update / updates)
            state, lasting, own = self._update(state)
            figures.append(own)
            # Rollouts are cut by chance. At a fixed depth, the policy would head for states
            # that the critic overrates and is never corrected on.
            goes_on = torch.rand(len(seeds)) < lasting * (1 - config.horizon / config.rollout_steps)
            fresh = self.engine.start(seeds, 0 * seeds + update + 1)
            state = trees.where_rows(goes_on, state, fresh)
        return {name: float(np.mean([each[name] for each in figures])) for name in figures[0]}

    def _update(self, start: FlatState) -> tuple[FlatState, Tensor, dict[str, float]]:
        """Also gives the last state, and each row's chance of getting there."""
        acted: list[_Acted] = []
        states, rewards, endings = self.engine.imagine(
            start, lambda state: self._act(state, acted), self.config.horizon
        )
        features, entropies, log_chances = map(torch.stack, zip(*acted, strict=True))
        following = torch.cat([features[1:], self._features(states[-1])[None]])
        soft_rewards = rewards + self.temperature * entropies
        returns = self._returns(soft_rewards, endings, self._values(self.target, following))

        lasting = (1 - endings.detach()).cumprod(0)
        weights = torch.cat([torch.ones_like(lasting[:1]), lasting[:-1]])  # of being there
        advantages = returns.detach() - self._values(self.critic, features.detach())
        gain = returns[0] + (weights * advantages.detach() * log_chances).sum(0)
        critic_loss = (weights * (advantages / self.policy.value_scale).square()).mean()
        self._descend(critic_loss - gain.mean() / self.reward_unit)

        shares = weights / weights.sum()
        excess = float((shares * entropies.detach()).sum()) / self.columns
        self._adapt_temperature(excess)
        self._adapt_critic(returns.detach(), shares)
        figures = {
            "reward": float((shares * rewards.detach()).sum()),
            "value": float(self.policy.value_mean),
            "critic_loss": float(critic_loss.detach()),
            "excess_entropy": excess,
        }
        return trees.map_tensors(Tensor.detach, states[-1]), lasting[-1], figures

    def _descend(self, loss: Tensor) -> None:
        self.policy.zero_grad()
        loss.backward()
        parts = self.actor_weights, self.critic.parameters()
        if all(nn.utils.clip_grad_norm_(weights, 1.0).isfinite() for weights in parts):
            for optimiser in self.optimisers:
                optimiser.step()

    def _values(self, critic: nn.Sequential, features: Tensor) -> Tensor:
        *layers, head = critic
        standard = head(_hidden(layers, features))[..., 0]
        return self.policy.value_mean + self.policy.value_scale * standard

    def _features(self, state: FlatState) -> Tensor:
        return self.policy.features_extractor(self.view.shown(state.observation, state.memory))

    def _act(self, state: FlatState, acted: list[_Acted]) -> Tensor:
        """Sampled actions of the env's. It adds to ``acted``."""
        features, actions = self._features(state), self.view.actions
        taken, *rest = self._choose(features) if self.counts else self._squash(features)
        acted.append(_Acted(features, *rest))
        return (taken + torch.as_tensor(actions.first)).view(state.rows, *actions.own.shape)

    def _normal(self, features: Tensor) -> tuple[Tensor, Tensor]:
        """The means and the logarithms of the deviations, before the tanh."""
        latent = _hidden(self.policy.mlp_extractor.policy_net, features)
        return self.policy.action_net(latent), self.policy.log_deviations(latent)

    def _squash(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        means, logs = self._normal(features)
        raw = torch.addcmul(means, logs.exp(), torch.randn_like(logs))
        # A normal distribution's entropy, and the logarithm of the tanh's slope.
        constant = 0.5 * math.log(2 * math.pi * math.e) + math.log(4) - self.config.box_entropy
        entropy = (logs - 2 * (raw + F.softplus(-2 * raw))).sum(1) + constant * self.columns
        (shares := (2 * raw).sigmoid()).register_hook(_tamed)
        log_chance = torch.zeros(len(raw))
        if self.has_jumps:
            means, logs = self._normal(features.detach())
            log_chance = -(((raw.detach() - means) / logs.exp()).square() / 2 + logs).sum(1)
        return self.low.lerp(self.high, shares), entropy, log_chance

    def _choose(self, features: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        columns, latent = [], _hidden(self.policy.mlp_extractor.policy_net, features)
        for logits in self.policy.action_net(latent).split(self.counts, 1):
            logs = logits.log_softmax(1)
            chosen = pick(logs.detach().exp(), torch.rand(len(logs)))
            wanted = self.config.choice_entropy * math.log(logs.shape[1])
            entropy = -(logs.exp() * logs).sum(1) - wanted
            columns.append((chosen, entropy, logs.gather(1, chosen[:, None])[:, 0]))
        chosen, entropies, log_chances = (torch.stack(x, 1) for x in zip(*columns, strict=True))
        return chosen, entropies.sum(1), log_chances.sum(1)

    def _returns(self, rewards: Tensor, endings: Tensor, next_values: Tensor) -> Tensor:
        """All are ``(steps, rows)``."""
        going_on, share = self.config.gamma * (1 - endings), self.config.gae_lambda
        own, carried = rewards + going_on * (1 - share) * next_values, going_on * share
        returns = [next_values[-1]]
        for own_part, carried_part in reversed([*zip(own, carried, strict=True)]):
            returns.append(torch.addcmul(own_part, carried_part, returns[-1]))
        return torch.stack(returns[:0:-1])

    def _adapt_temperature(self, excess_entropy: float) -> None:
        change = math.exp(-TEMPERATURE_RATE * np.clip(4 * excess_entropy, -1, 1))
        low, high = (each * self.reward_unit for each in TEMPERATURES)
        self.temperature = min(max(change * self.temperature, low), high)

    @torch.no_grad()
    def _adapt_critic(self, returns: Tensor, shares: Tensor) -> None:
        """Move its slow copy. Then move the units of both, without changing their values."""
        torch._foreach_lerp_([*self.target.parameters()], [*self.critic.parameters()], TARGET_RATE)
        before, unit = self.policy.value_mean, self.policy.value_scale
        mean = before.lerp((shares * returns).sum(), VALUE_RATE)
        spread = (shares * (returns - mean).square()).sum().sqrt() + self.reward_unit
        scale = unit.lerp(spread, VALUE_RATE)
        for *_, head in (self.critic, self.target):
            head.get_parameter("weight").mul_(unit / scale)
            head.get_parameter("bias").mul_(unit).add_(before - mean).div_(scale)
        self.policy.value_mean, self.policy.value_scale = mean, scale


def _tamed(gradients: Tensor) -> Tensor:
    """Near a contact or a fall, a few rows' gradients are vast, and would drown the others."""
    sizes = gradients.norm(dim=1, keepdim=True) + 1e-20
    usual = sizes.sqrt().mean().square()
    return gradients * (MOST_GRADIENT * usual / sizes).clamp(max=1)


def _hidden(layers: Iterable[nn.Module], features: Tensor) -> Tensor:
    """The first layer needs its precision, and the others take half the time in bfloat16."""
    first, *others = layers
    hidden, is_fast = first(features), has_fast_bfloat16(features.device)
    hidden = hidden.bfloat16() if is_fast else hidden
    with in_bfloat16(features.device, is_fast):
        for layer in others:
            hidden = layer(hidden)
    return hidden.float()
