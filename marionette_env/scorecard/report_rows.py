"""A report's figures as tables. To show a new figure, yield a row; for a new part, add a table."""

from collections.abc import Iterator
from typing import Any

from marionette_env.metrics.prediction import SAMPLES
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.tables import Estimate, Row, Table, as_text, shown
from marionette_env.trust import trust_tables, verdict_text
from marionette_env.wording import counted, significant

OTHER_DATA = (
    "The paper's figures come from its own game, data and far larger models. They give a scale, "
    "and are no like-for-like comparison."
)
PREDICTORS = {
    "mean_of_samples": f"model: mean of {SAMPLES} rollouts",
    "one_sample": "model: one rollout",
    "recorded_tokens": f"model: mean of {SAMPLES}, given the recorded tokens",
    "hold": "hold the pose",
    "constant_velocity": "constant velocity",
    "mean_pose": "mean pose",
    "ridge": "ridge regression on two frames",
}

Figures = dict[str, Any]


def report_text(figures: dict[str, Any]) -> str:
    """What ``marionette report`` prints, from the figures that ``report_model`` gives."""
    is_own = figures["model"] == "learned"
    model = f"in {figures['precision']}" if is_own else f"under {figures['model']}"
    title = f"World {figures['world_hash']:.12} {model}, on {figures['measured_on']}"
    verdict = [verdict_text(figures["findings"])] if "findings" in figures else []
    return "\n\n".join([title, as_text(*report_tables(figures)), *verdict])


def report_tables(figures: Figures) -> Iterator[Table]:
    """One for each part that was measured."""
    if rows := _rows_against_game(figures):
        note = OTHER_DATA if paper_figures(figures) else ""
        yield Table(("Measure", "Measured", "Paper"), rows, note)
    tables = {
        "experiments": _drift,
        "perception": _perception,
        "prediction": _prediction,
        "vitals": _vitals,
        "pictures": _pictures,
        "free_play": _free_play,
        "error": _flat_errors,
    }
    yield from (table(figures) for part, table in tables.items() if part in figures)
    if "verdict" in figures:
        yield from trust_tables(figures)


def paper_figures(figures: Figures) -> dict[str, str]:
    """By measure: what the paper found, on its own data, for those that ``figures`` has."""
    found = {
        row.measure: shown(row.values[1]) for row in _rows_against_game(figures) if row.values[1:]
    }
    return found | {"note": OTHER_DATA} if found else {}


def _rows_against_game(figures: Figures) -> list[Row]:
    """Each has what was measured, and after it any figure of the paper's."""
    parts = {
        "dynamics": _dynamics,
        "experiments": _experiments,
        "persistence": _persistence,
        "painter": _painter,
    }
    return [row for part, rows in parts.items() if part in figures for row in rows(figures)]


def _dynamics(figures: Figures) -> Iterator[Row]:
    tracking, stability = (figures["dynamics"][part] for part in ("tracking", "stability"))
    for body in figures["bodies"]:
        own = tracking[body]
        yield Row(f"{body}: joint error over 100 frames", own["joint_error_m"], unit="cm")
        yield Row(f"{body}: the same for a look-up table", own["lookup_joint_error_m"], unit="cm")
        yield Row(f"{body}: root error after 1 s", own["root_error_1s_m"], unit="cm")
        yield Row(f"{body}: heading error after 1 s", own["heading_error_1s_deg"], unit="deg")
    for body, hits in figures["dynamics"]["hits"].items():
        yield Row(f"{body}: attacks that hit or miss as recorded", hits["agreement"], unit="%")
        rates = [hits["predicted_hit_rate"], hits["recorded_hit_rate"]]
        yield Row(f"{body}: hit rate, model and game", rates, unit="%")
    yield Row(f"diverged, of {_rollouts(stability)}", stability["diverged"])
    for body in figures["bodies"]:
        yield Row(f"{body}: bone length error", stability[body]["bone_error"], unit="%")
        yield _excess(
            f"{body}: joint speed against the game's", stability[body]["joint_speed_ratio"]
        )
    for situation, distance in stability["move_mix_distance"].items():
        yield Row(
            f"monster's move mix, {situation.replace('_', ' and ')} (total variation)", distance
        )


