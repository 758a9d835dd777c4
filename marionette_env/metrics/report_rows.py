"""The report's figures as lines of text. Its JSON lists those past a threshold as ``missed``."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from marionette_env.tables import NOT_MEASURED
from marionette_env.wording import counted, percent, signed, significant

JOINT_ERROR_TARGETS = {"hunter": 0.05, "monster": 0.10}  # metres
DIGITS = {"dB": 4}  # painters differ by hundredths


@dataclass
class Check:
    measure: str
    value: str
    met: bool | None = None  # None for a figure that has no threshold
    paper: str = ""  # what the paper found, on its own data


def shown(*values: float | None, unit: str = "") -> str:
    """Figures in one unit. With the unit "%", they are shares."""
    if any(value is None or math.isnan(value) for value in values):
        return NOT_MEASURED
    form: Any = percent if unit == "%" else partial(significant, digits=DIGITS.get(unit, 3))
    return f"{', '.join(map(form, values))} {unit.strip('%')}".rstrip()


def between(measure: str, value: float | None, low: float, high: float, unit: str = "") -> Check:
    return Check(measure, shown(value, unit=unit), None if value is None else low <= value <= high)


def at_most(measure: str, value: float | None, limit: float, unit: str = "") -> Check:
    return between(measure, value, -math.inf, limit, unit)


def at_least(measure: str, value: float, limit: float, unit: str = "") -> Check:
    return between(measure, value, limit, math.inf, unit)


def near(measure: str, ratio: float | None) -> Check:
    if ratio is None:
        return Check(measure, NOT_MEASURED)
    return Check(measure, signed(percent(ratio - 1)), abs(ratio - 1) <= 0.2)


def rollouts_of(figures: dict[str, Any]) -> str:
    return f"{counted(figures['rollouts'], 'rollout')} of {counted(figures['frames'], 'frame')}"


def dynamics_checks(figures: dict[str, Any]) -> Iterator[Check]:
    tracking, stability = figures["tracking"], figures["stability"]
    for body, target in JOINT_ERROR_TARGETS.items():
        own = tracking[body]
        error, lookup = 100 * own["joint_error_m"], 100 * own["lookup_joint_error_m"]
        yield at_most(f"{body}: joint error over 100 frames", error, 100 * target, "cm")
        yield Check(
            f"{body}: the same for a look-up table", shown(lookup, unit="cm"), lookup > error
        )
        yield at_most(f"{body}: root error after 1 s", 100 * own["root_error_1s_m"], 15, "cm")
        yield at_most(f"{body}: heading error after 1 s", own["heading_error_1s_deg"], 5, "deg")
    for body, hits in figures["hits"].items():
        yield at_least(f"{body}: attacks that hit or miss as recorded", hits["agreement"], 0.9, "%")
        rates = shown(hits["predicted_hit_rate"], hits["recorded_hit_rate"], unit="%")
        yield Check(f"{body}: hit rate, model and game", rates)
    diverged = stability["diverged"]
    yield Check(f"diverged, of {rollouts_of(stability)}", str(diverged), diverged == 0)
    for body in JOINT_ERROR_TARGETS:
        yield at_most(f"{body}: bone length error", stability[body]["bone_error"], 0.03, "%")
        yield near(f"{body}: joint speed against the game's", stability[body]["joint_speed_ratio"])
    for situation, distance in stability["move_mix_distance"].items():
        name = f"monster's move mix, {situation.replace('_', ' and ')} (total variation)"
        yield at_most(name, distance, 0.1)


def experiment_checks(figures: dict[str, Any], bodies: list[str]) -> Iterator[Check]:
    errors = figures["controllability"]["both"]
    pair = shown(100 * errors["matched_m"], 100 * errors["mismatched_m"], unit="cm")
    yield Check("joint error: matched, mismatched tokens", pair)
    ratio = at_least("joint error: mismatched over matched", errors["ratio"], 2)
    yield replace(ratio, paper="1.31")
    for body in bodies:
        own = figures["obedience"][body]
        yield at_least(f"{body}: performs the commanded move", own["performed"], 0.95, "%")
        yield Check(f"{body}: the game, commanded alike", shown(own["game"], unit="%"))
        yield Check(f"{body}: the same judge on recorded moves", shown(own["recorded"], unit="%"))

    conditions = figures["drift"]["conditions"]
    recorded, free, collider = (conditions[n] for n in ("recorded", "free", "terrain_collider"))
    if capped := conditions.get("separation_cap"):
        for name, paper in (("recorded", "5 m"), ("free", "21.2 m"), ("separation_cap", "5.1 m")):
            yield Check(
                f"separation: {name}",
                shown(conditions[name]["separation_m"], unit="m"),
                paper=paper,
            )
        yield near(
            "separation: free against recorded", free["separation_m"] / recorded["separation_m"]
        )
        most = max(each["greatest_separation_m"] for each in (capped, conditions["all"]))
        yield Check("separation: greatest with the cap", f"{significant(most, 5)} m", most <= 6)
    yield Check("frames with penetration: free", percent(free["penetration"]), paper="33.7%")
    name = "frames with penetration: terrain_collider"
    yield replace(at_most(name, collider["penetration"], 0.005, "%"), paper="11.4%")
    for body in bodies:
        excess = 100 * (collider[body]["hover_m"] - recorded[body]["hover_m"])
        yield at_most(f"{body}: feet above the game's, with the collider", excess, 3, "cm")
        curves = figures["horizon"][body]
        for key, what in (("model_joint_error_m", "joint"), ("root_error_m", "root")):
            values = (100 * curves[key][frame - 1] for frame in (20, 100, 200))
            yield Check(f"{body}: {what} error after 1, 5, 10 s", shown(*values, unit="cm"))
    for mode, times in figures["latency"].items():
        pair = shown(times["p50_ms"], times["p99_ms"], unit="ms")
        yield Check(f"step latency, {mode}: 50th, 99th percentile", pair)


def drift_table(drift: dict[str, Any], bodies: list[str]) -> list[tuple[str, ...]]:
    title = rollouts_of(drift)
    rows = [
        (title, "Separation", "Greatest", "Penetration", "Hover cm", "Skate m/s", "Bone error %")
    ]
    for name, found in drift["conditions"].items():
        per_body = (
            ", ".join(shown(scale * found[body][key]) for body in bodies)
            for key, scale in (("hover_m", 100), ("foot_skate_m_per_s", 1), ("bone_error", 100))
        )
        gaps = (shown(found[key], unit="m") for key in ("separation_m", "greatest_separation_m"))
        rows.append((name, *gaps, percent(found["penetration"]), *per_body))  # type: ignore[arg-type]
    return list(rows)


def persistence_checks(figures: dict[str, Any]) -> Iterator[Check]:
    for task, audit in figures.items():
        yield Check(f"{task}: frames of random play", f"{audit['frames']:,}")
        for promise, counts in audit["promises"].items():
            value = f"{counted(counts['violations'], 'violation')} in {counts['tested']:,}"
            yield Check(f"{task}: {promise}", value, counts["tested"] > 0 == counts["violations"])


def painter_checks(figures: dict[str, Any]) -> Iterator[Check]:
    fidelity, long_run, speed = figures["fidelity"], figures["long_run"], figures["speed"]
    own, after = long_run["painter"], f"after {long_run['frames']:,} frames"
    yield at_least("painter: PSNR", fidelity["painter"]["psnr"], 31, "dB")
    yield at_least("painter: PSNR on the bodies", fidelity["painter"]["body_psnr"], 25, "dB")
    detail = fidelity["painter"]["ground_detail"]
    yield between("painter: detail of the ground over the game's", detail, 0.7, 1.2)
    for size, found in figures["larger"].items():
        name = f"painter at {size}x{size}"
        yield at_least(f"{name}: PSNR", found["psnr"], 30, "dB")
        yield at_least(f"{name}: PSNR on the bodies", found["body_psnr"], 24, "dB")
        yield at_most(f"{name}: time for one frame", found["painted_one_ms"], 50, "ms")
    for variant in filter(fidelity.get, ("mean_image", "draft", "without_previous")):
        pair = shown(fidelity[variant]["psnr"], fidelity[variant]["body_psnr"], unit="dB")
        yield Check(f"{variant.replace('_', ' ')}: PSNR, and on the bodies", pair)
    yield at_most(
        f"painter: PSNR lost {after}, against its first 50",
        own["psnr_first"] - own["psnr_last"],
        0.5,
        "dB",
    )
    yield at_most(f"painter: PSNR lost {after}, on the same states", own["decay"], 0.5, "dB")
    yield between("painter: flicker over the game's", own["flicker"], 0.8, 1.2)
    alone = long_run["without_previous"]
    pair = f"{shown(alone['psnr_last'], unit='dB')}, {shown(alone['flicker'])}"
    yield Check(f"without previous: PSNR and flicker {after}", pair)
    frechet = figures["frechet"]
    if "skipped" in frechet:
        yield Check(f"Frechet distance: {frechet['skipped']}", NOT_MEASURED)
    else:
        for clips in ("real", "shuffled", "recorded_pose", "predicted_pose"):
            yield Check(
                f"Frechet distance from real clips: {clips.replace('_', ' ')}",
                shown(frechet[clips]),
            )
        over_real = frechet["predicted_pose"] / frechet["real"]
        yield at_most("Frechet distance: predicted pose over real clips", over_real, 2.5)
        name = "Frechet distance: predicted over recorded pose"
        yield replace(at_most(name, frechet["ratio"], 1.04), paper="1.04 (FVD)")
        yield Check(
            "Frechet distance: 95% interval of that",
            " to ".join(map(shown, frechet["ratio_interval"])),
        )
    yield at_least("painter: frames/s in a batch", speed["painted_batch"], 400)
    yield at_most("painter: time for one frame", speed["painted_one_ms"], 25, "ms")
    yield at_least("control image: frames/s in a batch", speed["control_batch"], 5000)
    yield at_least("game's picture: frames/s in a batch", speed["game_batch"], 1000)
