"""For benchmarks that take hours: each part is measured once, and kept in a file of its own."""

import argparse
import json
import sys
from contextlib import chdir, redirect_stdout
from io import StringIO
from pathlib import Path

from marionette_env.cli.main import main as marionette

ROOT = Path(__file__).resolve().parent.parent


def command(*words):
    """What the `marionette` command prints with --json."""
    with redirect_stdout(StringIO()) as printed:
        if marionette([*map(str, words), "--json"]):
            raise SystemExit(1)
    return json.loads(printed.getvalue())


def dataset(world, minutes, seed=0):
    folder = Path(f"{world}-{minutes}-{seed}").resolve()
    command("dataset", world, "--minutes", minutes, "--seed", seed, "--out", folder)
    return folder


def fitted(world, minutes, seed=0, *flags):
    """The folder of a world that is fitted to a dataset, and the fit's figures."""
    out = Path("-".join(map(str, ["world", world, minutes, *[seed] * bool(seed), *flags])))
    return out, command("fit", "dynamics", dataset(world, minutes, seed), "--out", out, *flags)


def scorecard(out, *words):
    """The file that `marionette scorecard` writes, which `marionette leaderboard` takes."""
    if not (out / "scorecard.json").exists():
        command("scorecard", *words, "--out", out)
    return json.loads((out / "scorecard.json").read_text())


def run_parts(parts, name, description, afterwards=lambda: None):
    """For a script that takes a working folder and some parts. Gives all figures there are."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("work", type=Path)
    parser.add_argument("parts", nargs="*", help=f"of {', '.join(parts)}")
    parser.add_argument("--results", type=Path, default=ROOT / "benchmarks/results" / name)
    arguments = parser.parse_args()
    results = arguments.results.resolve()
    sys.path.insert(0, str(ROOT))  # for the examples
    arguments.work.mkdir(parents=True, exist_ok=True)
    with chdir(arguments.work):
        figures = measure_missing(parts, results, arguments.parts)
        afterwards()
    return figures


def measure_missing(parts, folder, only=None):
    """Calls those of ``parts`` whose figures are not yet in ``folder``. Gives all that are."""
    if unknown := set(only or ()) - set(parts):
        raise SystemExit(f"Unknown part {unknown.pop()}. Choose from: {', '.join(parts)}.")
    for name in only or parts:
        if not (path := folder / f"{name}.json").exists():
            figures = parts[name]()
            folder.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(figures) + "\n")
    return {path.stem: json.loads(path.read_text()) for path in sorted(folder.glob("*.json"))}
