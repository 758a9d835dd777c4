"""``marionette rollout``"""

import argparse
from pathlib import Path
from typing import Any

from marionette_env.cli import common, control


def register(commands: Any) -> None:
    example = (
        "rollout runs/first --out fight.mp4\n"
        "  marionette rollout --commands forward:8 light_attack:9 dodge_back --out combo.gif\n"
        '  marionette rollout --autopilot --force monster slam bite --edit 4 "monster.health=50"'
    )
    parser = common.add_command(
        commands, "rollout", run, "film one episode, with panels side by side", example
    )
    parser.add_argument(
        "player",
        nargs="?",
        metavar="PLAYER",
        help="as for evaluate (default: pretrained in the hunt, or else scripted)",
    )
    parser.add_argument(
        "--commands",
        nargs="+",
        metavar="NAME[:STEPS]",
        help="play these in turn, in place of a player",
    )
    parser.add_argument(
        "--out", type=Path, metavar="VIDEO", help=".mp4 or .gif (default: a new rollout.mp4)"
    )
    parser.add_argument(
        "--panels", nargs="+", metavar="VIEW", help="of control, painted and game (default: all)"
    )
    parser.add_argument(
        "--seconds", type=common.positive, help="stop early (default: at the episode's end)"
    )
    parser.add_argument(
        "--record", type=Path, metavar="RECORDINGS", help="also add the episode to this recording"
    )
    common.add_picture_flags(parser, size=256)
    common.add_task_flags(parser)
    common.add_precision(parser)
    control.add_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from tqdm import tqdm

    from marionette_env.agents import runs
    from marionette_env.agents.baselines import CommandSequence
    from marionette_env.agents.players import make_player, play_out
    from marionette_env.agents.seeds import Use, first_row_seed
    from marionette_env.envs.episode_writer import EpisodeWriter
    from marionette_env.envs.settings import Settings
    from marionette_env.envs.simulation import Simulation
    from marionette_env.envs.watcher import Watcher
    from marionette_env.state.bodies import FRAMES_PER_SECOND
    from marionette_env.viewing.panels import Panels, views_of
    from marionette_env.viewing.video import check_video_path, open_video

    if arguments.player and arguments.commands:
        raise ValueError("Give a player or --commands, not both.")
    if arguments.autopilot and (arguments.player or arguments.commands):
        raise ValueError("With --autopilot, ActionGPT plays. Leave out the player and --commands.")
    usual = (
        "pretrained" if arguments.task in (None, "hunt") and not arguments.autopilot else "scripted"
    )
    out, name = arguments.out or _unused_name(), arguments.player or usual
    check_video_path(out)
    trained_in = dict(runs.read_run(Path(name)).env) if runs.is_run(Path(name)) else {}
    settings = trained_in | common.picture_settings(arguments) | common.task_settings(arguments)
    settings |= common.given(temperature=arguments.temperature, precision=arguments.precision)
    settings["rules"] = (*settings.get("rules", Settings.rules), *control.rules(arguments))
    simulation = Simulation(1, Settings.from_arguments(settings))
    seed = first_row_seed(Use.EVALUATION, arguments.seed)
    script = arguments.commands and CommandSequence(simulation, arguments.commands)
    player = script or make_player(name, simulation, seed)
    limits = [
        arguments.seconds and arguments.seconds * FRAMES_PER_SECOND,
        script and script.steps * simulation.settings.frame_skip,
    ]
    most = min((round(limit) for limit in limits if limit), default=None)

    panels = Panels(simulation, arguments.panels or views_of(simulation.world), arguments.size)
    simulation.reset([seed])
    first, frames, won = panels.draw(simulation.state), 1, False
    recorder = EpisodeWriter(simulation, arguments.record) if arguments.record else Watcher()
    with (
        simulation.watched_by(recorder),
        common.deferred_interrupt(f"{out} holds the frames so far.") as stopped,
        open_video(out, first.shape, FRAMES_PER_SECOND) as write,
        tqdm(total=most, unit="frame", leave=False, delay=1) as bar,
    ):

        def film(state: Any, commands: Any, rewards: Any, plays: Any) -> None:
            nonlocal frames
            if plays and (most is None or frames <= most):
                write(panels.draw(state))
                frames += 1
                bar.update()

        write(first)
        simulation.frame_hooks.append(film)
        for outcome in play_out(simulation, player):
            won = bool(outcome.success)
            if stopped() or (most is not None and frames > most):
                break
    ending = "won" if won else "lost" if simulation.state.ended else "still going"
    figures = {"video": str(out), "frames": frames, "ending": ending}
    common.show(arguments, figures, f"Wrote {frames:,} frames to {out}. The episode was {ending}.")


def _unused_name() -> Path:
    path, number = Path("rollout.mp4"), 1
    while path.exists():
        number += 1
        path = Path(f"rollout-{number}.mp4")
    return path
