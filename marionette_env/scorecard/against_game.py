"""The report's measures for a world with a game, on new recordings of that game."""

import os
import tempfile
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

import numpy as np

from marionette_env import writing
from marionette_env.agents.collection import record
from marionette_env.agents.seeds import Use, first_row_seed
from marionette_env.checks import one_of
from marionette_env.data import Recording
from marionette_env.engine.builders import can_paint, make_painter, make_world
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs.simulation import Simulation
from marionette_env.game.arena import on_new_terrain
from marionette_env.metrics import (
    accuracy,
    frechet,
    free_play,
    obedience,
    painting,
    persistence,
    speed,
    stability,
)
from marionette_env.metrics.rollouts import NobodyDies
from marionette_env.perception import Perception, load_perception
from marionette_env.perception.errors import measure_errors
from marionette_env.perception.filming import Filmer
from marionette_env.rules import Rule
from marionette_env.scorecard.protocol import Sizes
from marionette_env.worlds.folder import load_world

PARTS = ("dynamics", "experiments", "persistence", "painter", "perception")


def measure(
    settings: Settings,
    only: list[str] | None,
    sizes: Sizes,
    seed: int,
    new_terrain: bool,
    perception: str | os.PathLike[str] | None,
) -> dict[str, Any]:
    """The parts in ``only``, or else all that the world has."""
    world, first_seed = load_world(settings.world), first_row_seed(Use.REPORT, seed)
    paints = can_paint(world, settings)
    parts = [one_of("only", part, PARTS) for part in only or ()]
    has = {"painter": paints, "perception": perception is not None}
    parts = parts or [part for part in PARTS if has.get(part, True)]
    reader = load_perception(perception) if perception and "perception" in parts else None
    if "painter" in parts and not paints:
        world.require_painter()
    if new_terrain:
        settings = replace(settings, world=on_new_terrain(world, first_seed))
    figures: dict[str, Any] = {"measured_on": "held-out data"}
    needs_model = parts != ["perception"]
    figures["precision"] = SkeletonEngine(settings).precision if needs_model else "float32"
    with writing.scratch(Path(tempfile.gettempdir())) as scratch:

        def from_game(name: str, episodes: int, *rules: Rule) -> Recording:
            in_game = replace(settings, dynamics="game", rules=(*rules, *settings.rules))
            return record(scratch / name, in_game, episodes=episodes, seed=seed, use=Use.REPORT)

        held_out = cache(partial(from_game, "held_out", sizes.recorded_episodes))
        if "persistence" in parts:
            figures["persistence"] = measure_persistence(settings, sizes, first_seed)
        if "dynamics" in parts:
            figures["dynamics"] = measure_dynamics(settings, held_out(), sizes, first_seed)
        if "experiments" in parts:
            endless = from_game("endless", sizes.drift_rollouts, NobodyDies())
            figures["experiments"] = measure_experiments(
                settings, held_out(), endless, sizes, first_seed
            )
        if "painter" in parts:
            figures["painter"] = measure_painter(settings, held_out(), sizes, first_seed)
        if reader:
            figures["perception"] = measure_perception(reader, settings, held_out(), paints)
    return figures


def measure_perception(
    perception: Perception, settings: Settings, held_out: Recording, paints: bool
) -> dict[str, Any]:
    """By view: on the game's own frames, and on the same states painted, if they can be."""
    world, figures = make_world(settings), {}
    paints = paints and perception.sizes.image_size in make_painter(world, settings)[0].sizes
    for view in ("game", "painted") if paints else ("game",):
        filmer = Filmer(world, settings, view, perception.sizes, held_out[0])
        if (filmer.fields, filmer.labeller.choices) != (perception.fields, perception.choices):
            raise ValueError(
                "The perception network was fitted for other moves or looks than this world's. "
                "Name its own --world, or run `marionette fit perception` for this one."
            )
        figures[view] = measure_errors(perception, map(filmer, held_out))
    return figures


def measure_dynamics(
    settings: Settings, held_out: Recording, sizes: Sizes, seed: int
) -> dict[str, Any]:
    engine, rng = SkeletonEngine(settings), np.random.default_rng(seed)
    return {
        "tracking": accuracy.measure_tracking(engine, held_out, sizes.segments, rng),
        "hits": accuracy.measure_hits(engine, held_out, sizes.attacks, rng),
        "stability": stability.measure_stability(
            settings, sizes.stability_rollouts, sizes.stability_frames, seed
        ),
    }


def measure_experiments(
    settings: Settings, held_out: Recording, endless: Recording, sizes: Sizes, seed: int
) -> dict[str, Any]:
    """The paper's. Nobody dies in the episodes of ``endless``."""
    engine, rng = SkeletonEngine(settings), np.random.default_rng(seed)
    return {
        "latency": speed.measure_latency(settings, sizes.timed_steps),
        "controllability": accuracy.measure_controllability(
            engine, held_out, sizes.control_segments, rng
        ),
        "obedience": obedience.measure_obedience(settings, held_out, sizes.forced_trials, rng),
        "drift": free_play.measure_drift(settings, endless, sizes.autopilot_frames),
        "horizon": accuracy.measure_horizon(engine, held_out, sizes.segments, rng),
    }


def measure_persistence(settings: Settings, sizes: Sizes, seed: int) -> dict[str, Any]:
    rows = min(-(-sizes.audited_frames // persistence.EPISODE_FRAMES), 2048)
    return {
        task: persistence.measure_persistence(
            replace(settings, task=task), rows, sizes.audited_frames, seed
        )
        for task in ("hunt", "crests")
    }


def measure_painter(
    settings: Settings, held_out: Recording, sizes: Sizes, seed: int
) -> dict[str, Any]:
    simulation, rng = Simulation(1, settings), np.random.default_rng(seed)
    renderer = simulation.skeleton_engine.renderer
    figures: dict[str, Any] = {
        "speed": speed.measure_drawing(settings, sizes.timed_envs, sizes.timed_drawings),
        "fidelity": painting.measure_fidelity(renderer, held_out, sizes.painted_clips, rng),
        "long_run": painting.measure_long_run(
            renderer, settings, sizes.films, sizes.film_frames, seed
        ),
        "larger": {},
    }
    for size in renderer.painter.sizes[1:]:
        own = np.random.default_rng(seed)  # the same clips, and none of the later draws
        found = painting.measure_fidelity(
            renderer, held_out, sizes.painted_clips, own, size, ["painter"]
        )
        one_ms = 1000 * speed.drawing_seconds(
            settings, "painted", 1, 5 * sizes.timed_drawings, size
        )
        figures["larger"][str(size)] = found["painter"] | {"painted_one_ms": one_ms}
    try:
        encoder = frechet.FrameEncoder(simulation.device)
    except ImportError:
        return figures | {"frechet": {"skipped": 'it needs `pip install ".[frechet]"`'}}
    except OSError:
        return figures | {"frechet": {"skipped": f"{frechet.NETWORK} could not be downloaded"}}
    distances = frechet.measure_frechet(
        encoder, simulation.skeleton_engine, renderer, held_out, sizes.frechet_clips, rng
    )
    return figures | {"frechet": distances}
