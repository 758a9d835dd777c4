"""Plan in the model and act in the game, with no training. Usage: python planner.py [STEPS]"""

import sys

import gymnasium as gym

import marionette_env
from marionette_env.agents.planner import Planner

steps = int(sys.argv[1]) if sys.argv[1:] else 300
game = gym.make(marionette_env.ENV_ID, dynamics="game")
planner = Planner(game)
observation, _ = game.reset(seed=0)
total = 0.0
for _ in range(steps):
    observation, reward, terminated, _, info = game.step(planner.predict(observation)[0])
    total += reward
    if terminated:
        break
print("Return in the game:", total, "Won:", info["is_success"])
