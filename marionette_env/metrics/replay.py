"""Cuts segments from a recording, has the model play their moves, and measures its errors."""

import copy
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from marionette_env.data import Recording
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.geometry import wrap_angle
from marionette_env.state.trees import map_tensors, take_rows, to_device
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

HISTORY = 24  # true frames that the model sees before it is left alone


def draw_moments(
    recording: Recording,
    horizon: int,
    count: int,
    rng: np.random.Generator,
    stride: int = FRAMES_PER_SECOND,
) -> list[tuple[int, int]]:
    """Up to ``count`` (episode, frame), each with a history and ``horizon`` frames after it."""
    moments = [
        (episode, frame)
        for episode, length in enumerate(recording.frame_counts())
        for frame in range(HISTORY, length - horizon, stride)
    ]
    if not moments:
        raise ValueError(f"No episode has over {HISTORY + horizon} frames. Record longer ones.")
    return some_of(moments, count, rng)


def some_of(items: list, count: int, rng: np.random.Generator) -> list:
    """Up to ``count`` of ``items``, in their order."""
    return [items[index] for index in sorted(rng.permutation(len(items))[:count])]


class Segments:
    """For each (episode, frame) in ``moments``: its history, and ``horizon`` frames after it.

    Past an episode's end, its last frame repeats.
    """

    def __init__(
        self, recording: Recording, moments: Sequence[tuple[int, int]], horizon: int
    ) -> None:
        by_episode = defaultdict(list)
        for episode, frame in sorted(moments):
            by_episode[episode].append(frame)
        pieces = []
        for episode, frames in by_episode.items():
            states = recording[episode].frames.without_facts()
            index = torch.tensor(frames)[:, None] + torch.arange(-HISTORY, horizon + 1)
            pieces.append(take_rows(states, index.clamp(0, states.rows - 1)))
        self._states = map_tensors(lambda *parts: torch.cat(parts), *pieces)
        self.horizon, self._rows = horizon, torch.arange(len(moments))
        self._seeds = self._states.seed[:, HISTORY]

    def __len__(self) -> int:
        return len(self._rows)

    def repeated(self, times: int, rng: np.random.Generator) -> "Segments":
        """So many blocks of these segments. Every row gets a seed, and so noise, of its own."""
        copies = copy.copy(self)
        copies._rows = self._rows.repeat(times)
        copies._seeds = torch.from_numpy(rng.integers(2**62, size=len(copies._rows)))
        return copies

    def at(self, offset: int, device: torch.device) -> WorldState:
        """The recorded frame ``offset`` frames after each moment, in the moments' sorted order."""
        frames = take_rows(self._states, (self._rows, HISTORY + offset))
        return to_device(replace(frames, seed=self._seeds), device)


def draw_segments(
    recording: Recording, horizon: int, count: int, rng: np.random.Generator
) -> Segments:
    return Segments(recording, draw_moments(recording, horizon, count, rng), horizon)


def after_history(engine: SkeletonEngine, segments: Segments) -> WorldState:
    """Each segment's moment, with the memory of a model that has seen the frames before it."""
    device = engine.world.device
    truth = segments.at(-HISTORY, device)
    state = replace(truth, memory=engine.dynamics.initial_memory(truth.rows))
    for offset in range(1 - HISTORY, 1):
        state = engine.follow(state, segments.at(offset, device))
    return state


def replay(
    engine: SkeletonEngine, segments: Segments, mismatched: bool = False
) -> Iterator[tuple[WorldState, WorldState]]:
    """Yield (predicted, recorded) for each frame ahead. Only the ledger's moves are given: the
    model runs on its own poses and positions, under the engine's rules, and lands its own hits.

    With ``mismatched``, each segment is given the moves of another.
    """
    state = truth = after_history(engine, segments)
    swap = state.rows // 2 if mismatched else 0
    for offset in range(1, segments.horizon + 1):
        before, truth = truth, segments.at(offset, state.device)
        move, phase = truth.ledger.move.roll(swap, 0), truth.ledger.phase.roll(swap, 0)
        ledger = replace(
            before.ledger, move=move, phase=phase, landed=state.ledger.landed & (phase > 0)
        )
        state = engine.replay(state, ledger)
        yield state, truth


@dataclass(frozen=True)
class Errors:
    """How far a replay is from the recording. The first entry is for one frame ahead."""

    points: Tensor  # (horizon, sample, point): metres, relative to the point's own root
    roots: Tensor  # (horizon, sample, body): metres
    headings: Tensor  # (horizon, sample, body): radians


def replay_errors(engine: SkeletonEngine, segments: Segments, mismatched: bool = False) -> Errors:
    frames = [
        Errors(
            point_errors(engine.world, predicted.pose, truth.pose),
            (predicted.roots - truth.roots).norm(dim=-1),
            wrap_angle(predicted.headings - truth.headings).abs(),
        )
        for predicted, truth in replay(engine, segments, mismatched)
    ]
    return map_tensors(lambda *parts: torch.stack(parts), *frames)


def point_errors(world: World, guess: Tensor, truth: Tensor) -> Tensor:
    """Metres ``(..., point)`` between poses ``(..., point, 3)``. It is zero for a root."""
    return world.skeleton.offsets(guess - truth).norm(dim=-1)


def joint_mean(world: World, errors: Tensor, body: str | None = None) -> Tensor:
    """``(...)`` from ``(..., point)``: the mean over the joints of ``body``, or of all bodies.
    Roots and attachments are left out."""
    groups = [world.skeleton.groups[b.name] for b in world.bodies if body in (None, b.name)]
    return torch.cat([errors[..., group][..., 1:] for group in groups], -1).mean(-1)
