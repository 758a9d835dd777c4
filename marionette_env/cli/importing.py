"""``marionette import``"""

import argparse
import sys
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marionette_env.cli import common, import_csv
from marionette_env.cli.record import show_transitions
from marionette_env.tables import aligned

if TYPE_CHECKING:
    from marionette_env.data.importers import ImportReport

EXIT_INCOMPLETE = 1
FORMATS = {
    "bvh": (
        "import BVH motion capture",
        "a file, a folder of files, or a folder of takes with one file for each body",
        "import bvh salsa --out recordings/salsa --fps 60 --hold-out take02",
    ),
    "wildworld": (
        "import the WildWorld corpus",
        "the corpus, one of its parts, or one take",
        "import wildworld WildWorld --out recordings/wild --monster 21",
    ),
    "arrays": (
        "import joints and parents from .npz files",
        "an .npz file, or a folder with one for each take",
        "import arrays takes --out recordings/mine --fps 30",
    ),
}

FLAT_FORMATS = {
    "transitions": (
        "import logged steps of an env, for a flat world",
        "an .npz or HDF5 file in the layout of D4RL, SB3's buffers, d3rlpy, imitation or Stable "
        "Baselines",
        "import transitions hopper-medium.hdf5 --out recordings/hopper --env Hopper-v5",
    ),
    "minari": (
        "import a Minari dataset, for a flat world",
        "the id of a dataset on this machine, or its folder",
        "import minari mujoco/hopper/medium-v0 --out recordings/hopper",
    ),
}


def register(commands: Any) -> None:
    formats = common.add_group(
        commands, "import", "turn your own files into a recording", FORMATS["bvh"][2], "FORMAT"
    )
    import_csv.register(formats)
    for name, (summary, source, example) in FLAT_FORMATS.items():
        parser = common.add_command(formats, name, run_flat, summary, example, device=False)
        parser.set_defaults(format=name)
        parser.add_argument("source", metavar="SOURCE", help=source)
        parser.add_argument(
            "--out", type=Path, required=True, metavar="RECORDINGS", help="a new folder"
        )
        parser.add_argument(
            "--env", metavar="ID", help="the Gymnasium env that it was logged in, for scoring"
        )
        common.add_env_args(parser)
        parser.add_argument(
            "--autoreset",
            choices=("next_step", "same_step", "disabled"),
            help="how the logged env reset itself; disabled takes each flag as it is (default: "
            "what the data shows)",
        )
        if name == "minari":
            common.add_allow_import(parser)
    for name, (summary, source, example) in FORMATS.items():
        parser = common.add_command(formats, name, run, summary, example, device=False)
        parser.set_defaults(format=name, scale=None, up=None, tokens=None, image_size=None)
        parser.add_argument("source", type=Path, metavar="SOURCE", help=source)
        parser.add_argument(
            "--out", type=Path, required=True, metavar="RECORDINGS", help="a new folder"
        )
        parser.add_argument(
            "--fps",
            type=common.positive,
            metavar="N",
            help="the source's true rate (default: as it says)",
        )
        parser.add_argument(
            "--player", metavar="BODY", help="the body that the agent controls (default: the last)"
        )
        parser.add_argument(
            "--hold-out",
            nargs="+",
            default=[],
            metavar="TAKE",
            help="write these to RECORDINGS/held-out, and learn nothing from them",
        )
        parser.add_argument(
            "--max-speed",
            type=common.positive,
            metavar="M_PER_S",
            help="cut a take where a root moves faster than this (default: 40)",
        )
        common.add_seed(parser)
        if name == "wildworld":
            parser.add_argument(
                "--monster", type=int, metavar="TYPE", help="default: the commonest"
            )
            parser.add_argument(
                "--edges",
                type=Path,
                metavar="JSON",
                help="default: skeleton_edges.json, in or above SOURCE",
            )
        else:
            inferred = "inferred" if name == "bvh" else None
            parser.add_argument(
                "--scale",
                type=common.positive,
                metavar="METRES_PER_UNIT",
                help=f"default: {inferred or 1}",
            )
            parser.add_argument(
                "--up",
                type=str.lower,
                metavar="AXIS",
                help=f"y, z or x; or as in --up=-y (default: {inferred or 'y'})",
            )
            parser.add_argument(
                "--tokens",
                type=common.whole_from(1),
                metavar="N",
                help="clusters for a body without labels (default: 64)",
            )
        if name != "bvh":
            parser.add_argument(
                "--image-size",
                type=common.whole_from(0),
                metavar="PIXELS",
                help="size of the pictures kept for the painter; 0 keeps none (default: 64)",
            )


