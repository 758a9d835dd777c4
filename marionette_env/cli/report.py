"""``marionette report``"""

import argparse
import os
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.cli.settings import add_settings

PARTS = ("dynamics", "experiments", "persistence", "painter", "perception")


def register(commands: Any) -> None:
    summary = "measure a world model against its game on held-out seeds, or against recordings"
    example = (
        "report --world worlds/mine --out reports/mine\n"
        "  marionette report --world worlds/salsa --recordings recordings/salsa/held-out"
    )
    parser = common.add_command(commands, "report", run, summary, example)
    add_settings(parser, "world", "painter", "precision", split="newly generated terrain")
    parser.set_defaults(world="arena", precision="auto")
    parser.add_argument(
        "--dynamics",
        default="learned",
        help="the model to measure: learned (the default) or module:name",
    )
    parser.add_argument(
        "--recordings", type=Path, metavar="DIR", help="score on these, and not on the game"
    )
    parser.add_argument(
        "--baselines-from",
        type=Path,
        metavar="DIR",
        help="recordings to fit the mean pose and the ridge regression to, for comparison",
    )
    parser.add_argument(
        "--perception",
        metavar="FOLDER",
        help="the perception network to measure (default: the world's own)",
    )
    common.add_seed(parser)
    parser.add_argument("--only", nargs="+", choices=PARTS, help="default: all that the world has")
    parser.add_argument("--quick", action="store_true", help="far fewer samples, and noisy figures")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="also write the table, the JSON and plots there (default: only a flat world's HTML "
        "page is written, into its own folder)",
    )


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.flat import is_flat
    from marionette_env.scorecard import report_model, report_text
    from marionette_env.scorecard.report import PAGE_FILE

    folder = arguments.out or Path(arguments.world).expanduser()
    has_page = is_flat(arguments.world) and (arguments.out or os.access(folder, os.W_OK))
    figures = report_model(
        arguments.world,
        arguments.dynamics,
        only=arguments.only,
        recordings=arguments.recordings,
        baselines_from=arguments.baselines_from,
        split=arguments.split,
        painter=arguments.painter,
        perception=arguments.perception,
        precision=arguments.precision,
        seed=arguments.seed,
        device=common.device_name(arguments),
        quick=arguments.quick,
        out=arguments.out,
        page=folder / PAGE_FILE if has_page and not arguments.out else None,
    )
    plots = f"\nThe plots are in {folder / PAGE_FILE}." if has_page else ""
    common.show(arguments, figures, report_text(figures) + plots)
