"""How closely the model follows held-out recordings when it is given their tokens."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.data import Recording
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.metrics.replay import HISTORY, Segments, draw_moments, replay, some_of
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import wrap_angle
from marionette_env.state.world_state import WorldState

HORIZON = 100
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
    moments = draw_moments(recording, HORIZON, count, rng)
    world, lookup = engine.world, PoseLookup(recording)
    joint_errors, lookup_errors, root_errors, heading_errors = [], [], [], []
    for predicted, truth in replay(engine, Segments(recording, moments, HORIZON)):
        joint_errors.append((predicted.pose - truth.pose).norm(dim=-1).mean(0))
        lookup_errors.append((lookup.pose(truth) - truth.pose).norm(dim=-1).mean(0))
        root_errors.append((predicted.roots - truth.roots).norm(dim=-1).mean(0))
        heading_errors.append(wrap_angle(predicted.headings - truth.headings).abs().mean(0))

    def over_joints(errors: list[Tensor], name: str) -> float:
        return float(torch.stack(errors)[:, world.skeleton.groups[name]][:, 1:].mean())

    return {"segments": len(moments)} | {
        body.name: {
            "joint_error_m": over_joints(joint_errors, body.name),
            "lookup_joint_error_m": over_joints(lookup_errors, body.name),
            "root_error_1s_m": float(root_errors[FRAMES_PER_SECOND - 1][index]),
            "heading_error_1s_deg": float(heading_errors[FRAMES_PER_SECOND - 1][index].rad2deg()),
        }
        for index, body in enumerate(world.bodies)
    }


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
