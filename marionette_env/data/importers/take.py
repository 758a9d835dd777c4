"""What every importer reads its files into, and what an import is told and tells."""

from collections import Counter
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from marionette_env.checks import one_of, real_number, whole_number
from marionette_env.data.importers.rigs import composed
from marionette_env.state.bodies import MAX_MOVES

UP_AXES = ("y", "z", "x", "-y", "-z", "-x")
FPS_RANGE = (1, 2000)


@dataclass(frozen=True)
class ImportOptions:
    """None leaves a thing to be read from the files, or inferred."""

    fps: float | None = None  # of the source
    scale: float | None = None  # metres per unit
    up: str | None = None  # the up axis, such as "y" or "-z"
    player: str | None = None  # the body that the agent controls; else the last
    hold_out: tuple[str, ...] = ()  # takes, by name
    tokens: int = 64  # clusters for each body that has no labels
    max_speed: float = 40.0  # metres a second: a root that moves faster has teleported
    image_size: int = 64  # of the kept pictures; 0 keeps none
    seed: int = 0  # of the clustering

    def __post_init__(self) -> None:
        if self.fps is not None:
            real_number("fps", self.fps, *FPS_RANGE)
        if self.scale is not None:
            real_number("scale", self.scale, 1e-9, 1e6)
        if self.up is not None:
            one_of("up axis", self.up, UP_AXES)
        whole_number("tokens", self.tokens, 1, MAX_MOVES)
        real_number("max_speed", self.max_speed, 0.1, 1e9)
        whole_number("image_size", self.image_size, 0, 128)
        object.__setattr__(self, "hold_out", tuple(composed(str(name)) for name in self.hold_out))
        object.__setattr__(self, "player", self.player and composed(str(self.player)))


@dataclass
class Track:
    """One body in one take. Arrays have a row for each frame, and NaN where it is missing.

    ``columns`` may hold ``headings``, ``tokens`` (labels as text), ``health``, ``stamina``,
    ``weapon`` ``(frames, points, 3)``, and ``ground``: the height of unmapped ground under it.
    """

    name: str
    joints: np.ndarray  # (frames, joints, 3), world, metres, Y up
    parents: tuple[int, ...]  # -1 for joint 0, then an earlier joint for each
    joint_names: tuple[str, ...]
    columns: dict[str, np.ndarray] = field(default_factory=dict)
    full: dict[str, float] = field(default_factory=dict)  # health and stamina, where they are known
    numbered: tuple[str, ...] | None = (
        None  # the labels of tokens 0, 1, ...; () if they had no names
    )
    height: float | None = None  # metres, where the source shows more of it than the joints do


@dataclass
class Lens:
    """The recorded camera, frame by frame. It looks along its -Z, with +Y up."""

    position: np.ndarray  # (frames, 3)
    rotation: np.ndarray  # (frames, 4): camera to world, as x, y, z, w
    intrinsics: np.ndarray  # (frames, 4): fx, fy, cx, cy, as shares of the width and height


@dataclass
class Take:
    tracks: list[Track]
    fps: float
    pictures: Iterable[np.ndarray] | None = None  # uint8 (height, width, 3), one for each frame
    lens: Lens | None = None  # without one, pictures are taken to be the follow camera's
    heights: np.ndarray | None = None  # (z, x), with sample (0, 0) at the origin
    cell_size: float = 1.0


Loader = Callable[[], Take]
"""Reads one take. A ValueError or OSError names the file, and leaves that take out."""


@dataclass
class ImportReport:
    """What an import wrote, inferred and left out."""

    takes: int = 0
    episodes: int = 0
    frames: int = 0  # at 20 a second
    held_out_frames: int = 0
    task: str = ""
    inferred: dict[str, Any] = field(default_factory=dict)
    bodies: list[dict[str, Any]] = field(default_factory=list)
    cut: Counter[str] = field(default_factory=Counter)  # source frames by cause, and teleports
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)  # each left a take out
