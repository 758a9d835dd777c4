"""``marionette evaluate``"""

import argparse
import sys
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Any

from marionette_env.cli import common
from marionette_env.wording import counted, percent, significant

if TYPE_CHECKING:
    from marionette_env.agents.runs import EnvConfig

PLACES = {"learned": "model", "game": "game"}
LEAST_COMPARED = 10  # episodes; the interval of fewer returns says little
RETURN_TOLERANCE = 0.1  # the intervals of a steady return are too narrow to go by alone


def register(commands: Any) -> None:
    example = "evaluate runs/first --dynamics game --episodes 200 --seed 0 --json"
    summary = "score a trained run or a baseline on held-out seeds"
    parser = common.add_command(commands, "evaluate", run, summary, example)
    parser.add_argument(
        "player",
        metavar="POLICY",
        help="a run folder, an SB3 zip, ZIP+VECNORMALIZE_FILE, module:name, planner or random; in "
        "a world of bodies also pretrained, planner:GUIDE, scripted, pose_reader, noisy, "
        "attack_only or idle",
    )
    common.add_dynamics(parser, "the model, then the game")
    common.add_painter(parser)
    common.add_allow_import(parser)
    parser.add_argument(
        "--episodes", type=common.whole_from(1), default=200, metavar="N", help="default: 200"
    )
    common.add_real_envs(parser)
    common.add_seed(parser)
    parser.add_argument(
        "--world", help="arena, lair or a world folder (default: the run's, or arena)"
    )
    common.add_split(parser, "the run's, or train")
    common.add_obs_mode(parser)
    common.add_fields(parser)
    common.add_task_flags(parser)
    common.add_precision(parser, default=None)


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.agents import runs
    from marionette_env.agents.players import NAMES
    from marionette_env.engine.parts import make_world
    from marionette_env.engine.settings import Settings
    from marionette_env.flat import is_flat, load_flat_world

    player, device = arguments.player, common.device_name(arguments)
    is_run = player not in NAMES and Path(player).is_dir()
    stored = runs.read_run(Path(player)) if is_run else None
    env_config = stored.env if stored else runs.EnvConfig()
    changes = common.given(world=arguments.world, obs_mode=arguments.obs_mode)
    changes |= common.task_settings(arguments) | common.given(precision=arguments.precision)
    changes |= common.given(dynamics=arguments.dynamics, painter=arguments.painter)
    env_config = env_config.changed(**changes, **common.field_settings(arguments))
    if arguments.dynamics == "game":  # which draws its own pictures
        env_config = env_config.changed(painter=None)
    common.refuse_imports(arguments, player, env_config.imports - runs.import_names(changes))
    if arguments.dynamics != "learned":
        common.import_true_env(arguments, env_config.world)
    named = Settings(world=env_config.world, painter=env_config.painter, device="cpu")
    world: Any = load_flat_world(env_config.world) if is_flat(named.world) else make_world(named)
    if stored and world.hash != stored.world_hash:
        print(f"Warning: {player} was trained in another world than this one.", file=sys.stderr)
    elif stored and stored.painter_hash and stored.painter_hash != world.painter_hash:
        print(f"Warning: {player} was trained with another painter than this.", file=sys.stderr)
    if stored and {stored.env.obs_mode, env_config.obs_mode} == {"rgb", "control"}:
        print(
            f"Warning: {player} was trained on {stored.env.obs_mode} images, and is shown "
            f"{env_config.obs_mode} ones.",
            file=sys.stderr,
        )
    scores = score_in(arguments, arguments.dynamics, player, env_config, arguments.seed, device)
    figures = {"player": player, "seed": arguments.seed, "split": env_config.split}
    if arguments.dynamics:
        figures |= {"dynamics": arguments.dynamics, **scores[arguments.dynamics]}
    else:
        figures |= scores | {"worlds_disagree": disagreement(scores) is not None}
    figures |= real_steps(env_config.world, scores)
    common.show(arguments, figures, describe_scores(scores))


def score_in(
    arguments: argparse.Namespace,
    dynamics: str | None,
    player: str,
    env_config: "EnvConfig",
    seed: int,
    device: str,
) -> dict[str, dict[str, Any]]:
    """Scores by dynamics: the one given, or the model (as "learned") and the game."""
    from marionette_env.agents.evaluation import evaluate

    scores = {}
    for place, name in ({dynamics: dynamics} if dynamics else env_config.places()).items():
        settings = settings_in(env_config, name, device)
        score = evaluate(player, settings, arguments.episodes, seed, real_envs=arguments.real_envs)
        scores[place] = asdict(score)
    return scores


def real_steps(world: str, scores: dict[str, dict[str, Any]]) -> dict[str, int | None]:
    from marionette_env.flat import is_flat

    steps = sum(score["real_steps"] for score in scores.values())
    return {"real_steps": steps if is_flat(world) else None}


def settings_in(env_config: "EnvConfig", dynamics: str, device: str) -> Any:
    from marionette_env.engine.settings import Settings

    return Settings.from_arguments(dict(env_config) | {"dynamics": dynamics, "device": device})


def disagreement(scores: dict[str, dict[str, Any]]) -> str | None:
    """A warning, if the 95% intervals of the two worlds' scores do not overlap."""
    if len(scores) < 2 or scores["game"]["episodes"] < LEAST_COMPARED:
        return None
    model, game = (
        scores[name]["success_interval"] or scores[name]["return_interval"] for name in PLACES
    )
    if model[0] <= game[1] and game[0] <= model[1]:
        return None
    if scores["game"]["success_rate"] is None:
        ours, true = (scores[name]["mean_return"] for name in PLACES)
        if abs(ours - true) <= RETURN_TOLERANCE * abs(true):
            return None
        side = "higher" if ours > true else "lower"
        return (
            f"The worlds disagree: the return is {significant(abs(ours - true))} {side} "
            "in the model. Record this policy with `marionette record --env ENV --players RUN`, "
            "and fit a new world to both recordings."
        )
    gap = scores["learned"]["success_rate"] - scores["game"]["success_rate"]
    return (
        f"The worlds disagree: it wins {100 * abs(gap):.0f} points {'more' if gap > 0 else 'less'} "
        "often in the model. Record it in the game with `marionette record --players`, and refit."
    )


def describe_scores(scores: dict[str, dict[str, Any]]) -> str:
    lines = [_describe(PLACES.get(name, "model"), score) for name, score in scores.items()]
    return "\n".join(filter(None, [*lines, disagreement(scores)]))


def _describe(place: str, score: dict[str, Any]) -> str:
    episodes, diverged = counted(score["episodes"], "episode"), percent(score["diverged_rate"])
    mean_return = significant(score["mean_return"])
    if score["success_rate"] is not None:
        return (
            f"Win rate in the {place + ':':6} {score['success_rate']:6.1%} of {episodes} (95% "
            f"interval {score['success_interval'][0]:.1%} to {score['success_interval'][1]:.1%}), "
            f"return {mean_return}, length {score['mean_seconds']:.1f} s, diverged {diverged}"
        )
    is_real, interval = place == "game", score["return_interval"]
    text = f"Return in the {'real env:' if is_real else 'model:':9} {mean_return} over {episodes}"
    if interval:
        text += " (95% interval {} to {})".format(*map(significant, interval))
    text += f", length {significant(score['mean_steps'])} steps"
    if score["cut_at"]:
        text += (
            f". The env did not end an episode, so each was cut at {score['cut_at']:,} steps. To "
            "choose that length, register the env with max_episode_steps."
        )
    return text if is_real else f"{text}, diverged {diverged}"
