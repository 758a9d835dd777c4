"""Puts the dynamics' motion into the world, and after the rules, writes back what they left."""

import math
from dataclasses import replace
from typing import Any

from marionette_env.bridge import camera
from marionette_env.bridge.camera import FOLLOW_RATE
from marionette_env.kernels.formulas import unrotate
from marionette_env.kernels.jit import helper
from marionette_env.state import kernels as space
from marionette_env.state.geometry import horizontal, rotate, with_height, wrap_angle
from marionette_env.state.stage import Frame, Kernel, Stage
from marionette_env.terrain.kernels import ground_of, height
from marionette_env.worlds.world import World


def placing_stage(world: World) -> Stage:
    def run(frame: Frame) -> None:
        state = frame.state
        xz = horizontal(state.roots) + frame.travel
        frame.placed = with_height(xz, world.terrain.height(state.terrain, xz) + frame.altitude)
        headings = wrap_angle(state.headings + frame.turns)
        frame.state = replace(state, roots=frame.placed, headings=headings, frame=state.frame + 1)

    return Stage("place", run, [Kernel(_place)])


@helper
def _place(own: Any, frame: Any, world: Any) -> None:
    state = frame.state
    for body in range(world.body_count):
        root = state.roots[body]
        root[0] += frame.travel[body, 0]
        root[2] += frame.travel[body, 1]
        root[1] = height(ground_of(state, world), root[0], root[2]) + frame.altitude[body]
        state.headings[body] = space.turned(state.headings[body], frame.turns[body])
        for axis in range(3):
            frame.placed[body, axis] = root[axis]
    state.frame += 1


def write_back_stage(world: World) -> Stage:
    """Gives the state its root steps and turns, notes the rules' repair, and turns the camera."""

    def run(frame: Frame) -> None:
        state, previous = frame.state, frame.previous
        steps = rotate(state.roots - previous.roots, -state.headings)
        frame.state = replace(
            state,
            pose=world.skeleton.with_root_steps(state.pose, steps),
            turns=wrap_angle(state.headings - previous.headings),
            repair=state.roots - frame.placed,
            camera_yaw=camera.follow(previous.camera_yaw, state.roots, state.headings),
        )

    return Stage("write back", run, [Kernel(_write_back)])


@helper
def _write_back(own: Any, frame: Any, world: Any) -> None:
    state = frame.state
    for index in range(world.body_count):
        body, earlier = state[index], frame.previous[index]
        root, step = body.roots, state.pose[world.rigs[index].first_point]
        x, z = root[0] - earlier.roots[0], root[2] - earlier.roots[2]
        step[0], step[2] = unrotate(x, z, space.facing(body.headings))
        step[1] = root[1] - earlier.roots[1]
        body.turns = space.wrap_angle(body.headings - earlier.headings)
        for axis in range(3):
            body.repair[axis] = root[axis] - frame.placed[index, axis]
    roots, yaw, sight = state.roots, frame.previous.camera_yaw, state.headings[-1]
    if world.body_count == 2:
        sight = math.atan2(roots[0, 0] - roots[1, 0], roots[0, 2] - roots[1, 2])
    state.camera_yaw = space.wrap_angle(yaw + FOLLOW_RATE * space.wrap_angle(sight - yaw))
