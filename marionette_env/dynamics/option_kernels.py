"""The twins of what ``ModelConfig`` adds for imported motion. Each option has its own kernel."""

import math
from typing import Any

import numpy as np

from marionette_env.dynamics.feature_kernels import motion_size
from marionette_env.dynamics.learned_kernels import embed_beats, fill_chunk, gather_channels
from marionette_env.dynamics.rigid import LEAST_LENGTH
from marionette_env.dynamics.vitals import FALLS, RISES, USUAL_LOG_CHANGE, WIDTH
from marionette_env.kernels.activations import gelu
from marionette_env.kernels.formulas import clamp, dot, plus
from marionette_env.kernels.jit import helper, variable
from marionette_env.kernels.lane_memory import load, store
from marionette_env.kernels.lanes import LANES
from marionette_env.kernels.matmul import multiply
from marionette_env.state.kernels import f32, pick, put, random_bits, u64, uniform, vector
from marionette_env.state.noise import NORMAL_BITS, Purpose

POSE, VITALS = int(Purpose.POSE), int(Purpose.VITALS)


@helper
def trim_situation(own: Any, frame: Any, world: Any) -> None:
    _trim(frame.inputs[own.first :], own.bounds)


@helper
def trim_motion(own: Any, frame: Any, world: Any) -> None:
    _trim(frame.motion, own.bounds)


@helper
def _trim(values: np.ndarray, bounds: np.ndarray) -> None:
    for at in range(bounds.shape[1]):
        values[at] = clamp(values[at], bounds[0, at], bounds[1, at])


@helper
def read_velocity(own: Any, frame: Any, world: Any) -> None:
    inputs, last, has_past = frame.inputs, frame.memory.last_motion, frame.memory.frames_seen > 0
    for at in range(len(last)):
        inputs[own.first + at] = (inputs[at] - last[at]) / own.scale[at] if has_past else f32(0)
        last[at] = inputs[at]


@helper
def carry_velocity(own: Any, frame: Any, world: Any) -> None:
    for at in range(len(own.inertia)):
        frame.motion[at] += own.inertia[at] * frame.inputs[own.first + at]


@helper
def add_noise(own: Any, frames: Any, world: Any, count: int) -> None:
    chunk, first, hashes = own.chunk, 0, -(-own.rank // 3)
    while first < count:
        filled, first = fill_chunk(chunk.rows, frames.previous.ended, first, count)
        for at in range(filled):
            for slot in range(hashes):
                bits = random_bits(frames[chunk.rows[at]].previous, POSE, slot)
                for third in range(3):
                    level = (bits >> u64(NORMAL_BITS * third)) & u64(2**NORMAL_BITS - 1)
                    chunk.hidden[at, third * hashes + slot] = own.levels[level] * own.spread
        multiply(own.linears, variable(0), chunk.hidden, filled, chunk)
        for at in range(filled):
            motion = frames.motion[chunk.rows[at]]
            for lane in range(0, own.motion_size, LANES):
                store(motion, lane, load(motion, lane) + load(chunk.product[at], lane))


@helper
def keep_bones(own: Any, frame: Any, world: Any) -> None:
    """``RigidBones``, from ``frame.motion`` to the pose. A parent of -1 stands for the root."""
    current, pose, start = frame.previous.pose, frame.state.pose, 0
    for body in range(world.body_count):
        rig, origin = world.rigs[body], (0.0, 0.0, 0.0)
        for joint in range(rig.first_point + 1, rig.last_joint):
            parent, at = own.parents[joint], start - 3 * rig.first_point
            along, wanted, base = (
                vector(frame.motion[at + 3 * joint :]),
                vector(current[joint]),
                origin,
            )
            if parent >= 0:
                along = plus(along, vector(frame.motion[at + 3 * parent :]), -1.0)
                wanted, base = plus(wanted, vector(current[parent]), -1.0), vector(pose[parent])
            size = math.sqrt(dot(along, along) + LEAST_LENGTH**4)
            change = math.sqrt(dot(wanted, wanted) + LEAST_LENGTH**4) - size
            stretch = change / max(size, LEAST_LENGTH) * own.is_rigid[joint]
            put(pose[joint], variable(0), plus(base, along, 1 + stretch))
        start += motion_size(rig)


@helper
def predict_vitals(own: Any, frames: Any, world: Any, count: int) -> None:
    """``VitalsHead`` and ``vitals.sample``."""
    chunk, first = own.chunk, 0
    while first < count:
        filled, first = fill_chunk(chunk.rows, frames.previous.ended, first, count)
        for at in range(filled):
            frame = frames[chunk.rows[at]]
            gather_channels(own.channels, frame.inputs, chunk.hidden[at])
            embed_beats(own, frame.state, world, chunk.stream[at])
            for index in range(world.body_count):
                body, most = frame.state[index], world.moves[index]
                body.landed &= body.phase % own.beats[most.first_entry + body.move].period != 0
                health, stamina = body.health / most.max_health, body.stamina / most.max_stamina
                put(
                    chunk.hidden[at],
                    len(own.channels) + 2 * index,
                    (4 * health - 2, 4 * stamina - 2),
                )
        for layer in range(2):
            multiply(own.linears, layer, chunk.hidden, filled, chunk)
            for at in range(filled):
                for lane in range(0, WIDTH, LANES):
                    x = load(chunk.product[at], lane)
                    store(
                        chunk.hidden[at],
                        lane,
                        gelu(x if layer else x + load(chunk.stream[at], lane)),
                    )
        multiply(own.linears, variable(2), chunk.hidden, filled, chunk)
        for at in range(filled):
            _change_vitals(frames[chunk.rows[at]], world, chunk.product[at])


@helper
def _change_vitals(frame: Any, world: Any, outputs: np.ndarray) -> None:
    """``outputs`` has five for each body's health and stamina, then each body's respite."""
    state, bodies = frame.state, world.body_count
    for index in range(bodies):
        respite = np.logaddexp(0.0, 4.0 * outputs[10 * bodies + index] + 2)
        outputs[10 * index + FALLS] -= respite * state.landed[bodies - 1 - index]
    for index in range(bodies):
        body, most, is_alive = state[index], world.moves[index], state.health[index] > 0
        hurt = _draw_change(frame.previous, outputs, 2 * index) * is_alive
        tired = _draw_change(frame.previous, outputs, 2 * index + 1) * is_alive
        if hurt != 0:
            body.health = clamp(body.health / most.max_health + hurt, 0, 1) * most.max_health
        body.stamina = clamp(body.stamina / most.max_stamina + tired, 0, 1) * most.max_stamina
        state.landed[bodies - 1 - index] |= hurt < 0


@helper
def _draw_change(state: Any, outputs: np.ndarray, slot: int) -> float:
    own = outputs[5 * slot :]
    best = max(own[0], own[1], own[2])
    for kind in range(3):
        own[kind] = math.exp(own[kind] - best)
    kind = pick(own, variable(3), uniform(state, VITALS, slot))
    return ((kind == RISES) - (kind == FALLS)) * math.exp(own[2 + kind] + USUAL_LOG_CHANGE)
