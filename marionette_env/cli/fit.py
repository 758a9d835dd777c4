"""``marionette fit``"""

import argparse
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marionette_env.cli import common
from marionette_env.tables import as_text
from marionette_env.wording import counted, significant

if TYPE_CHECKING:
    from marionette_env.fitting import FitResult

EXAMPLE = "fit dynamics recordings/mine --out worlds/mine --minutes 20"


def register(commands: Any) -> None:
    summary = "fit a world's dynamics, painter or perception to recordings"
    stages = common.add_group(commands, "fit", summary, EXAMPLE, "STAGE")
    summary = "fit a model of the recordings' dynamics, and write a world folder"
    parser = common.add_command(stages, "dynamics", run_dynamics, summary, EXAMPLE)
    _add_fit_flags(
        parser,
        "small, modest, scarce, mocap, paper, blind, or a TOML file of changes (default: mocap for "
        "unlabelled motion capture, scarce for under 15 minutes of the game, modest for under 8 "
        "hours, or else small); for a Gymnasium env, ensemble; for a CSV log, log",
    )
    parser.add_argument(
        "--inputs",
        nargs="*",
        metavar="COLUMN",
        help="for an env or a log: the columns that no action changes, such as the weather, by "
        "name or number (default: those that the data shows, or that the log was imported with)",
    )
    parser.add_argument(
        "--kinds",
        nargs="+",
        action="extend",
        type=common.assignment,
        metavar="COLUMN=KIND",
        help="for an env or a log: correct a column's kind to continuous, angle, integer, flag, "
        "category, constant or clock",
    )
    parser.add_argument(
        "--start-from",
        metavar="WORLD",
        help="for an env or a log: go on from the weights of this world, which was fitted to less "
        "data",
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
    summary = "fit a network that reads the state from frames"
    example = "fit perception recordings/mine --out worlds/mine --minutes 10"
    parser = common.add_command(stages, "perception", run_perception, summary, example)
    _add_fit_flags(parser, "a TOML file of changes to small", "a world folder, or a new one")
    parser.add_argument(
        "--painter",
        metavar="WORLD",
        help="whose painter draws the frames (default: that of --out, or else the arena's)",
    )


def _add_fit_flags(
    parser: argparse.ArgumentParser, presets: str, out: str = "the world folder"
) -> None:
    parser.add_argument(
        "recordings",
        nargs="+",
        type=Path,
        metavar="RECORDINGS",
        help="folders written by record or import",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="WORLD",
        help=f"{out}; an unfinished fit there is resumed",
    )
    parser.add_argument(
        "--minutes",
        type=common.positive,
        metavar="N",
        help="total training time, including that before a resume (default: 30)",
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
    from marionette_env.fitting import fit_dynamics

    kinds = arguments.kinds and dict(arguments.kinds)
    own = {"inputs": arguments.inputs, "kinds": kinds, "start_from": arguments.start_from}
    _run(arguments, partial(fit_dynamics, **own))


def run_painter(arguments: argparse.Namespace) -> None:
    from marionette_env.fitting import fit_painter

    _run(arguments, partial(fit_painter, start_from=arguments.start_from))


def run_perception(arguments: argparse.Namespace) -> None:
    from marionette_env.fitting import fit_perception

    _run(arguments, partial(fit_perception, painter=arguments.painter))


def _run(arguments: argparse.Namespace, fit: Callable[..., "FitResult"]) -> None:
    from marionette_env.fitting import Budget
    from marionette_env.trust import column_table, verdict_text

    out, budget = arguments.out, Budget(arguments.minutes, arguments.steps, arguments.save_every)
    with common.deferred_interrupt(f"{out} is saved. Run the same command to resume.") as stopped:
        result = fit(
            arguments.recordings,
            out,
            preset=arguments.preset,
            changes=arguments.set,
            budget=budget,
            seed=arguments.seed,
            device=common.device_name(arguments),
            should_stop=stopped,
        )
    text = f"Fitted {out} for {counted(result.steps, 'step')} in "
    text += f"{significant(result.seconds / 60)} minutes"
    if budget.spent(result.steps, result.seconds) < 1:
        text += ". The preset allows no more steps for this much data, and --steps overrides it"
    if result.is_leader:
        figures = common.given(
            steps=result.steps, seconds=result.seconds, real_steps=result.real_steps
        )
        text += f". Curves are in {result.curves}."
        if trust := result.trust:
            figures |= {key: trust[key] for key in ("history", "columns", "verdict", "findings")}
            text += f"\n\n{as_text(column_table(trust))}\n\n{verdict_text(trust['findings'])}"
        common.show(arguments, figures, text)
