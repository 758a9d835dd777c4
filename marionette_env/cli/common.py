"""Flags, output and signal handling that the commands share."""

import argparse
import ast
import json
import math
import re
import signal
import sys
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from threading import current_thread, main_thread
from typing import TYPE_CHECKING, Any

from marionette_env.wording import counted

if TYPE_CHECKING:
    from marionette_env.workers import Workers


def add_command(
    commands: Any,
    name: str,
    run: Callable[[argparse.Namespace], int | None],
    summary: str,
    example: str,
    device: bool = True,
) -> argparse.ArgumentParser:
    """``run`` may return an exit status."""
    parser = commands.add_parser(
        name,
        help=summary,
        description=_sentence(summary),
        epilog=f"example:\n  marionette {example}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.set_defaults(run=run)
    if device:
        parser.add_argument(
            "--device", default="auto", help="auto (the default), cpu, cuda or cuda:N"
        )
    parser.add_argument("--json", action="store_true", help="print the figures as JSON")
    return parser


def _sentence(summary: str) -> str:
    return f"{summary[0].upper()}{summary[1:]}."


def add_group(commands: Any, name: str, summary: str, example: str, choice: str) -> Any:
    """A command whose next word is a ``choice``. Pass the result to ``add_command``."""
    return commands.add_parser(
        name, help=summary, description=_sentence(summary), epilog=f"example: marionette {example}"
    ).add_subparsers(required=True, metavar=choice)


def add_allow_import(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--allow-import",
        action="store_true",
        help="import, and so run, any module:name that a stored run, world or dataset names",
    )


def add_real_envs(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--real-envs",
        type=whole_from(1),
        default=1,
        metavar="N",
        help="copies of a flat world's real env to score in at once (default: 1)",
    )


def add_overrides(parser: argparse.ArgumentParser, example: str) -> None:
    parser.add_argument(
        "--set",
        nargs="+",
        action="extend",
        default=[],
        metavar="KEY=VALUE",
        help=f"change any of the preset's values, written as in TOML: {example}",
    )


def assignment(text: str) -> tuple[str, str]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals):
        raise argparse.ArgumentTypeError(f"{text!r:.80} must be a name, = and a value")
    return key, value


def add_env_args(parser: argparse.ArgumentParser, env: str = "--env") -> None:
    parser.add_argument(
        "--env-args",
        nargs="+",
        action="extend",
        type=_env_argument,
        default=[],
        metavar="KEY=VALUE",
        help=f"arguments for making {env}, written as in Python or JSON: is_slippery=False "
        "map_name=8x8",
    )


def _env_argument(text: str) -> tuple[str, Any]:
    key, value = assignment(text)
    # In any letter case, since an env would take the text "FALSE" for true.
    for read, given in (
        (ast.literal_eval, value),
        (json.loads, value),
        (json.loads, value.lower()),
    ):
        with suppress(ValueError, SyntaxError, RecursionError):
            return key, read(given)
    if value.startswith(tuple("[{(")):
        raise argparse.ArgumentTypeError(
            f'cannot read {text!r:.80}. Quote it whole, like \'desc=["SF","FG"]\''
        )
    return key, value


def add_workers(parser: argparse.ArgumentParser, jobs: str, threads: str) -> None:
    """``jobs`` and ``threads`` describe the defaults."""
    whole: dict[str, Any] = {"type": whole_from(1), "metavar": "N"}
    parser.add_argument("--jobs", **whole, help=f"processes at once (default: {jobs})")
    parser.add_argument("--threads", **whole, help=f"threads in each job (default: {threads})")
    parser.add_argument(
        "--ray",
        nargs="?",
        const="auto",
        metavar="ADDRESS",
        help="send the jobs to a Ray cluster (default: the one running here)",
    )


def workers(arguments: argparse.Namespace, jobs: int, threads: int | None) -> "Workers":
    """From the flags of ``add_workers``, or else ``jobs`` and ``threads``."""
    from marionette_env.workers import Workers

    if arguments.ray and arguments.jobs:
        raise ValueError("A Ray cluster runs as many jobs as it has room for. Leave out --jobs.")
    if arguments.ray and arguments.device not in ("auto", "cpu", "cuda", "cuda:0"):
        raise ValueError(
            f"Ray chooses each job's GPU, so it cannot use {arguments.device!r}. Use --device cuda."
        )
    if arguments.ray and arguments.device == "auto":
        print("The jobs ask Ray for no GPU. With --device cuda, each gets one.", file=sys.stderr)
    gpus = arguments.device.startswith("cuda")
    return Workers(arguments.jobs or jobs, arguments.threads or threads, arguments.ray, int(gpus))


