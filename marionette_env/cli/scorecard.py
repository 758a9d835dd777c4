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
        "--video-model",
        metavar="NAME",
        help="score a model through its frames alone: module:name, or painted for the dynamics "
        "with the world's painter",
    )
    parser.add_argument(
        "--dataset",
        type=Path,
        metavar="RECORDINGS",
        help="what a model of your own was fitted to, so that the scorecard can name it",
    )
    parser.add_argument(
        "--out",
        type=Path,
        metavar="FOLDER",
        help="a new folder, or an unfinished one to resume (default: scorecard, or scorecard-N)",
    )
    common.add_seed(parser)
    parser.add_argument(
        "--seeds",
        type=common.whole_from(1),
        default=1,
        metavar="N",
        help="train PPO so many times, from --seed on; use 3 or more for a paper (default: 1)",
    )
    common.add_allow_import(parser)
    parser.add_argument(
        "--quick", action="store_true", help="only check that it runs, on too few samples"
    )


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.flat.real_env import import_needed
    from marionette_env.scorecard import card, page
    from marionette_env.scorecard.plans import Request

    given: dict[str, Any] = vars(arguments) | {"device": common.device_name(arguments)}
    request = Request(*(given[name] for name in Request._fields))
    import_needed(arguments.world, arguments.allow_import)
    usual = [Path(DEFAULT_OUT), *sorted(Path().glob(f"{DEFAULT_OUT}-[0-9]*"))]
    out = arguments.out or card.find_unfinished(usual, request) or common.unused_path(DEFAULT_OUT)
    try:
        figures = card.score_model(out, *request)
    except KeyboardInterrupt:
        raise KeyboardInterrupt("Run the same command to resume.") from None
    title, table = page.heading(figures), as_text(page.summary(figures))
    common.show(arguments, figures, f"{title}\n\n{table}\n\nPage: {out / card.PAGE_FILE}")
