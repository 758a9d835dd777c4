"""Writes the log of a simulated water tank, for the tutorial on logs.

    python examples/tank_log.py

A pump fills the tank through a long pipe, and customers draw from it. The controller in the log
reacts too late, so the level swings. Now and then an operator sets the pump by hand.
"""

import numpy as np
import pandas as pd


class Tank:
    """A step is one minute. The pump's speed is 0 to 3."""

    def __init__(self, seed):
        self.rng, self.minute = np.random.default_rng(seed), 0
        self.level, self.surge, self.pipe = 2.0, 0.0, [1, 1, 1, 1]

    def read(self):
        """The level in metres, and the demand in cubic metres an hour."""
        self.demand = max(28 + 12 * np.sin(self.minute / 40) + self.surge, 0)
        return round(self.level + self.rng.normal(0, 0.005), 3), round(self.demand, 1)

    def run(self, pump):
        self.pipe.append(pump)
        inflow = 24 * self.pipe.pop(0) * (1 - 0.05 * self.level)
        self.level = np.clip(self.level + (inflow - self.demand) / 400, 0, 4)
        self.surge, self.minute = 0.95 * self.surge + self.rng.normal(), self.minute + 1


def old_controller(level):
    return int(np.clip(round(1.3 + 8 * (2 - level)), 0, 3))


def log(minutes, seed):
    tank, rows, by_hand = Tank(seed), [], []
    for time in pd.date_range("2026-03-02", periods=minutes, freq="min"):
        level, demand = tank.read()
        if not by_hand and tank.rng.random() < 0.04:
            by_hand = [tank.rng.integers(4)] * tank.rng.integers(1, 7)
        tank.run(pump := by_hand.pop() if by_hand else old_controller(level))
        rows.append({"time": time, "level": level, "demand": demand, "pump": pump})
    table = pd.DataFrame(rows)
    table.loc[tank.rng.integers(minutes, size=5), "level"] = None  # the sensor drops out
    return table.drop(range(minutes // 2, minutes // 2 + 90))  # and so does the logger


if __name__ == "__main__":
    log(5000, seed=0).to_csv("tank.csv", index=False)
    log(600, seed=1).to_csv("tank-later.csv", index=False)