def _experiments(figures: Figures) -> Iterator[Row]:
    found = figures["experiments"]
    errors = found["controllability"]["both"]
    pair = [errors["matched_m"], errors["mismatched_m"]]
    yield Row("joint error: matched, mismatched tokens", pair, unit="cm")
    yield Row("joint error: mismatched over matched", errors["ratio"], "1.31")
    for body, own in found["obedience"].items():
        yield Row(f"{body}: performs the commanded move", own["performed"], unit="%")
        yield Row(f"{body}: the game, commanded alike", own["game"], unit="%")
        yield Row(f"{body}: the same judge on recorded moves", own["recorded"], unit="%")

    conditions = found["drift"]["conditions"]
    recorded, free, collider = (conditions[n] for n in ("recorded", "free", "terrain_collider"))
    if capped := conditions.get("separation_cap"):
        for name, paper in (("recorded", "5 m"), ("free", "21.2 m"), ("separation_cap", "5.1 m")):
            yield Row(f"separation: {name}", conditions[name]["separation_m"], paper, unit="m")
        ratio = free["separation_m"] / recorded["separation_m"]
        yield _excess("separation: free against recorded", ratio)
        most = max(each["greatest_separation_m"] for each in (capped, conditions["all"]))
        yield Row("separation: greatest with the cap", f"{significant(most, 5)} m")
    for name, paper in (("free", "33.7%"), ("terrain_collider", "11.4%")):
        share = conditions[name]["penetration"]
        yield Row(f"frames with penetration: {name}", share, paper, unit="%")
    for body in figures["bodies"]:
        hover = collider[body]["hover_m"] - recorded[body]["hover_m"]
        yield Row(f"{body}: feet above the game's, with the collider", hover, unit="cm")
        for key, part in (("model_joint_error_m", "joint"), ("root_error_m", "root")):
            values = [found["horizon"][body][key][s * FRAMES_PER_SECOND - 1] for s in (1, 5, 10)]
            yield Row(f"{body}: {part} error after 1, 5, 10 s", values, unit="cm")
    for mode, times in found["latency"].items():
        pair = [times["p50_ms"], times["p99_ms"]]
        yield Row(f"step latency, {mode}: 50th, 99th percentile", pair, unit="ms")


def _persistence(figures: Figures) -> Iterator[Row]:
    for task, audit in figures["persistence"].items():
        yield Row(f"{task}: frames of random play", audit["frames"])
        for promise, counts in audit["promises"].items():
            violations = counted(counts["violations"], "violation")
            yield Row(f"{task}: {promise}", f"{violations} in {counts['tested']:,}")


def _painter(figures: Figures) -> Iterator[Row]:
    found = figures["painter"]
    fidelity, long_run, speed = found["fidelity"], found["long_run"], found["speed"]
    yield Row("painter: PSNR", fidelity["painter"]["psnr"], unit="dB")
    yield Row("painter: PSNR on the bodies", fidelity["painter"]["body_psnr"], unit="dB")
    yield Row("painter: detail of the ground over the game's", fidelity["painter"]["ground_detail"])
    for size, larger in found["larger"].items():
        name = f"painter at {size}x{size}"
        yield Row(f"{name}: PSNR", larger["psnr"], unit="dB")
        yield Row(f"{name}: PSNR on the bodies", larger["body_psnr"], unit="dB")
        yield Row(f"{name}: time for one frame", larger["painted_one_ms"], unit="ms")
    for variant in filter(fidelity.get, ("mean_image", "draft", "without_previous")):
        pair = [fidelity[variant]["psnr"], fidelity[variant]["body_psnr"]]
        yield Row(f"{variant.replace('_', ' ')}: PSNR, and on the bodies", pair, unit="dB")

    own, alone = long_run["painter"], long_run["without_previous"]
    after, lost = f"after {long_run['frames']:,} frames", own["psnr_first"] - own["psnr_last"]
    yield Row(f"painter: PSNR lost {after}, against its first 50", lost, unit="dB")
    yield Row(f"painter: PSNR lost {after}, on the same states", own["decay"], unit="dB")
    yield Row("painter: flicker over the game's", own["flicker"])
    yield Row(f"without previous: PSNR {after}", alone["psnr_last"], unit="dB")
    yield Row("without previous: flicker over the game's", alone["flicker"])
    yield from _frechet(found["frechet"])
    yield Row("painter: frames/s in a batch", speed["painted_batch"])
    yield Row("painter: time for one frame", speed["painted_one_ms"], unit="ms")
    yield Row("control image: frames/s in a batch", speed["control_batch"])
    yield Row("game's picture: frames/s in a batch", speed["game_batch"])


def _frechet(found: Figures) -> Iterator[Row]:
    if "skipped" in found:
        yield Row(f"Frechet distance: {found['skipped']}", None)
        return
    for clips in ("real", "shuffled", "recorded_pose", "predicted_pose"):
        yield Row(f"Frechet distance from real clips: {clips.replace('_', ' ')}", found[clips])
    over_real = found["predicted_pose"] / found["real"]
    yield Row("Frechet distance: predicted pose over real clips", over_real)
    ratio = Estimate(value=found["ratio"], interval=found["ratio_interval"])
    yield Row("Frechet distance: predicted over recorded pose", ratio, "1.04 (FVD)")


