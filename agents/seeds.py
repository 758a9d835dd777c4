"""Row seeds for experiments. Rows take consecutive seeds, so experiments are spaced far apart."""

from enum import IntEnum

from marionette_env.checks import whole_number

MAX_EXPERIMENT_SEED = 2**32 - 1
MAX_EPISODES = 2**24


class Use(IntEnum):
    """No episode that is scored was ever trained on or recorded for fitting."""

    TRAINING = 1
    EVALUATION = 2
    RECORDING = 3
    REPORT = 4


def first_row_seed(use: Use, seed: int) -> int:
    """The first of ``MAX_EPISODES`` seeds that belong to this ``use`` and ``seed`` alone."""
    return ((use << 32) + whole_number("seed", seed, 0, MAX_EXPERIMENT_SEED)) * MAX_EPISODES
