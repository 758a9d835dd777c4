"""How long drawing takes, and one env's step."""

import statistics
from dataclasses import replace

import numpy as np
import torch

from marionette_env.engine.builders import can_paint, make_world
from marionette_env.engine.settings import OBS_MODES, VIEWS, Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.single import SingleMarionetteEnv
from marionette_env.metrics.timer import timed
from marionette_env.state.world_state import WorldState

WARM_UP_STEPS = 3
CLOSING_STEPS = 20  # until the monster is near, and fills its usual share of the picture


def measure_drawing(settings: Settings, rows: int, repeats: int) -> dict[str, float]:
    """Median frames/s of each view in a batch, and milliseconds to paint one, without stepping."""
    figures = {
        f"{view}_batch": rows / drawing_seconds(settings, view, rows, repeats) for view in VIEWS
    }
    return figures | {"painted_one_ms": 1000 * drawing_seconds(settings, "painted", 1, 5 * repeats)}


def drawing_seconds(
    settings: Settings, view: str, rows: int, repeats: int, size: int | None = None
) -> float:
    """The median time to draw a batch, by default at the painter's usual size."""
    simulation, times = Simulation(rows, replace(settings, dynamics="game")), []
    simulation.reset(range(rows))
    renderer, generator = simulation.skeleton_engine.renderer, torch.Generator().manual_seed(0)
    canvas, side = simulation.state.canvas, size or renderer.painter.size

    def draw(state: WorldState) -> WorldState:
        drawn = renderer.refresh(state, view, side)
        renderer.picture(drawn, view).cpu()
        return drawn

    for step in range(CLOSING_STEPS + repeats + 1):
        commands = torch.randint(len(simulation.world.commands), (rows,), generator=generator)
        simulation.advance(commands.to(simulation.device))
        simulation.reset(mask=simulation.state.ended)
        if step >= CLOSING_STEPS:
            drawn, seconds = timed(draw, replace(simulation.state, canvas=canvas))
            times.append(seconds)
            canvas = drawn.canvas
    return statistics.median(times[1:])


def measure_latency(settings: Settings, steps: int) -> dict[str, dict[str, float]]:
    """By observation mode: percentiles of the time that one env takes to step, in milliseconds."""
    figures, rng = {}, np.random.default_rng(0)
    has_painter = can_paint(make_world(settings), settings)
    for mode in (mode for mode in OBS_MODES if has_painter or "rgb" not in mode):
        env, times = SingleMarionetteEnv(**vars(replace(settings, obs_mode=mode))), []
        env.reset(seed=0)
        for action in rng.integers(len(env.commands), size=WARM_UP_STEPS + steps):
            (_, _, ended, *_), seconds = timed(env.step, action)
            times.append(1000 * seconds)
            if ended:
                env.reset()
        figures[mode] = {
            f"p{p}_ms": float(np.percentile(times[WARM_UP_STEPS:], p)) for p in (50, 99)
        }
    return figures
