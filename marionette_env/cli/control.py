"""The flags with which ``marionette rollout`` takes a body over, turned into rules."""

import argparse
import math
from typing import Any

MAX_SECONDS = 36_000


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("control")
    several: dict[str, Any] = {"nargs": "+", "action": "append", "default": []}
    group.add_argument(
        "--force",
        **several,
        metavar=("BODY", "MOVE[:COUNT]"),
        help="the body takes these moves in turn, each when it is free; auto lets the model choose",
    )
    group.add_argument(
        "--path",
        **several,
        metavar=("BODY", "SECONDS:X,Z"),
        help="its root passes these points, in metres from its start, facing the way it goes",
    )
    group.add_argument(
        "--edit",
        **several,
        metavar=("SECONDS", "EDIT"),
        help='set health, position and so on at that time, like --edit 2 "monster.health = 50"',
    )
    group.add_argument("--autopilot", action="store_true", help="the model plays the agent's body")
    group.add_argument(
        "--temperature", type=float, help="the randomness of sampled moves (default: 1)"
    )


def rules(arguments: argparse.Namespace, own_body: str) -> list[Any]:
    """``own_body`` names the one that the agent commands."""
    from marionette_env import rules

    made: list[rules.Rule] = [rules.AutopilotRule()] if arguments.autopilot else []
    for flag in ("force", "path", "edit"):
        if any(len(values) < 2 for values in getattr(arguments, flag)):
            raise ValueError(f"--{flag} needs at least two values. See marionette rollout --help.")
    for flag in ("force", "path"):
        bodies = [values[0] for values in getattr(arguments, flag)]
        if len(set(bodies)) < len(bodies):
            raise ValueError(f"--{flag} names one body twice. Give all of its values together.")
    if arguments.autopilot and any(body == own_body for body, *_ in arguments.force):
        raise ValueError(
            f"Give --autopilot or --force {own_body}. In a forced list, auto is ActionGPT."
        )
    made += [rules.ForceMovesRule(body, moves) for body, *moves in arguments.force]
    for body, *waypoints in arguments.path:
        made.append(rules.ScriptPathRule(body, _path(waypoints), face_travel=True))
    for number, (time, *edits) in enumerate(arguments.edit):
        when = f"seconds >= {_seconds(time)}"
        made.append(rules.TriggerRule(when, fact=f"edit_{number}", effect=edits))
    return made


def _path(waypoints: list[str]) -> Any:
    """The position at each frame, on straight lines between the waypoints."""
    import numpy as np

    from marionette_env.state.bodies import FRAMES_PER_SECOND

    points = [(0.0, 0.0, 0.0)]
    for waypoint in waypoints:
        time, _, place = waypoint.partition(":")
        try:
            x, z = map(float, place.split(","))
        except ValueError:
            raise ValueError(
                f"Cannot read the waypoint {waypoint!r}. Write it like 2:-3,5."
            ) from None
        if _seconds(time) <= points[-1][0]:
            raise ValueError(f"The waypoint {waypoint!r} must be later than {points[-1][0]:g} s.")
        points.append((_seconds(time), x, z))
    times, *coordinates = np.array(points).T
    frames = np.arange(1, math.ceil(times[-1] * FRAMES_PER_SECOND) + 1) / FRAMES_PER_SECOND
    return np.stack([np.interp(frames, times, each) for each in coordinates], 1)


def _seconds(text: str) -> float:
    try:
        seconds = float(text)
    except ValueError:
        seconds = math.nan
    if not 0 <= seconds <= MAX_SECONDS:
        raise ValueError(f"Expected a time from 0 to {MAX_SECONDS:,} seconds, got {text!r}.")
    return seconds
