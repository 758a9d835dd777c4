"""``marionette train``"""

import argparse
import sys
from contextlib import closing
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.cli.evaluate import describe_scores, real_steps, score_in, settings_in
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
    common.add_world(parser, default=None)
    common.add_dynamics(parser, "learned")
    common.add_painter(parser)
    common.add_allow_import(parser)
    common.add_split(parser)
    parser.add_argument(
        "--score-split",
        choices=("train", "test"),
        help="the split for the final score (default: the one it trains in)",
    )
    common.add_obs_mode(parser)
    common.add_fields(parser, "the world's")
    common.add_task_flags(parser)
    common.add_precision(parser, default=None)
    parser.add_argument(
        "--learner-device",
        default="auto",
        metavar="DEVICE",
        help="where the policy learns (default: auto, which is a GPU only for images)",
    )
    parser.add_argument(
        "--preset",
        help="hunt, crests, pose, pixels, pixels-long, pixels-taught, flat or a TOML file of "
        "changes (default: what suits the world, the task and the observation)",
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
    from marionette_env.agents import ppo, runs
    from marionette_env.configs import with_changes

    folder, device = arguments.out, common.device_name(arguments)
    stored = runs.read_run(folder) if runs.is_run(folder) else None
    sizes = common.given(steps=arguments.steps, num_envs=arguments.num_envs)
    env_config = stored.env if stored else runs.EnvConfig()
    changes = common.given(world=arguments.world, dynamics=arguments.dynamics)
    changes |= common.given(obs_mode=arguments.obs_mode, painter=arguments.painter)
    changes |= common.task_settings(arguments) | common.given(precision=arguments.precision)
    changes |= common.field_settings(arguments)
    if stored and arguments.preset is None:
        preset = runs.Preset.parse(with_changes(dict(stored.ppo) | sizes, arguments.set), folder)
    else:
        wanted = (
            stored.env.model_dump(include={"world", "obs_mode", "fields"}) if stored else {}
        ) | changes
        preset = runs.choose_preset(arguments.preset, arguments.set, wanted, **sizes)
    config, changes = preset.ppo, preset.env.model_dump(exclude_unset=True) | changes
    env_config = runs.EnvConfig.parse(dict(env_config) | changes, "The env's settings").lasting()
    common.refuse_imports(arguments, folder, env_config.imports - runs.import_names(changes))
    seed = arguments.seed if arguments.seed is not None else stored.seed if stored else 0

    scoring = env_config.changed(**common.given(split=arguments.score_split))
    if arguments.episodes:
        _prepare_scoring(arguments, scoring)
    if stored and stored.steps_done >= config.steps:
        action = "Already trained (raise --steps to go on, or choose another --out):"
    else:
        action = "Resuming" if stored else "Training"
    print(f"{action} {folder}. Curves: {folder / 'tensorboard'}", file=sys.stderr)
    with common.deferred_interrupt(
        f"{folder} is saved. Run the same command to resume."
    ) as stopped:
        result = ppo.train(
            folder, config, env_config, seed, device, stopped, arguments.learner_device
        )

    scores = {}
    if arguments.episodes:
        scores = score_in(arguments, None, str(folder), scoring, seed, device)
    figures = {"steps": result.steps_done, "train_seconds": result.seconds, **scores}
    figures |= {"split": scoring.split} | real_steps(scoring.world, scores)
    headline = (
        f"Trained for {counted(result.steps_done, 'step')} in {significant(result.seconds)} s."
    )
    common.show(arguments, figures, f"{headline}\n{describe_scores(scores)}".rstrip())


def _prepare_scoring(arguments: argparse.Namespace, scoring: Any) -> None:
    """Before training, refuse what cannot be scored, and say what it will cost in real steps."""
    from marionette_env.envs.simulation import Simulation

    common.import_true_env(arguments, scoring.world)
    settings = settings_in(scoring, [*scoring.places().values()][-1], "cpu")
    with closing(Simulation(1, settings)) as simulation:
        if simulation.real:
            limit = simulation.real.max_episode_steps
            most = f", or up to {counted(limit * arguments.episodes, 'step')}," if limit else ""
            print(
                f"Scoring will take {counted(arguments.episodes, 'episode')}{most} in the real "
                "env. --episodes changes that, and 0 leaves it out.",
                file=sys.stderr,
            )
