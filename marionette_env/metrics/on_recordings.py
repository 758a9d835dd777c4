"""A world's figures on recordings, for which no game is needed, and their tables."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from marionette_env.data import Recording
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs.simulation import Simulation
from marionette_env.metrics import free_play, prediction, vitals
from marionette_env.metrics.replay import HISTORY
from marionette_env.metrics.report_rows import shown
from marionette_env.metrics.rollouts import Endless
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.wording import counted, percent, significant
from marionette_env.worlds.folder import load_world

SIZES = {
    "full": {"moments": 512, "windows": 2048, "rollouts": 32, "frames": 1200, "pictures": 256},
    "quick": {"moments": 16, "windows": 64, "rollouts": 4, "frames": 60, "pictures": 8},
}
PREDICTORS = {
    "mean_of_samples": f"model: mean of {prediction.SAMPLES} rollouts",
    "one_sample": "model: one rollout",
    "recorded_tokens": f"model: mean of {prediction.SAMPLES}, given the recorded tokens",
    "hold": "hold the pose",
    "constant_velocity": "constant velocity",
    "mean_pose": "mean pose",
    "ridge": "ridge regression on two frames",
}

Table = list[tuple[str, ...]]


@torch.no_grad()
def measure(
    settings: Settings,
    recording: Recording | None,
    fitted_on: Recording | None,
    quick: bool,
    seed: int,
) -> dict[str, Any]:
    """Without a ``recording``, only the free rollouts."""
    world, sizes = load_world(settings.world), SIZES["quick" if quick else "full"]
    recording, fitted_on = (
        None if each is None else each.seen_from(world) for each in (recording, fitted_on)
    )
    figures: dict[str, Any] = {"precision": SkeletonEngine(settings).precision}
    if recording is not None:
        # The model is played on the ground that the recording was made on.
        there = replace(
            world,
            heights=recording.world.heights,
            starts=recording.world.starts,
            manifest=recording.world.manifest,
        )
        settings_there, rng = (
            replace(settings, world=there, task=Endless()),
            np.random.default_rng(seed),
        )
        simulation = Simulation(1, settings_there)
        figures["prediction"] = prediction.measure_prediction(
            settings_there, recording, fitted_on, sizes["moments"], rng
        )
        has_windows = max(recording.frame_counts()) > HISTORY + vitals.WINDOW
        if world.manifest.learned_vitals and has_windows:
            figures["vitals"] = vitals.measure_vitals(
                simulation.engine, recording, sizes["windows"], rng
            )
        if "painted" in simulation.vision.views and any(
            map(recording.has_footage, range(len(recording)))
        ):
            from marionette_env.metrics.imported_pictures import measure_pictures

            figures["pictures"] = measure_pictures(
                simulation.vision, recording, sizes["pictures"], rng
            )
    figures["free_play"] = free_play.measure_free_play(
        settings, recording, sizes["rollouts"], sizes["frames"], seed
    )
    return figures


def tables(figures: dict[str, Any]) -> list[Table]:
    makers = {
        "prediction": _prediction,
        "vitals": _vitals,
        "pictures": _pictures,
        "free_play": _free_play,
    }
    return [make(figures[name]) for name, make in makers.items() if name in figures]


def _prediction(found: dict[str, Any]) -> Table:
    errors = found["joint_error_m"]
    times = (f"{frames / FRAMES_PER_SECOND:g} s" for frames in found["frames_ahead"])
    rows = [
        (title, *map(significant, errors[key]))
        for key, title in PREDICTORS.items()
        if key in errors
    ]
    heading = f"Root-aligned joint error in metres, from {counted(found['moments'], 'moment')}"
    return [(heading, *times), *rows]


def _vitals(found: dict[str, Any]) -> Table:
    header = (
        f"Vitals, over {counted(found['windows'], 'window')} of 2 s",
        "Damage (recorded)",
        "Hurt as recorded (by a constant guess)",
        "Stamina error (if held)",
    )
    pairs = (
        ("damage", "recorded_damage", significant),
        ("hurt_as_recorded", "always_guess", percent),
        ("stamina_error", "stamina_error_if_held", significant),
    )
    rows = [
        (name, *(f"{form(own[key])} ({form(own[other])})" for key, other, form in pairs))
        for name, own in found["bodies"].items()
    ]
    return [header, *rows]


def _pictures(found: dict[str, Any]) -> Table:
    return [
        (f"PSNR on {counted(found['pictures'], 'recorded picture')}", "dB"),
        ("painter", significant(found["psnr"])),
        ("their mean", significant(found["mean_image_psnr"])),
    ]


def _free_play(found: dict[str, Any]) -> Table:
    title = f"{counted(found['rollouts'], 'rollout')} of {found['frames'] / FRAMES_PER_SECOND:g} s"
    rows: Table = [
        (
            title,
            "Joint speed m/s",
            "In the last sixth",
            "Bone error %",
            "Separation m (at the end)",
            "Travel m",
            "Penetration",
            "Lowest joint cm",
            "Diverged",
        )
    ]
    for name, own in found["conditions"].items():
        if not own["bodies"]:
            rows.append((name, *["-"] * 7, str(own["diverged"])))
            continue
        by_body = (
            ", ".join(shown(each[key] and scale * each[key]) for each in own["bodies"].values())
            for key, scale in (
                ("joint_speed_m_per_s", 1),
                ("late_joint_speed_m_per_s", 1),
                ("bone_error", 100),
            )
        )
        apart = (
            f"{shown(own['separation_m'])} ({shown(own['final_separation_m'])})"
            if len(own["bodies"]) == 2
            else "-"
        )
        ground = (percent(own["penetration"]), shown(100 * own["lowest_joint_m"]))
        rows.append(
            (
                name,
                *by_body,
                apart,
                shown(own["travel_m"]),
                *ground,
                str(own.get("diverged", "-")),
            )
        )
    return rows
