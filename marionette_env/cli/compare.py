"""``marionette compare``"""

import argparse
from pathlib import Path
from typing import Any

from marionette_env import plugins
from marionette_env.cli import common
from marionette_env.cli.settings import add_settings
from marionette_env.tables import as_text

MAX_DEFAULT_JOBS = 8
JOB_BYTES = 2.5e9  # of an arm that replays frames


def register(commands: Any) -> None:
    summary = "train policies on states and on pixels, and report how each plays"
    example = "compare --preset quick --out runs/quick"
    parser = common.add_command(commands, "compare", run, summary, example)
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/compare"),
        metavar="FOLDER",
        help="a comparison already there is resumed (default: runs/compare)",
    )
    parser.add_argument(
        "--preset",
        help="quick, full for every arm, or a TOML file of changes to usual (the default)",
    )
    common.add_overrides(parser, "shared.gamma=0.9 shared.env.task=crests")
    parser.add_argument(
        "--arms",
        nargs="+",
        metavar="ARM",
        help="any of state, pose, taught, new-look (the default four), labelled, control, painted, "
        "game and your own",
    )
    count: dict[str, Any] = {"type": common.whole_from(1), "metavar": "N"}
    parser.add_argument("--seeds", **count, help="how many runs of each arm")
    parser.add_argument("--steps", **count, help="the most env steps in a run")
    parser.add_argument("--episodes", **count, help="episodes to score each run on")
    add_settings(
        parser, "world", split="test; only for scoring, since all arms train in the train split"
    )
    common.add_allow_import(parser)
    common.add_workers(
        parser, f"one per core, up to {MAX_DEFAULT_JOBS}, as memory allows; on a GPU, 1", "1"
    )


def run(arguments: argparse.Namespace) -> None:
    import torch

    from marionette_env.agents.comparison import ComparisonConfig, compare
    from marionette_env.agents.comparison.config import read_config
    from marionette_env.agents.comparison.page import PAGE_FILE
    from marionette_env.agents.comparison.summary import summary_table
    from marionette_env.configs import load_preset, merged, with_changes
    from marionette_env.engine.memory import free_bytes
    from marionette_env.workers import usable_cores
    from marionette_env.worlds.folder import lasting_name

    folder, names = arguments.out, ("arms", "seeds", "steps", "episodes")
    changes = common.given(**{name: getattr(arguments, name) for name in names})
    changes |= common.given(score_split=arguments.split)
    if arguments.world:
        changes["shared"] = {"env": {"world": lasting_name(arguments.world)}}
    if arguments.preset is None and (stored := read_config(folder)):
        values = with_changes(merged(stored.model_dump(), changes), arguments.set)
        config = ComparisonConfig.parse(values, folder)
        typed = {name for name in config.imports if any(name in each for each in arguments.set)}
        plugins.refuse_unasked(folder, config.imports - typed, arguments.allow_import)
    else:
        config = load_preset(
            "compare", arguments.preset, ComparisonConfig, arguments.set, **changes
        )

    device = arguments.device if arguments.ray else common.device_name(arguments)
    threads = arguments.threads or 1
    room = min(usable_cores() // threads, MAX_DEFAULT_JOBS, config.seeds * len(config.arms))
    room = min(room, int(free_bytes(torch.device("cpu")) // JOB_BYTES))
    jobs = 1 if arguments.ray or common.uses_a_gpu(arguments) else max(room, 1)
    workers = common.workers(arguments, jobs, threads)
    try:
        results = compare(folder, config, device, workers)
    except KeyboardInterrupt:
        raise KeyboardInterrupt(f"{folder} is saved. Run the same command to resume.") from None
    text = as_text(summary_table(results))
    text += "\nOne seed gives no intervals. Raise --seeds for them." * (config.seeds == 1)
    text += f"\n{results['finding']}\nReport: {folder / PAGE_FILE}"
    common.show(arguments, results, text)
