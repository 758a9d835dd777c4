"""``marionette record``"""

import argparse
from pathlib import Path
from typing import Any

from marionette_env.cli import common
from marionette_env.cli.settings import add_settings, given_settings
from marionette_env.tables import aligned
from marionette_env.wording import counted, significant

DEFAULT_EPISODES = 100
DEFAULT_STEPS = 100_000
OF_BODIES = ("episodes", "hours", "world", "dynamics", "split", "terrain_seed", "jobs", "ray")


def register(commands: Any) -> None:
    example = "record --out recordings/mine --hours 2 --players noisy=3 random=1 runs/first=1"
    summary = "record episodes from a mix of policies"
    parser = common.add_command(commands, "record", run, summary, example)
    parser.add_argument(
        "--out", type=Path, required=True, metavar="RECORDINGS", help="a new folder"
    )
    parser.add_argument(
        "--episodes",
        type=common.whole_from(1),
        metavar="N",
        help=f"how many (default: {DEFAULT_EPISODES}, unless --hours is given)",
    )
    parser.add_argument(
        "--hours", type=common.positive, metavar="H", help="the most play to record"
    )
    parser.add_argument(
        "--players",
        nargs="+",
        metavar="POLICY[=SHARE]",
        help="random, scripted, noisy, attack_only, idle, pose_reader, pretrained, planner, a run "
        "folder, an SB3 zip or module:name (default: noisy=0.5 random=0.25 scripted=0.15 "
        "attack_only=0.1; in an imported world, random)",
    )
    parser.add_argument(
        "--env",
        metavar="ID",
        help="record this Gymnasium env instead, for a flat world. Its policies are random (the "
        "default), ppo, a run folder, an SB3 zip or module:name",
    )
    common.add_env_args(parser)
    parser.add_argument(
        "--steps",
        type=common.whole_from(1),
        metavar="N",
        help=f"steps to record of --env (default: {DEFAULT_STEPS:,})",
    )
    add_settings(parser, "world", "split", dynamics="the game, if there is one")
    parser.add_argument(
        "--terrain-seed",
        type=common.whole_from(0),
        metavar="N",
        help="play on newly generated terrain instead of the world's (the bundled one has seed 0)",
    )
    common.add_seed(parser, None, "0; with --env, a new one each time")
    parser.add_argument("--append", action="store_true", help="add to the recording in --out")
    common.add_workers(parser, "1", "the cores, shared among --jobs")


def run(arguments: argparse.Namespace) -> None:
    if arguments.steps and not arguments.env:
        raise ValueError("--steps is for --env. In a world of bodies, give --episodes or --hours.")
    if arguments.env_args and not arguments.env:
        raise ValueError("--env-args are the arguments of --env. Give the env's id too.")
    if arguments.env:
        _record_env(arguments)
        return
    try:
        _record_world(arguments)
    except KeyboardInterrupt:
        advice = f"Finished episodes are kept in {arguments.out}; add to them with --append."
        raise KeyboardInterrupt(advice) from None


def _record_env(arguments: argparse.Namespace) -> None:
    from marionette_env.agents.flat_collection import fresh_seed, record_env
    from marionette_env.flat.real_env import RealEnv
    from marionette_env.flat.recording import FlatRecording, is_flat_recording

    if given := [name for name in OF_BODIES if getattr(arguments, name) is not None]:
        raise ValueError(
            f"--{given[0].replace('_', '-')} does not go with --env. Leave it out; --steps says "
            "how much to record."
        )
    players, steps = _shares(arguments.players or ["random"]), arguments.steps or DEFAULT_STEPS
    out, seed = arguments.out, fresh_seed() if arguments.seed is None else arguments.seed
    before = RealEnv.steps_taken
    try:
        recording = record_env(
            out, arguments.env, steps, players, seed, arguments.append, dict(arguments.env_args)
        )
    except BaseException as error:
        if RealEnv.steps_taken > before and is_flat_recording(out):
            kept = counted(FlatRecording(out).step_count(), "step")
            error.add_note(f"{out} holds {kept}; add to them with --append.")
        raise
    show_transitions(arguments, recording, seed=seed, real_steps=RealEnv.steps_taken - before)


def show_transitions(arguments: argparse.Namespace, recording: Any, **more: Any) -> None:
    totals, source = recording.totals(), recording.source
    figures = {
        "episodes": totals.episodes,
        "steps": totals.steps,
        "terminations": totals.terminations,
        "mean_return": totals.reward / totals.episodes,
        "env": source.env_id,
        "columns": [column.name for column in source.columns],
        "max_episode_steps": source.max_episode_steps,
        **more,
    }
    names = figures["columns"]
    rows = [
        ("Env", source.env_id or "none, so a world of this data cannot be scored in a real env"),
        ("Observations", f"{counted(len(names), 'column')}: {common.some_of(names)}"),
        ("Actions", str(source.action.space())),
        ("Time limit", f"{counted(source.max_episode_steps, 'step')} in a model"),
        *([("Seed", str(more["seed"]))] if "seed" in more else []),
    ]
    text = (
        f"{arguments.out} holds {counted(totals.steps, 'step')} in "
        f"{counted(totals.episodes, 'episode')}, with {counted(totals.terminations, 'termination')}"
        f". The mean return is {significant(figures['mean_return'])}."
    )
    common.show(arguments, figures, "\n".join([aligned(rows), *recording.notes, text]))


def _record_world(arguments: argparse.Namespace) -> None:
    from marionette_env.agents import collection
    from marionette_env.workers import usable_cores

    device = arguments.device if arguments.ray else common.device_name(arguments)
    players = _shares(arguments.players) if arguments.players else None
    episodes = arguments.episodes or (None if arguments.hours else DEFAULT_EPISODES)
    threads = max(usable_cores() // arguments.jobs, 1) if arguments.jobs else None
    recording = collection.record(
        arguments.out,
        players=players,
        episodes=episodes,
        hours=arguments.hours,
        seed=arguments.seed or 0,
        append=arguments.append,
        workers=common.workers(arguments, 1, threads),
        terrain_seed=arguments.terrain_seed,
        device=device,
        **given_settings(arguments),
    )
    frames = sum(recording.frame_counts())
    hours = frames / collection.FRAMES_PER_HOUR
    figures = {"episodes": len(recording), "frames": frames, "hours": hours}
    text = f"{arguments.out} holds {counted(len(recording), 'episode')}: "
    text += f"{counted(frames, 'frame')}, {significant(hours)} hours."
    common.show(arguments, figures, text)


def _shares(entries: list[str]) -> dict[str, float]:
    shares: dict[str, float] = {}
    for entry in entries:
        name, _, share = entry.rpartition("=")
        if not name or Path(entry).exists():
            name, share = entry, "1"
        try:
            shares[name] = shares.get(name, 0) + common.positive(share)
        except argparse.ArgumentTypeError as error:
            raise ValueError(f"--players {entry}: {error}. Write it like noisy=0.5.") from None
    return shares
