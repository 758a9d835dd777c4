"""``marionette leaderboard``"""

import argparse
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.tables import as_text


def register(commands: Any) -> None:
    summary = "join scorecards into one page, a CSV file and LaTeX tables"
    example = "leaderboard scorecards/ours scorecards/mine --out leaderboard"
    parser = common.add_command(commands, "leaderboard", run, summary, example, device=False)
    parser.add_argument(
        "scorecards", nargs="+", metavar="SCORECARD", help="a scorecard's folder, or its JSON file"
    )
    parser.add_argument("--out", type=Path, required=True, metavar="FOLDER", help="a new folder")


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.scorecard.leaderboard import PAGE_FILE, write_tables

    records, tables = write_tables(arguments.scorecards, arguments.out)
    parts = [f"{title}\n{as_text(table)}" for title, table in tables.items()]
    text = "\n\n".join([*parts, f"Page: {arguments.out / PAGE_FILE}"])
    common.show(arguments, {"rows": records}, text)
