"""The hunter's animation. Angles are in degrees, lengths in metres, speeds in metres per frame."""

import math

from marionette_env.game.hunter import DODGE_DIRECTIONS, RUN_DIRECTIONS
from marionette_env.game.keyframes import Clip, Controls, stride

RUN_SPEED = 0.2
RUN_CYCLE = 12  # frames for two steps

REST: Controls = {
    # How the root moves: along `course` from the camera's direction, and ahead by `lunge`.
    "course": 0,
    "speed": 0,
    "lunge": 0,
    "turn_rate": 0,  # toward the course
    # The pose.
    "height": 0.9,  # of the pelvis
    "tumble": 0,  # the whole body, head over heels
    "lean": 8,
    "twist": -12,
    "nod": 0,
    "left_arm": (25, -62, 0.46),  # yaw, pitch and distance from the shoulder to the wrist
    "right_arm": (-15, -55, 0.46),
    "sword": (-8, 32),  # yaw, pitch
    "left_foot": (0.17, 0, 0.18),
    "right_foot": (-0.17, 0, -0.18),
    "toes": (0, 0),  # how far each foot points down
    "planted": 1,  # how far the feet follow the ground
}


def _run(course: float) -> Clip:
    def key(frame: int) -> Controls:
        cycle = frame / RUN_CYCLE
        swing = math.cos(2 * math.pi * (cycle + 0.08))
        (left, left_lift), (right, right_lift) = (stride((cycle + o) % 1, 0.36) for o in (0, 0.5))
        span = RUN_SPEED * RUN_CYCLE
        return {
            "course": course,
            "speed": RUN_SPEED,
            "turn_rate": 25,
            "height": 0.86 - 0.04 * math.cos(4 * math.pi * (cycle - 0.18)),
            "lean": 20,
            "twist": 16 * swing,
            "left_arm": (8, -82 - 50 * swing, 0.42),
            "right_arm": (-12, -88 + 32 * swing, 0.44),
            "sword": (-38, 38 + 10 * swing),
            "left_foot": (0.1, 0.36 * left_lift, span * left - 0.16 * left_lift),
            "right_foot": (-0.1, 0.36 * right_lift, span * right - 0.16 * right_lift),
            "toes": (45 * left_lift, 45 * right_lift),
        }

    return {frame: key(frame % RUN_CYCLE) for frame in range(-1, RUN_CYCLE + 1)}


def _roll(course: float) -> Clip:
    aim: Controls = {"course": course, "turn_rate": 45}
    tuck: Controls = {
        **aim,
        "speed": 0.34,
        "height": 0.5,
        "lean": 68,
        "twist": 0,
        "nod": 75,
        "left_arm": (0, -110, 0.3),
        "right_arm": (-20, -100, 0.3),
        "sword": (-90, 0),
        "left_foot": (0.13, 0.16, 0.02),
        "right_foot": (-0.13, 0.16, 0.02),
        "toes": (50, 50),
        "planted": 0,
    }
    return {
        0: {**aim, "speed": 0.3, "height": 0.66, "lean": 50, "sword": (-70, 15)},
        2: {**tuck, "tumble": 45, "height": 0.62},
        5: {**tuck, "tumble": 175},
        8: {**tuck, "tumble": 315, "speed": 0.26},
        10: {**aim, "tumble": 360, "speed": 0.1, "height": 0.6, "lean": 42, "sword": (-55, 20)},
        12: {**aim, "tumble": 360, "height": 0.8, "lean": 20},
    }


_STRIDE_IN: Controls = {"left_foot": (0.2, 0, 0.45), "right_foot": (-0.18, 0, -0.4), "height": 0.8}


def _sweep(yaw: float, pitch: float, lunge: float = 0) -> Controls:
    """A sideways cut, with the blade pointing along ``yaw``."""
    return {
        **_STRIDE_IN,
        "lunge": lunge,
        "twist": 0.45 * yaw + 15,
        "lean": 14,
        "right_arm": (0.75 * yaw, pitch - 12, 0.54),
        "left_arm": (80 + 0.4 * yaw, -40, 0.48),
        "sword": (yaw, pitch),
    }


def _chop(pitch: float, height: float, lunge: float = 0) -> Controls:
    """A two-handed overhead cut, with the blade at ``pitch``."""
    arms = 0.72 * pitch - 18
    return {
        **_STRIDE_IN,
        "lunge": lunge,
        "height": height,
        "twist": 0,
        "lean": 26 - 0.27 * pitch,
        "right_arm": (18, arms, 0.52),
        "left_arm": (-22, arms - 6, 0.52),
        "sword": (0, pitch),
    }


_GUARD: Controls = {
    **_STRIDE_IN,
    "turn_rate": 20,
    "height": 0.74,
    "lean": 14,
    "twist": 10,
    "right_arm": (-20, -12, 0.42),
    "left_arm": (5, 14, 0.44),
    "sword": (88, 22),
}
_DRINK: Controls = {"left_arm": (-48, 42, 0.27), "nod": -35, "lean": -6, "sword": (-35, -20)}
_REEL: Controls = {
    "course": 180,
    "height": 0.74,
    "lean": -32,
    "nod": -20,
    "left_arm": (55, 15, 0.52),
    "right_arm": (-60, 10, 0.52),
    "sword": (-75, 45),
    "left_foot": (0.2, 0.22, 0.42),
}
_FALLEN: Controls = {
    **_REEL,
    "tumble": -88,
    "height": 0.36,
    "lean": 0,
    "nod": 0,
    "twist": 0,
    "left_arm": (90, -30, 0.54),
    "right_arm": (-90, -20, 0.54),
    "sword": (-90, -35),
    "left_foot": (0.25, -0.55, 0.05),
    "right_foot": (-0.2, -0.55, 0.02),
    "planted": 0,
}

CLIPS: dict[str, Clip] = {
    "idle": {0: {}},
    **{name: _run(course) for name, course in RUN_DIRECTIONS.items()},
    **{name: _roll(course) for name, course in DODGE_DIRECTIONS.items()},
    "light_1": {
        0: _sweep(-60, 35),
        3: _sweep(-105, 28, lunge=0.1),
        6: _sweep(0, 10, lunge=0.08),
        8: _sweep(80, -2),
        12: _sweep(95, 5),
    },
    "light_2": {
        0: _sweep(100, 5),
        2: _sweep(105, 0, lunge=0.1),
        5: _sweep(0, 12, lunge=0.08),
        7: _sweep(-80, 26),
        12: _sweep(-70, 45),
    },
    "light_3": {
        0: _chop(80, 0.86),
        5: _chop(135, 0.88, lunge=0.12),
        8: _chop(18, 0.76, lunge=0.06),
        10: _chop(-14, 0.72),
        16: {},
    },
    "heavy": {
        0: _chop(50, 0.84),
        7: _chop(150, 0.74),
        12: _chop(170, 0.7),
        14: _chop(125, 0.92, lunge=0.26),
        17: _chop(10, 0.7, lunge=0.1),
        19: _chop(-18, 0.58),
        23: _chop(-16, 0.6),
        28: {},
    },
    "guard": {0: _GUARD},
    "potion": {0: {}, 7: _DRINK, 19: {**_DRINK, "nod": -48}, 27: {}},
    "stagger": {
        0: {**_REEL, "speed": 0.24},
        5: {**_REEL, "speed": 0.12},
        10: {"course": 180, "height": 0.68, "lean": 30},
        16: {"course": 180},
    },
    "dead": {0: {**_REEL, "speed": 0.2}, 4: {**_REEL, "tumble": -25, "speed": 0.1}, 11: _FALLEN},
}
