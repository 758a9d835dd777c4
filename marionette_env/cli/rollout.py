"""``marionette rollout``"""

import argparse
from dataclasses import replace
from pathlib import Path
from typing import Any

from marionette_env.cli import common, control, photoreal
from marionette_env.cli.settings import add_picture_flags, add_settings, given_settings
from marionette_env.wording import counted


def register(commands: Any) -> None:
    example = (
        "rollout runs/first --out fight.mp4\n"
        "  marionette rollout --commands forward:8 light_attack:9 dodge_back --out combo.gif\n"
        '  marionette rollout --autopilot --force monster slam bite --edit 4 "monster.health=50"'
    )
    parser = common.add_command(
        commands, "rollout", run, "write a video of one episode, with panels side by side", example
    )
    parser.add_argument(
        "player",
        nargs="?",
        metavar="POLICY",
        help="as for evaluate (default: pretrained in the arena's hunt, scripted in its other "
        "tasks and the lair, or else the autopilot)",
    )
    parser.add_argument(
        "--commands",
        nargs="+",
        metavar="NAME[:STEPS]",
        help="play these actions in turn, instead of a policy",
    )
    parser.add_argument(
        "--out", type=Path, metavar="VIDEO", help=".mp4 or .gif (default: a new rollout.mp4)"
    )
    parser.add_argument(
        "--panels",
        nargs="+",
        metavar="VIEW",
        help="any of control, painted and game (default: all)",
    )
    parser.add_argument(
        "--seconds", type=common.positive, help="stop early (default: at the episode's end)"
    )
    parser.add_argument(
        "--record", type=Path, metavar="RECORDINGS", help="also add the episode to this recording"
    )
    add_picture_flags(parser, size=256)
    add_settings(parser, "fields", "task", "rules", "precision")
    common.add_seed(parser)
    common.add_allow_import(parser)
    control.add_flags(parser)
    photoreal.add_flags(parser)


def run(arguments: argparse.Namespace) -> None:
    from marionette_env.agents.baselines import CommandSequence
    from marionette_env.agents.players import make_player, play_out
    from marionette_env.agents.seeds import Use, first_row_seed
    from marionette_env.envs.episode_writer import EpisodeWriter
    from marionette_env.envs.watcher import FrameWatcher, Watcher
    from marionette_env.progress import progress_bar
    from marionette_env.state.bodies import FRAMES_PER_SECOND
    from marionette_env.viewing.panels import Panels
    from marionette_env.viewing.video import check_video_path, open_video

    check_video_path(out := arguments.out or common.unused_path("rollout", ".mp4"))
    simulation, name = _set_up(arguments)
    seed = first_row_seed(Use.EVALUATION, arguments.seed)
    script = arguments.commands and CommandSequence(simulation, arguments.commands)
    player = script or make_player(name, simulation, seed)
    limits = [
        arguments.seconds and arguments.seconds * FRAMES_PER_SECOND,
        script and script.steps * simulation.settings.frame_skip,
    ]
    most = min((round(limit) for limit in limits if limit), default=None)

    simulation.reset([seed])
    if not (photographic := photoreal.prepare(arguments, simulation)):
        panels = Panels(
            simulation,
            arguments.panels or simulation.skeleton_engine.renderer.views,
            arguments.size,
        )
    shape = photographic[0] if photographic else panels.draw(simulation.state).shape
    recorder = EpisodeWriter(simulation, arguments.record) if arguments.record else Watcher()
    with (
        simulation.watched_by(recorder),
        common.deferred_interrupt(f"{out} holds the frames so far.") as stopped,
        open_video(out, shape, FRAMES_PER_SECOND) as write,
        progress_bar(total=most, unit="frame") as bar,
    ):
        relay, frames, won = photographic and photographic[1](write), 1, False
        show = relay.add if relay else lambda state: write(panels.draw(state))

        def film(state: Any, commands: Any, rewards: Any, plays: Any) -> None:
            nonlocal frames
            if plays and (most is None or frames <= most):
                show(state)
                frames += 1
                bar.update()

        show(simulation.state)
        simulation.watch(FrameWatcher(film))
        for outcome in play_out(simulation, player):
            won = bool(outcome.success)
            if stopped() or (most is not None and frames > most):
                break
        if relay and not (stopped() and relay.written):
            relay.flush()
    ending = "still going" if not simulation.state.ended else "won" if won else "lost"
    figures = {"video": str(out), "frames": frames, "ending": ending}
    text = f"Wrote {counted(frames, 'frame')} to {out}. The episode was {ending}."
    common.show(arguments, figures, text)


def _set_up(arguments: argparse.Namespace) -> tuple[Any, str]:
    """The simulation, and the name of its player."""
    from marionette_env.agents import runs
    from marionette_env.agents.players import run_of, with_own_fields
    from marionette_env.envs.simulation import Simulation
    from marionette_env.worlds.folder import load_world

    name, is_steered = arguments.player, arguments.player or arguments.commands
    if name and arguments.commands:
        raise ValueError("Give a policy or --commands, not both.")
    if arguments.autopilot and is_steered:
        raise ValueError("With --autopilot, ActionGPT plays. Leave out the policy and --commands.")
    run = run_of(name) if name and Path(name).is_dir() else None
    typed = given_settings(arguments) | {"device": arguments.device}
    settings = runs.settings_for(run, name, typed, arguments.allow_import)
    world = load_world(settings.world)
    own_body, usual = world.bodies[-1].name, "idle"
    if world.manifest.game and not arguments.autopilot:
        is_its_own = arguments.task in (None, "hunt") and not world.manifest.temperaments
        usual = "pretrained" if is_its_own else "scripted"
    elif not is_steered and all(body != own_body for body, *_ in arguments.force):
        arguments.autopilot = True
    rules = (*settings.rules, *control.rules(arguments, own_body))
    chosen, name = replace(settings, rules=rules), name or usual
    return Simulation(1, with_own_fields(chosen, name)), name
