"""The twin of ``Observer.observe``. ``frame.at`` has each field's place in ``frame.seen``."""

import math
from collections.abc import Callable
from typing import Any

from marionette_env.kernels.formulas import clamp, rotate, unrotate
from marionette_env.kernels.jit import helper
from marionette_env.kernels.programs import ACCEPTED
from marionette_env.rules.checked import names_only_known
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.state.kernels import f32, facing, put
from marionette_env.terrain.kernels import ground_of, height


def each_known_env(function: Callable) -> Callable:
    def loop(own: Any, frames: Any, world: Any, count: int) -> int:
        for row in range(count):
            if not names_only_known(frames[row].state, world):
                return row
            function(own, frames[row], world)
        return ACCEPTED

    return loop


@helper
def observe_bodies(own: Any, frame: Any, world: Any) -> None:
    state, seen, at = frame.state, frame.seen, frame.at
    pose, explicit = state.pose.reshape(-1), seen[at.state :]
    for index in range(len(pose)):
        explicit[index] = pose[index]
    for body in range(world.body_count):
        sin, cos = facing(state.headings[body])
        put(explicit, len(pose) + 6 * body, (cos, f32(0), -sin, f32(0), f32(1), f32(0)))
        seen[at.health + body] = state.health[body] / world.moves.max_health[body]
        _observe_move(own, frame, world, body)

    root, turn = state.roots[-1], facing(state.camera_yaw)
    put(seen, at.camera_heading, facing(state.camera_yaw - state.headings[-1]))
    for index, probe in enumerate(own.probes):
        x, z = rotate(probe[0], probe[1], turn)
        seen[at.ground + index] = (
            height(ground_of(state, world), root[0] + x, root[2] + z) - root[1]
        )
    seen[at.stamina] = state.stamina[-1] / world.moves.max_stamina[-1]
    seen[at.potions] = state.potions[-1] / max(world.moves.max_potions[-1], 1)
    seen[at.enraged] = state.enraged[0]
    for part in range(len(state.broken)):
        seen[at.broken + part] = state.broken[part]


@helper
def _observe_move(own: Any, frame: Any, world: Any, index: int) -> None:
    body, seen, at, first = frame.state[index], frame.seen, frame.at, own.move_fields[index]
    move = world.moves[world.rigs[index].first_entry + body.move]
    for token in range(world.moves.move_count[index]):
        seen[first + token] = token == body.move
    threatens = move.strikes and body.phase < move.active[1] and not body.landed
    busy, wait = move.duration - 1 - body.phase, move.active[0] - body.phase
    seen[at.move_progress + index] = min((body.phase + 1) / max(move.duration, 1), 1.0)
    seen[at.busy_for + index] = clamp(busy / FRAMES_PER_SECOND, 0.0, own.timing_limit)
    seen[at.threatens + index] = threatens
    seen[at.strikes_in + index] = threatens * clamp(wait / FRAMES_PER_SECOND, 0.0, own.timing_limit)


@helper
def observe_other(own: Any, frame: Any, world: Any) -> None:
    other, player, seen, at = frame.state[0], frame.state[1], frame.seen, frame.at
    x, z = other.roots[0] - player.roots[0], other.roots[2] - player.roots[2]
    rise = other.roots[1] - player.roots[1]
    left, ahead = unrotate(x, z, facing(player.headings))
    put(seen, at.other_offset, (left, rise, ahead))
    left, ahead = unrotate(-x, -z, facing(other.headings))
    put(seen, at.own_offset, (left, -rise, ahead))
    put(seen, at.other_heading, facing(other.headings - player.headings))
    seen[at.distance] = math.sqrt(x * x + z * z)
