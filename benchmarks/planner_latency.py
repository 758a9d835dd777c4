"""Prints, as JSON, how long the planner takes over the steps at which it has a choice."""

import json
import time

import gymnasium as gym
import numpy as np

import marionette_env
from marionette_env.agents.planner import Planner

DECISIONS = 200

game = gym.make(marionette_env.ENV_ID, dynamics="game", device="cpu")
planner, (observation, _), times = Planner(game), game.reset(seed=0), []
while len(times) <= DECISIONS:
    has_choice, started = game.unwrapped.action_masks()[1:].any(), time.perf_counter()
    observation, _, terminated, _, _ = game.step(planner.predict(observation)[0])
    if has_choice:
        times.append(1000 * (time.perf_counter() - started))
    if terminated:
        observation, _ = game.reset()
print(json.dumps({f"p{share}_ms": np.percentile(times[1:], share) for share in (50, 99)}))