def _drift(figures: Figures) -> Table:
    found, rows = figures["experiments"]["drift"], []
    for name, own in found["conditions"].items():
        bodies = [own[body] for body in figures["bodies"]]
        cells = {
            "Separation": shown(own["separation_m"], "m"),
            "Greatest": shown(own["greatest_separation_m"], "m"),
            "Penetration": shown(own["penetration"], "%"),
            "Hover": shown([each["hover_m"] for each in bodies], "cm"),
            "Skate": shown([each["foot_skate_m_per_s"] for each in bodies], "m/s"),
            "Bone error": shown([each["bone_error"] for each in bodies], "%"),
            "Diverged": own.get("diverged", "-"),
        }
        rows.append(Row(name, *cells.values()))
    return Table((_rollouts(found), *cells), rows, _pairs(figures))


def _perception(figures: Figures) -> Table:
    found, rows = figures["perception"], []
    for name, own in found["game"]["fields"].items():
        painted = found.get("painted", {"fields": {name: {"error": None}}})["fields"][name]
        unit = "" if own["kind"] == "numbers" else "%"
        rows.append(Row(name, own["error"], painted["error"], own["constant"], unit=unit))
    title = f"Perception's error, in {counted(found['game']['frames'], 'frame')}"
    note = (
        "A number's error is the mean absolute one, in the observation's units. A percentage is "
        "the share of frames that are read wrongly.\nVectors are x, y, z, and angles sine, cosine. "
        + _pairs(figures)
    )
    return Table((title, "The game's frames", "Painted frames", "A constant guess"), rows, note)


def _prediction(figures: Figures) -> Table:
    found = figures["prediction"]
    errors = found["joint_error_m"]
    title = f"Root-aligned joint error in metres, from {counted(found['moments'], 'moment')}"
    times = [f"{frames / FRAMES_PER_SECOND:g} s" for frames in found["frames_ahead"]]
    rows = [Row(name, *errors[key]) for key, name in PREDICTORS.items() if key in errors]
    return Table((title, *times), rows)


def _vitals(figures: Figures) -> Table:
    found = figures["vitals"]
    columns = {
        "Damage (recorded)": ("damage", "recorded_damage", ""),
        "Hurt as recorded (by a constant guess)": ("hurt_as_recorded", "always_guess", "%"),
        "Stamina error (if held)": ("stamina_error", "stamina_error_if_held", ""),
    }
    rows = [
        Row(name, *(_beside(own[key], own[other], unit) for key, other, unit in columns.values()))
        for name, own in found["bodies"].items()
    ]
    return Table((f"Vitals, over {counted(found['windows'], 'window')} of 2 s", *columns), rows)


def _pictures(figures: Figures) -> Table:
    found = figures["pictures"]
    rows = [Row("painter", found["psnr"]), Row("their mean", found["mean_image_psnr"])]
    return Table((f"PSNR on {counted(found['pictures'], 'recorded picture')}", "dB"), rows)


def _free_play(figures: Figures) -> Table:
    found, rows = figures["free_play"], []
    for name, own in found["conditions"].items():
        bodies = [own["bodies"].get(body, {}) for body in figures["bodies"]]
        apart = _beside(own.get("separation_m"), own.get("final_separation_m"), "m")
        cells = {
            "Joint speed": shown([each.get("joint_speed_m_per_s") for each in bodies], "m/s"),
            "In the last sixth": shown([each.get("late_joint_speed_m_per_s") for each in bodies]),
            "Bone error": shown([each.get("bone_error") for each in bodies], "%"),
            "Separation (at the end)": apart if len(own["bodies"]) == 2 else "-",
            "Travel": shown(own.get("travel_m"), "m"),
            "Penetration": shown(own.get("penetration"), "%"),
            "Lowest joint": shown(own.get("lowest_joint_m"), "cm"),
            "Diverged": own.get("diverged", "-"),
        }
        rows.append(Row(name, *cells.values()))
    note = _pairs(figures)
    if "recorded" not in found["conditions"]:
        note += "\nThis world has no game. Give --recordings to compare it with real motion."
    return Table((_rollouts(found), *cells), rows, note.strip())


def _flat_errors(figures: Figures) -> Table:
    rows = [Row(str(each["steps"]), each["model"], each["holding"]) for each in figures["error"]]
    correlation = shown(figures["one_step"]["uncertainty_correlation"])
    note = f"Rank correlation of the uncertainty with the error of one step: {correlation}."
    return Table(
        ("Steps ahead", "Error, in standard deviations", "By predicting no change"), rows, note
    )


def _excess(measure: str, ratio: float | None) -> Row:
    return Row(measure, None if ratio is None else ratio - 1, unit="+%")


def _beside(value: float | None, other: float | None, unit: str) -> str:
    return f"{shown(value, unit)} ({shown(other, unit)})"


def _rollouts(found: Figures) -> str:
    return f"{counted(found['rollouts'], 'rollout')} of {counted(found['frames'], 'frame')}"


def _pairs(figures: Figures) -> str:
    return f"Pairs are: {', '.join(figures['bodies'])}." if len(figures["bodies"]) == 2 else ""
