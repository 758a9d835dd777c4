"""The twin of ``LearnedDynamics.advance``: features, both networks and the placed pose."""

import math
from typing import Any, NamedTuple

import numpy as np

from marionette_env.dynamics.features import MAX_RELIEF, NEAR, PROBE_STRIDE
from marionette_env.fused.ground import height, heights_under
from marionette_env.fused.jit import helper, inlined, kernel, variable
from marionette_env.fused.lanes import LANES, fma, larger, load, smaller, spread, store, total
from marionette_env.fused.matmul import Linears, Workspace
from marionette_env.fused.records import Frame, Tables
from marionette_env.fused.rules import ADMIT, CHOOSE, MOVE, admit_row, copy_row, place
from marionette_env.fused.space import (
    f32,
    facing,
    pick,
    rotate,
    uniform,
    unrotate,
    wrap_angle,
)
from marionette_env.fused.transformer import Chunk, run_trunk
from marionette_env.state.noise import Purpose

TOKENS = int(Purpose.TOKENS)
MEAN, SCALE, INVERSE_SCALE = range(3)


class Model(NamedTuple):
    """A ``WorldModel`` as arrays. Lines of floats are padded, so lanes may overrun them."""

    trunks: np.ndarray  # TRUNK: ActionGPT, PoseGPT
    slopes: np.ndarray
    layout: np.ndarray  # one record of sizes
    beats: np.ndarray  # by move: the first of its beats among all bodies', and its last phase
    embeddings: np.ndarray  # (beats, 2, width): for each trunk
    carries: np.ndarray  # (beats, 2, size): the bias, and the share that carries over
    statistics: np.ndarray  # (3, inputs)
    patches: np.ndarray  # (bodies, points, 3)


class Memory(NamedTuple):
    action_cache: np.ndarray
    pose_cache: np.ndarray
    frames_seen: np.ndarray
    ood_score: np.ndarray


@kernel
def advance_rows(
    tables: Tables,
    model: Model,
    linears: Linears,
    chunk: Chunk,
    space: Workspace,
    memory: Memory,
    before: Frame,
    after: Frame,
    commanded: np.ndarray,
    stages: int,
    temperature: float,
    first: int,
    last: int,
) -> None:
    """Run ``stages``. With ADMIT, ``commanded`` holds the player's tokens, and ended rows rest."""
    while first < last:
        count = 0
        while first < last and count < len(chunk.rows):
            if not (stages & ADMIT and before.rows[first].ended):
                chunk.rows[count] = first
                memory.ood_score[first] = _encode(tables, model, before, first, chunk.inputs[count])
                count += 1
            first += 1
        if stages & CHOOSE:
            for at in range(count):
                copy_row(before, after, chunk.rows[at])
                _action_inputs(tables.rigs, model.layout[0], chunk.inputs[at], chunk.hidden[at])
            _embed_beats(tables.rigs, model, after.bodies, chunk, count, variable(0))
            run_trunk(
                linears,
                model.trunks[0],
                model.slopes,
                memory.action_cache,
                memory.frames_seen,
                chunk,
                count,
                space,
                chunk.hidden,
            )
            for at in range(count):
                _choose(tables, after, chunk.rows[at], space.product[at], temperature, chunk.scores)
                if stages & ADMIT:
                    admit_row(tables, after.bodies[chunk.rows[at]], commanded[chunk.rows[at]])
        if stages & MOVE:
            _embed_beats(tables.rigs, model, after.bodies, chunk, count, variable(1))
            run_trunk(
                linears,
                model.trunks[1],
                model.slopes,
                memory.pose_cache,
                memory.frames_seen,
                chunk,
                count,
                space,
                chunk.inputs,
            )
            for at in range(count):
                _decode(
                    tables,
                    model,
                    after,
                    chunk.rows[at],
                    chunk.inputs[at],
                    space.product[at],
                    chunk.scores,
                )
                memory.frames_seen[chunk.rows[at]] += 1


@inlined
def _motion_size(rig: Any) -> int:
    return 3 * (rig.last_point - rig.first_point) + 1


