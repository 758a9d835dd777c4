"""Reads one BVH file into world positions, in the file's own unit and axes.

The parser is ours because the maintained one, pybvh, refuses position channels below the root and
a frame count that is off by one, and both are ordinary.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from functools import cached_property, partial
from pathlib import Path
from typing import TextIO

import numpy as np
from scipy.spatial.transform import Rotation

from marionette_env import storage
from marionette_env.state.bodies import MAX_JOINTS
from marionette_env.wording import counted

MAX_BVH_BYTES = 2**31
MAX_LINE_BYTES = 2**20
NEAR = 0.25  # of an offset's length
CHANNELS = [f"{axis}{kind}" for kind in ("position", "rotation") for axis in "xyz"]

Lines = Iterator[tuple[int, str]]


@dataclass
class Joint:
    name: str
    parent: int
    is_end: bool  # an End Site: a point with no channels, which is not imported
    offset: np.ndarray | None = None
    channels: dict[str, int] = field(default_factory=dict)  # name -> column, in the file's order


@dataclass
class Capture:
    joints: list[Joint]
    points: np.ndarray  # (frames, joints and end sites, 3)
    frame_time: float  # seconds
    warnings: list[str]

    @cached_property
    def whole_frames(self) -> np.ndarray:
        """``points`` without the frames that have NaN."""
        return self.points[np.isfinite(self.points).all((1, 2))]


class _Fault(Exception):
    """Its arguments are a line number and what is wrong there."""


def read_bvh(path: Path) -> Capture:
    with storage.open_text(path, MAX_BVH_BYTES) as file:
        lines = _lines(file)
        try:
            joints, number = _hierarchy(lines)
            width = sum(len(joint.channels) for joint in joints)
            values, frame_time, warnings = _motion(lines, width, number)
        except _Fault as fault:
            raise ValueError(
                f"{path}, line {fault.args[0]}: {fault.args[1]}. Correct it, or export it again."
            ) from None
    return Capture(joints, _place(joints, values), frame_time, [f"{path}: {w}" for w in warnings])


def _lines(file: TextIO) -> Lines:
    """Those that hold anything, by number."""
    for number, line in enumerate(iter(partial(file.readline, MAX_LINE_BYTES), ""), 1):
        if len(line) == MAX_LINE_BYTES:
            cause = (
                "is all zeros, as an unfinished download is"
                if not line.strip("\0")
                else "is over 1 MiB long"
            )
            raise _Fault(number, f"the line {cause}")
        if stripped := line.strip(" \t\r\n\0\x1a"):
            yield number, stripped


def _hierarchy(lines: Lines) -> tuple[list[Joint], int]:
    """The joints, and the number of the line that says MOTION."""
    joints: list[Joint] = []
    opened: list[int] = []
    number = width = 0
    for number, line in lines:
        for statement in filter(None, map(str.strip, re.split(r"([{}])", line))):
            word, *rest = statement.split()
            word, parent = word.upper(), opened[-1] if opened else -1
            if word == "MOTION" and joints and not opened:
                return joints, number
            if word == "HIERARCHY" and not joints:
                continue
            if word in ("JOINT", "END") if opened else word == "ROOT":
                if len(joints) >= 4 * MAX_JOINTS:
                    raise _Fault(number, f"a body may have at most {MAX_JOINTS:,} joints")
                name = f"{joints[parent].name} end" if word == "END" else " ".join(rest)
                joints.append(Joint(name or f"joint_{len(joints)}", parent, word == "END"))
            elif word == "{" and joints and len(joints) - 1 not in opened:
                opened.append(len(joints) - 1)
            elif word == "}" and opened:
                if joints[opened.pop()].offset is None:
                    raise _Fault(number, f"{joints[parent].name!r:.60} has no OFFSET")
            elif word == "OFFSET" and opened and joints[parent].offset is None:
                joints[parent].offset = _numbers(rest, 3, number)
            elif word == "CHANNELS" and opened and not joints[parent].channels:
                names = [name.lower() for name in rest[1:]]
                if rest[:1] != [str(len(set(names) & set(CHANNELS)))] or len(set(names)) != int(
                    rest[0]
                ):
                    raise _Fault(number, "expected a count, then so many channels like Xrotation")
                joints[parent].channels = {name: width + at for at, name in enumerate(names)}
                width += len(names)
            else:
                raise _Fault(number, f"{statement!r:.60} does not belong here in a BVH hierarchy")
    raise _Fault(max(number, 1), "the file ends before its MOTION section")


def _motion(lines: Lines, width: int, number: int) -> tuple[np.ndarray, float, list[str]]:
    header = []
    for title, pattern in (
        ("Frames: N", r"frames\s*:(.*)"),
        ("Frame Time: T", r"frame\s*time\s*:(.*)"),
    ):
        number, line = next(lines, (number, ""))
        if not (match := re.fullmatch(pattern, line, re.IGNORECASE)):
            raise _Fault(number, f"expected '{title}', got {line!r:.60}")
        header.append(float(_numbers(match[1].split(), 1, number)[0]))
    rows = []
    for number, line in lines:
        rows.append(_numbers(line.split(), width, number, finite=False))
    count = f"it has {counted(len(rows), 'frame')}, and its header says {header[0]:,.0f}"
    if not rows or abs(len(rows) - header[0]) > 1:
        raise _Fault(number, count + (", so it is cut short" if len(rows) < header[0] else ""))
    return np.stack(rows), header[1], [f"{count}."] if len(rows) != header[0] else []


def _numbers(words: list[str], count: int, number: int, finite: bool = True) -> np.ndarray:
    if len(words) != count:
        raise _Fault(number, f"expected {counted(count, 'number')}, got {len(words)}")
    try:
        values = np.array(words, float)
    except ValueError as error:
        raise _Fault(number, f"{error!s:.80}") from None
    if finite and not np.isfinite(values).all():
        raise _Fault(number, "expected finite numbers")
    return values


def _place(joints: list[Joint], values: np.ndarray) -> np.ndarray:
    """Forward kinematics. A frame with any NaN is all NaN."""
    missing = ~np.isfinite(values).all(1)
    values = np.where(missing[:, None], 0, values)
    points, turns = np.empty((len(values), len(joints), 3)), {-1: np.eye(3)}
    changing = _with_changes(joints, values[~missing])
    for index, joint in enumerate(joints):
        axes, given = _position_channels(joint, values)
        local = np.tile(np.asarray(joint.offset), (len(values), 1))
        local[:, axes] = given + local[:, axes] * (index in changing)
        if axes and not missing.all():  # the file's own may be zero, or left over from elsewhere
            joint.offset = np.median(local[~missing], 0)
        points[:, index] = (turns[joint.parent] @ local[..., None])[..., 0]
        if joint.parent >= 0:
            points[:, index] += points[:, joint.parent]
        angles = {name[0].upper(): at for name, at in joint.channels.items() if "rot" in name}
        turns[index] = turns[joint.parent]
        if angles:
            own = Rotation.from_euler(
                "".join(angles), values[:, list(angles.values())], degrees=True
            )
            turns[index] = turns[index] @ own.as_matrix()
    points[missing] = np.nan
    return points


def _position_channels(joint: Joint, values: np.ndarray) -> tuple[list[int], np.ndarray]:
    """The axes that have them, and their values ``(frames, axes)``."""
    moved = {"xyz".index(name[0]): at for name, at in joint.channels.items() if "pos" in name}
    return list(moved), values[:, list(moved.values())]


def _with_changes(joints: list[Joint], values: np.ndarray) -> set[int]:
    """The joints whose position channels are changes to the offset. Others replace it.

    Changes stay near zero, beside the offset and also beside the rig's bones, since an offset may
    be a place far away that was left over.
    """
    lengths = np.linalg.norm([np.asarray(joint.offset) for joint in joints], axis=1)
    bones = np.sort(np.append(lengths[[joint.parent >= 0 for joint in joints]], [0, 0]))
    changing, at_offset = set(), set()
    for index, joint in enumerate(joints):
        axes, given = _position_channels(joint, values)
        if not len(given) or not (length := np.linalg.norm(rest := np.asarray(joint.offset)[axes])):
            continue
        longest_other = bones[-2] if lengths[index] == bones[-1] else bones[-1]
        near = NEAR * min(length, 2 * longest_other or length)
        # A root may start at its offset, and then walk across the origin.
        if (np.linalg.norm(given - rest, axis=1) < near).any():
            at_offset.add(index)
        elif np.linalg.norm(np.median(given, 0)) < near:
            changing.add(index)
    roots = {index for index, joint in enumerate(joints) if joint.parent < 0}
    # Below the root, a file keeps to one convention, unless a channel holds nothing at all.
    if len(at_offset - roots) > len(changing - roots):
        moving = {i for i in changing if _position_channels(joints[i], values)[1].any()}
        return changing - (moving - roots)
    return changing
