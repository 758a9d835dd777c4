"""Means and ratios with 95% intervals, most of them by the bootstrap."""

import numpy as np
from scipy.stats import t as student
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


def ratio_estimate(
    counts: np.ndarray, totals: np.ndarray, rng: np.random.Generator
) -> Estimate | None:
    """The sum of ``counts`` over that of ``totals``, from independent pairs. None if that is 0."""
    if not (known := np.flatnonzero(totals)).size:
        return None
    chosen = np.vstack([known, rng.choice(known, (RESAMPLES, len(known)))])
    return estimate(counts[chosen].sum(1) / totals[chosen].sum(1))


def across_seeds(means: np.ndarray, pooled: Estimate) -> Estimate:
    """``pooled`` is of all seeds' episodes together, and ``means`` has each seed's own.

    A bootstrap over a few seeds is far too narrow, so the interval is widened to Student's.
    """
    if len(means) == 1:
        return pooled
    half = float(student.ppf(0.975, len(means) - 1) * means.std(ddof=1) / np.sqrt(len(means)))
    value, (low, high) = pooled["value"], pooled["interval"]
    return {"value": value, "interval": (min(low, value - half), max(high, value + half))}


def estimate(samples: np.ndarray) -> Estimate:
    """From the result of ``resampled``, or from arithmetic on several.

    Resampling adds noise, which lowers a correlation and raises a mean error. So the interval is
    widened to hold the value.
    """
    value, (low, high) = float(samples[0]), np.percentile(samples[1:], [2.5, 97.5]).tolist()
    return {"value": value, "interval": (min(low, value), max(high, value))}
