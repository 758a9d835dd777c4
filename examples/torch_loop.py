"""An actor-critic in torch alone, on the env's device. Usage: python torch_loop.py [STEPS]"""

import sys

import gymnasium as gym
import torch
from torch import nn

import marionette_env

ROWS, ROLLOUT, DISCOUNT = 256, 8, 0.97
steps = int(sys.argv[1]) if sys.argv[1:] else 2_000_000
envs = gym.make_vec(marionette_env.ENV_ID, ROWS, output="torch", autoreset_mode="same_step")
extras = slice(envs.observation_fields["state"].stop, None)
seen = envs.reset(seed=0)[0][:, extras]
network = nn.Sequential(
    nn.Linear(seen.shape[1], 128),
    nn.Tanh(),
    nn.Linear(128, 128),
    nn.Tanh(),
    nn.Linear(128, len(envs.commands) + 1),  # the logits, then the value
).to(envs.device)
optimiser = torch.optim.Adam(network.parameters(), 2e-3)

mean_rewards = []
for _ in range(-(-steps // (ROWS * ROLLOUT))):
    trail = []
    for _ in range(ROLLOUT):
        outputs = network(seen)
        policy = torch.distributions.Categorical(logits=outputs[:, :-1])
        actions = policy.sample()
        observations, rewards, terminated, _, _ = envs.step(actions)
        trail.append((policy, actions, outputs[:, -1], rewards, terminated))
        seen = observations[:, extras]
        mean_rewards.append(rewards.mean())
    returns, loss = network(seen)[:, -1].detach(), 0
    for policy, actions, values, rewards, terminated in reversed(trail):
        returns = rewards + DISCOUNT * returns * ~terminated
        advantage = returns - values
        gain = policy.log_prob(actions) * advantage.detach() + 0.01 * policy.entropy()
        loss += (advantage.square() / 2 - gain).mean()
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()
print("Return per 100 steps, lately:", 100 * torch.stack(mean_rewards[-400:]).mean().item())
