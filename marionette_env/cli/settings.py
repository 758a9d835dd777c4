"""The flags that set the env's ``Settings``. Each has its field's name."""

import argparse
from dataclasses import fields
from typing import Any

from marionette_env.cli.common import whole_from

# By field: what the flag takes, its usual default in words, and more arguments for argparse.
FLAGS: dict[str, tuple[str, str, dict[str, Any]]] = {
    "world": ("arena, lair or a world folder", "arena", {}),
    "dynamics": ("learned, game or module:name", "learned", {}),
    "painter": ("arena, arena-v1, a folder or module:name", "the world's, or a given run's", {}),
    "split": ("which terrain and starting states to use", "train", {"choices": ("train", "test")}),
    "obs_mode": (
        "what the policy sees",
        "a run's own, or state",
        {"choices": ("state", "rgb", "control")},
    ),
    "fields": (
        "what the state observation holds: all, pose, extras, or field names",
        "the policy's own, or the world's",
        {"nargs": "+", "metavar": "FIELD"},
    ),
    "task": (
        "hunt, crests, reach, keep_near or module:name; in a flat world, a known reward as "
        "module:name",
        "the world's, or a given run's",
        {},
    ),
    "rules": (
        "the full list of rules, such as terrain_collider separation_cap:max_distance=5 "
        "module:name; none if left empty",
        "a run's own, or body_collision terrain_collider",
        {"nargs": "*", "metavar": "RULE[:KEY=VALUE,...]"},
    ),
    "precision": ("the networks' precision: auto, float32, bfloat16 or int8", "auto", {}),
    "look": ("meadow, dunes, tundra or embers", "by the seed", {}),
    "excluded_looks": ("looks that a reset never draws", "none", {"nargs": "*", "metavar": "LOOK"}),
    "image_size": (
        "pixels to a side",
        "a run's own, or 64",
        {"type": whole_from(8), "metavar": "N"},
    ),
    "denoising_steps": (
        "of the painter; 0 gives its draft alone",
        "1",
        {"type": whole_from(0), "metavar": "N"},
    ),
}


def add_settings(parser: argparse.ArgumentParser, *names: str, **defaults: str) -> None:
    """Flags for ``names``, and for ``defaults``, which describe this command's in words."""
    for name in (*names, *defaults):
        takes, usual, more = FLAGS[name]
        text = f"{takes} (default: {defaults.get(name, usual)})"
        parser.add_argument(f"--{name.replace('_', '-')}", help=text, **more)


def given_settings(arguments: argparse.Namespace) -> dict[str, Any]:
    """Those that the command line names. The device is checked apart, before any work begins."""
    from marionette_env.engine.fields import FIELD_SETS
    from marionette_env.engine.settings import Settings

    names = [each.name for each in fields(Settings) if each.name != "device"]
    typed = {name: getattr(arguments, name, None) for name in names}
    given = {
        name: tuple(v) if isinstance(v, list) else v for name, v in typed.items() if v is not None
    }
    if len(listed := given.get("fields", ())) == 1 and listed[0] in FIELD_SETS:
        given["fields"] = listed[0]
    return given


def add_picture_flags(parser: argparse.ArgumentParser, size: int) -> None:
    add_settings(parser, "dynamics", "painter", "world", "split", "look", "denoising_steps")
    parser.set_defaults(dynamics="learned", denoising_steps=1)  # whatever a run trained with
    parser.add_argument(
        "--size",
        type=whole_from(32),
        default=size,
        metavar="PIXELS",
        help=f"the size of each panel (default: {size})",
    )
