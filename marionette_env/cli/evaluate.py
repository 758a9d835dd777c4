"""``marionette evaluate``"""

import argparse
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

from marionette_env.cli import common
from marionette_env.cli.settings import add_settings, given_settings
from marionette_env.wording import counted, percent, significant

if TYPE_CHECKING:
    from marionette_env.agents import Scores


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
    add_settings(
        parser,
        *("painter", "obs_mode", "fields", "task", "rules", "precision", "look", "image_size"),
        dynamics="the model, then the game",
        world="the run's, or arena",
        split="the run's, or train",
    )
    common.add_allow_import(parser)
    parser.add_argument(
        "--episodes", type=common.whole_from(1), default=200, metavar="N", help="default: 200"
    )
    common.add_real_envs(parser)
    common.add_seed(parser)


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.agents import score_policy

    scores = score_policy(
        arguments.player,
        episodes=arguments.episodes,
        seed=arguments.seed,
        real_envs=arguments.real_envs,
        allow_import=arguments.allow_import,
        device=common.device_name(arguments),
        **given_settings(arguments),
    )
    figures = {"player": arguments.player, "seed": arguments.seed} | figures_of(scores)
    if arguments.dynamics:
        figures = figures.pop(*scores.by_place) | figures | {"dynamics": arguments.dynamics}
    else:
        figures["worlds_disagree"] = scores.disagreement is not None
    left = [f"{each['problem']} {each['remedy']}" for each in scores.findings]
    common.show(arguments, figures, "\n".join([describe_scores(scores), *left]))


def figures_of(scores: "Scores") -> dict[str, Any]:
    by_place = {place: asdict(score) for place, score in scores.by_place.items()}
    compared = common.given(random_return=scores.random_return, data_return=scores.data_return)
    return by_place | {"split": scores.split, "real_steps": scores.real_steps} | compared


def describe_scores(scores: "Scores") -> str:
    lines = [
        _describe("game" if place == "game" else "model", asdict(score))
        for place, score in scores.by_place.items()
    ]
    if scores.random_return is not None and scores.data_return is not None:
        lines.append(
            f"For comparison: random actions return {significant(scores.random_return)} in the "
            f"model, and the recorded episodes {significant(scores.data_return)}."
        )
    return "\n".join(filter(None, [*lines, scores.disagreement]))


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
