"""How closely the model follows held-out recordings when it is given their tokens."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.data import Recording
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.metrics.replay import (
    HISTORY,
    Segments,
    after_history,
    draw_segments,
    joint_mean,
    point_errors,
    replay,
    replay_errors,
    some_of,
)
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

HORIZON, LONGEST_HORIZON = 100, 200  # frames
VITALS_FRAMES = 40
LOOKUP_PHASES = 128


class PoseLookup:
    """The baseline: the mean pose for each token and phase.

    It is filled from the very recording that it is scored on, which can only flatter it.
    """

    def __init__(self, recording: Recording) -> None:
        self.world = world = recording.world
        keys = len(world.moves.duration) * LOOKUP_PHASES
        sums, counts = torch.zeros(keys, world.skeleton.point_count, 3), torch.zeros(keys)
        for episode in recording:
            for key in self._keys(episode.frames).T:
                sums.index_add_(0, key, episode.frames.pose)
                counts.index_add_(0, key, torch.ones(len(key)))
        self.means = sums / counts.clamp_min(1)[:, None, None]

    def pose(self, state: WorldState) -> Tensor:
        keys, slices = self._keys(state).T, self.world.skeleton.point_slices
        poses = [self.means[key, points] for key, points in zip(keys, slices, strict=True)]
        return torch.cat(poses, 1).to(state.device)

    def _keys(self, state: WorldState) -> Tensor:
        phase = state.ledger.phase.cpu().clamp_max(LOOKUP_PHASES - 1)
        return self.world.moves.entry(state.ledger.move.cpu()) * LOOKUP_PHASES + phase


def measure_tracking(
    engine: SkeletonEngine, recording: Recording, count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """By body: mean root-aligned joint error over 100 frames, and mean root errors after 1 s."""
    segments, world = draw_segments(recording, HORIZON, count, rng), engine.world
    errors, second = replay_errors(engine, segments), FRAMES_PER_SECOND - 1
    lookup = _baseline_errors(world, segments, PoseLookup(recording).pose)
    return {"segments": len(segments)} | {
        body.name: {
            "joint_error_m": float(joint_mean(world, errors.points, body.name).mean()),
            "lookup_joint_error_m": float(joint_mean(world, lookup, body.name).mean()),
            "root_error_1s_m": float(errors.roots[second, :, index].mean()),
            "heading_error_1s_deg": float(errors.headings[second, :, index].mean().rad2deg()),
        }
        for index, body in enumerate(world.bodies)
    }


def measure_controllability(
    engine: SkeletonEngine, recording: Recording, count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Root-aligned joint error with the recorded tokens, and with those of another segment."""
    segments, world = draw_segments(recording, HORIZON, count, rng), engine.world
    errors = [replay_errors(engine, segments, mismatched).points for mismatched in (False, True)]
    figures: dict[str, Any] = {"segments": len(segments)}
    for body in (*(body.name for body in world.bodies), None):
        right, wrong = (float(joint_mean(world, each, body).mean()) for each in errors)
        figures[body or "both"] = {
            "matched_m": right,
            "mismatched_m": wrong,
            "ratio": wrong / right,
        }
    return figures


