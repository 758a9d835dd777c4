"""The twin of ``HunterAnimator``, on one env."""

import math
from typing import Any

import numpy as np

from marionette_env.game.hunter_animation import (
    ABOUT_TURN_BIAS,
    ANKLE_HEIGHT,
    ARM_BONE,
    GRIP,
    LEG_BONE,
    SWORD_LENGTH,
)
from marionette_env.game.hunter_clips import REST, RUN_CYCLE
from marionette_env.game.kinematics_kernel import (
    UP,
    along,
    axes,
    blend,
    control_places,
    direction,
    drape,
    mirrored,
    put,
    reach,
    read_clip,
    set_out,
    under,
    unit,
)
from marionette_env.kernels.formulas import Triple, clamp, plus
from marionette_env.kernels.jit import helper, variable
from marionette_env.state.kernels import f32, facing, vector, wrap_angle

AT = control_places(REST)
FIRST_ARM, FIRST_LEG, HILT = 10, 22, 32


@helper
def move_hunter(own: Any, frame: Any, world: Any) -> None:
    body, memory, yaw, wanted = frame.state[1], frame.memory, frame.state.camera_yaw, own.room[0]
    pose, runs = frame.state.pose[world.rigs[1].first_point :], own.runs[body.move]
    gait = memory.hunter_gait = (memory.hunter_gait + 1) % RUN_CYCLE if runs else 0
    read_clip(own.clips, body.move, gait if runs else body.phase, wanted)
    course, rate = yaw + math.radians(wanted[AT.course]), math.radians(wanted[AT.turn_rate])
    turn = wrap_angle(course - body.headings - ABOUT_TURN_BIAS) + ABOUT_TURN_BIAS
    velocity, controls = memory.hunter_velocity, memory.hunter_controls
    ahead, forward = facing(course), facing(body.headings)
    for axis in range(2):
        drive = ahead[axis] * wanted[AT.speed] + forward[axis] * wanted[AT.lunge]
        velocity[axis] += (drive - velocity[axis]) * GRIP
    blend(controls, wanted, body.phase)
    controls[AT.tumble] = math.degrees(wrap_angle(math.radians(controls[AT.tumble])))
    turn = clamp(turn, -rate, rate)
    ground = set_out(frame, world, variable(1), velocity[0], velocity[1], f32(0), f32(turn))

    pelvis = _legs(controls, ground, pose)
    _upper_body(controls, pelvis, pose)
    centre, tumbled = (
        plus(pelvis, (0.0, 0.03, 0.16), 1.0),
        axes(0.0, -1.0 * controls[AT.tumble], 0.0),
    )
    for point in range(1, len(pose)):
        put(pose, point, along(centre, tumbled, plus(vector(pose[point]), centre, -1.0), 1.0))
    hilt = vector(pose[HILT])
    put(pose, len(pose) - 1, plus(vector(pose[HILT + 1]), hilt, -1.0))
    drape(hilt, pose[HILT + 1 :], ground, 0.05)


@helper
def _foot(controls: np.ndarray, ground: tuple, side: int) -> tuple[Triple, float, float]:
    foot, planted = vector(controls[AT.left_foot + 3 * side :]), controls[AT.planted]
    heel, toe = under(ground, foot), under(ground, plus(foot, (0.0, 0.0, 0.2), 1.0))
    return foot, clamp(heel, -0.45, 0.45) * planted, clamp(toe, -0.45, 0.45) * planted


@helper
def _legs(controls: np.ndarray, ground: tuple, pose: np.ndarray) -> Triple:
    feet = _foot(controls, ground, variable(0)), _foot(controls, ground, variable(1))
    pelvis = (0.0, controls[AT.height] + 0.6 * min(feet[0][1], feet[1][1], 0.0), 0.0)
    for side in range(2):
        foot, heel, toe = feet[side]
        hip, pole = (
            plus(pelvis, mirrored((0.1, -0.05, 0.0), side), 1.0),
            mirrored((0.2, 0.35, 1.0), side),
        )
        knee, ankle = reach(hip, plus(foot, UP, heel + ANKLE_HEIGHT), pole, LEG_BONE)
        pitch = math.degrees(math.atan((toe - heel) / 0.2)) - controls[AT.toes + side]
        ball = plus(ankle, direction(0.0, pitch - 25), 0.14)
        for at, joint in enumerate(
            (hip, knee, ankle, ball, plus(ball, direction(0.0, pitch), 0.07))
        ):
            put(pose, FIRST_LEG + 5 * side + at, joint)
    return pelvis


@helper
def _upper_body(controls: np.ndarray, pelvis: Triple, pose: np.ndarray) -> None:
    twist, lean = np.float64(controls[AT.twist]), np.float64(controls[AT.lean])
    waist = plus(pelvis, axes(0.45 * twist, -0.45 * lean, 0.0)[1], 0.14)
    ribs, top = plus(waist, axes(0.8 * twist, -0.8 * lean, 0.0)[1], 0.14), axes(twist, -lean, 0.0)
    chest = plus(ribs, top[1], 0.14)
    neck, skull = plus(chest, top[1], 0.13), axes(0.3 * twist, -0.5 * lean - controls[AT.nod], 0.0)
    head, crown = (
        along(neck, skull, (0.0, 0.12, 0.01), 1.0),
        along(neck, skull, (0.0, 0.25, 0.01), 1.0),
    )
    face, pack = (
        along(neck, skull, (0.0, 0.11, 0.12), 1.0),
        along(chest, top, (0.0, -0.08, -0.17), 1.0),
    )
    for at, joint in enumerate((pelvis, waist, ribs, chest, neck, head, crown, face, pack)):
        put(pose, 1 + at, joint)
    sword = direction(1.0 * controls[AT.sword], 1.0 * controls[AT.sword + 1])
    for side in range(2):
        collar = along(chest, top, mirrored((0.07, 0.07, 0.0), side), 1.0)
        shoulder = along(chest, top, mirrored((0.21, 0.05, 0.0), side), 1.0)
        yaw, pitch, distance = vector(controls[AT.left_arm + 3 * side :])
        target = plus(shoulder, direction(yaw, pitch), distance)
        elbow, wrist = reach(shoulder, target, mirrored((0.8, -0.5, -0.5), side), ARM_BONE)
        hand = plus(wrist, unit(plus(wrist, elbow, -1.0)), 0.08)
        for at, joint in enumerate((collar, shoulder, elbow, wrist, hand, plus(hand, sword, 0.05))):
            put(pose, FIRST_ARM + 6 * side + at, joint)
        # The right hand comes last, and holds the sword.
        put(pose, variable(HILT), hand)
        put(pose, variable(HILT + 1), plus(hand, sword, SWORD_LENGTH))
