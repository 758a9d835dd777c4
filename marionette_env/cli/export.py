"""``marionette export``"""

import argparse
import sys
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.cli.settings import add_settings, given_settings
from marionette_env.tables import aligned
from marionette_env.wording import counted, significant

POLICY_EXAMPLE = "export policy runs/room --out room.onnx"
FORMATS = {
    "minari": ("write a Minari dataset", "export minari recordings/mine --id marionette/mine-v0"),
    "bvh": ("write BVH, a file for each body", "export bvh recordings/fight --out fight"),
    "arrays": ("write an .npz file for each episode", "export arrays recordings/mine --out takes"),
}


def register(commands: Any) -> None:
    formats = common.add_group(
        commands,
        "export",
        "write a policy or a recording for other tools",
        POLICY_EXAMPLE,
        "FORMAT",
    )
    summary = "write a run's policy as an ONNX file"
    parser = common.add_command(
        formats, "policy", run_policy, summary, POLICY_EXAMPLE, device=False
    )
    parser.add_argument("policy", type=Path, metavar="RUN", help="from train or learn")
    parser.add_argument(
        "--out", type=Path, required=True, metavar="FILE.onnx", help="the file to write"
    )
    common.add_allow_import(parser)
    for name, (summary, example) in FORMATS.items():
        parser = common.add_command(formats, name, run, summary, example, device=False)
        parser.set_defaults(format=name)
        parser.add_argument(
            "recordings",
            type=Path,
            metavar="RECORDINGS",
            help="from record, import, or rollout --record",
        )
        parser.add_argument(
            "--out",
            type=Path,
            required=name != "minari",
            metavar="FOLDER",
            help="a folder of datasets (default: Minari's own)"
            if name == "minari"
            else "a new folder",
        )
        parser.add_argument(
            "--episodes",
            nargs="+",
            type=common.whole_from(0),
            metavar="INDEX",
            help="which episodes, counted from 0 (default: all)",
        )
        if name == "bvh":
            parser.add_argument(
                "--rotations-only",
                action="store_true",
                help="for readers that take no position channels below the root; less exact",
            )
        if name == "minari":
            _add_minari_flags(parser)


def _add_minari_flags(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--id", help="default: marionette/NAME-v0, after the recording's folder")
    parser.add_argument(
        "--obs-mode", choices=("state", "rgb", "control"), default="state", help="default: state"
    )
    add_settings(parser, fields="the world's")
    parser.add_argument("--task", help="work out rewards and endings anew (default: as recorded)")
    parser.add_argument("--world", help="the fitted world that the dataset's env plays in")


def run_policy(arguments: argparse.Namespace) -> None:
    from marionette_env.agents import export_policy

    metadata = export_policy(arguments.policy, arguments.out, arguments.allow_import)
    rows = [
        ("observation", common.some_of(metadata["observations"])),
        ("action", common.some_of(metadata["actions"])),
        ("memory", f"{counted(metadata['memory_size'], 'number')}, all 0 when an episode begins"),
    ]
    common.show(arguments, metadata, f"{aligned(rows)}\nWrote {arguments.out}.")


def run(arguments: argparse.Namespace) -> None:
    from marionette_env import exporters

    job = (arguments.recordings, arguments.out, arguments.episodes)
    if arguments.format == "minari":
        choices = (arguments.id, arguments.obs_mode, arguments.task, arguments.world)
        report = exporters.export_minari(
            *job, *choices, fields=given_settings(arguments).get("fields")
        )
    elif arguments.format == "bvh":
        report = exporters.export_bvh(*job, arguments.rotations_only)
    else:
        report = exporters.export_arrays(*job)
    for warning in report.warnings:
        print(f"Warning: {warning}", file=sys.stderr)
    text = f"Wrote {counted(report.episodes, 'episode')} with {counted(report.frames, 'frame')} "
    text += f"to {report.out}."
    if report.joint_error_m is not None:
        text += (
            f" Joints are within {significant(1000 * report.joint_error_m, 2)} mm of the recording."
        )
    if report.dataset_id:
        where = (
            f"Set MINARI_DATASETS_PATH to {arguments.out}, and load" if arguments.out else "Load"
        )
        text += f"\n{where} it with minari.load_dataset({report.dataset_id!r})."
    common.show(arguments, vars(report), text)
