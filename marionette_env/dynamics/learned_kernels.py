"""The twins of ``LearnedDynamics.choose`` and ``move``. ``own`` is from ``packing``."""

from typing import Any

import numpy as np

from marionette_env.dynamics.feature_kernels import MEAN, SCALE, motion_size, view_of
from marionette_env.dynamics.transformer_kernel import run_trunk
from marionette_env.kernels.formulas import rotate
from marionette_env.kernels.jit import helper, inlined
from marionette_env.kernels.lane_memory import load, store
from marionette_env.kernels.lanes import LANES, fma
from marionette_env.rules.move_filter import is_free
from marionette_env.state.kernels import f32, facing, pick, uniform
from marionette_env.state.noise import Purpose

TOKENS = int(Purpose.TOKENS)


@helper
def choose_moves(own: Any, frames: Any, world: Any, count: int) -> None:
    """Most bodies are in the middle of a move, and the move filter ignores their choice. For such
    envs, ActionGPT only fills its cache."""
    chunk, memory = own.chunk, frames.memory
    for first in range(0, count, len(chunk.rows)):
        deciding = filled = 0
        for row in range(first, min(first + len(chunk.rows), count)):
            frames.proposed[row, 0] = frames.proposed[row, -1] = 0
            if not frames.previous.ended[row]:
                chunk.rows[filled] = row
                if _decides(own, frames[row].previous, world):
                    chunk.rows[filled], chunk.rows[deciding] = chunk.rows[deciding], row
                    deciding += 1
                filled += 1
        for at in range(filled):
            frame = frames[chunk.rows[at]]
            gather_channels(own.channels, frame.inputs, chunk.hidden[at])
            embed_beats(own, frame.previous, world, chunk.stream[at])
        run_trunk(own.trunk, memory.action_cache, memory.frames_seen, chunk, filled, deciding)
        for at in range(deciding):
            _sample(own, frames[chunk.rows[at]], world, chunk.product[at])


@inlined
def _decides(own: Any, state: Any, world: Any) -> bool:
    for body in range(own.choosers):
        if is_free(world.moves, world.rigs[body].first_entry, state[body]):
            return True
    return False


@helper
def gather_channels(channels: np.ndarray, inputs: np.ndarray, chosen: np.ndarray) -> None:
    for at in range(len(channels)):
        chosen[at] = inputs[channels[at]]


@inlined
def _beat(beats: Any, world: Any, state: Any, body: int) -> int:
    entry = beats[world.rigs[body].first_entry + state.move[body]]
    return entry.first_beat + min(state.phase[body] % entry.period, entry.last_phase)


@helper
def embed_beats(own: Any, state: Any, world: Any, stream: np.ndarray) -> None:
    for body in range(world.body_count):
        embedding = own.embeddings[_beat(own.beats, world, state, body)]
        for lane in range(0, len(embedding), LANES):
            value = load(embedding, lane)
            store(stream, lane, value + load(stream, lane) if body else value)


@helper
def _sample(own: Any, frame: Any, world: Any, logits: np.ndarray) -> None:
    weights = own.chunk.scores
    for body in range(own.choosers):
        first, count, best = (
            world.rigs[body].first_entry,
            world.moves.move_count[body],
            f32(-np.inf),
        )
        for token in range(count):
            is_barred = world.moves.is_reaction[first + token]
            weights[token] = -np.inf if is_barred else logits[first + token]
            best = max(best, weights[token])
        for token in range(count):
            weights[token] = np.exp((weights[token] - best) / f32(max(own.temperature, 1e-6)))
        frame.proposed[body] = pick(weights, count, uniform(frame.previous, TOKENS, body))


@helper
def fill_chunk(rows: np.ndarray, ended: np.ndarray, first: int, count: int) -> tuple[int, int]:
    """List running envs from ``first`` on in ``rows``. Gives how many, and where to go on."""
    filled = 0
    while first < count and filled < len(rows):
        rows[filled] = first
        filled, first = filled + (not ended[first]), first + 1
    return filled, first


@helper
def predict_motion(own: Any, frames: Any, world: Any, count: int) -> None:
    _predict(own, frames, world, count, _correct)


@helper
def predict_with_uncertainty(own: Any, frames: Any, world: Any, count: int) -> None:
    _predict(own, frames, world, count, _correct_with_uncertainty)


@helper
def _correct_with_uncertainty(own: Any, frame: Any, world: Any, outputs: np.ndarray) -> None:
    _correct(own, frame, world, outputs)
    squares = f32(0)
    for at in range(own.head_size, own.head_size + own.trunk.width):
        squares += outputs[at] * outputs[at]
    frame.memory.uncertainty = np.sqrt(squares)


@inlined
def _predict(own: Any, frames: Any, world: Any, count: int, finish: Any) -> None:
    chunk, memory, first = own.chunk, frames.memory, 0
    while first < count:
        filled, first = fill_chunk(chunk.rows, frames.previous.ended, first, count)
        for at in range(filled):
            frame = frames[chunk.rows[at]]
            for lane in range(0, own.input_size, LANES):
                store(chunk.hidden[at], lane, load(frame.inputs, lane))
            embed_beats(own, frame.state, world, chunk.stream[at])
        run_trunk(own.trunk, memory.pose_cache, memory.frames_seen, chunk, filled, filled)
        for at in range(filled):
            finish(own, frames[chunk.rows[at]], world, chunk.product[at])
            memory.frames_seen[chunk.rows[at]] += 1


@helper
def _correct(own: Any, frame: Any, world: Any, outputs: np.ndarray) -> None:
    """``next_motion``, from PoseGPT's head to the step along the camera's axes."""
    motion, means, scales, start = frame.motion, own.statistics[MEAN], own.statistics[SCALE], 0
    for body in range(world.body_count):
        size, corrections = motion_size(world.rigs[body]), outputs[start + 2 * body :]
        beat = _beat(own.beats, world, frame.state, body)
        bias, carry = own.carries[beat, 0], own.carries[beat, 1]
        for at in range(0, size, LANES):
            change = load(corrections, at) + load(bias, at)
            value = fma(load(carry, at), load(frame.inputs, start + at), change)
            store(motion, start + at, fma(value, load(scales, start + at), load(means, start + at)))
        aside = (corrections[size] + bias[size]) * scales[start + 2]
        ahead = (corrections[size + 1] + bias[size + 1]) * scales[start + 2]
        x, z = rotate(aside, ahead, facing(view_of(own, frame.previous, body)))
        motion[start] += x
        motion[start + 2] += z
        start += size
