"""What a BVH file does not say: which points make a body, how tall it is, and where it starts."""

import numpy as np

from marionette_env.data.importers import conventions
from marionette_env.data.importers.bvh_file import Capture

ROAMING = (0.02, 0.1)  # of the body's size, from an anchor with one child and from one with several
APART = 0.8  # of the body's size: a still root that far from it is not on the ground below it
UPRIGHT = (0.75, 0.87)  # a standing height, least and usual, over the bones from head to foot
REST_POSE_JUMP = 4.0  # times the usual change between frames
LEAST_REST_POSE_JUMP = 0.01  # of the body's size
MAX_BLEND = 8  # frames


def find_bodies(capture: Capture, anchors: set[str]) -> list[list[int]]:
    """The points of each ROOT. A still root that only anchors a roaming or distant child is left
    out, with its other children. Its name joins ``anchors``, so that every take loses it."""
    joints, whole = capture.joints, capture.whole_frames
    below = [[index] for index in range(len(joints))]
    for index in reversed(range(len(joints))):
        if (parent := joints[index].parent) >= 0:
            below[parent][1:1] = below[index]
    bodies = []
    for root in (index for index, joint in enumerate(joints) if joint.parent < 0):
        while len(whole) and len(below[root]) > 2:
            children = [index for index in below[root] if joints[index].parent == root]
            child = max(children, key=lambda index: len(below[index]))
            reach = np.linalg.norm(whole[:, child] - whole[:, root], axis=-1)
            size = np.ptp(whole[0, below[child]], axis=0).max()
            is_still = np.ptp(whole[:, root], axis=0).max() < 1e-6
            roams = np.ptp(reach) > ROAMING[len(children) > 1] * size
            is_placed = any("pos" in name for name in joints[child].channels)
            if is_still and (roams or (is_placed and reach.min() > APART * size)):
                anchors.add(joints[root].name)
            if joints[root].name not in anchors:
                break
            root = child
        bodies.append(below[root])
    return bodies


def height(capture: Capture, points: list[int], up: str) -> float:
    """Standing, in file units. If it stoops, by its rest pose or its bones."""
    posed = conventions.standing_height(capture.points[:, points] @ conventions.to_y_up(up).T)
    if rest_axis(capture, points) == up:
        at_rest = _rest_pose(capture, points) @ conventions.to_y_up(up).T
        posed = max(posed, conventions.standing_height(at_rest))
    heads, feet = conventions.heads_and_feet([capture.joints[point].name for point in points])
    if not (heads and feet):
        return posed
    frame = capture.whole_frames[-1:]
    bones = {
        point: np.linalg.norm(frame[:, point] - frame[:, capture.joints[point].parent])
        for point in points[1:]
    }

    ways = {points[0]: set[int]()}  # the bones from the root to each point
    for point in bones:
        ways[point] = ways[capture.joints[point].parent] | {point}

    def length_of(way: set[int]) -> float:
        return float(sum(bones[point] for point in way))

    head, foot = (max((ways[points[end]] for end in ends), key=length_of) for ends in (heads, feet))
    length = length_of(head ^ foot)
    return posed if posed >= UPRIGHT[0] * length else UPRIGHT[1] * length


def rest_axis(capture: Capture, points: list[int]) -> str | None:
    """The one along which the body lies with no joint turned, if that is clear."""
    names = [capture.joints[point].name for point in points]
    return conventions.long_axis(_rest_pose(capture, points), names)


def _rest_pose(capture: Capture, points: list[int]) -> np.ndarray:
    """``(1, points, 3)``."""
    rest = {points[0]: np.zeros(3)}
    for point in points[1:]:
        joint = capture.joints[point]
        rest[point] = rest[joint.parent] + np.asarray(joint.offset)
    return np.array([list(rest.values())])


def rest_pose_frames(points: np.ndarray) -> int:
    """How many first frames are an inserted pose, or a smoothing filter's blend out of it."""
    if len(points) < 4:
        return 0
    least = LEAST_REST_POSE_JUMP * np.ptp(points[1], axis=0).max()
    # In a fast clip the jump hides among the changes, but not among the changes of those.
    for order, most in ((1, MAX_BLEND), (2, 1)):
        changes = np.linalg.norm(np.diff(points[: 3 * MAX_BLEND], order, 0), axis=-1).mean(1)
        jumps = changes > max(REST_POSE_JUMP * np.median(changes[1:]), least)
        if jumps[0] and changes[0] > 2 * changes[1]:
            return min(int(jumps.argmin()), most)
    return 0
