"""``marionette fit``"""

import argparse
from functools import partial
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.wording import counted, significant

DEFAULT_MINUTES = 30
EXAMPLE = "fit dynamics recordings/mine --out worlds/mine --minutes 20"


def register(commands: Any) -> None:
    summary = "fit a world's dynamics or painter to recordings"
    stages = common.add_group(commands, "fit", summary, EXAMPLE, "STAGE")
    summary = "fit a model of the recordings' dynamics, and write a world folder"
    parser = common.add_command(stages, "dynamics", run_dynamics, summary, EXAMPLE)
    _add_fit_flags(
        parser,
        "small, scarce, mocap, paper, blind, or a TOML file of changes (default: mocap for "
        "unlabelled motion capture, scarce for under 15 minutes of the game, or else small); "
        "for a Gymnasium env, ensemble",
    )
    summary = "fit the painter to the game's or imported pictures, and add it to a world"
    parser = common.add_command(
        stages, "painter", run_painter, summary, EXAMPLE.replace("dynamics", "painter")
    )
    _add_fit_flags(
        parser, "textured (the default), or polish, finish or a TOML file, which change it"
    )
    parser.add_argument(
        "--start-from",
        metavar="WORLD",
        help="go on from the painter of arena, or of a folder",
    )


def _add_fit_flags(parser: argparse.ArgumentParser, presets: str) -> None:
    parser.add_argument("recordings", nargs="+", type=Path, metavar="RECORDINGS")
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="WORLD",
        help="the world folder; an unfinished fit there is resumed",
    )
    parser.add_argument(
        "--minutes",
        type=common.positive,
        metavar="N",
        help=f"total training time, including that before a resume (default: {DEFAULT_MINUTES})",
    )
    parser.add_argument(
        "--steps",
        type=common.whole_from(1),
        metavar="N",
        help="train for this many steps instead, which is reproducible",
    )
    parser.add_argument(
        "--save-every", type=common.positive, default=60.0, metavar="SECONDS", help="default: 60"
    )
    parser.add_argument("--preset", help=presets)
    common.add_overrides(parser, "learning_rate=1e-3")
    common.add_seed(parser)


def run_dynamics(arguments: argparse.Namespace) -> None:
    from marionette_env.configs import preset_names
    from marionette_env.fitting.dynamics import FitConfig, fit_dynamics, usual_preset
    from marionette_env.fitting.flat import FlatFitConfig, fit_flat_world
    from marionette_env.flat.recording import is_flat_recording

    if any(map(is_flat_recording, arguments.recordings)):
        _fit(arguments, "flat", FlatFitConfig, fit_flat_world, lambda _: None)
        return

    def base(recordings: Any) -> str | None:
        if arguments.preset in preset_names("dynamics"):
            return None
        return usual_preset(recordings, arguments.out)

    _fit(arguments, "dynamics", FitConfig, fit_dynamics, base)


def run_painter(arguments: argparse.Namespace) -> None:
    from marionette_env.fitting.painter import fit_painter, refuse_control_painter
    from marionette_env.fitting.painter_config import PainterConfig

    refuse_control_painter(arguments.out, arguments.preset, arguments.start_from)
    fit = partial(fit_painter, start_from=arguments.start_from)
    _fit(arguments, "painter", PainterConfig, fit, lambda _: None)


def _fit(arguments: argparse.Namespace, stage: str, schema: Any, fit: Any, base: Any) -> None:
    """``base(recordings)`` names the preset that ``--preset`` changes, if it is not the default."""
    from marionette_env.configs import load_preset
    from marionette_env.data import Recording
    from marionette_env.engine.devices import resolve_device
    from marionette_env.fitting.loop import Budget
    from marionette_env.fitting.process_group import launched_group
    from marionette_env.flat import FlatRecording

    kind, stage_name = (FlatRecording, "dynamics") if stage == "flat" else (Recording, stage)
    recordings, out = [kind(folder) for folder in arguments.recordings], arguments.out
    config = load_preset(stage, arguments.preset, schema, arguments.set, base(recordings))
    minutes = arguments.minutes or (None if arguments.steps else DEFAULT_MINUTES)
    budget = Budget(minutes, arguments.steps, arguments.save_every)
    with (
        launched_group(resolve_device(common.device_name(arguments))) as group,
        common.deferred_interrupt(f"{out} is saved. Run the same command to resume.") as stopped,
    ):
        progress = fit(recordings, out, config, budget, arguments.seed, group, stopped)
    text = f"Fitted {out} for {counted(progress.steps, 'step')} in "
    text += f"{significant(progress.seconds / 60)} minutes"
    if budget.spent(progress.steps, progress.seconds) < 1:
        text += ". The preset allows no more steps for this much data, and --steps overrides it"
    if group.leads:
        curves = out / f"fit-{stage_name}" / "tensorboard"
        figures = vars(progress) | ({"real_steps": 0} if stage == "flat" else {})
        common.show(arguments, figures, f"{text}. Curves are in {curves}.")
