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


def painter_checks(figures: dict[str, Any]) -> Iterator[Check]:
    fidelity, long_run, speed = figures["fidelity"], figures["long_run"], figures["speed"]
    own, after = long_run["painter"], f"after {long_run['frames']:,} frames"
    yield at_least("painter: PSNR", fidelity["painter"]["psnr"], 28, "{:.1f} dB")
    yield at_least("painter: PSNR on the bodies", fidelity["painter"]["body_psnr"], 23, "{:.1f} dB")
    for variant in ("mean_image", "without_anchor", "without_previous"):
        pair = "{psnr:.1f}, {body_psnr:.1f} dB".format(**fidelity[variant])
        yield Check(f"{variant.replace('_', ' ')}: PSNR, and on the bodies", pair)
    yield at_most(
        f"painter: PSNR lost {after}, against its first 50",
        own["psnr_first"] - own["psnr_last"],
        0.5,
        "{:.2f} dB",
    )
    yield at_most(f"painter: PSNR lost {after}, on the same states", own["decay"], 0.5, "{:.2f} dB")
    yield at_most("painter: flicker over the game's", own["flicker"], 1.5, "{:.2f}")
    for variant in ("without_anchor", "without_previous"):
        pair = "{psnr_last:.1f} dB, {flicker:.2f}".format(**long_run[variant])
        yield Check(f"{variant.replace('_', ' ')}: PSNR and flicker {after}", pair)
    frechet = figures["frechet"]
    if "skipped" in frechet:
        yield Check(f"Frechet distance: {frechet['skipped']}", "not measured")
    else:
        for clips in ("real", "shuffled", "recorded_pose", "predicted_pose"):
            yield Check(
                f"Frechet distance from real clips: {clips.replace('_', ' ')}",
                f"{frechet[clips]:.3f}",
            )
        yield at_most(
            "Frechet distance: predicted over recorded pose", frechet["ratio"], 1.04, "{:.3f}"
        )
        yield Check(
            "Frechet distance: 95% interval of that",
            "{:.3f} to {:.3f}".format(*frechet["ratio_interval"]),
        )
    yield at_least("painter: frames/s in a batch", speed["painted_batch"], 400, "{:,.0f}")
    yield at_most("painter: time for one frame", speed["painted_one_ms"], 25, "{:.1f} ms")
    yield at_least("control image: frames/s in a batch", speed["control_batch"], 5000, "{:,.0f}")
    yield at_least("game's picture: frames/s in a batch", speed["game_batch"], 1000, "{:,.0f}")