def run_flat(arguments: argparse.Namespace) -> None:
    from marionette_env.flat.importing import import_minari, import_transitions

    given = arguments.source, arguments.out, arguments.env, arguments.autoreset
    if arguments.format == "minari":
        recording = import_minari(*given, arguments.allow_import, dict(arguments.env_args))
    else:
        recording = import_transitions(*given, dict(arguments.env_args))
    show_transitions(arguments, recording, notes=list(recording.notes), real_steps=0)


def run(arguments: argparse.Namespace) -> int:
    from marionette_env.data import importers

    names = ("fps", "scale", "up", "player", "tokens", "max_speed", "image_size", "seed")
    chosen = common.given(**{name: getattr(arguments, name) for name in names})
    options = importers.ImportOptions(hold_out=tuple(arguments.hold_out), **chosen)
    job = (arguments.source, arguments.out, options)
    if arguments.format == "bvh":
        report = importers.import_bvh(*job, _ask)
    elif arguments.format == "wildworld":
        report = importers.import_wildworld(*job, arguments.monster, arguments.edges)
    else:
        report = importers.import_arrays(*job)
    for warning in common.without_repeats(report.warnings):
        print(f"Warning: {warning}", file=sys.stderr)
    for problem in report.problems:
        print(f"Left out: {problem}", file=sys.stderr)
    common.show(arguments, vars(report), _describe(report, arguments))
    return EXIT_INCOMPLETE if report.problems else 0


def _ask(question: str, flag: str) -> str:
    from marionette_env.data.importers.bvh import refuse

    if not (sys.stdin and sys.stdin.isatty()):
        refuse(question, flag)
    print(f"{question} Type the value for {flag}: ", end="", file=sys.stderr, flush=True)
    answer = sys.stdin.readline().split()
    return answer[-1] if answer else refuse(question, flag)


def _describe(report: "ImportReport", arguments: argparse.Namespace) -> str:
    found = report.inferred

    def origin(flag: str, otherwise: str) -> str:
        return "given" if getattr(arguments, flag) else f"{otherwise}; --{flag} overrides it"

    rates = ", ".join(f"{rate:g}" for rate in found["fps"])
    rows = [("Rate", f"{rates} frames/s ({origin('fps', 'as the source says')}), resampled to 20")]
    if arguments.format != "wildworld":
        how = "inferred" if arguments.format == "bvh" else "assumed"
        unit = f"{how}: {found['unit']}" if "unit" in found else how
        rows.append(("Up axis", f"{found['up'].upper()} ({origin('up', how)})"))
        rows.append(("Scale", f"{found['scale']:.6g} m per unit ({origin('scale', unit)})"))
    moved = f", with takes moved by up to {abs(found['floor_m']):.2f} m to stand on it"
    rows.append(("Ground", found["terrain"] + (moved if found["floor_m"] else "")))
    for body in report.bodies:
        facts = [
            f"{body['joints']} joints",
            f"height {body['height_m']:.2f} m",
            f"{body['tokens']} tokens from {body['tokens_from']}",
            *(
                [f"heading from {' and '.join(body['heading_from'])}"]
                if body["heading_from"]
                else []
            ),
            *body["vitals"],
        ]
        rows.append(
            (
                "Player" if body is report.bodies[-1] else "Other body",
                f"{body['name']}: {', '.join(facts)}",
            )
        )
    cut = [
        f"{count:,} {cause}" if cause == "teleports" else f"{count:,} frames ({cause})"
        for cause, count in report.cut.items()
    ]
    rows += [("Cut out", ", ".join(cut) or "nothing"), ("Task", report.task)]
    if found["pictures"]:
        rows.append(("Pictures", "kept, for `marionette fit painter`"))
    text = aligned(rows)
    text += f"\nWrote {report.episodes:,} episodes with {report.frames:,} frames to {arguments.out}"
    if report.held_out_frames:
        text += f", and {report.held_out_frames:,} frames to {arguments.out / 'held-out'}"
    return text + (f". Left out {len(report.problems):,} takes." if report.problems else ".")
