"""Small envs of many shapes for trust.py, and policies to record them with.

Name one as `--env systems:Room-v0`, or `--players systems:thermostat`.
"""

from typing import ClassVar

import gymnasium as gym
import numpy as np
from gymnasium import spaces
from gymnasium.wrappers import TransformObservation

UNIT = spaces.Box(-1, 1, (1,))


class System(gym.Env):
    """A subclass has ``begin()``, ``seen()``, and ``act(action)``, which gives the reward."""

    observation_space, action_space = spaces.Box(-np.inf, np.inf, (1,)), UNIT

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.steps, self.is_over = 0, False
        self.begin()
        return self.seen(), {}

    def step(self, action):
        self.steps += 1
        reward = float(self.act(action))
        return self.seen(), reward, bool(self.is_over), False, {}


class Line(System):
    """A position to bring to zero, in any units. After ``lasts`` steps it ends with a prize."""

    def __init__(self, actions=(-1.0, 1.0), unit=1.0, lasts=None):
        self.action_space, self.unit, self.lasts = spaces.Box(*actions, (1,)), unit, lasts

    def begin(self):
        self.position = self.np_random.uniform(-1, 1)

    def seen(self):
        return np.array([self.unit * self.position], np.float32)

    def act(self, action):
        ends = self.action_space.low[0], self.action_space.high[0]
        self.position = min(max(self.position + np.interp(action[0], ends, (-0.1, 0.1)), -2), 2)
        self.is_over = self.steps == self.lasts
        return 100 * self.is_over - abs(self.position)


class Chance(Line):
    """A sure 0.1, or 1 with a chance of 0.3. Any step is the last with a chance of 0.05."""

    def __init__(self):
        self.action_space, self.unit = spaces.Discrete(2), 1

    def act(self, action):
        self.position += 0.1 * (self.np_random.normal() - self.position)
        reward = self.np_random.random() < 0.3 if action == 1 else 0.1
        self.is_over = self.np_random.random() < 0.05
        return reward


class Rotor(System):
    """It turns all the time. A push above 0.9 toggles the switch that makes its cosine pay."""

    observation_space = spaces.Box(np.float32([-np.pi, 0]), np.float32([np.pi, 1]))
    is_on = False

    def begin(self):
        self.angle = self.np_random.uniform(-1, 1)

    def seen(self):
        return np.array([self.angle, self.is_on], np.float32)

    def act(self, action):
        self.angle = np.angle(np.exp(1j * (self.angle + 0.2 + 0.1 * float(action[0]))))
        self.is_on = self.is_on != (action[0] > 0.9)
        return np.cos(self.angle) if self.is_on else 0


class Room(System):
    """A day of heating in steps of ten minutes. The valve's heat takes three steps to reach a
    radiator. Neither that nor the wall is observed, and the thermometer is noisy."""

    observation_space = spaces.Dict(
        clock=spaces.Box(-1, 1, (2,)),
        outside=spaces.Box(-30, 40, (1,)),
        temperature=spaces.Box(-20, 60, (1,)),
    )
    action_space = spaces.MultiDiscrete([4, 2])

    def begin(self):
        self.first, self.mean_outside = self.np_random.integers(144), self.np_random.uniform(-2, 10)
        self.heat = self.np_random.uniform(17, 23) - np.array([0, 0, 2.0])  # radiator, air, wall
        self.valves, self.weather = [0, 0, 0], 0.0

    def seen(self):
        day = np.exp(2j * np.pi * (self.first + self.steps) / 144)
        self.weather = 0.97 * self.weather + self.np_random.normal(0, 0.25)
        self.outside = self.mean_outside - 4 * day.real + self.weather
        read = [[day.real, day.imag], [self.outside], [self.np_random.normal(self.heat[1], 0.05)]]
        return dict(zip(self.observation_space, map(np.float32, read), strict=True))

    def act(self, action):
        self.valves.append(action[0])
        radiator, air, wall = self.heat
        to_air, to_wall = (0.15 + 0.1 * action[1]) * (radiator - air), 0.05 * (air - wall)
        self.heat += [
            2.2 * self.valves[-4] - to_air,
            0.2 * to_air - to_wall + 0.025 * (self.outside - air),
            0.2 * to_wall + 0.002 * (self.outside - wall),
        ]
        return -abs(self.heat[1] - 21) - np.dot(action, [0.15, 0.02])


def pendulum_without_speed():
    whole = gym.make("Pendulum-v1").unwrapped
    return TransformObservation(whole, lambda seen: seen[:2], spaces.Box(-1, 1, (2,)))


