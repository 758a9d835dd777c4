"""PPO from frames, with an encoder that learns from labels. Usage: python pixels.py [STEPS]"""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.vec_env import VecFrameStack

import marionette_env
from marionette_env.agents import LabelLoss

steps = int(sys.argv[1]) if sys.argv[1:] else 300_000
env = VecFrameStack(marionette_env.make_sb3_env(64, obs_mode="rgb", denoising_steps=0, seed=0), 3)
labels = LabelLoss(env)
batches = {"n_steps": 16, "batch_size": 256, "n_epochs": 8, "learning_rate": 1e-3}
returns = {"gamma": 0.95, "gae_lambda": 0.8, "ent_coef": 0.02}
agent = PPO("CnnPolicy", env, policy_kwargs=labels.policy_kwargs, **batches, **returns)
agent.learn(steps, callback=labels)

game = marionette_env.make_sb3_env(num_envs=8, obs_mode="rgb", dynamics="game", seed=10_000)
print("Return in the game:", evaluate_policy(agent, VecFrameStack(game, 3), n_eval_episodes=8)[0])
