"""``marionette import csv``"""

import argparse
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.tables import aligned
from marionette_env.wording import counted

EXAMPLE = (
    "import csv room.csv --out recordings/room --time timestamp --observations room_temp "
    "--inputs outside_temp --actions valve"
)
COLUMNS = {
    "observations": "what the sensors measure; a column is a name, or a number from 0",
    "actions": "what a policy would set",
    "inputs": "what is observed but no action changes, such as the weather",
    "time": "the time, or a date and a time of day (default: each row is one step)",
}
SECONDS: dict[str, Any] = {"type": common.positive, "metavar": "SECONDS"}
OTHERS: dict[str, tuple[str, dict[str, Any]]] = {
    "reward": (
        "the reward of the step that begins at a row (default: none)",
        {"metavar": "COLUMN"},
    ),
    "step": ("the length of a step (default: that of the slowest observation)", SECONDS),
    "max_gap": ("rows further apart end an episode (default: 2.5 usual intervals)", SECONDS),
    "episode_steps": (
        "the length of an episode in the model (default: 1000)",
        {"type": common.whole_from(1), "metavar": "N"},
    ),
    "delimiter": ("a character, tab or space (default: what the file shows)", {"metavar": "MARK"}),
    "encoding": ("such as cp932 (default: UTF-8, UTF-16 or Windows-1252)", {"metavar": "NAME"}),
    "decimal": (
        "the mark before a fraction, . or , (default: what the file shows)",
        {"choices": (".", ","), "metavar": "MARK"},
    ),
    "missing": (
        "more text or numbers that stand for a missing value",
        {"nargs": "+", "action": "extend", "metavar": "VALUE"},
    ),
    "time_format": ('the form of the dates, such as "%%d/%%m/%%Y %%H:%%M"', {"metavar": "FORMAT"}),
    "time_unit": (
        "of times that are plain numbers (default: s)",
        {"choices": ("ns", "us", "ms", "s", "min", "h", "d")},
    ),
}


def register(formats: Any) -> None:
    summary = "import a machine's log from a table"
    parser = common.add_command(formats, "csv", run, summary, EXAMPLE, device=False)
    parser.add_argument(
        "files", nargs="+", type=Path, metavar="FILE", help="CSV, TSV, text or Parquet"
    )
    parser.add_argument(
        "--out", type=Path, required=True, metavar="RECORDINGS", help="a new folder"
    )
    for name, text in COLUMNS.items():
        is_needed = name in ("observations", "actions")
        parser.add_argument(
            f"--{name}", nargs="+", action="extend", required=is_needed, metavar="COLUMN", help=text
        )
    for name, (text, more) in OTHERS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", help=text, **more)


def run(arguments: argparse.Namespace) -> None:
    import torch

    from marionette_env.flat import import_csv

    given = common.given(**{name: getattr(arguments, name) for name in (*COLUMNS, *OTHERS)})
    recording = import_csv(arguments.files, arguments.out, **given)
    totals, source = recording.totals(), recording.source
    log: Any = source.log
    inputs = [log.observations[at] for at in log.inputs]
    figures = {
        "episodes": totals.episodes,
        "steps": totals.steps,
        "columns": log.observations,
        "inputs": inputs,
        "actions": log.actions,
        "has_reward": log.has_reward,
        "step_seconds": log.step_seconds,
        "max_episode_steps": source.max_episode_steps,
        "notes": recording.notes,
    }
    actions = [
        f"{name} ({'whole numbers ' * (at in log.whole_actions)}from {low:g} to {high:g})"
        for at, (name, low, high, _) in enumerate(source.action_columns)
    ]
    pieces = torch.cat(
        [torch.stack(part.observations.aminmax(dim=0)) for part in recording.parts()]
    )
    seen = [
        f"{name} (from {low:g} to {high:g})"
        for name, low, high in zip(log.observations, pieces.amin(0), pieces.amax(0), strict=True)
    ]
    mean_reward = f"{totals.reward / totals.steps:.4g} a step, on average"
    rows = [
        ("Observations", ", ".join(seen[: len(seen) - len(inputs)])),
        ("Outside inputs", ", ".join(seen[at] for at in log.inputs) or "none"),
        ("Actions", ", ".join(actions)),
        ("Reward", mean_reward if log.has_reward else "none; `marionette train --task` takes one"),
        ("Step", f"{log.step_seconds:.6g} s" if log.step_seconds else "one row"),
    ]
    held = f"{counted(totals.steps, 'step')} in {counted(totals.episodes, 'episode')}"
    lines = [aligned(rows), *recording.notes, f"{arguments.out} holds {held}."]
    common.show(arguments, figures, "\n".join(lines))