class Shop(System):
    """Orders arrive two steps late. Demand is random, and greater at the weekend."""

    observation_space = spaces.Dict(stock=spaces.Box(0, 30, (), np.int64), day=spaces.Discrete(7))
    action_space = spaces.Discrete(9)

    def begin(self):
        self.stock, self.day = self.np_random.integers((15, 7))
        self.orders = [0, 0]

    def seen(self):
        return {"stock": np.array(self.stock), "day": self.day}

    def act(self, action):
        self.orders.append(int(action))
        sold = min(self.stock, self.np_random.poisson(6 if self.day > 4 else 2))
        self.stock, self.day = min(self.stock - sold + self.orders[-3], 30), (self.day + 1) % 7
        return 2 * sold - action - 0.1 * self.stock


class Lamps(System):
    """Each button toggles two neighbouring lamps, and a lit lamp fails now and then."""

    observation_space, action_space = spaces.MultiBinary((2, 3)), spaces.MultiBinary(6)

    def begin(self):
        self.lit = self.np_random.integers(2, size=6)

    def seen(self):
        return self.lit.reshape(2, 3).astype(np.int8)

    def act(self, action):
        self.lit = (self.lit + action + np.roll(action, 1)) % 2 * (self.np_random.random(6) > 0.05)
        return self.lit.sum() - 0.3 * action.sum()


class Boat(System):
    """A heading in degrees, to be turned to one of four harbours. Waves push it about."""

    observation_space = spaces.Tuple((spaces.Box(0, 360, ()), spaces.Discrete(4, start=1)))
    action_space = spaces.Discrete(3, start=-1)

    def begin(self):
        self.heading, self.harbour = self.np_random.uniform(0, 360), self.np_random.integers(1, 5)

    def seen(self):
        return np.array(self.heading, np.float32), self.harbour

    def act(self, action):
        self.heading = (self.heading + self.np_random.normal(15 * action, 4)) % 360
        return np.cos(np.radians(self.heading - 90 * self.harbour))


class Battery(System):
    """Buys and sells watt hours at a price that wanders, and sometimes spikes."""

    observation_space = spaces.Dict(charge=spaces.Box(0, 1e4, (1,)), price=spaces.Box(0, 1, (1,)))
    action_space = spaces.Box(-2000, 2000, (1,))

    def begin(self):
        self.charge, self.price = self.np_random.uniform(0, 1e4), 2e-4

    def seen(self):
        return {"charge": np.float32([self.charge]), "price": np.float32([self.price])}

    def act(self, action):
        bought = np.clip(float(action[0]), -self.charge, 1e4 - self.charge)
        cost, spike = bought * self.price, 4e-4 * (self.np_random.random() < 0.02)
        self.charge += bought
        self.price = abs(0.8 * self.price + self.np_random.normal(4e-5, 2e-5) + spike)
        return -cost


class Corridor(System):
    """A sign at the start says which door pays, five steps later."""

    observation_space, action_space = spaces.MultiDiscrete([6, 3]), spaces.Discrete(2)

    def begin(self):
        self.door = self.np_random.integers(2)

    def seen(self):
        return np.array([self.steps, 0 if self.steps else 1 + self.door])

    def act(self, action):
        self.is_over = self.steps == 5
        return self.is_over and action == self.door


def thermostat(seen):
    wanted = 22.36 - 0.06 * seen["outside"][0] - seen["temperature"][0]
    return np.array([min(max(round(wanted), 0), 3), 1])


def to_the_middle(seen):
    return np.clip(-2 * seen, -1, 1)


def balance(seen):
    """For CartPole."""
    return int(np.dot(seen, [0.1, 0.3, 6, 1]) > 0)


class Noisy:
    """Each recording has noise of its own, from the seed in ``Noisy.seed``."""

    seed: ClassVar[int] = 0

    def __init__(self):
        self.rng = np.random.default_rng(self.seed)


class Rocking(Noisy):
    """For MountainCarContinuous: it pushes the way that the car rolls."""

    def predict(self, observation):
        return self.rng.normal(0.6 * np.sign(observation[:, 1:]), 0.5).clip(-1, 1)


class Timid(Noisy):
    """For Pendulum: a twentieth of the torque that it may use."""

    def predict(self, observation):
        return self.rng.uniform(-0.1, 0.1, (len(observation), 1))


for name, make, limit, arguments in (
    ("Line", Line, 50, {}),
    ("Kelvin", Line, 50, {"actions": (290.0, 300.0)}),
    ("Micro", Line, 50, {"unit": 1e-6}),
    ("Minute", Line, None, {"lasts": 60}),
    ("Chance", Chance, 200, {}),
    ("Rotor", Rotor, 100, {}),
    ("Room", Room, 144, {}),
    ("HiddenSpeed", pendulum_without_speed, 200, {}),
    ("Shop", Shop, 56, {}),
    ("Lamps", Lamps, 30, {}),
    ("Boat", Boat, 40, {}),
    ("Battery", Battery, 96, {}),
    ("Corridor", Corridor, None, {}),
):
    gym.register(f"{name}-v0", make, max_episode_steps=limit, kwargs=arguments)
