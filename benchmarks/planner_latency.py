"""Prints, as JSON, how long the planner takes over the steps at which it has a choice."""

import json

import gymnasium as gym
import numpy as np

import marionette_env
from marionette_env.agents.planner import Planner
from marionette_env.metrics.timer import timed

DECISIONS = 200

game = gym.make(marionette_env.ENV_ID, dynamics="game", device="cpu")
planner, (observation, _), times = Planner(game), game.reset(seed=0), []


def decide_and_step(observation):
    return game.step(planner.predict(observation)[0])


while len(times) <= DECISIONS:
    has_choice = game.unwrapped.action_masks()[1:].any()
    (observation, _, terminated, _, _), seconds = timed(decide_and_step, observation)
    if has_choice:
        times.append(1000 * seconds)
    if terminated:
        observation, _ = game.reset()
print(json.dumps({f"p{share}_ms": np.percentile(times[1:], share) for share in (50, 99)}))
