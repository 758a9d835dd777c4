"""The monster's animation. Angles are in degrees, lengths in metres, speeds are per frame.

Every attack opens with a silhouette of its own, held long enough to answer.
"""

from typing import Any

from marionette_env.game.keyframes import Clip, Controls

REST: Controls = {
    # How the root moves.
    "speed": 0,
    "sidestep": 0,
    "altitude": 0,
    "spin": 0,
    "turn_rate": 0,  # toward the hunter
    "turn_bias": 0,  # 90 takes the left way round to a hunter behind, -90 the right
    # The pose.
    "height": 1.65,  # of the pelvis
    "surge": 0,
    "rear": 2,  # the spine's pitch about the pelvis
    "bend": 0,
    "roll": 0,
    "neck_pitch": 2,
    "neck_yaw": 0,
    "head_pitch": -18,
    "jaw": 4,
    "watch": 1,  # how far the head follows the hunter
    "horns": 0,  # how far they are folded back
    "spikes": 25,
    "tail_pitch": -2,
    "tail_arch": 1.5,  # added per link
    "tail_yaw": 0,
    "tail_curl": 0,  # added per link
    "front_left": (0.62, 0, 1.15),
    "front_right": (-0.62, 0, 1.15),
    "hind_left": (0.68, 0, -1.15),
    "hind_right": (-0.68, 0, -1.15),
    "stepping": (1, 1, 1, 1),  # how far each leg takes part in the gait
}
# Added to the controls for as long as the ledger says so.
ENRAGED = {"height": -0.1, "neck_pitch": -7, "jaw": 16, "spikes": 55, "tail_arch": 2.0}
HORNS_BROKEN = {"horns": 75}

# Frames per cycle, share of it planted, lift in metres, and each leg's offset in the cycle.
_WALK = (16, 0.62, 0.28, (0.25, 0.75, 0.0, 0.5))
_TROT = (8, 0.5, 0.3, (0.0, 0.5, 0.5, 0.0))
_GALLOP = (12, 0.36, 0.5, (0.0, 0.12, 0.5, 0.62))
_SPRINT = (9, 0.34, 0.5, (0.0, 0.12, 0.5, 0.62))
GAITS = {
    **dict.fromkeys(("idle", "walk", "circle_left", "circle_right"), _WALK),
    "run": _GALLOP,
    "charge": _SPRINT,
}
DEFAULT_GAIT = _TROT

_SIGNED = ("sidestep", "spin", "turn_bias", "bend", "roll", "neck_yaw", "tail_yaw", "tail_curl")


def _mirrored(clip: Clip) -> Clip:
    def mirror(key: Controls) -> Controls:
        full: dict[str, Any] = {**REST, **key}
        result = full | {name: -full[name] for name in _SIGNED}
        for pair in ("front", "hind"):
            for side, other in (("left", "right"), ("right", "left")):
                x, y, z = full[f"{pair}_{other}"]
                result[f"{pair}_{side}"] = (-x, y, z)
        result["stepping"] = tuple(full["stepping"][leg] for leg in (1, 0, 3, 2))
        return result

    return {phase: mirror(key) for phase, key in clip.items()}


def _swaying(base: Controls, cycles: int = 1) -> Clip:
    """``base`` with the tail and spine swinging once every 16 frames."""
    swings = [0, 1, 0, -1] * cycles + [0]
    return {
        4 * beat: {**base, "tail_curl": 2.0 * swing, "bend": -4.0 * swing}
        for beat, swing in enumerate(swings)
    }


def _paws(pair: str, x: float, y: float, z: float) -> Controls:
    return {f"{pair}_left": (x, y, z), f"{pair}_right": (-x, y, z)}


_STILL: Controls = {"stepping": (0, 0, 0, 0)}
_RUN: Controls = {"speed": 0.28, "turn_rate": 4, "height": 1.55, "neck_pitch": -4, "tail_arch": 1}
_TURN: Controls = {"turn_rate": 8, "turn_bias": 90, "bend": 16, "tail_curl": -4}
_TURN_LEFT: Clip = {0: _TURN, 12: _TURN, 16: {"turn_rate": 4, "turn_bias": 90}}
_CIRCLE_LEFT = _swaying({"sidestep": 0.075, "turn_rate": 2.5, "height": 1.52, "tail_yaw": 18}, 2)

