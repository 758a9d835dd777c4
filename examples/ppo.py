"""Plain SB3 PPO: train in the model, score in the game. Usage: python ppo.py [STEPS]"""

import sys

from stable_baselines3 import PPO
from stable_baselines3.common.evaluation import evaluate_policy

import marionette_env

steps = int(sys.argv[1]) if sys.argv[1:] else 1_000_000
env = marionette_env.make_sb3_env(num_envs=256, seed=0)
batches = {"n_steps": 16, "batch_size": 1024, "n_epochs": 4, "learning_rate": 1e-3}
agent = PPO("MlpPolicy", env, gamma=0.97, gae_lambda=0.9, ent_coef=0.01, **batches).learn(steps)

game = marionette_env.make_sb3_env(num_envs=50, dynamics="game", seed=10_000)
print("Return in the game:", evaluate_policy(agent, game, n_eval_episodes=50)[0])