def measure_horizon(
    engine: SkeletonEngine, recording: Recording, count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """By body: mean errors in metres, one for each frame ahead, beside those of two baselines."""
    segments, world = draw_segments(recording, LONGEST_HORIZON, count, rng), engine.world
    errors, frozen = replay_errors(engine, segments), segments.at(0, world.device).pose
    curves = {
        "model_joint_error_m": errors.points,
        "lookup_joint_error_m": _baseline_errors(world, segments, PoseLookup(recording).pose),
        "frozen_joint_error_m": _baseline_errors(world, segments, lambda _: frozen),
    }
    return {"segments": len(segments)} | {
        body.name: {"root_error_m": errors.roots[..., index].mean(1).tolist()}
        | {key: joint_mean(world, each, body.name).mean(1).tolist() for key, each in curves.items()}
        for index, body in enumerate(world.bodies)
    }


def _baseline_errors(
    world: World, segments: Segments, guess: Callable[[WorldState], Tensor]
) -> Tensor:
    """As ``Errors.points``, for a ``guess`` at each recorded frame's pose."""
    truths = (segments.at(ahead, world.device) for ahead in range(1, segments.horizon + 1))
    return torch.stack([point_errors(world, guess(truth), truth.pose) for truth in truths])


def measure_hits(
    engine: SkeletonEngine, recording: Recording, count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """By attacker: the share of attacks that hit or miss as recorded, when the model takes over one
    second before their first active frame."""
    attacks: list[list[tuple[int, int, int]]] = [[] for _ in engine.world.bodies]
    for number, episode in enumerate(recording):
        for attacker, first, last in _active_spans(episode.frames, recording):
            if (start := first - FRAMES_PER_SECOND) >= HISTORY:
                attacks[attacker].append((number, start, last - start))
    figures = {}
    for index, body in enumerate(engine.world.bodies):
        if not (chosen := some_of(attacks[index], count, rng)):
            continue
        ends = torch.tensor([end for *_, end in chosen])
        segments = Segments(recording, [attack[:2] for attack in chosen], int(ends.max()))
        landed = torch.stack([
            torch.stack([state.ledger.landed[:, index].cpu() for state in pair])
            for pair in replay(engine, segments)
        ])  # fmt: skip
        predicted, recorded = landed[ends - 1, :, torch.arange(len(ends))].T
        figures[body.name] = {
            "attacks": len(chosen),
            "agreement": float((predicted == recorded).float().mean()),
            "recorded_hit_rate": float(recorded.float().mean()),
            "predicted_hit_rate": float(predicted.float().mean()),
        }
    return figures


def _active_spans(frames: WorldState, recording: Recording) -> list[tuple[int, int, int]]:
    """(body, first frame, last frame) of every attack's active frames."""
    moves = recording.world.moves
    active = moves.strikes[moves.entry(frames.ledger.move)] & moves.within(
        moves.active, frames.ledger
    )
    edges = np.diff(active.numpy().T.astype(int), prepend=0, append=0)
    starts, stops = np.argwhere(edges > 0).tolist(), np.argwhere(edges < 0).tolist()
    return [(body, first, stop - 1) for (body, first), (_, stop) in zip(starts, stops, strict=True)]


def measure_vitals(
    engine: SkeletonEngine, recording: Recording, count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """By body: the damage that the learned head deals in 2 s, on the model's own motion and
    vitals. ``always_guess`` is the agreement of always giving the commoner answer."""
    segments = draw_segments(recording, VITALS_FRAMES, count, rng).repeated(1, rng)
    state = after_history(engine, segments)
    ledgers = [(state.ledger, state.ledger)]
    for offset in range(1, VITALS_FRAMES + 1):
        truth = segments.at(offset, state.device).ledger
        state = engine.replay(state, replace(state.ledger, move=truth.move, phase=truth.phase))
        ledgers.append((state.ledger, truth))
    health = torch.stack([torch.stack([each.health for each in pair]) for pair in ledgers])
    lost = (-health.diff(dim=0)).clamp_min(0).sum(0)  # (model and recorded, windows, bodies)
    stamina_error = (ledgers[-1][0].stamina - ledgers[-1][1].stamina).abs().mean(0)
    stamina_change = (ledgers[0][1].stamina - ledgers[-1][1].stamina).abs().mean(0)
    bodies = {}
    for index, body in enumerate(engine.world.bodies):
        predicted, recorded = lost[..., index]
        hurt = float((recorded > 0).float().mean())
        bodies[body.name] = {
            "damage": float(predicted.mean()),
            "recorded_damage": float(recorded.mean()),
            "hurt_as_recorded": float(((predicted > 0) == (recorded > 0)).float().mean()),
            "always_guess": max(hurt, 1 - hurt),
            "stamina_error": float(stamina_error[index]),
            "stamina_error_if_held": float(stamina_change[index]),
        }
    return {"windows": len(segments), "bodies": bodies}
