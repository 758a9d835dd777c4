"""``marionette train``"""

import argparse
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.cli.evaluate import describe_scores, figures_of
from marionette_env.cli.settings import add_settings, given_settings
from marionette_env.wording import counted, significant


def register(commands: Any) -> None:
    summary = "train PPO in the learned world, then score it in the model and in the game"
    parser = common.add_command(commands, "train", run, summary, "train --out runs/first --seed 0")
    parser.add_argument(
        "--out",
        type=Path,
        default=Path("runs/ppo"),
        metavar="RUN",
        help="a run already there is resumed with its own settings (default: runs/ppo)",
    )
    common.add_seed(parser, default=None)
    add_settings(
        parser,
        *("world", "dynamics", "painter", "split", "obs_mode", "task", "rules", "precision"),
        "excluded_looks",
        fields="the world's",
    )
    common.add_allow_import(parser)
    parser.add_argument(
        "--score-split",
        choices=("train", "test"),
        help="the split for the final score (default: the one it trains in)",
    )
    parser.add_argument(
        "--learner-device",
        default="auto",
        metavar="DEVICE",
        help="where the policy learns (default: auto, which is a GPU only for images)",
    )
    parser.add_argument(
        "--preset",
        help="hunt, crests, pose, pixels-labelled, pixels-taught, pixels-lair, pixels, "
        "pixels-long, flat or a TOML file of changes (default: what suits the world, the task and "
        "the observation)",
    )
    common.add_overrides(parser, "gamma=0.99 env.frame_skip=2")
    count: dict[str, Any] = {"type": common.whole_from(1), "metavar": "N"}
    parser.add_argument(
        "--steps", **count, help="total env steps, not counting a teacher's (default: the preset's)"
    )
    parser.add_argument("--num-envs", **count, help="envs in the batch (default: the preset's)")
    parser.add_argument(
        "--episodes",
        type=common.whole_from(0),
        default=200,
        metavar="N",
        help="episodes to score at the end; 0 leaves the scoring out (default: 200)",
    )
    common.add_real_envs(parser)


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.agents import train
    from marionette_env.trust import verdict_text

    names = ("preset", "steps", "num_envs", "seed", "episodes", "score_split", "real_envs")
    advice = f"{arguments.out} is saved. Run the same command to resume."
    with ExitStack() as deferring:
        stopped = deferring.enter_context(common.deferred_interrupt(advice))
        trained = train(
            arguments.out,
            changes=arguments.set,
            device=common.device_name(arguments),
            learner_device=arguments.learner_device,
            allow_import=arguments.allow_import,
            should_stop=stopped,
            after_training=deferring.close,  # scoring has nothing to save, and may take real steps
            **{name: getattr(arguments, name) for name in names},
            **given_settings(arguments),
        )
    figures: dict[str, Any] = {"steps": trained.steps, "train_seconds": trained.seconds}
    text = f"Trained for {counted(trained.steps, 'step')} in {significant(trained.seconds)} s."
    text += f"\n{describe_scores(trained.scores)}"
    figures |= figures_of(trained.scores)
    if trained.findings is not None:
        figures |= {"verdict": trained.verdict, "findings": trained.findings}
        text = f"{text.rstrip()}\n{verdict_text(trained.findings)}"
    common.show(arguments, figures, text.rstrip())
