"""Do the tokens steer the model? Joint error under the right and the wrong ones, and by horizon."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.data import Recording
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.metrics.accuracy import PoseLookup
from marionette_env.metrics.replay import Segments, draw_moments, replay
from marionette_env.worlds.world import World

SEGMENT_FRAMES = 100
LONGEST_HORIZON = 200


def measure_controllability(
    engine: SkeletonEngine, recording: Recording, count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Root-aligned joint error with the recorded tokens, and with those of another segment."""
    moments = draw_moments(recording, SEGMENT_FRAMES, count, rng)
    segments, world = Segments(recording, moments, SEGMENT_FRAMES), engine.world
    matched, mismatched = (
        torch.stack([_misses(a.pose, b.pose) for a, b in replay(engine, segments, wrong)])
        for wrong in (False, True)
    )
    joints = {body.name: _joints(world, body.name) for body in world.bodies}
    joints["both"] = [joint for each in joints.values() for joint in each]
    figures: dict[str, Any] = {"segments": len(moments)}
    for name, chosen in joints.items():
        right, wrong = (float(errors[:, chosen].mean()) for errors in (matched, mismatched))
        figures[name] = {"matched_m": right, "mismatched_m": wrong, "ratio": wrong / right}
    return figures


def measure_horizon(
    engine: SkeletonEngine, recording: Recording, count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """By body, with the recorded tokens: mean errors in metres, one for each frame ahead."""
    moments = draw_moments(recording, LONGEST_HORIZON, count, rng)
    segments, world = Segments(recording, moments, LONGEST_HORIZON), engine.world
    lookup, frozen = PoseLookup(recording), segments.at(0, world.device).pose
    joints: dict[str, list[Tensor]] = {"model": [], "lookup": [], "frozen": []}
    roots = []
    for predicted, truth in replay(engine, segments):
        for errors, pose in zip(
            joints.values(), (predicted.pose, lookup.pose(truth), frozen), strict=True
        ):
            errors.append(_misses(pose, truth.pose))
        roots.append(_misses(predicted.roots, truth.roots))
    return {"segments": len(moments)} | {
        body.name: {"root_error_m": torch.stack(roots)[:, index].tolist()}
        | {
            f"{name}_joint_error_m": torch.stack(errors)[:, _joints(world, body.name)]
            .mean(1)
            .tolist()
            for name, errors in joints.items()
        }
        for index, body in enumerate(world.bodies)
    }


def _misses(points: Tensor, truth: Tensor) -> Tensor:
    """Each point's distance from the truth, averaged over the rows."""
    return (points - truth).norm(dim=-1).mean(0)


def _joints(world: World, body: str) -> list[int]:
    group = world.skeleton.groups[body]
    return list(range(group.start + 1, group.stop))
