"""Small envs and code for flat worlds. Tests name it as a user would: ``flat_envs:Slider-v0``."""

import copy
import os
import signal
import time
from dataclasses import replace
from importlib import import_module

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
    "Notched": {"action_space": spaces.Box(-2, 2, (1,), np.int64)},
    "Broken": {"nan_at": 3},
    "Picture": {"observation_space": spaces.Box(0, 255, (8, 8, 3), np.uint8)},
    "Panel": {"action_space": spaces.Dict(push=spaces.Discrete(2))},
}.items():
    if f"{name}-v0" not in gym.registry:
        gym.register(f"{name}-v0", "flat_envs:Slider", max_episode_steps=LIMIT, kwargs=arguments)


class HomeMade(Slider):
    """It truncates itself, with no registered limit, and its reward is an array."""

    def step(self, action):
        seen, reward, terminated, _, info = super().step(action)
        return seen, np.array([reward]), terminated, seen[1] == 5, info


class Gusty(Slider):
    """The wind is drawn just as a random action is."""

    def step(self, action):
        self.seen[0] += 0.05 * self.np_random.uniform(-1, 1)
        return super().step(0.1 * action)

    def reset(self, *, seed=None, options=None):
        gym.Env.reset(self, seed=seed)
        self.seen = np.zeros(2)
        return self.seen.copy(), {}


class Bench(Slider):
    """One machine, which allows one connection and only small seeds. It keeps count of its use."""

    open = steps = 0

    def __init__(self):
        assert not Bench.open, "the bench is in use"
        Bench.open += 1
        super().__init__()

    def reset(self, *, seed=None, options=None):
        np.random.RandomState(seed)
        return super().reset(seed=seed)

    def step(self, action):
        Bench.steps += 1
        return super().step(action)

    def close(self):
        Bench.open -= 1


class Lasting(Slider):
    """It has no registered limit, stands still, and pays 1 as it ends itself."""

    def __init__(self, terminates=None, truncates=None):
        super().__init__()
        self.lasts = terminates, truncates

    def step(self, action):
        seen = super().step(0 * action)[0]
        flags = [seen[1] == steps for steps in self.lasts]
        return seen, float(any(flags)), *flags, {}


class Talkative(Slider):
    """Its info shows just what it was given."""

    def reset(self, *, seed=None, options=None):
        return super().reset(seed=seed)[0], {"is_seeded": seed is not None, **(options or {})}

    def step(self, action):
        info = {"action": np.array(action, float), "type": str(getattr(action, "dtype", "list"))}
        return *super().step(action)[:4], info | {"sensors": {"heat": float(self.seen[1])}}


class Failing(Slider):
    """In its 500th step, it does what $FAILURE says."""

    steps = 0

    def step(self, action):
        self.steps += 1
        seen, reward, *rest = super().step(action)
        if self.steps == 500:
            if (failure := os.environ["FAILURE"]).startswith("SIG"):
                os.kill(os.getpid(), getattr(signal, failure))
                time.sleep(60)
            if failure == "error":
                raise ConnectionError("The simulator is gone.")
            reward = 1e39
        return seen, reward, *rest


class OldReset(Slider):
    def reset(self):
        return super().reset()[0]


class BareReset(Slider):
    def reset(self, **arguments):
        return super().reset(**arguments)[0]


class OldStep(Slider):
    def step(self, action):
        return *super().step(action)[:3], {}


class Importer(Slider):
    """Imports the code that its arguments name, as Marionette itself does."""

    def __init__(self, parts=()):
        super().__init__()
        for part in parts:
            import_module(part["a"].partition(":")[0])


class Stamped(Slider):
    def reset(self, **arguments):
        return super().reset(**arguments)[0] + [0, 1.7e9], {}

    def step(self, action):
        seen, *rest = super().step(action)
        return seen + np.array([0, 1.7e9]), *rest


class Masked(Slider):
    action_space = spaces.Discrete(3)

    def action_masks(self):
        return np.arange(3) == self.seen[1] % 3


class Gamble(gym.Env):
    """Noise with rare jumps, a random reward for the second action, and a random end."""

    observation_space, action_space = spaces.Box(-9, 9, (1,)), spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        return np.zeros(1, np.float32), {}

    def step(self, action):
        jumps, pays, ends = self.np_random.random(3) < (0.04, 0.3, 0.05)
        seen = np.float32([self.np_random.normal(3 * jumps, 0.1)])
        return seen, float(pays) if action else 0.1, ends, False, {}


