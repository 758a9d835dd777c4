"""Public MuJoCo actors with noise, as players for `marionette record --players actors:Hopper`.

$ACTORS names a folder with HalfCheetah, Hopper and Walker2d.safetensors: the actors of the TQC
agents in DLR-RM/rl-trained-agents, with their three linear layers as 0.weight, 0.bias and so on.
"""

import os
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file


class NoisyActor:
    """Each episode draws a level of noise, and two in five a weaker gain."""

    def __init__(self):
        path = Path(os.environ["ACTORS"]) / f"{type(self).__name__}.safetensors"
        self.weights = load_file(path)
        self.rng = np.random.default_rng(int(os.environ.get("ACTORS_SEED", 0)))

    def predict(self, observation, state=None, episode_start=None, deterministic=False):
        if episode_start[0]:
            self.noise = self.rng.uniform(0.1, 0.8)
            self.gain = 1.0 if self.rng.random() < 0.6 else self.rng.uniform(0.3, 1.0)
        values = observation.astype(np.float32)
        for layer in range(3):
            values = values @ self.weights[f"{layer}.weight"].T + self.weights[f"{layer}.bias"]
            values = values.clip(0) if layer < 2 else np.tanh(values)
        return self.gain * values + self.noise * self.rng.standard_normal(values.shape), None


class HalfCheetah(NoisyActor): ...


class Hopper(NoisyActor): ...


class Walker2d(NoisyActor): ...
