"""The experiments' figures as PNG files."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from marionette_env.pages import panels, save_figure
from marionette_env.state.bodies import FRAMES_PER_SECOND

PLOTS = ("controllability", "separation", "ground", "horizon", "latency")


def save_plots(figures: dict[str, Any], bodies: list[str], folder: Path) -> None:
    for name, figure in zip(PLOTS, _draw(figures, bodies), strict=True):
        save_figure(figure, folder / f"{name}.png")


def _draw(figures: dict[str, Any], bodies: list[str]) -> Iterator[Figure]:
    # A dollar sign in a body's name would otherwise be read as mathematics.
    label = {body: body.replace("$", r"\$") for body in bodies}
    conditions = figures["drift"]["conditions"]

    figure, axes = panels(1 + len(bodies), 4.2)
    errors = figures["controllability"]
    series = {
        f"{kind} tokens": [100 * errors[body][f"{kind}_m"] for body in bodies]
        for kind in ("matched", "mismatched")
    }
    _bars(axes[0], list(label.values()), series, "root-aligned joint error (cm)")
    for each, body in zip(axes[1:], bodies, strict=True):
        shares = figures["obedience"][body]["by_move"]
        names = [name.replace("$", r"\$") for name in shares]
        _bars(
            each, names, {"": [100 * s for s in shares.values()]}, f"{label[body]}: performed (%)"
        )
    yield figure

    figure, (over_time, greatest) = panels(2)
    for name in ("recorded", "free", "separation_cap", "default"):
        if name in conditions:
            over_time.plot(conditions[name]["separation_by_second_m"], label=name)
    over_time.set(xlabel="seconds", ylabel="mean separation (m)", ylim=(0, None))
    over_time.legend(frameon=False)
    values = [each["greatest_separation_m"] for each in conditions.values()]
    _bars(greatest, list(conditions), {"": values}, "greatest separation (m)")
    yield figure

    figure, axes = panels(4)
    values = [100 * each["penetration"] for each in conditions.values()]
    _bars(axes[0], list(conditions), {"": values}, "frames with penetration (%)")
    measures = {
        "hover_m": (100, "lowest foot above the ground (cm)"),
        "foot_skate_m_per_s": (1, "foot skate (m/s)"),
        "bone_error": (100, "bone length error (%)"),
    }
    for each, (key, (scale, title)) in zip(axes[1:], measures.items(), strict=True):
        # As floats, so that a figure which was not measured is NaN, and has no bar.
        found = {b: np.array([c[b][key] for c in conditions.values()], float) for b in bodies}
        series = {label[body]: list(scale * found[body]) for body in bodies}
        _bars(each, list(conditions), series, title)
    yield figure

    figure, (*joints, roots) = panels(len(bodies) + 1)
    for each, body in zip(joints, bodies, strict=True):
        curves = figures["horizon"][body]
        seconds = np.arange(1, len(curves["root_error_m"]) + 1) / FRAMES_PER_SECOND
        for name, title in (
            ("model", "model"),
            ("lookup", "look-up table"),
            ("frozen", "frozen pose"),
        ):
            each.semilogy(seconds, 100 * np.array(curves[f"{name}_joint_error_m"]), label=title)
        each.set(xlabel="seconds ahead", ylabel=f"{label[body]}: joint error (cm)")
        roots.plot(seconds, 100 * np.array(curves["root_error_m"]), label=label[body])
    roots.set(xlabel="seconds ahead", ylabel="root error (cm)")
    for each in (joints[0], roots):
        each.legend(frameon=False)
    yield figure

    figure, (axis,) = panels(1)
    modes = figures["latency"]
    series = {f"{p}th percentile": [each[f"p{p}_ms"] for each in modes.values()] for p in (50, 99)}
    _bars(axis, list(modes), series, "one step of one env (ms)")
    yield figure


def _bars(axis: Any, names: list[str], series: dict[str, list[float]], title: str) -> None:
    places, height = np.arange(len(names)), 0.8 / len(series)
    for index, (label, values) in enumerate(series.items()):
        axis.barh(places - 0.4 + (index + 0.5) * height, values, height, label=label)
    axis.set_yticks(places, names)
    axis.invert_yaxis()
    axis.set_xlabel(title)
    if not any(value < 0 for values in series.values() for value in values):
        axis.set_xlim(left=0)  # or else zeros alone get an axis around zero
    if len(series) > 1:
        axis.legend(
            frameon=False, ncols=2, loc="lower left", bbox_to_anchor=(0, 1), fontsize="small"
        )
