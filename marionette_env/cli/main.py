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
    common,
    compare,
    dataset,
    evaluate,
    export,
    fit,
    importing,
    leaderboard,
    learn,
    play,
    predict,
    record,
    report,
    rollout,
    scorecard,
    train,
)
from marionette_env.wording import counted

COMMANDS = (
    *(train, learn, evaluate, compare, rollout, play),
    *(record, dataset, importing, export, fit, predict, scorecard, leaderboard, report, bench),
)
OUT_OF_MEMORY = "allocate memory|out of memory"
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
        with warnings.catch_warnings(), common.terminate_as_interrupt():
            warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
            return _run(arguments)
    except (ValueError, OSError) as error:
        if theirs := plugins.from_users_code(error):
            traceback.print_exception(theirs)
        print(f"marionette: error: {error}", *_notes(error), file=sys.stderr)
        return EXIT_BAD_INPUT
    except KeyboardInterrupt as interrupt:
        print(f"\nInterrupted. {interrupt}", *_notes(interrupt), file=sys.stderr)
        return EXIT_INTERRUPTED


def _run(arguments: argparse.Namespace) -> int:
    before = _real_steps()
    try:
        return arguments.run(arguments) or 0
    except BaseException as error:
        # On a CPU, torch has no class of error for it.
        is_torchs = isinstance(error, RuntimeError) and re.search(OUT_OF_MEMORY, str(error))
        if isinstance(error, MemoryError) or is_torchs:
            raise ValueError(
                "There is not enough memory. Use fewer envs, a smaller batch or network, or a "
                "shorter file."
            ) from None
        if steps := _real_steps() - before:
            error.add_note(f"The command had taken {counted(steps, 'step')} in the real env.")
        raise


def _real_steps() -> int:
    """Without loading torch for a command that does not."""
    module = sys.modules.get("marionette_env.flat.real_env")
    return module.RealEnv.steps_taken if module else 0


def _notes(error: BaseException) -> list[str]:
    return getattr(error, "__notes__", [])
