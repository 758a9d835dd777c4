"""``marionette dataset``"""

import argparse
from dataclasses import asdict
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.wording import counted


def register(commands: Any) -> None:
    summary = "make one of the benchmark's fixed recordings, and check its fingerprint"
    example = "dataset arena --minutes 5 --out recordings/arena-5"
    parser = common.add_command(commands, "dataset", run, summary, example, device=False)
    parser.add_argument("world", metavar="WORLD", help="arena or lair")
    parser.add_argument(
        "--minutes", type=int, choices=(5, 30, 300), required=True, help="minutes of play"
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="RECORDINGS",
        help="a dataset already there is only checked",
    )
    parser.add_argument(
        "--seed",
        type=common.whole_from(0),
        default=0,
        metavar="N",
        help="another seed than 0 gives a similar dataset, with no published fingerprint",
    )


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.agents.datasets import make_dataset
    from marionette_env.data.fingerprints import MOST_DIFFERING

    found = make_dataset(arguments.out, arguments.world, arguments.minutes, arguments.seed)
    text = f"{arguments.out} holds {found.episodes:,} episodes with {found.frames:,} frames. "
    text += f"Its fingerprint is {found.fingerprint}"
    if found.differing_episodes is None:
        text += ". None is published for this seed."
    elif found.differing_episodes:
        text += (
            f". It differs from the published dataset in "
            f"{counted(found.differing_episodes, 'episode')}, which is within the "
            f"{MOST_DIFFERING:.0%} that are allowed for another processor's rounding."
        )
    else:
        text += ", as published."
    common.show(arguments, asdict(found), text)