_BITE_READY: Controls = {"surge": -0.4, "neck_pitch": 52, "head_pitch": 0, "jaw": 48, "rear": 7}
_BITE: Controls = {"surge": 0.45, "neck_pitch": -12, "head_pitch": -8, "rear": -4, "watch": 0.3}

_CLAW: Controls = {"stepping": (0, 1, 1, 1), "watch": 0.4, "neck_pitch": 20}
_CLAW_READY: Controls = {**_CLAW, "rear": 17, "roll": 24, "bend": 14, "front_left": (1.7, 3, 0.7)}
_CLAW_LEFT: Clip = {
    0: {"turn_rate": 1},
    8: {**_CLAW_READY, "turn_rate": 1},
    14: {**_CLAW_READY, "front_left": (1.8, 3.1, 0.2)},
    16: {**_CLAW, "rear": 6, "roll": 10, "bend": 20, "front_left": (2.5, 0.9, 0.7)},
    18: {**_CLAW, "surge": 0.3, "bend": 12, "front_left": (1.8, 0.5, 2.4)},
    20: {**_CLAW, "surge": 0.55, "roll": -10, "bend": -8, "front_left": (0.1, 0.5, 3.0)},
    24: {**_CLAW, "surge": 0.3, "roll": -6, "front_left": (0.2, 0, 2.0)},
    32: {},
}

_REARED: Controls = {
    **_paws("front", 0.9, 3.1, 1.4),
    "stepping": (0, 0, 1, 1),
    "height": 1.45,
    "rear": 56,
    "neck_pitch": -12,
    "head_pitch": -35,
    "jaw": 40,
    "tail_pitch": -18,
    "tail_arch": 3,
    "watch": 0,
}
_SLAMMED: Controls = {
    **_paws("front", 0.85, 0, 2.2),
    **_STILL,
    "surge": 0.35,
    "rear": -13,
    "neck_pitch": 14,
    "tail_pitch": 16,
    "watch": 0,
}

_COILED: Controls = {"bend": 26, "tail_yaw": 22, "tail_curl": 10, "tail_pitch": 30, "height": 1.5}
_WHIP: Controls = {"spin": -20, "height": 1.45, "tail_pitch": -12, "tail_arch": 1, "watch": 0}
_TAIL_SWIPE_LEFT: Clip = {
    0: {},
    9: _COILED,
    16: {**_COILED, "tail_yaw": 30, "tail_curl": 11},
    19: {**_WHIP, "tail_yaw": 18, "tail_curl": 3},
    25: {**_WHIP, "tail_yaw": -6, "bend": -14},
    28: {**_WHIP, "spin": -3, "tail_yaw": -20, "tail_curl": -5, "bend": -22},
    32: {"tail_yaw": -16, "tail_curl": -6, "bend": -12, "watch": 0.4},
    40: {},
}

_CROUCHED: Controls = {
    "height": 1.15,
    "surge": -0.45,
    "rear": -8,
    "neck_pitch": 4,
    "head_pitch": 2,
    "tail_pitch": 38,
    "tail_arch": 5,
}
_LEAPING: Controls = {
    **_paws("front", 0.7, 1.3, 2.6),
    **_paws("hind", 0.6, 0.5, -2.1),
    **_STILL,
    "speed": 0.44,
    "jaw": 42,
    "watch": 0,
}

_HORNS_DOWN: Controls = {"neck_pitch": -20, "head_pitch": -52, "rear": -5, "watch": 0}
_SCRAPING: Controls = {**_HORNS_DOWN, "turn_rate": 5, "stepping": (1, 0, 1, 1), "tail_pitch": 10}
_CHARGING: Controls = {**_HORNS_DOWN, "speed": 0.44, "height": 1.55, "head_pitch": -35}

_FLINCH: Controls = {"surge": -0.4, "neck_pitch": 30, "neck_yaw": 45, "roll": -12, "jaw": 36}
_DOWN: Controls = {
    **_STILL,
    "height": 0.85,
    "rear": 0,
    "roll": 68,
    "neck_pitch": -4,
    "head_pitch": -4,
    "jaw": 25,
    "watch": 0,
    "tail_pitch": -14,
    "front_left": (1.3, 0.9, 1.5),
    "front_right": (1.2, 0, 1.0),
    "hind_left": (1.3, 0.8, -1.4),
    "hind_right": (1.2, 0, -0.9),
}
_KICKING: Controls = {**_DOWN, "front_left": (1.1, 1.5, 0.6), "hind_left": (1.2, 1.4, -0.6)}

