"""Finds the numbers that a logger writes for a failed reading. A few of them ruin a model."""

import numpy as np

from marionette_env.flat.csv_logs.options import Notes, Options

NINES = (999, 999.9, 999.99, 999.25, 9999, 9999.9, 99999, 999999, 9999999)
CODES = np.array(
    [*NINES, 127, 255, 32767, 32768, 3276.7, 3276.8, 65535, 6553.5, 2**31, 2**32], np.float32
)
HUGE = 1e30
USUAL = (0.005, 0.995)  # quantiles
FAR = 10  # times the span between those
SAMPLED = 65536


def check_outliers(values: np.ndarray, label: str, options: Options, notes: Notes) -> None:
    """A far value that looks like an error code is refused, and any other is noted."""
    sample = values[:: -(-len(values) // SAMPLED)]
    if not len(sample := sample[~np.isnan(sample) & ~_is_code(sample)]):
        return
    low, high = np.quantile(sample, USUAL, method="nearest").astype(float)
    far = values[(values < low - FAR * (high - low)) | (values > high + FAR * (high - low))]
    if low == high or not len(far):
        return
    usual = f"mostly from {low:.4g} to {high:.4g}"
    if len(codes := far[_is_code(far)]) and not options.missing:
        raise ValueError(
            f"{label} is {usual}, but also has {codes[0]!s}, which looks like an error code. If it "
            f"is one, add --missing={codes[0]!s}. If it is real, add --missing none."
        )
    notes.add(
        f"Kept {{}} such as {far[0]:.4g} in {label}, which is {usual}. Wrong values can ruin a "
        "model, so delete any that are.",
        len(far),
        "far value",
    )


def _is_code(values: np.ndarray) -> np.ndarray:
    return np.isin(np.abs(values), CODES) | (np.abs(values) > HUGE)
