"""Parses the command line and reports errors. Commands load torch only once they run."""

import argparse
import io
import re
import sys
import traceback
import warnings
from collections.abc import Sequence

from marionette_env import __version__, plugins
from marionette_env.cli import (
    bench,
    compare,
    dataset,
    evaluate,
    export,
    fit,
    importing,
    play,
    record,
    report,
    rollout,
    scorecard,
    train,
)

COMMANDS = (
    *(train, evaluate, compare, rollout, play),
    *(record, dataset, importing, export, fit, scorecard, report, bench),
)
EXIT_BAD_INPUT = 2
EXIT_INTERRUPTED = 130


def build_parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="marionette",
        description="Train agents inside a learned world model, and score them in the true game.",
        epilog="example: marionette train --out runs/first --seed 0",
    )
    parser.add_argument("--version", action="version", version=f"marionette {__version__}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in COMMANDS:
        command.register(commands)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    arguments = build_parser().parse_args(argv)
    if isinstance(sys.stdout, io.TextIOWrapper):  # its encoding may lack the letters of a name
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
            return _run(arguments)
    except (ValueError, OSError) as error:
        if theirs := plugins.from_users_code(error):
            traceback.print_exception(theirs)
        print(f"marionette: error: {error}", file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt as interrupt:
        print(f"\nInterrupted. {interrupt}", file=sys.stderr)
        return EXIT_INTERRUPTED


def _run(arguments: argparse.Namespace) -> int:
    try:
        return arguments.run(arguments) or 0
    except (MemoryError, RuntimeError) as error:
        # On a CPU, torch has no class of error for it.
        if isinstance(error, MemoryError) or re.search("allocate memory|out of memory", str(error)):
            raise ValueError(
                "There is not enough memory. Use fewer envs, a smaller batch or network, or a "
                "shorter file."
            ) from None
        raise