CLIPS: dict[str, Clip] = {
    "idle": {0: {}, 8: {"height": 1.6, "neck_pitch": 7, "jaw": 12, "tail_curl": 1.5}, 16: {}},
    "walk": _swaying({"speed": 0.09, "turn_rate": 3}),
    "run": {0: {**_RUN, "rear": -4}, 6: {**_RUN, "rear": 7}, 12: {**_RUN, "rear": -4}},
    "turn_left": _TURN_LEFT,
    "turn_right": _mirrored(_TURN_LEFT),
    "circle_left": _CIRCLE_LEFT,
    "circle_right": _mirrored(_CIRCLE_LEFT),
    "hop_back": {
        0: {},
        4: {**_STILL, "height": 1.3},
        6: {**_STILL, "speed": -0.5, "altitude": 0.35, "rear": 12, "turn_rate": 4},
        9: {**_STILL, **_paws("front", 0.6, 0.5, 1.4), "speed": -0.5, "altitude": 0.7, "rear": 8},
        13: {**_STILL, "speed": -0.35, "height": 1.45},
        15: {**_STILL, "height": 1.35},
        20: {},
    },
    "bite": {
        0: {"turn_rate": 4},
        7: {**_BITE_READY, "turn_rate": 4},
        12: {**_BITE_READY, "neck_pitch": 58},
        14: {**_BITE, "speed": 0.26, "jaw": 50, "neck_pitch": 5},
        17: {**_BITE, "speed": 0.14, "jaw": 0},
        20: {**_BITE, "jaw": 0},
        32: {},
    },
    "claw_left": _CLAW_LEFT,
    "claw_right": _mirrored(_CLAW_LEFT),
    "slam": {
        0: {"turn_rate": 3},
        11: {**_REARED, "turn_rate": 3},
        20: {**_REARED, "rear": 64},
        24: _SLAMMED,
        36: {**_SLAMMED, "rear": -9},
        48: {},
    },
    "tail_swipe_left": _TAIL_SWIPE_LEFT,
    "tail_swipe_right": _mirrored(_TAIL_SWIPE_LEFT),
    "pounce": {
        0: {"turn_rate": 5},
        7: {**_CROUCHED, "turn_rate": 5},
        14: {**_CROUCHED, "height": 1.05, "turn_rate": 3},
        17: {**_LEAPING, "altitude": 0.7, "rear": 22},
        20: {**_LEAPING, "altitude": 1.35, "rear": 8},
        23: {**_LEAPING, "altitude": 0.7, "rear": -8, **_paws("front", 0.7, 0.3, 2.5)},
        25: {**_SLAMMED, "speed": 0.25, "height": 1.5},
        28: {**_SLAMMED, "height": 1.3, "rear": -6},
        38: {**_SLAMMED, "height": 1.45, "rear": -4},
        48: {},
    },
    "charge": {
        0: {"turn_rate": 5},
        5: {**_SCRAPING, "front_right": (-0.62, 0.45, 1.8)},
        8: {**_SCRAPING, "front_right": (-0.62, 0, 0.4)},
        11: {**_SCRAPING, "front_right": (-0.62, 0.45, 1.8)},
        14: {**_SCRAPING, "front_right": (-0.62, 0, 0.4), "turn_rate": 2},
        16: _HORNS_DOWN,
        20: _CHARGING,
        34: _CHARGING,
        40: {"surge": -0.35, "height": 1.4, "rear": 10, "neck_pitch": 25, "watch": 0},
        52: {},
    },
    "stagger": {
        0: {**_FLINCH, "speed": -0.12, "watch": 0},
        6: {**_FLINCH, "watch": 0},
        12: {"neck_yaw": -22, "height": 1.45, "watch": 0},
        20: {},
    },
    "topple": {0: _FLINCH, 8: _DOWN, 15: _KICKING, 22: _DOWN, 29: _KICKING, 36: _DOWN, 48: {}},
    "dead": {0: _FLINCH, 6: {**_FLINCH, "neck_pitch": 55}, 16: {**_DOWN, "neck_pitch": -14}},
}
