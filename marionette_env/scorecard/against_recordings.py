"""The report's measures on recordings, for which no game is needed."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from marionette_env.agents.seeds import Use, first_row_seed
from marionette_env.data import Recording
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs.simulation import Simulation
from marionette_env.metrics import free_play, prediction, vitals
from marionette_env.metrics.imported_pictures import measure_pictures
from marionette_env.metrics.replay import HISTORY
from marionette_env.metrics.rollouts import Endless
from marionette_env.scorecard.protocol import Sizes
from marionette_env.worlds.folder import load_world


@torch.no_grad()
def measure(
    settings: Settings,
    recording: Recording | None,
    fitted_on: Recording | None,
    sizes: Sizes,
    seed: int,
) -> dict[str, Any]:
    """Without a ``recording``, only the free rollouts."""
    world, first_seed = load_world(settings.world), first_row_seed(Use.REPORT, seed)
    measured_on = "free rollouts" if recording is None else str(recording.folder)
    recording, fitted_on = (
        None if each is None else each.seen_from(world) for each in (recording, fitted_on)
    )
    figures: dict[str, Any] = {"measured_on": measured_on}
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
        has_windows = max(recording.frame_counts()) > HISTORY + vitals.WINDOW
        if world.manifest.learned_vitals and has_windows:
            figures["vitals"] = vitals.measure_vitals(
                simulation.skeleton_engine, recording, sizes.vitals_windows, rng
            )
        if "painted" in simulation.skeleton_engine.vision.views and any(
            map(recording.has_footage, range(len(recording)))
        ):
            figures["pictures"] = measure_pictures(
                simulation.skeleton_engine.vision, recording, sizes.pictures, rng
            )
    figures["free_play"] = free_play.measure_free_play(
        settings, recording, sizes.free_rollouts, sizes.autopilot_frames, first_seed
    )
    return figures
