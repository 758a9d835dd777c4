"""The report's measures on recordings, for which no game is needed."""

import os
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from marionette_env.agents.seeds import Use, first_row_seed
from marionette_env.data import Recording
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs.simulation import Simulation
from marionette_env.metrics import accuracy, free_play, painting, prediction
from marionette_env.metrics.replay import HISTORY
from marionette_env.metrics.rollouts import Endless
from marionette_env.scorecard.protocol import Sizes
from marionette_env.worlds.folder import load_world


@torch.no_grad()
def measure(
    settings: Settings,
    recordings: str | os.PathLike[str] | None,
    baselines_from: str | os.PathLike[str] | None,
    sizes: Sizes,
    seed: int,
) -> dict[str, Any]:
    """Without ``recordings``, only the free rollouts."""
    world, first_seed = load_world(settings.world), first_row_seed(Use.REPORT, seed)
    recording, fitted_on = (
        Recording(each).seen_from(world) if each else None for each in (recordings, baselines_from)
    )
    figures: dict[str, Any] = {"measured_on": os.fspath(recordings or "free rollouts")}
    figures["precision"] = SkeletonEngine(settings).precision
    if recording is not None:
        # The model is played on the ground that the recording was made on.
        there = replace(
            world,
            heights=recording.world.heights,
            starts=recording.world.starts,
            manifest=recording.world.manifest,
        )
        settings_there = replace(settings, world=there, task=Endless())
        simulation, rng = Simulation(1, settings_there), np.random.default_rng(first_seed)
        figures["prediction"] = prediction.measure_prediction(
            settings_there, recording, fitted_on, sizes.predicted_moments, rng
        )
        has_windows = max(recording.frame_counts()) > HISTORY + accuracy.VITALS_FRAMES
        if world.manifest.learned_vitals and has_windows:
            figures["vitals"] = accuracy.measure_vitals(
                simulation.skeleton_engine, recording, sizes.vitals_windows, rng
            )
        if "painted" in simulation.skeleton_engine.renderer.views and any(
            map(recording.has_footage, range(len(recording)))
        ):
            figures["pictures"] = painting.measure_pictures(
                simulation.skeleton_engine.renderer, recording, sizes.pictures, rng
            )
    figures["free_play"] = free_play.measure_free_play(
        settings, recording, sizes.free_rollouts, sizes.autopilot_frames, first_seed
    )
    return figures
