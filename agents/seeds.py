"""Row seeds for experiments. Rows take consecutive seeds, so experiments are spaced far apart."""

from enum import IntEnum

import numpy as np

from marionette_env.checks import whole_number

MAX_EXPERIMENT_SEED = 2**32 - 1
MAX_EPISODES = 2**24


class Use(IntEnum):
    """No episode that is scored was ever trained on or recorded for fitting."""

    TRAINING = 1
    EVALUATION = 2
    RECORDING = 3
    REPORT = 4


class Stream(IntEnum):
    """Gymnasium makes an env's generator from the bare seed. Any other that did so would draw the
    very same numbers, and a model would learn that the actions cause the env's noise."""

    POLICY = 1
    ENV = 2
    TORCH = 3
    PLANNER = 4
    LEARNER = 5


def generator(seed: int, stream: Stream, *more: int) -> np.random.Generator:
    return np.random.default_rng(np.random.SeedSequence(seed, spawn_key=(stream, *more)))


def derived_seed(seed: int, stream: Stream, *more: int) -> int:
    """Below 2**31, which every library takes."""
    return int(generator(seed, stream, *more).integers(2**31))


def first_row_seed(use: Use, seed: int) -> int:
    """The first of ``MAX_EPISODES`` seeds that belong to this ``use`` and ``seed`` alone."""
    return ((use << 32) + whole_number("seed", seed, 0, MAX_EXPERIMENT_SEED)) * MAX_EPISODES
