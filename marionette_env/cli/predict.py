"""``marionette predict``"""

import argparse
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.tables import Row, Table, as_text
from marionette_env.wording import counted


def register(commands: Any) -> None:
    summary = "run the model of an env or a log under recorded actions, and write it as CSV"
    example = "predict worlds/room recordings/later --out predicted.csv"
    parser = common.add_command(commands, "predict", run, summary, example, device=False)
    parser.add_argument("world", type=Path, metavar="WORLD", help="from fit dynamics")
    parser.add_argument("recordings", type=Path, metavar="RECORDINGS", help="from import or record")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE.csv", help="the file to write"
    )
    parser.add_argument(
        "--warm-up",
        type=common.whole_from(1),
        metavar="ROWS",
        help="rows of each episode that the model is given (default: as many as it reads)",
    )


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.trust import predict

    found = predict(arguments.world, arguments.recordings, arguments.out, arguments.warm_up)
    names = ("warm_up", "errors", "holding_errors", "diverged", "fitted_share")
    figures = {"steps": len(found.predicted)} | {name: getattr(found, name) for name in names}
    rows = [Row(name, error, found.holding_errors[name]) for name, error in found.errors.items()]
    lines = [
        as_text(Table(("Root mean square error", "Model", "Holding the last given value"), rows)),
        f"Wrote {counted(len(found.predicted), 'step')} to {arguments.out}. The model was given "
        f"{counted(found.warm_up, 'row')} of each episode.",
    ]
    if found.diverged:
        lines.append(f"The model diverged in {counted(found.diverged, 'episode')}.")
    if found.fitted_share:
        lines.append(
            f"It was fitted to {found.fitted_share:.0%} of these steps, so expect larger errors on "
            "new ones."
        )
    common.show(arguments, figures, "\n".join(lines))
