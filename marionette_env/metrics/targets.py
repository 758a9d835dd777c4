"""The report's figures as lines of text. Its JSON lists those past a threshold as ``missed``."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

JOINT_ERROR_TARGETS = {"hunter": 0.05, "monster": 0.10}  # metres


@dataclass
class Check:
    measure: str
    value: str
    met: bool | None = None  # None for a figure that has no threshold
    paper: str = ""  # what the paper found, on its own data


def at_most(measure: str, value: float | None, limit: float, form: str) -> Check:
    if value is None:
        return Check(measure, "no samples", False)
    return Check(measure, form.format(value), value <= limit)


def at_least(measure: str, value: float, limit: float, form: str) -> Check:
    return Check(measure, form.format(value), value >= limit)


def between(measure: str, value: float, low: float, high: float, form: str) -> Check:
    return Check(measure, form.format(value), low <= value <= high)


def dynamics_checks(figures: dict[str, Any]) -> Iterator[Check]:
    tracking, stability = figures["tracking"], figures["stability"]
    for body, target in JOINT_ERROR_TARGETS.items():
        own = tracking[body]
        error, lookup = 100 * own["joint_error_m"], 100 * own["lookup_joint_error_m"]
        yield at_most(f"{body}: joint error over 100 frames", error, 100 * target, "{:.1f} cm")
        yield Check(
            f"{body}: the same for a look-up table",
            f"{lookup:.1f} cm",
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
        yield Check(f"{body}: joint speed against the game's", f"{gap:+.1%}", abs(gap) <= 0.2)
    for situation, distance in stability["move_mix_distance"].items():
        name = f"monster's move mix, {situation.replace('_', ' and ')} (total variation)"
        yield at_most(name, distance, 0.1, "{:.3f}")


def experiment_checks(figures: dict[str, Any], bodies: list[str]) -> Iterator[Check]:
    errors = figures["controllability"]["both"]
    pair = f"{100 * errors['matched_m']:.1f}, {100 * errors['mismatched_m']:.1f} cm"
    yield Check("joint error: matched, mismatched tokens", pair)
    ratio = at_least("joint error: mismatched over matched", errors["ratio"], 2, "{:.1f}")
    yield replace(ratio, paper="1.31")
    for body in bodies:
        own = figures["obedience"][body]
        yield at_least(f"{body}: performs the commanded move", own["performed"], 0.95, "{:.1%}")
        yield Check(f"{body}: the game, commanded alike", f"{own['game']:.1%}")
        yield Check(f"{body}: the same judge on recorded moves", f"{own['recorded']:.1%}")

    conditions = figures["drift"]["conditions"]
    recorded, free, collider = (conditions[n] for n in ("recorded", "free", "terrain_collider"))
    if capped := conditions.get("separation_cap"):
        for name, paper in (("recorded", "5 m"), ("free", "21.2 m"), ("separation_cap", "5.1 m")):
            yield Check(
                f"separation: {name}", f"{conditions[name]['separation_m']:.1f} m", paper=paper
            )
        gap = free["separation_m"] / recorded["separation_m"] - 1
        yield Check("separation: free against recorded", f"{gap:+.1%}", abs(gap) <= 0.2)
        most = max(each["greatest_separation_m"] for each in (capped, conditions["all"]))
        yield at_most("separation: greatest with the cap", most, 6, "{:.4f} m")
    yield Check("frames with penetration: free", f"{free['penetration']:.1%}", paper="33.7%")
    name = "frames with penetration: terrain_collider"
    yield replace(at_most(name, collider["penetration"], 0.005, "{:.1%}"), paper="11.4%")
    for body in bodies:
        excess = 100 * (collider[body]["hover_m"] - recorded[body]["hover_m"])
        yield at_most(f"{body}: feet above the game's, with the collider", excess, 3, "{:+.1f} cm")
        curves = figures["horizon"][body]
        for key, what in (("model_joint_error_m", "joint"), ("root_error_m", "root")):
            values = ", ".join(f"{100 * curves[key][frame - 1]:.1f}" for frame in (20, 100, 200))
            yield Check(f"{body}: {what} error after 1, 5, 10 s", f"{values} cm")
    for mode, times in figures["latency"].items():
        pair = "{p50_ms:.1f}, {p99_ms:.1f} ms".format(**times)
        yield Check(f"step latency, {mode}: 50th, 99th percentile", pair)


def drift_table(drift: dict[str, Any], bodies: list[str]) -> list[tuple[str, ...]]:
    title = f"{drift['rollouts']} rollouts of {drift['frames']:,} frames"
    rows = [
        (title, "Separation", "Greatest", "Penetration", "Hover cm", "Skate m/s", "Bone error %")
    ]
    for name, found in drift["conditions"].items():
        per_body = (
            ", ".join(f"{scale * found[body][key]:.{digits}f}" for body in bodies)
            for key, scale, digits in (
                ("hover_m", 100, 1),
                ("foot_skate_m_per_s", 1, 2),
                ("bone_error", 100, 2),
            )
        )
        gaps = (f"{found[key]:.1f} m" for key in ("separation_m", "greatest_separation_m"))
        rows.append((name, *gaps, f"{found['penetration']:.1%}", *per_body))  # type: ignore[arg-type]
    return list(rows)


def persistence_checks(figures: dict[str, Any]) -> Iterator[Check]:
    for task, audit in figures.items():
        yield Check(f"{task}: frames of random play", f"{audit['frames']:,}")
        for promise, counts in audit["promises"].items():
            value = "{violations:,} violations in {tested:,}".format(**counts)
            yield Check(f"{task}: {promise}", value, counts["tested"] > 0 == counts["violations"])


def painter_checks(figures: dict[str, Any]) -> Iterator[Check]:
    fidelity, long_run, speed = figures["fidelity"], figures["long_run"], figures["speed"]
    own, after = long_run["painter"], f"after {long_run['frames']:,} frames"
    yield at_least("painter: PSNR", fidelity["painter"]["psnr"], 31, "{:.2f} dB")
    yield at_least("painter: PSNR on the bodies", fidelity["painter"]["body_psnr"], 25, "{:.2f} dB")
    detail = fidelity["painter"]["ground_detail"]
    yield between("painter: detail of the ground over the game's", detail, 0.7, 1.2, "{:.2f}")
    for size, found in figures["larger"].items():
        name = f"painter at {size}x{size}"
        yield at_least(f"{name}: PSNR", found["psnr"], 30, "{:.2f} dB")
        yield at_least(f"{name}: PSNR on the bodies", found["body_psnr"], 24, "{:.2f} dB")
        yield at_most(f"{name}: time for one frame", found["painted_one_ms"], 50, "{:.1f} ms")
    for variant in filter(fidelity.get, ("mean_image", "draft", "without_previous")):
        pair = "{psnr:.2f}, {body_psnr:.2f} dB".format(**fidelity[variant])
        yield Check(f"{variant.replace('_', ' ')}: PSNR, and on the bodies", pair)
    yield at_most(
        f"painter: PSNR lost {after}, against its first 50",
        own["psnr_first"] - own["psnr_last"],
        0.5,
        "{:.2f} dB",
    )
    yield at_most(f"painter: PSNR lost {after}, on the same states", own["decay"], 0.5, "{:.2f} dB")
    yield between("painter: flicker over the game's", own["flicker"], 0.8, 1.2, "{:.2f}")
    pair = "{psnr_last:.1f} dB, {flicker:.2f}".format(**long_run["without_previous"])
    yield Check(f"without previous: PSNR and flicker {after}", pair)
    frechet = figures["frechet"]
    if "skipped" in frechet:
        yield Check(f"Frechet distance: {frechet['skipped']}", "not measured")
    else:
        for clips in ("real", "shuffled", "recorded_pose", "predicted_pose"):
            yield Check(
                f"Frechet distance from real clips: {clips.replace('_', ' ')}",
                f"{frechet[clips]:.3f}",
            )
        over_real = frechet["predicted_pose"] / frechet["real"]
        yield at_most("Frechet distance: predicted pose over real clips", over_real, 2.5, "{:.2f}")
        name = "Frechet distance: predicted over recorded pose"
        yield replace(at_most(name, frechet["ratio"], 1.04, "{:.3f}"), paper="1.04 (FVD)")
        yield Check(
            "Frechet distance: 95% interval of that",
            "{:.3f} to {:.3f}".format(*frechet["ratio_interval"]),
        )
    yield at_least("painter: frames/s in a batch", speed["painted_batch"], 400, "{:,.0f}")
    yield at_most("painter: time for one frame", speed["painted_one_ms"], 25, "{:.1f} ms")
    yield at_least("control image: frames/s in a batch", speed["control_batch"], 5000, "{:,.0f}")
    yield at_least("game's picture: frames/s in a batch", speed["game_batch"], 1000, "{:,.0f}")
