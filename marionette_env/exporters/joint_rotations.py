"""Finds the joint rotations that bring a rest pose to recorded positions."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

TOLERANCE = 1e-3  # metres: a joint that rotations leave farther off than this must slide
TWIST_PRIOR = 1e-7  # square metres: positions do not show a twist, so it follows the parent


@dataclass
class Animation:
    """Everything is relative to the joint's parent, in metres. The root's is in the world."""

    offsets: np.ndarray  # (joints, 3), at rest
    rotations: np.ndarray  # (frames, joints, 3, 3)
    positions: dict[int, np.ndarray]  # (frames, 3) for the root, and for each joint that slides
    error: float  # the greatest distance from a recorded position


def solve_rotations(
    points: np.ndarray,
    headings: np.ndarray,
    rest: np.ndarray,
    parents: Sequence[int],
    may_slide: bool,
) -> Animation:
    """``points`` ``(frames, joints, 3)`` are in the world, and ``rest`` ``(joints, 3)`` faces +Z.

    A bone keeps its median length, and aims from where its parent ended up, so errors do not add.
    """
    above = np.maximum(parents, 0)
    lengths = np.median(np.linalg.norm(points - points[:, above], axis=-1), 0)[:, None]
    offsets = rest - rest[above]
    norms = np.linalg.norm(offsets, axis=-1, keepdims=True)
    offsets = lengths * np.where(norms > 1e-9, offsets / norms.clip(1e-9), (0, 1, 0))

    cos, sin, zero = np.cos(headings), np.sin(headings), np.zeros_like(headings)
    facing = np.stack([cos, zero, sin, zero, zero + 1, zero, -sin, zero, cos], 1).reshape(-1, 3, 3)
    placed, in_world = points.copy(), np.empty((*points.shape, 3))
    rotations, positions = np.empty_like(in_world), {}
    for joint, parent in enumerate(parents):
        children = [child for child, own in enumerate(parents) if own == joint]
        inherited = in_world[:, parent] if joint else facing
        aims = points[:, children] - placed[:, joint, None]
        turn = _nearest_rotation(aims.swapaxes(1, 2) @ offsets[children] + TWIST_PRIOR * inherited)
        in_world[:, joint] = turn
        rotations[:, joint] = inherited.swapaxes(1, 2) @ turn if joint else turn
        reached = offsets[children] @ turn.swapaxes(1, 2)
        if joint == 0 and not may_slide:  # a root on the ground is no fixed way from the hips
            placed[:, 0] += (aims - reached).mean(1)
        for number, child in enumerate(children):
            miss = np.linalg.norm(aims[:, number] - reached[:, number], axis=-1).max()
            if may_slide and miss > TOLERANCE:
                positions[child] = (aims[:, number, None] @ turn)[:, 0]
            else:
                placed[:, child] = placed[:, joint] + reached[:, number]
    error = float(np.linalg.norm(placed - points, axis=-1)[:, 1:].max())
    return Animation(offsets, rotations, positions | {0: placed[:, 0]}, error)


def _nearest_rotation(matrices: np.ndarray) -> np.ndarray:
    left, _, right = np.linalg.svd(matrices)
    left[..., -1] *= np.sign(np.linalg.det(left @ right))[:, None]
    return left @ right