@inlined
def _view(layout: Any, row: Any, body: Any) -> float:
    return wrap_angle(row.camera_yaw - body.headings) if layout.sees_other else 0.0


@helper
def _encode(tables: Tables, model: Model, frame: Frame, row: int, inputs: np.ndarray) -> Any:
    """``Encoder.encode`` and ``standardise``. Returns the root mean square of the inputs."""
    layout, bodies, pose = model.layout[0], frame.bodies[row], frame.pose[row]
    field, cell = tables.heights[frame.rows[row].terrain], tables.cell_size
    motion, situation, ground = 0, layout.motion_size, layout.inputs - layout.ground_size
    for index in range(len(bodies)):
        body, rig, patch = bodies[index], tables.rigs[index], model.patches[index]
        turn, roots, moved, size = facing(body.headings), body.roots, body.repair, _motion_size(rig)
        points, own = pose[rig.first_point : rig.last_point], inputs[motion : motion + size]
        flat = points.reshape(-1)
        for at in range(len(flat)):
            own[at] = flat[at]
        x, z = rotate(own[0], own[2], turn)
        own[0], own[2] = rotate(x - moved[0], z - moved[2], facing(body.turns - body.headings))
        level = height(field, cell, roots[0] - moved[0], roots[2] - moved[2])
        own[1], own[size - 1] = roots[1] - moved[1] - level, body.turns
        motion += size

        ground += _probe(
            field, cell, body, turn, level, patch, variable(0), variable(1), inputs[ground:]
        )
        ground += _probe(
            field,
            cell,
            body,
            turn,
            level,
            points,
            variable(1),
            variable(PROBE_STRIDE),
            inputs[ground:],
        )

        view, seen = _view(layout, frame.rows[row], body), inputs[situation:]
        seen[0], seen[1] = facing(view)
        seen[2], seen[3] = view / math.pi, body.enraged
        situation += 4
        if len(bodies) == 2 and layout.sees_other:
            other = bodies[1 - index]
            x, z = unrotate(other.roots[0] - roots[0], other.roots[2] - roots[2], turn)
            distance, bearing = math.sqrt(x * x + z * z), math.atan2(x, z)
            squash = 1 / (distance + NEAR)
            seen[4], seen[5], seen[6] = x * squash, (other.roots[1] - roots[1]) * squash, z * squash
            seen[7], seen[10] = distance * squash, bearing / math.pi
            seen[8], seen[9] = facing(bearing)
            seen[11], seen[12] = facing(other.headings - body.headings)
            situation += 9
    for part in range(frame.parts.shape[1]):
        inputs[situation + part] = frame.parts[row, part].broken

    squares, statistics = spread(0), model.statistics
    store(inputs, layout.inputs, squares)
    for at in range(0, layout.inputs, LANES):
        value = (load(inputs, at) - load(statistics[MEAN], at)) * load(
            statistics[INVERSE_SCALE], at
        )
        store(inputs, at, value)
        squares = fma(value, value, squares)
    return math.sqrt(total(squares) / layout.inputs)


@helper
def _probe(
    field: np.ndarray,
    cell: Any,
    body: Any,
    turn: tuple[Any, Any],
    level: Any,
    points: np.ndarray,
    first: int,
    stride: int,
    reliefs: np.ndarray,
) -> int:
    """The ground above ``level``, under every ``stride``-th of ``points``. Returns their number."""
    count = (len(points) - first + stride - 1) // stride
    for at in range(0, count, LANES):
        ground, _ = heights_under(field, cell, body, turn, points, first + at * stride, stride)
        store(reliefs, at, smaller(MAX_RELIEF, larger(-MAX_RELIEF, ground - level)))
    return count


@helper
def _action_inputs(rigs: np.ndarray, layout: Any, inputs: np.ndarray, chosen: np.ndarray) -> None:
    start, bodies = 0, len(rigs)
    for index in range(bodies):
        for axis in range(3):
            chosen[3 * index + axis] = inputs[start + axis]
        start += _motion_size(rigs[index])
        chosen[3 * bodies + index] = inputs[start - 1]
    for at in range(0, layout.inputs - start, LANES):
        store(chosen, 4 * bodies + at, load(inputs, start + at))


