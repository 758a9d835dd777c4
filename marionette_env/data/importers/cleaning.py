"""Cuts a take's bad frames out, sets it on the ground, and resamples what is left."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from marionette_env.data.importers.take import Take, Track
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.world_state import POSE_LIMIT

MIN_FRAMES, MAX_FRAMES = 3, 6000  # in an episode, after resampling
MAX_SEPARATION = 300.0  # metres: a body farther from the other is parked out of the scene
LEAST_TELEPORT = 0.5  # metres
FLOOR_PERCENTILE = 2
ON_THE_FLOOR = (-0.02, 0.15)  # metres: lowest joints in this range are left where they are


@dataclass
class Span:
    """An episode to be: where each of its frames lies in the source, as a fractional index."""

    places: np.ndarray

    @property
    def nearest(self) -> np.ndarray:
        return np.floor(self.places + 0.5).astype(int)

    def between(self, values: np.ndarray, are_angles: bool = False) -> np.ndarray:
        low, high = np.floor(self.places).astype(int), np.ceil(self.places).astype(int)
        change = values[high] - values[low]
        if are_angles:
            change = (change + np.pi) % (2 * np.pi) - np.pi
        share = (self.places - low).reshape(-1, *[1] * (values.ndim - 1))
        return (values[low] + share * change).astype(np.float32)


def find_spans(take: Take, max_speed: float, cut: Counter[str]) -> Iterator[Span]:
    """The stretches in which all bodies are there and move steadily. ``cut`` counts the rest."""
    present = np.all([_is_present(track) for track in take.tracks], 0)
    roots = np.stack([track.joints[:, 0] for track in take.tracks], 1)
    roots = np.where(present[:, None, None], roots, 0)
    present &= np.linalg.norm(roots[:, 0] - roots[:, -1], axis=-1) < MAX_SEPARATION
    steps = np.linalg.norm(np.diff(roots, axis=0), axis=-1).max(1)
    joined = present[1:] & present[:-1]
    teleports = joined & (steps > max(max_speed / take.fps, LEAST_TELEPORT))
    cut.update({"absent or NaN": int((~present).sum()), "teleports": int(teleports.sum())})

    stride = take.fps / FRAMES_PER_SECOND
    for run in np.split(np.arange(len(present)), np.flatnonzero(~joined | teleports) + 1):
        if not len(run) or not present[run[0]]:
            continue
        count = int((len(run) - 1) / stride + 1e-6) + 1
        if count < MIN_FRAMES:
            cut["too short a stretch"] += len(run)
            continue
        places = np.minimum(run[0] + (np.arange(count) * stride).round(6), run[-1])
        yield from map(Span, np.array_split(places, -(-count // MAX_FRAMES)))


def floor_height(take: Take, spans: list[Span]) -> float:
    """Of flat ground that the take did not give: 0 unless the feet say otherwise."""
    if take.heights is not None or "ground" in take.tracks[0].columns:
        return 0.0
    frames = np.concatenate([span.nearest for span in spans])
    lowest = np.min([track.joints[frames, :, 1].min(1) for track in take.tracks], 0)
    floor = float(np.percentile(lowest, FLOOR_PERCENTILE))
    return 0.0 if ON_THE_FLOOR[0] <= floor <= ON_THE_FLOOR[1] else floor


def resample(track: Track, span: Span, floor: float) -> dict[str, np.ndarray]:
    """The track's joints and columns in ``span``, with the ground under it at zero."""
    arrays = {"joints": span.between(track.joints)}
    for name, values in track.columns.items():
        is_smooth = name in ("weapon", "ground", "headings")
        arrays[name] = (
            span.between(values, name == "headings") if is_smooth else values[span.nearest]
        )
    arrays["ground"] = arrays.get("ground", np.full(len(span.places), floor, np.float32))
    for name in arrays.keys() & {"joints", "weapon"}:
        arrays[name][..., 1] -= arrays["ground"][:, None]
    return arrays


def _is_present(track: Track) -> np.ndarray:
    points = np.concatenate([track.joints, track.columns.get("weapon", track.joints[:, :0])], 1)
    with np.errstate(invalid="ignore"):
        reach = np.abs(points - points[:, :1]).max((1, 2))
    # NaN fails the comparisons, and a skeleton that has shrunk to a point is a placeholder.
    present = (reach < POSE_LIMIT / 2) & (reach > 0)
    for values in track.columns.values():
        if values.dtype.kind == "f":
            present &= np.isfinite(values).reshape(len(values), -1).all(1)
    return present
