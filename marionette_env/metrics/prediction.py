"""How well the model foresees recorded motion, against simple predictors."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.data import Recording
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.metrics.replay import (
    Segments,
    after_history,
    draw_moments,
    joint_mean,
    point_errors,
    replay,
    some_of,
)
from marionette_env.rules import AutopilotRule
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

AHEAD = (5, 10, 20)  # frames
SAMPLES = 16
MOMENT_STRIDE = 5
RIDGE_PENALTIES = (1e-6, 1e-5, 1e-4, 3e-4, 1e-3, 3e-3, 1e-2, 1e-1)  # per sample, in square metres
MAX_FITTED_EPISODES = 512


def measure_prediction(
    settings: Settings,
    recording: Recording,
    fitted_on: Recording | None,
    count: int,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Root-aligned joint errors in metres by predictor, one for each of ``AHEAD``.

    The mean pose and the ridge regression are fitted to ``fitted_on``. The regression is scored in
    its best variant, which can only flatter it.
    """
    moments, world = draw_moments(recording, max(AHEAD), count, rng, MOMENT_STRIDE), recording.world
    segments = Segments(recording, moments, max(AHEAD))
    unguided = replace(settings, rules=(AutopilotRule(), *settings.rules))
    engine, autopilot = SkeletonEngine(settings), SkeletonEngine(unguided)
    before, now, *truths = (segments.at(at, world.device).pose for at in (-1, 0, *AHEAD))
    copies = segments.repeated(SAMPLES, rng)
    sampled = _at_horizons(_free_frames(autopilot, after_history(autopilot, copies)))
    given = _at_horizons(state for state, _ in replay(engine, copies))
    guesses = {
        "mean_of_samples": list(sampled.mean(1)),
        "one_sample": list(sampled[:, 0]),
        "recorded_tokens": list(given.mean(1)),
        "hold": [now] * len(AHEAD),
        "constant_velocity": [now + at * (now - before) for at in AHEAD],
    }

    def error(guess: Tensor, truth: Tensor) -> float:
        return float(joint_mean(world, point_errors(world, guess, truth)).mean())

    errors = {name: list(map(error, each, truths)) for name, each in guesses.items()}
    if fitted_on is not None:
        poses = [
            fitted_on[at].frames.pose
            for at in some_of([*range(len(fitted_on))], MAX_FITTED_EPISODES, rng)
        ]
        mean = torch.cat(poses).mean(0).expand_as(now)
        errors["mean_pose"] = [error(mean, truth) for truth in truths]
        errors["ridge"] = [
            min(error(guess, truth) for guess in _ridge_guesses(poses, before, now, at, world))
            for at, truth in zip(AHEAD, truths, strict=True)
        ]
    return {
        "moments": len(moments),
        "samples": SAMPLES,
        "frames_ahead": AHEAD,
        "joint_error_m": errors,
    }


def _free_frames(engine: SkeletonEngine, state: WorldState) -> Iterator[WorldState]:
    """Unlike a rollout, it goes on out of bounds, so that a divergence shows in the error."""
    state = engine.chain.start(state)
    for _ in range(max(AHEAD)):
        state = engine.next_frame(state, torch.zeros_like(state.frame))
        yield state


def _at_horizons(frames: Iterable[WorldState]) -> Tensor:
    """Poses ``(AHEAD, SAMPLES, moments, points, 3)`` on the CPU."""
    poses = [state.pose.cpu() for ahead, state in enumerate(frames, 1) if ahead in AHEAD]
    return torch.stack(poses).unflatten(1, (SAMPLES, -1))


def _ridge_guesses(
    poses: list[Tensor], before: Tensor, now: Tensor, ahead: int, world: World
) -> Iterator[Tensor]:
    """From a body's last two frames, at each penalty: fitted by body, and pooled by rig."""
    groups = [world.skeleton.groups[body.name] for body in world.bodies]
    joints = [slice(group.start + 1, group.stop) for group in groups]

    def inputs(earlier: Tensor, later: Tensor, at: slice) -> Tensor:
        return torch.cat(
            [earlier[:, at].flatten(1), later[:, at].flatten(1), later.new_ones(len(later), 1)], 1
        ).double()

    moments = []
    for at in joints:
        size = 3 * (at.stop - at.start)
        gram = torch.zeros(2 * size + 1, 3 * size + 1, dtype=torch.float64)
        for pose in (each for each in poses if len(each) > ahead + 1):
            x = inputs(pose[: -ahead - 1], pose[1:-ahead], at)
            gram += x.T @ torch.cat([x, pose[ahead + 1 :, at].flatten(1)], 1)
        moments.append(gram)
    variants = [moments]
    if len(joints) == 2 and world.bodies[0].parents == world.bodies[1].parents:
        variants.append([moments[0] + moments[1]] * 2)
    for variant in variants:
        for penalty in RIDGE_PENALTIES:
            guess = now.clone()
            for at, gram in zip(joints, variant, strict=True):
                square, cross = gram.split([len(gram), gram.shape[1] - len(gram)], 1)
                shrink = torch.full_like(square[0], penalty * max(float(square[-1, -1]), 1))
                shrink[-1] = 1e-9  # the intercept goes free
                weights = torch.linalg.solve(square + shrink.diag(), cross)
                guess[:, at] = (inputs(before, now, at) @ weights).float().unflatten(1, (-1, 3))
            yield guess
