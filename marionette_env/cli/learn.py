"""``marionette learn``"""

import argparse
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.wording import counted


def register(commands: Any) -> None:
    summary = "learn a policy for a Gymnasium env in few real steps, with a model of it"
    example = "learn Pendulum-v1 --real-steps 1000 --out runs/pendulum"
    parser = common.add_command(commands, "learn", run, summary, example, device=False)
    parser.add_argument(
        "env",
        metavar="ID",
        help="a registered env, or module:id for one that your module registers",
    )
    parser.add_argument(
        "--real-steps",
        type=common.whole_from(1),
        required=True,
        metavar="N",
        help="the most steps to take in the env, including the final check and any before a resume",
    )
    parser.add_argument(
        "--out",
        type=Path,
        required=True,
        metavar="RUN",
        help="a run already there is resumed with its own settings",
    )
    common.add_env_args(parser, "the env")
    common.add_seed(parser, default=None)
    parser.add_argument(
        "--start-from",
        nargs="+",
        action="extend",
        type=Path,
        default=[],
        metavar="RECORDINGS",
        help="recordings of the same env to learn from too; they cost none of the budget",
    )
    parser.add_argument(
        "--task", metavar="MODULE:NAME", help="the reward function (default: it is learned)"
    )
    parser.add_argument(
        "--rules",
        nargs="*",
        metavar="RULE[:KEY=VALUE,...]",
        help="the model's full list of rules, such as bounds terminate_outside:index=0,low=0.7 "
        "module:name (default: bounds, and the termination is learned)",
    )
    parser.add_argument(
        "--inputs",
        nargs="*",
        metavar="COLUMN",
        help="the columns that no action changes, such as the weather, by name or number "
        "(default: none)",
    )
    common.add_allow_import(parser)
    parser.add_argument("--preset", help="a TOML file of changes to usual")
    common.add_overrides(parser, "gamma=0.995 model.history=4")


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.agents import learn, runs
    from marionette_env.flat.real_env import RealEnv

    names = ("start_from", "seed", "task", "rules", "inputs", "preset", "allow_import")
    before = RealEnv.steps_taken
    learned = learn(
        arguments.env,
        arguments.real_steps,
        arguments.out,
        env_args=dict(arguments.env_args),
        changes=arguments.set,
        **{name: getattr(arguments, name) for name in names},
    )
    figures: dict[str, Any] = {
        "real_steps": learned.real_steps,
        "new_real_steps": RealEnv.steps_taken - before,
        "seconds": learned.seconds,
        "mean_return": learned.mean_return,
        "real_returns": learned.real_returns,
        "model_return": learned.model_return,
        "world": str(learned.folder / runs.WORLD_FOLDER),
        "recording": str(learned.folder / runs.RECORDING_FOLDER),
        "verdict": learned.verdict,
        "findings": learned.findings,
    }
    text = str(learned)
    if figures["new_real_steps"] < learned.real_steps:
        text += f"\nResuming the run added {counted(figures['new_real_steps'], 'step')} to it."
    common.show(arguments, figures, f"{text}\nA larger --real-steps goes on from here.")
