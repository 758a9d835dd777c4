"""The report's figures beside their targets."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

JOINT_ERROR_TARGETS = {"hunter": 0.05, "monster": 0.10}  # metres


@dataclass
class Check:
    measure: str
    value: str
    target: str = ""
    met: bool | None = None  # None for a figure given only for comparison


def at_most(measure: str, value: float | None, limit: float, form: str) -> Check:
    if value is None:
        return Check(measure, "no samples", f"<= {form.format(limit)}", False)
    return Check(measure, form.format(value), f"<= {form.format(limit)}", value <= limit)


def at_least(measure: str, value: float, limit: float, form: str) -> Check:
    return Check(measure, form.format(value), f">= {form.format(limit)}", value >= limit)


def dynamics_checks(figures: dict[str, Any]) -> Iterator[Check]:
    tracking, stability = figures["tracking"], figures["stability"]
    for body, target in JOINT_ERROR_TARGETS.items():
        own = tracking[body]
        error, lookup = 100 * own["joint_error_m"], 100 * own["lookup_joint_error_m"]
        yield at_most(f"{body}: joint error over 100 frames", error, 100 * target, "{:.1f} cm")
        yield Check(
            f"{body}: the same for a look-up table",
            f"{lookup:.1f} cm",
            "> the model's",
            lookup > error,
        )
        yield at_most(
            f"{body}: root error after 1 s", 100 * own["root_error_1s_m"], 15, "{:.1f} cm"
        )
        yield at_most(
            f"{body}: heading error after 1 s", own["heading_error_1s_deg"], 5, "{:.1f} deg"
        )
    for body, hits in figures["hits"].items():
        yield at_least(
            f"{body}: attacks that hit or miss as recorded", hits["agreement"], 0.9, "{:.1%}"
        )
        rates = f"{hits['predicted_hit_rate']:.1%}, {hits['recorded_hit_rate']:.1%}"
        yield Check(f"{body}: hit rate, model and game", rates)
    rollouts = f"{stability['rollouts']} rollouts of {stability['frames']:,} frames"
    yield at_most(f"diverged, of {rollouts}", stability["diverged"], 0, "{}")
    for body in JOINT_ERROR_TARGETS:
        yield at_most(f"{body}: bone length error", stability[body]["bone_error"], 0.03, "{:.1%}")
        gap = stability[body]["joint_speed_ratio"] - 1
        yield Check(
            f"{body}: joint speed against the game's", f"{gap:+.1%}", "within 20%", abs(gap) <= 0.2
        )
    for situation, distance in stability["move_mix_distance"].items():
        name = f"monster's move mix, {situation.replace('_', ' and ')} (total variation)"
        yield at_most(name, distance, 0.1, "{:.3f}")
