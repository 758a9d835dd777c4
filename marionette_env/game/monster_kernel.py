"""The twin of ``MonsterAnimator``, on one env."""

import math
from typing import Any

import numpy as np

from marionette_env.game.keyframes import MAX_CLIP_FRAMES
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
)
from marionette_env.game.monster_animation import (
    ANKLE_HEIGHT,
    FULL_STEP_SPEED,
    LEG_BONE,
    NECK_BONE,
    RAGE_HASTE,
    SPINE_BONE,
    TAIL_BONE,
    WATCH_ARC,
)
from marionette_env.game.monster_clips import REST
from marionette_env.kernels.formulas import Triple, clamp, length, plus, rotate
from marionette_env.kernels.jit import helper, variable
from marionette_env.state.kernels import f32, facing, vector, wrap_angle

AT = control_places(REST)
NECK, JAW, TAIL, LEGS, SPIKES = 5, 10, 16, 26, 50  # the first joint of each
ORIGIN = (0.0, 0.0, 0.0)


@helper
def move_monster(own: Any, frame: Any, world: Any) -> None:
    body, hunter, broken = frame.state[0], frame.state.roots[1], frame.state.broken[0]
    controls, wanted = frame.memory.monster_controls, own.room[0]
    read_clip(own.clips, body.move, body.phase, wanted)
    for at in range(len(controls)):
        wanted[at] += own.overlays[0, at] * f32(body.enraged) + own.overlays[1, at] * f32(broken)
    haste = RAGE_HASTE if body.enraged else 1.0
    across, along_z = hunter[0] - body.roots[0], hunter[2] - body.roots[2]
    bearing, pursuit = math.atan2(across, along_z), own.pursuits[body.move]
    if body.phase < pursuit[2]:
        wanted[AT.speed] += clamp(length(across, along_z) - pursuit[1], f32(0), pursuit[0])
    to_hunter, bias = wrap_angle(bearing - body.headings), math.radians(wanted[AT.turn_bias])
    rate = math.radians(wanted[AT.turn_rate]) * haste
    turn = math.radians(wanted[AT.spin]) + clamp(wrap_angle(to_hunter - bias) + bias, -rate, rate)
    aside, ahead = wanted[AT.sidestep] * haste, wanted[AT.speed] * haste

    wanted[AT.neck_yaw] += wanted[AT.watch] * WATCH_ARC * facing(to_hunter - turn)[0]
    for leg in range(4):
        foot, stepping = wanted[AT.front_left + 3 * leg :], wanted[AT.stepping + leg]
        gait = own.gaits[body.move, min(body.phase, MAX_CLIP_FRAMES - 1), leg]
        x, z = aside + turn * foot[2], ahead - turn * foot[0]
        foot[0] += x * gait[0] * stepping
        foot[1] += gait[1] * stepping * min(math.sqrt(x * x + z * z) / FULL_STEP_SPEED, 1.0)
        foot[2] += z * gait[0] * stepping
    blend(controls, wanted, body.phase)
    x, z = rotate(aside, ahead, facing(body.headings))
    ground = set_out(frame, world, variable(0), f32(x), f32(z), controls[AT.altitude], f32(turn))
    _pose(controls, ground, frame.state.pose, wanted)


