"""Imports BVH motion capture: finds the takes, settles what the files leave unsaid, and loads."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from os import PathLike
from pathlib import Path

import numpy as np

from marionette_env.data.importers import bvh_bodies, conventions, rigs
from marionette_env.data.importers.bvh_file import read_bvh
from marionette_env.data.importers.pipeline import check_destination, import_takes
from marionette_env.data.importers.take import FPS_RANGE, ImportOptions, ImportReport, Take, Track
from marionette_env.progress import progress_bar

OTHER_SIZE = 2.5  # times the usual size of a body, or so many times smaller: another unit

Ask = Callable[[str, str], str]
"""Takes a question and the flag that would answer it. Gives the answer, or raises ValueError."""


@dataclass
class _Survey:
    """What one take suggests."""

    ups: list[str | None]  # by body
    heights: dict[str, float]  # by up axis, of its last body that stands along it, in file units
    size: float  # of the last body's skeleton, in file units


def refuse(question: str, flag: str) -> str:
    raise ValueError(f"{question} Give {flag}.")


def import_bvh(
    source: str | PathLike[str],
    out: str | PathLike[str],
    options: ImportOptions | None = None,
    ask: Ask = refuse,
) -> ImportReport:
    """``source`` is a file, a folder of files, or a folder of takes with one file for each body."""
    options, takes, report = options or ImportOptions(), _find_takes(Path(source)), ImportReport()
    check_destination(Path(out), takes, options)
    surveys, anchors = {}, set[str]()
    for name, files in progress_bar(takes.items(), "survey", unit="take"):
        with suppress(ValueError, OSError):  # it is reported when the take is loaded
            surveys[name] = _survey(files, anchors)
    settled = _settle(options, list(surveys.values()), ask, report) if surveys else options
    usual_size = float(np.median([each.size for each in surveys.values()] or [1]))
    stems = {tuple(file.stem for file in files) for files in takes.values() if len(files) == 2}
    pair = stems.pop() if len(stems) == 1 else ("other", "player")

    def load(name: str) -> Take:
        files, survey = takes[name], surveys.get(name)
        if survey and options.up is None and (other := set(survey.ups) - {None, settled.up}):
            raise ValueError(
                f"{files[0]} looks {other.pop()}-up, and the other takes {settled.up}-up. Import "
                "it alone, or give --up."
            )
        if survey and not 1 / OTHER_SIZE < survey.size / usual_size < OTHER_SIZE:
            raise ValueError(
                f"{files[0]} has a skeleton {survey.size / usual_size:.3g} times the size of the "
                "other takes', so perhaps another unit. Import it alone."
            )
        return _load(files, pair, anchors, settled, report)

    report.warnings += [
        f"The root {name!r:.60} stays where it is, so its largest child is taken as the body."
        for name in sorted(anchors)
    ]
    return import_takes({name: partial(load, name) for name in takes}, Path(out), options, report)


def _find_takes(source: Path) -> dict[str, list[Path]]:
    def captures(folder: Path) -> list[Path]:
        found = (path for path in sorted(folder.iterdir()) if not path.name.startswith("."))
        return [path for path in found if path.suffix.lower() == ".bvh" and not path.is_dir()]

    if source.is_file():
        return {source.stem: [source]}
    if not source.is_dir():
        raise ValueError(f"There is no file or folder {source}. Check the path.")
    folders = [p for p in sorted(source.iterdir()) if p.is_dir() and not p.name.startswith(".")]
    found = [(path.stem, [path]) for path in captures(source)]
    found += [(folder.name, files) for folder in folders if (files := captures(folder))]
    if not found:
        raise ValueError(f"{source} has no .bvh file in it, nor in its folders. Check the path.")
    names = rigs.distinct_names(name for name, _ in found)
    return dict(zip(names, (files for _, files in found), strict=True))


def _survey(files: list[Path], anchors: set[str]) -> _Survey:
    survey = _Survey([], {}, 0.0)
    for capture in map(read_bvh, files):
        whole = capture.whole_frames
        if not len(whole):
            raise ValueError("Every frame has NaN.")
        for points in bvh_bodies.find_bodies(capture, anchors):
            placed, names = whole[:, points], [capture.joints[p].name for p in points]
            rests = bvh_bodies.rest_axis(capture, points)
            survey.ups.append(conventions.guess_up(placed, names, rests))
            if axis := conventions.long_axis(placed, names):
                survey.heights[axis] = bvh_bodies.height(capture, points, axis)
            bones = (
                whole[-1, points[1:]] - whole[-1, [capture.joints[p].parent for p in points[1:]]]
            )
            survey.size = max(float(np.linalg.norm(bones, axis=-1).sum()), 1e-9)
    return survey


def _settle(
    options: ImportOptions, surveys: list[_Survey], ask: Ask, report: ImportReport
) -> ImportOptions:
    """``options`` with an up axis and a scale."""
    up, scale, unit = options.up, options.scale, None
    votes = Counter(vote for each in surveys for vote in each.ups if vote).most_common()
    if up is None and votes and (len(votes) == 1 or votes[0][1] > votes[1][1]):
        up = votes[0][0]
    if up is None:
        up = ask("The motion does not show clearly which axis is up.", "--up y or --up z").lower()
        options = replace(options, up=up)
    heights = [each.heights[up] for each in surveys if up in each.heights]
    if scale is None and heights and (unit := conventions.guess_unit(float(np.median(heights)))):
        scale = conventions.UNITS[unit]
    if scale is None:
        seen = (
            f"is {np.median(heights):.4g} units tall" if heights else "does not stand like a person"
        )
        answer = ask(f"The body {seen}, so its unit is unclear.", "--scale METRES_PER_UNIT")
        scale = float(answer) if re.fullmatch(r"\d*\.?\d+(e-?\d+)?", answer) else np.nan
    report.inferred |= {"up": up, "scale": scale} | ({"unit": unit} if unit else {})
    return replace(options, up=up, scale=scale)


def _load(
    files: list[Path],
    pair: tuple[str, ...],
    anchors: set[str],
    options: ImportOptions,
    report: ImportReport,
) -> Take:
    captures = [read_bvh(file) for file in files]
    bodies = [(c, points) for c in captures for points in bvh_bodies.find_bodies(c, anchors)]
    if len(bodies) > 2:
        raise ValueError(
            f"{files[0].parent if files[1:] else files[0]} holds {len(bodies)} bodies, and a take "
            "has one or two. To import each file as a take, give that folder as the source."
        )
    lengths, times = [len(c.points) for c in captures], [c.frame_time for c in captures]
    if np.ptp(lengths) > 1 or (options.fps is None and np.ptp(times) > 0.01 * max(times)):
        raise ValueError(
            f"{files[0]} and {files[1].name} differ under Frames or Frame Time: {lengths} frames "
            f"of {times} s. Export both over the same span, at one rate."
        )
    if options.fps is None and not 1 / FPS_RANGE[1] <= times[0] <= 1 / FPS_RANGE[0]:
        raise ValueError(f"{files[0]}: Frame Time {times[0]:g} is no usable rate. Give --fps.")
    frames = slice(max(bvh_bodies.rest_pose_frames(c.points) for c in captures), min(lengths))
    rotation = conventions.to_y_up(options.up or "y") * (options.scale or 1)
    tracks = []
    for name, (capture, points) in zip(pair if bodies[1:] else ["body"], bodies, strict=True):
        kept = [point for point in points if not capture.joints[point].is_end]
        try:
            rigs.check_joint_count(len(kept))
        except ValueError as error:
            raise ValueError(f"{files[0]}: {error}.") from None
        parents = (-1, *(kept.index(capture.joints[point].parent) for point in kept[1:]))
        names = rigs.distinct_names(capture.joints[point].name for point in kept)
        placed = capture.points[frames] @ rotation.T
        height = bvh_bodies.height(capture, points, options.up or "y") * (options.scale or 1)
        tracks.append(Track(name, placed[:, kept], parents, names, height=height))
    report.cut["rest pose"] += frames.start
    report.warnings += [warning for capture in captures for warning in capture.warnings]
    return Take(tracks, options.fps or _rate(times[0]))


def _rate(frame_time: float) -> float:
    """Headers round the frame time, as in 0.0083 for 120 frames a second."""
    whole = round(1 / frame_time)
    digits = len(f"{frame_time:.12f}".rstrip("0")) - 2
    is_rounded = abs(1 / whole - frame_time) < 10.0**-digits and digits > 2
    return whole if is_rounded else 1 / frame_time