def add_seed(parser: argparse.ArgumentParser, default: int | None = 0, usual: str = "0") -> None:
    parser.add_argument(
        "--seed", type=whole_from(0), default=default, metavar="N", help=f"default: {usual}"
    )


def unused_path(stem: str, suffix: str = "") -> Path:
    """In the working directory, with a number if the plain name is taken."""
    names = chain([stem], (f"{stem}-{number}" for number in count(2)))
    return next(path for name in names if not (path := Path(name + suffix)).exists())


def given(**values: Any) -> dict[str, Any]:
    return {name: value for name, value in values.items() if value is not None}


def whole_from(low: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.replace("_", "").isdecimal() or int(text) < low:
            raise argparse.ArgumentTypeError(f"expected a whole number from {low} up, got {text!r}")
        return int(text)

    return parse


def positive(text: str) -> float:
    try:
        value = float(text)
    except ValueError:
        value = math.nan
    if not 0 < value < math.inf:
        raise argparse.ArgumentTypeError(f"expected a number above 0, got {text!r}")
    return value


def device_name(arguments: argparse.Namespace) -> str:
    """``--device``, checked before any work begins. Each env resolves "auto" for itself."""
    from marionette_env.engine.devices import resolve_device

    if arguments.device == "meta":
        raise ValueError("Tensors on the meta device hold no data. Use --device auto, cpu or cuda.")
    return "auto" if arguments.device == "auto" else str(resolve_device(arguments.device))


def uses_a_gpu(arguments: argparse.Namespace) -> bool:
    """For any part of the work, at most."""
    from marionette_env.engine.devices import resolve_device

    return resolve_device(device_name(arguments)).type != "cpu"


def show(arguments: argparse.Namespace, figures: dict[str, Any], text: str) -> None:
    if figures.get("real_steps") is not None:
        text += f"\nThis took {counted(figures['real_steps'], 'step')} in the real env."
    print(json.dumps(figures, indent=2) if arguments.json else text)


def some_of(names: Sequence[str]) -> str:
    return ", ".join(names if len(names) <= 8 else [*names[:6], "...", names[-1]])


def without_repeats(messages: Sequence[str]) -> list[str]:
    """Of messages like "FILE: what is wrong", one for all that differ only in file and numbers."""
    alike = defaultdict(list)
    for message in messages:
        _, named, rest = message.partition(": ")
        alike[re.sub(r"\d[\d,.]*", "", rest) if named else message].append(message)
    return [
        first + (f" The same goes for {len(others):,} more." if others else "")
        for first, *others in alike.values()
    ]


@contextmanager
def terminate_as_interrupt() -> Iterator[None]:
    """In the block, SIGTERM and SIGHUP act as Ctrl-C does."""
    with ExitStack() as restoring:
        for number in _stop_signals():
            before = signal.signal(number, signal.default_int_handler)
            restoring.callback(signal.signal, number, before)
        yield


def _stop_signals() -> list[signal.Signals]:
    """But for those that are ignored, as SIGHUP is under nohup. Only the main thread gets any."""
    names = ("SIGTERM", "SIGHUP") if current_thread() is main_thread() else ()
    numbers = [getattr(signal, name) for name in names if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) != signal.SIG_IGN]


@contextmanager
def deferred_interrupt(advice: str) -> Iterator[Callable[[], bool]]:
    """Hold back Ctrl-C, SIGTERM and SIGHUP until the block has seen them and saved its work.

    Yields a function that says whether one came. A second signal acts at once.
    """
    received = []
    handlers = {number: signal.getsignal(number) for number in (signal.SIGINT, *_stop_signals())}

    def restore() -> None:
        for number, handler in handlers.items():
            signal.signal(number, handler)

    def note(number: int, frame: object) -> None:
        received.append(number)
        restore()

    for number in handlers:
        signal.signal(number, note)
    try:
        yield lambda: bool(received)
    finally:
        restore()
    if received:
        raise KeyboardInterrupt(advice)
