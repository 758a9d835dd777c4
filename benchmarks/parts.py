"""For benchmarks that take hours: each part is measured once, and kept in a file of its own."""

import json
from contextlib import redirect_stdout
from io import StringIO

from marionette_env.cli.main import main as marionette


def command(*words):
    """What the `marionette` command prints with --json."""
    with redirect_stdout(StringIO()) as printed:
        if marionette([*map(str, words), "--json"]):
            raise SystemExit(1)
    return json.loads(printed.getvalue())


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