class Heater(gym.Env):
    """In odd units, its action works two steps late. It pays 100 as it ends, at a hidden time."""

    observation_space = spaces.Dict(heat=spaces.Box(-1, 1, (1,)), wind=spaces.Box(-9, 9, (1,)))
    action_space = spaces.Box(290, 300, (1,))

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.heat, self.wind, self.pushes = 0.0, self.np_random.normal(0, 0.3), [0, 0]
        return self.seen(), {}

    def seen(self):
        return {"heat": np.float32([1e-6 * self.heat]), "wind": np.float32([self.wind])}

    def step(self, action):
        self.pushes.append((action[0] - 295) / 5)
        self.heat = 0.5 * self.heat + self.pushes[-3] + self.wind
        self.wind = 0.9 * self.wind + self.np_random.normal(0, 0.1)
        ends = len(self.pushes) == LIMIT + 2
        return self.seen(), 100 * ends - abs(self.heat - 0.5), ends, False, {}


class Unpaid(Slider):
    def step(self, action):
        return super().step(0.1 * action)[0], -1.0, False, False, {}


class Shaped(gym.Env):
    """It has the spaces of ``SHAPED[name]``. Most observations are the last one again."""

    def __init__(self, name):
        self.observation_space, self.action_space = copy.deepcopy(SHAPED[name])

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.observation_space.seed(int(self.np_random.integers(2**31)))
        self.seen = self.observation_space.sample()
        return copy.deepcopy(self.seen), {}

    def step(self, action):
        assert self.action_space.contains(action)
        if self.np_random.random() < 0.3:
            self.seen = self.observation_space.sample()
        return copy.deepcopy(self.seen), float(np.sum(action)), False, False, {}


SHAPED = {
    "Nested": (
        spaces.Dict(
            [
                ("z", spaces.Tuple([spaces.Discrete(3, start=1), spaces.MultiBinary((3, 3))])),
                ("a", spaces.Dict(b=spaces.Box(-1, 1, ()), c=spaces.MultiDiscrete([2, 4]))),
            ]
        ),
        spaces.MultiDiscrete([3, 2], start=[1, 0]),
    ),
    "Paired": (spaces.Tuple([spaces.Discrete(5), spaces.Discrete(2)]), spaces.MultiBinary((2, 2))),
    "Blind": (spaces.Discrete(1), spaces.Box(-2, 2, (1,), np.int64)),
    "Stacked": (spaces.Box(0, 999, (2, 3), np.int32), spaces.Box(-np.inf, np.inf, (1, 2))),
}


def normalised(wrapper, is_fixed=False):
    env = getattr(gym.wrappers, wrapper)(Slider())
    env.update_running_mean = not is_fixed
    return env


for name, (kind, limit, arguments) in {
    "HomeMade": ("HomeMade", None, {}),
    "Terminating": ("Lasting", None, {"terminates": 1100}),
    "Truncating": ("Lasting", None, {"truncates": 1200}),
    "Endless": ("Lasting", None, {}),
    "UnlimitedOldStep": ("OldStep", None, {}),
    "Normalised": ("normalised", LIMIT, {"wrapper": "NormalizeObservation"}),
    "NormalisedReward": ("normalised", LIMIT, {"wrapper": "NormalizeReward"}),
    "Fixed": ("normalised", LIMIT, {"wrapper": "NormalizeObservation", "is_fixed": True}),
    **{
        kind.__name__: (kind.__name__, LIMIT, {})
        for kind in (Gusty, Bench, Talkative, Failing, OldReset, BareReset, OldStep)
    },
    **{kind.__name__: (kind.__name__, LIMIT, {}) for kind in (Importer, Stamped, Masked)},
    **{kind.__name__: (kind.__name__, LIMIT, {}) for kind in (Gamble, Unpaid)},
    "Heater": ("Heater", None, {}),
    **{name: ("Shaped", LIMIT, {"name": name}) for name in SHAPED},
}.items():
    if f"{name}-v0" not in gym.registry:
        gym.register(f"{name}-v0", f"flat_envs:{kind}", max_episode_steps=limit, kwargs=arguments)


def by_the_angle(observation):
    return observation[2] > 0


def of_two_minds(observation):
    return [1, -1]


def to_the_goal(observation):
    return 5 * (0.5 - observation[:1])


def never_back(observation):
    return int(1e4 * observation[0] + observation[1] ** 2 // 3) % 2


def lavish_reward(observation, action, next_observation):
    return 50 * next_observation[:, 0].abs()


def position_reward(observation, action, next_observation):
    return next_observation[:, 0]


def at_the_centre(state, previous, world):
    return replace(state, observation=state.observation * state.observation.new_tensor([0, 1]))
