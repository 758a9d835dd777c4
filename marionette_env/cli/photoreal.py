"""The flags with which ``marionette rollout`` films through a pretrained video model."""

import argparse
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

from marionette_env.cli import common

OWN_FLAGS = ("reference", "prompt", "resolution", "chunk_frames", "photoreal_steps", "guidance")


def add_flags(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("photographic replays")
    group.add_argument(
        "--photoreal",
        metavar="PIPELINE",
        help="make the video with this WanVACEPipeline (a hub name or a folder) instead of panels",
    )
    group.add_argument(
        "--reference", type=Path, metavar="IMAGE", help="how the bodies and the scene should look"
    )
    group.add_argument("--prompt", metavar="TEXT", help="what the video shows")
    group.add_argument("--resolution", metavar="WIDTHxHEIGHT", help="default: 832x480")
    count: dict[str, Any] = {"type": common.whole_from(1), "metavar": "N"}
    group.add_argument(
        "--chunk-frames", **count, help="frames generated at once, 4k + 1 (default: 81)"
    )
    group.add_argument("--photoreal-steps", **count, help="denoising steps (default: 30)")
    group.add_argument("--guidance", type=common.positive, metavar="SCALE", help="default: 5")


def prepare(arguments: argparse.Namespace, simulation: Any) -> tuple[tuple, Callable] | None:
    """The frames' shape, and what makes a relay from a video's ``write``. None if not asked for."""
    if not arguments.photoreal:
        for name in OWN_FLAGS:
            if getattr(arguments, name) is not None:
                raise ValueError(f"--{name.replace('_', '-')} needs --photoreal PIPELINE.")
        return None
    from marionette_env.viewing import photoreal

    if arguments.panels:
        raise ValueError("--photoreal replaces the panels. Leave out --panels.")
    if not arguments.reference:
        raise ValueError("--photoreal needs --reference IMAGE, to show how things should look.")
    chosen = common.given(
        prompt=arguments.prompt,
        chunk_frames=arguments.chunk_frames,
        steps=arguments.photoreal_steps,
        guidance=arguments.guidance,
    )
    if arguments.resolution:
        if not (sides := re.fullmatch(r"(\d+)[xX](\d+)", arguments.resolution)):
            raise ValueError(f"Cannot read {arguments.resolution!r:.80}. Write it like 832x480.")
        chosen |= {"width": int(sides[1]), "height": int(sides[2])}
    options = photoreal.PhotorealOptions(seed=arguments.seed, **chosen)
    reference = photoreal.read_reference(arguments.reference)
    pipeline = photoreal.load_pipeline(arguments.photoreal, simulation.device)
    return (options.height, options.width), lambda write: photoreal.Relay(
        pipeline, reference, options, simulation.skeleton_engine.renderer, write
    )
