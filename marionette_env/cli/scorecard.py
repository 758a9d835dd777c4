"""``marionette scorecard``"""

import argparse
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.cli.settings import add_settings
from marionette_env.tables import as_text

DEFAULT_OUT = "scorecard"


def register(commands: Any) -> None:
    summary = "score a world model against its game, by a fixed protocol"
    example = "scorecard arena --dynamics my_module:MyModel --out scorecards/mine"
    parser = common.add_command(commands, "scorecard", run, summary, example)
    parser.add_argument("world", metavar="WORLD", help="arena, lair or a world folder")
    add_settings(parser, dynamics="learned, the world's own model")
    parser.set_defaults(dynamics="learned")
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="a new folder, or an unfinished one to resume (default: scorecard, or scorecard-N)",
    )
    common.add_seed(parser)
    common.add_allow_import(parser)
    parser.add_argument(
        "--quick", action="store_true", help="only check that it runs; PPO barely trains"
    )


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.flat.real_env import import_needed
    from marionette_env.scorecard import card, page

    device = common.device_name(arguments)
    job = (arguments.world, arguments.dynamics, arguments.seed, device, arguments.quick)
    import_needed(arguments.world, arguments.allow_import)
    usual = [Path(DEFAULT_OUT), *sorted(Path().glob(f"{DEFAULT_OUT}-[0-9]*"))]
    out = arguments.out or card.find_unfinished(usual, *job) or common.unused_path(DEFAULT_OUT)
    try:
        figures = card.score_model(out, *job)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Run the same command to resume.") from None
    title, table = page.heading(figures), as_text(page.summary(figures))
    common.show(arguments, figures, f"{title}\n\n{table}\n\nPage: {out / card.PAGE_FILE}")
