"""SB3's DQN: train in the model, score in the game. Usage: python dqn.py [STEPS]"""

import sys

from stable_baselines3 import DQN
from stable_baselines3.common.evaluation import evaluate_policy

import marionette_env

steps = int(sys.argv[1]) if sys.argv[1:] else 500_000
env = marionette_env.make_sb3_env(num_envs=64, seed=0)
agent = DQN(
    "MlpPolicy",
    env,
    learning_rate=5e-4,
    buffer_size=100_000,
    batch_size=256,
    gamma=0.97,
    n_steps=3,
    train_freq=1,
    target_update_interval=5000,
    exploration_fraction=0.3,
).learn(steps)

game = marionette_env.make_sb3_env(num_envs=50, dynamics="game", seed=10_000)
print("Return in the game:", evaluate_policy(agent, game, n_eval_episodes=50)[0])
