"""All of a world's measurements, on a held-out recording of its game."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from marionette_env.data import Recording
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs.simulation import Simulation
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


class Sizes(NamedTuple):
    episodes: int
    segments: int
    attacks: int  # of each body
    rollouts: int
    rollout_frames: int
    painted_clips: int
    films: int
    film_frames: int
    frechet_clips: int  # in each set, about
    timed_rows: int
    timings: int
    control_segments: int
    forced_trials: int  # of each move
    drift_rollouts: int
    drift_frames: int
    timed_steps: int
    audited_frames: int  # in each task


FULL = Sizes(
    256, 512, 1500, 64, 10_000, 128, 16, 2000, 256, 256, 9, 48, 50, 128, 1200, 1000, 1_000_000
)
QUICK = Sizes(16, 64, 100, 32, 400, 8, 2, 60, 16, 16, 2, 8, 3, 8, 60, 10, 9600)


def measure_dynamics(
    settings: Settings, held_out: Recording, sizes: Sizes, seed: int
) -> dict[str, Any]:
    engine, rng = SkeletonEngine(settings), np.random.default_rng(seed)
    return {
        "tracking": accuracy.measure_tracking(engine, held_out, sizes.segments, rng),
        "hits": accuracy.measure_hits(engine, held_out, sizes.attacks, rng),
        "stability": stability.measure_stability(
            settings, sizes.rollouts, sizes.rollout_frames, seed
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
        "drift": free_play.measure_drift(settings, endless, sizes.drift_frames),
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
    vision = simulation.vision
    figures: dict[str, Any] = {
        "speed": speed.measure_drawing(settings, sizes.timed_rows, sizes.timings),
        "fidelity": painting.measure_fidelity(vision, held_out, sizes.painted_clips, rng),
        "long_run": painting.measure_long_run(
            vision, settings, sizes.films, sizes.film_frames, seed
        ),
        "larger": {},
    }
    for size in vision.painter.sizes[1:]:
        own = np.random.default_rng(seed)  # the same clips, and none of the later draws
        found = painting.measure_fidelity(
            vision, held_out, sizes.painted_clips, own, size, ["painter"]
        )
        one_ms = 1000 * speed.drawing_seconds(settings, "painted", 1, 5 * sizes.timings, size)
        figures["larger"][str(size)] = found["painter"] | {"painted_one_ms": one_ms}
    try:
        encoder = frechet.FrameEncoder(simulation.device)
    except ImportError:
        return figures | {"frechet": {"skipped": 'it needs `pip install ".[frechet]"`'}}
    except OSError:
        return figures | {"frechet": {"skipped": f"{frechet.NETWORK} could not be downloaded"}}
    distances = frechet.measure_frechet(
        encoder, simulation.engine, vision, held_out, sizes.frechet_clips, rng
    )
    return figures | {"frechet": distances}
