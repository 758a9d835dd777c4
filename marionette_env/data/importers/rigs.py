"""Reads a skeleton's structure: its tree, and which way it faces."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import combinations

import numpy as np

from marionette_env.state.bodies import MAX_JOINTS

SIDES = [
    (r"Left", "Right"),
    (r"left", "right"),
    (r"LEFT", "RIGHT"),
    (r"(?<![A-Za-z])L(?![a-z])", "R"),
    (r"(?<![A-Za-z])l(?![a-z])", "r"),
    (r"^l", "r"),
]
THIGH = re.compile(r"thigh|up(per)?_?leg|femur", re.IGNORECASE)
JOINERS = "\u200c\u200d"  # invisible, but part of the spelling in Persian and Indic scripts
LEAST_WIDTH = 0.02  # metres between a pair that shows the heading
NEAR_ROOT = 24  # joints among which such a pair is sought, where names do not help
CLEAR_TRAVEL = 0.1  # metres a second


def tree_from_edges(
    edges: Iterable[Sequence[int]], count: int, root: int = 0
) -> tuple[list[int], tuple[int, ...]]:
    """An order of the joints that puts parents first, and the parents in that order.

    A piece that no edge joins to the root hangs from it, and an edge that closes a loop is dropped.
    """
    check_joint_count(count)
    neighbours = defaultdict(list)
    for a, b in edges:
        if not (0 <= a < count and 0 <= b < count):
            raise ValueError(f"the edge {a}-{b} names a joint outside 0 to {count - 1}")
        neighbours[a].append(b)
        neighbours[b].append(a)
    order: list[int] = []
    parent, waiting = {root: -1}, {root}
    while len(order) < count:
        if not waiting:
            waiting = {loose := min(set(range(count)) - parent.keys())}
            parent[loose] = root
        waiting.remove(joint := min(waiting))  # so that a good order stays as it is
        order.append(joint)
        fresh = set(neighbours[joint]) - parent.keys()
        parent |= dict.fromkeys(fresh, joint)
        waiting |= fresh
    place = {joint: index for index, joint in enumerate(order)} | {-1: -1}
    return order, tuple(place[parent[joint]] for joint in order)


def check_joint_count(count: int) -> None:
    if not 2 <= count <= MAX_JOINTS:
        raise ValueError(f"a body needs 2 to {MAX_JOINTS:,} joints, and this has {count:,}")


def bare_name(joint: str) -> str:
    """Without the prefix that exporters add, as in mixamorig:Hips."""
    return joint.rpartition(":")[2]


def composed(name: str) -> str:
    """As it is typed. macOS names files with their accents apart from the letters."""
    return unicodedata.normalize("NFC", name)


def plain_name(name: str) -> str:
    """For rules, flags and files: "_" replaces ASCII punctuation, spaces and what is invisible."""
    visible = "".join(c if c.isprintable() or c in JOINERS else "_" for c in composed(name))
    return re.sub(r"[^\w\x80-\U0010ffff]", "_", visible)


def distinct_names(names: Iterable[str]) -> tuple[str, ...]:
    found: dict[str, None] = {}
    for name in names:
        while name in found:
            name += "_"
        found[name] = None
    return tuple(found)


def mirrored_pairs(names: Sequence[str]) -> list[tuple[int, int]]:
    """(left, right) for joints whose names differ only in their side."""
    places = {bare_name(name): joint for joint, name in enumerate(names)}
    return sorted({
        (joint, places[other])
        for name, joint in places.items()
        for left, right in SIDES
        if (other := re.sub(left, right, name, count=1)) != name and other in places
    })  # fmt: skip


@dataclass(frozen=True)
class Compass:
    """A body's heading is square to the line between two of its joints, plus ``offset``."""

    left: int
    right: int
    offset: float = 0.0

    def headings(self, joints: np.ndarray) -> np.ndarray:
        """``(frames,)`` from ``(frames, joints, 3)``."""
        across = joints[:, self.left] - joints[:, self.right]
        return np.arctan2(-across[:, 2], across[:, 0]) + self.offset


def find_compass(
    names: Sequence[str], parents: Sequence[int], joints: np.ndarray, velocity: np.ndarray
) -> Compass:
    """From some frames' ``joints``, and the root's ``velocity`` ``(frames, 3)`` in them.

    The thighs, if they are named. Else the steadiest pair near the root, turned to face the travel.
    """

    def widths(pair: tuple[int, int]) -> np.ndarray:
        return np.linalg.norm((joints[:, pair[0]] - joints[:, pair[1]])[:, ::2], axis=-1)

    depth = [0]
    for parent in parents[1:]:
        depth.append(depth[parent] + 1)
    bare = [bare_name(name) for name in names]
    if named := [pair for pair in mirrored_pairs(names) if np.median(widths(pair)) > LEAST_WIDTH]:
        return Compass(
            *min(named, key=lambda pair: (not THIGH.search(bare[pair[0]]), depth[pair[0]]))
        )

    near = sorted(range(len(names)), key=depth.__getitem__)[:NEAR_ROOT]
    pair = max(
        combinations(near, 2), key=lambda p: (w := widths(p)).min() / (w.std() + LEAST_WIDTH)
    )
    turned = np.exp(-1j * Compass(*pair).headings(joints))
    travel = np.mean((velocity[:, 2] + 1j * velocity[:, 0]) * turned)
    return Compass(*pair, float(np.angle(travel)) if abs(travel) > CLEAR_TRAVEL else 0.0)
