"""Infers a capture's up axis and unit from the motion itself, or says that it cannot."""

import re
from collections.abc import Sequence

import numpy as np

from marionette_env.data.importers.rigs import bare_name

HUMAN_HEIGHT = (1.25, 2.15)  # metres. In it, no two of the units below can be confused.
UNITS = {
    "metres": 1.0,
    "decimetres": 0.1,
    "CMU units": 0.0254 / 0.45,
    "inches": 0.0254,
    "centimetres": 0.01,
    "millimetres": 0.001,
}
HEAD = re.compile(r"head|neck", re.IGNORECASE)
FOOT = re.compile(r"foot|toe|ankle", re.IGNORECASE)
CLEARLY = 1.8  # times the next axis
STANDING_PERCENTILE = 75  # of its heights over time: above a crouch, below a raised arm
ON_FLOOR = 0.1  # of the body's size
# Each turns its axis to +Y. None mirrors.
_TO_Y_UP = {
    "y": ((1, 0, 0), (0, 1, 0), (0, 0, 1)),
    "z": ((1, 0, 0), (0, 0, 1), (0, -1, 0)),
    "x": ((0, -1, 0), (1, 0, 0), (0, 0, 1)),
    "-y": ((-1, 0, 0), (0, -1, 0), (0, 0, 1)),
    "-z": ((1, 0, 0), (0, 0, -1), (0, 1, 0)),
    "-x": ((0, 1, 0), (-1, 0, 0), (0, 0, 1)),
}


def to_y_up(up: str) -> np.ndarray:
    """The rotation ``(3, 3)``. Points are multiplied by its transpose."""
    return np.array(_TO_Y_UP[up], float)


def heads_and_feet(names: Sequence[str]) -> list[list[int]]:
    return [
        [index for index, name in enumerate(names) if part.search(bare_name(name))]
        for part in (HEAD, FOOT)
    ]


def long_axis(points: np.ndarray, names: Sequence[str]) -> str | None:
    """From the feet to the head if they are named, or else along the body, if that is clear."""
    heads, feet = heads_and_feet(names)
    if heads and feet:
        along = points[:, heads].mean(1) - points[:, feet].mean(1)
        sizes, signs = np.abs(along).mean(0), along.mean(0)
    else:
        sizes, signs = np.ptp(points, axis=1).mean(0), np.ones(3)
    *_, second, first = np.argsort(sizes)
    if sizes[first] <= CLEARLY * sizes[second]:
        return None
    return ("-" if signs[first] < 0 else "") + "xyz"[first]


def guess_up(points: np.ndarray, names: Sequence[str], rests: str | None = None) -> str | None:
    """For finite ``points`` ``(frames, points, 3)``. None unless the signs agree on Y or Z.

    The signs are how the body stands, and along which axis its lowest point stays at zero. With
    no such floor, it must not lie across the axis ``rests`` of its rest pose, as a swimmer does.
    """
    size, lowest = np.median(np.ptp(points, axis=1).max(1)), points.min(1)
    level = (np.abs(np.median(lowest, 0)) < ON_FLOOR * size) & (lowest.std(0) < ON_FLOOR * size)
    floors, stands = [axis for axis in "yz" if level["xyz".index(axis)]], long_axis(points, names)
    if stands in ("y", "z"):
        lies_across = rests in ("y", "z") and rests != stands
        return stands if stands in floors or not (floors or lies_across) else None
    return floors[0] if len(floors) == 1 else None


def standing_height(points: np.ndarray) -> float:
    """Of Y-up ``points`` ``(frames, points, 3)``, in their own unit."""
    return float(np.percentile(np.nan_to_num(np.ptp(points[..., 1], axis=1)), STANDING_PERCENTILE))


def guess_unit(height: float) -> str | None:
    """The one of ``UNITS`` that gives an upright figure a person's height, if any does."""
    low, high = HUMAN_HEIGHT
    return next((name for name, metres in UNITS.items() if low <= height * metres <= high), None)