@inlined
def _beat(beats: np.ndarray, rig: Any, body: Any) -> int:
    entry = beats[rig.first_entry + body.move]
    return entry.first_beat + min(body.phase, entry.last_phase)


@helper
def _embed_beats(
    rigs: np.ndarray, model: Model, bodies: np.ndarray, chunk: Chunk, count: int, trunk: int
) -> None:
    for at in range(count):
        stream = chunk.stream[at]
        for index in range(len(rigs)):
            beat = _beat(model.beats, rigs[index], bodies[chunk.rows[at], index])
            for lane in range(0, model.trunks[trunk].width, LANES):
                value = load(model.embeddings[beat, trunk], lane)
                store(stream, lane, value + load(stream, lane) if index else value)


@helper
def _choose(
    tables: Tables,
    frame: Frame,
    row: int,
    logits: np.ndarray,
    temperature: float,
    weights: np.ndarray,
) -> None:
    """Only for bodies that are free: the gate ignores the others' tokens."""
    for index in range(len(tables.rigs)):
        rig, best = tables.rigs[index], f32(-np.inf)
        own, moves = logits[rig.first_entry :], tables.moves[rig.first_entry :]
        body = frame.bodies[row, index]
        body.chosen = 0
        if moves[body.move].duration - 1 > body.phase:
            continue
        for token in range(rig.move_count):
            weights[token] = -np.inf if moves[token].is_reaction else own[token]
            best = max(best, weights[token])
        for token in range(rig.move_count):
            weights[token] = np.exp((weights[token] - best) / f32(max(temperature, 1e-6)))
        body.chosen = pick(weights, rig.move_count, uniform(frame.rows[row], TOKENS, index))


@helper
def _decode(
    tables: Tables,
    model: Model,
    frame: Frame,
    row: int,
    inputs: np.ndarray,
    outputs: np.ndarray,
    motion: np.ndarray,
) -> None:
    """The end of ``next_motion``, then ``Encoder.decode`` and the placing."""
    field, start = tables.heights[frame.rows[row].terrain], 0
    means, scales = model.statistics[MEAN], model.statistics[SCALE]
    for index in range(len(tables.rigs)):
        rig, body = tables.rigs[index], frame.bodies[row, index]
        size, own, beat = (
            _motion_size(rig),
            outputs[start + 2 * index :],
            _beat(model.beats, rig, body),
        )
        bias, carry = model.carries[beat, 0], model.carries[beat, 1]
        for at in range(0, size, LANES):
            value = fma(load(carry, at), load(inputs, start + at), load(own, at) + load(bias, at))
            store(motion, at, fma(value, load(scales, start + at), load(means, start + at)))
        flat = frame.pose[row, rig.first_point : rig.last_point].reshape(-1)
        for at in range(len(flat)):
            flat[at] = motion[at]
        view, scale = facing(_view(model.layout[0], frame.rows[row], body)), scales[start + 2]
        x, z = rotate(
            (own[size] + bias[size]) * scale, (own[size + 1] + bias[size + 1]) * scale, view
        )
        x, z = rotate(motion[0] + x, motion[2] + z, facing(body.headings))
        place(field, tables.cell_size, body, x, z, motion[1], motion[size - 1])
        start += size
    frame.rows[row].frame += 1


@kernel
def run_networks_alone(
    model: Model,
    linears: Linears,
    chunk: Chunk,
    space: Workspace,
    memory: Memory,
    first: int,
    last: int,
) -> None:
    """For benchmarks: both trunks and their heads, on whatever inputs ``chunk`` last held."""
    for start in range(first, last, len(chunk.rows)):
        count = min(len(chunk.rows), last - start)
        for trunk, cache in enumerate((memory.action_cache, memory.pose_cache)):
            for at in range(count):
                chunk.rows[at] = start + at
                for lane in range(0, model.trunks[trunk].width, LANES):
                    store(chunk.stream[at], lane, load(model.embeddings[0, trunk], lane))
            run_trunk(
                linears,
                model.trunks[trunk],
                model.slopes,
                cache,
                memory.frames_seen,
                chunk,
                count,
                space,
                chunk.inputs,
            )
