"""Small envs and code for flat worlds. Tests name it as a user would: ``flat_envs:Slider-v0``."""

from dataclasses import replace

import gymnasium as gym
import numpy as np
from gymnasium import spaces

LIMIT = 30


class Slider(gym.Env):
    """An action moves the position, which terminates past 1. The second entry counts the steps."""

    observation_space = spaces.Box(-np.inf, np.inf, (2,), np.float64)
    action_space = spaces.Box(-1, 1, (1,), np.float32)

    def __init__(self, nan_at=None, **own_spaces):
        vars(self).update(own_spaces, nan_at=nan_at)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.seen = np.array([self.np_random.uniform(-0.5, 0.5), 0])
        return self.seen.copy(), {}

    def step(self, action):
        push = action[0] if isinstance(self.action_space, spaces.Box) else action
        self.seen += [0.2 * push, np.nan if self.seen[1] == self.nan_at else 1]
        return self.seen.copy(), 1 - abs(self.seen[0] - 0.5), abs(self.seen[0]) > 1, False, {}


for name, arguments in {
    "Slider": {},
    "Stepper": {"action_space": spaces.Discrete(3, start=-1)},
    "Broken": {"nan_at": 3},
    "Picture": {"observation_space": spaces.Box(0, 255, (8, 8, 3), np.uint8)},
    "Buttons": {"action_space": spaces.MultiBinary(3)},
}.items():
    if f"{name}-v0" not in gym.registry:
        gym.register(f"{name}-v0", "flat_envs:Slider", max_episode_steps=LIMIT, kwargs=arguments)


class HomeMade(Slider):
    """It truncates itself, with no registered limit, and its reward is an array."""

    def step(self, action):
        seen, reward, terminated, _, info = super().step(action)
        return seen, np.array([reward]), terminated, seen[1] == 5, info


if "HomeMade-v0" not in gym.registry:
    gym.register("HomeMade-v0", "flat_envs:HomeMade")


def by_the_angle(observation):
    return observation[2] > 0


def to_the_goal(observation):
    return 5 * (0.5 - observation[:1])


def position_reward(observation, action, next_observation):
    return next_observation[:, 0]


def at_the_centre(state, previous, world):
    return replace(state, observation=state.observation * state.observation.new_tensor([0, 1]))