@helper
def _pose(controls: np.ndarray, ground: tuple, pose: np.ndarray, heels: np.ndarray) -> None:
    for leg in range(4):
        heels[leg] = clamp(under(ground, vector(controls[AT.front_left + 3 * leg :])), -1.0, 1.4)
    front, hind = (heels[0] + heels[1]) / 2, (heels[2] + heels[3]) / 2
    slope = math.degrees(math.atan((front - hind) / (3 * SPINE_BONE)))
    pitch, spike = controls[AT.rear] + slope, direction(180.0, 1.0 * controls[AT.spikes])
    joint = pelvis = (0.0, controls[AT.height] + hind, controls[AT.surge] - 1.5 * SPINE_BONE)
    for at, share in enumerate((0.0, 0.2, 0.6, 1.0)):
        vertebra = axes(controls[AT.bend] * share, pitch, 1.0 * controls[AT.roll])
        joint = plus(joint, vertebra[2], SPINE_BONE if at else 0.0)
        put(pose, 1 + at, joint)
        put(pose, SPIKES + at, along(joint, vertebra, spike, 0.95))
        for side in range(2 if at in (0, 3) else 0):
            leg, hip = (
                side + (0 if at else 2),
                along(joint, vertebra, mirrored((0.48, -0.22, 0.0), side), 1.0),
            )
            _leg(controls, ground, leg, hip, 1.0 * heels[leg], pose[LEGS + 6 * leg :])
    _head(controls, joint, pitch, ground, pose)
    for link in range(LEGS - TAIL):
        yaw = 180.0 + controls[AT.tail_yaw] + controls[AT.tail_curl] * link
        rise = controls[AT.tail_pitch] - slope + controls[AT.tail_arch] * link
        put(pose, TAIL + link, plus(ORIGIN, direction(yaw, rise), TAIL_BONE))
    drape(pelvis, pose[TAIL:LEGS], ground, 0.3)


@helper
def _leg(
    controls: np.ndarray, ground: tuple, leg: int, hip: Triple, heel: float, joints: np.ndarray
) -> None:
    foot = vector(controls[AT.front_left + 3 * leg :])
    toe = clamp(under(ground, plus(foot, (0.0, 0.0, 0.45), 1.0)), -1.0, 1.4)
    pole = mirrored((0.4, 0.0, -1.0) if leg < 2 else (0.3, 0.0, 1.0), leg % 2)
    knee, ankle = reach(hip, plus(foot, UP, heel + ANKLE_HEIGHT), pole, LEG_BONE)
    pitch = math.degrees(math.atan((toe - heel) / 0.45))
    paw, claw = plus(ankle, direction(0.0, pitch - 42), 0.28), direction(22.0, pitch - 5)
    claws = plus(paw, claw, 0.26), plus(paw, mirrored(claw, variable(1)), 0.26)
    for at, joint in enumerate((hip, knee, ankle, paw, claws[0], claws[1])):
        put(joints, at, joint)


@helper
def _head(
    controls: np.ndarray, chest: Triple, lean: float, ground: tuple, pose: np.ndarray
) -> None:
    bend, yaw = controls[AT.bend], controls[AT.neck_yaw]
    for at, share in enumerate((0.5, 0.8, 1.0)):
        link = direction(bend + yaw * share, lean + controls[AT.neck_pitch])
        put(pose, NECK + at, plus(ORIGIN, link, NECK_BONE))
    gaze = direction(bend + 1.2 * yaw, lean + controls[AT.head_pitch])
    for at, size in enumerate((0.35, 0.8)):
        put(pose, NECK + 3 + at, plus(ORIGIN, gaze, size))
    drape(chest, pose[NECK:JAW], ground, 0.5)
    head = vector(pose[JAW - 2])
    x, y, z = plus(vector(pose[JAW - 1]), head, -1.0)
    skull = axes(
        math.degrees(math.atan2(x, z)), math.degrees(math.asin(clamp(y / 0.8, -1.0, 1.0))), 0.0
    )
    jaw, horn = plus(head, skull[1], -0.24), direction(22.0, 55 + 1.6 * controls[AT.horns])
    for at, joint in enumerate(
        (jaw, along(jaw, skull, direction(0.0, -1.0 * controls[AT.jaw]), 0.7))
    ):
        put(pose, JAW + at, joint)
    for side in range(2):
        base = along(head, skull, mirrored((0.24, 0.38, -0.08), side), 1.0)
        put(pose, JAW + 2 + 2 * side, base)
        put(pose, JAW + 3 + 2 * side, along(base, skull, mirrored(horn, side), 0.7))
