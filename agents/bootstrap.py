"""Interquartile means over seeds, with bootstrap intervals."""

import numpy as np
from scipy.stats import trim_mean

from marionette_env.tables import Estimate

RESAMPLES = 2000


def interquartile_mean(values: np.ndarray) -> np.ndarray:
    """Over the last axis. A quarter, rounded down, is cut from each end: none of three."""
    return trim_mean(values, 0.25, axis=-1)


def resampled(scores: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The interquartile mean of the seeds' means, for ``scores`` ``(seeds, episodes)``.

    The first entry is of the scores themselves. Each other redraws the seeds, and their episodes.
    """
    seeds, episodes = scores.shape
    means = [scores.mean(1)]
    for _ in range(RESAMPLES):
        chosen = rng.integers(seeds, size=(seeds, 1))
        means.append(scores[chosen, rng.integers(episodes, size=scores.shape)].mean(1))
    return interquartile_mean(np.stack(means))


def mean_estimate(values: np.ndarray, rng: np.random.Generator) -> Estimate:
    """Of independent ``values``."""
    return estimate(resampled(values[None], rng))


def estimate(samples: np.ndarray) -> Estimate:
    """From the result of ``resampled``, or from arithmetic on several."""
    low, high = np.percentile(samples[1:], [2.5, 97.5]).tolist()
    return {"value": float(samples[0]), "interval": (low, high)}
