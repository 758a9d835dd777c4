"""A comparison's plots, and one HTML page that holds them, its table and its clips."""

import json
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from marionette_env import pages
from marionette_env.agents.bootstrap import interquartile_mean
from marionette_env.agents.comparison.summary import PLACES, finding, summary_table
from marionette_env.agents.comparison.trial import CLIP_FILE
from marionette_env.tables import as_html
from marionette_env.wording import counted, percent

PAGE_FILE = "report.html"
CURVE_SAMPLES = 40
BODY = """\
<p><b>{finding}</b></p>
<p>Each arm was trained on {seeds}. Each run was scored on {episodes} of the {split} split in
each world.</p>
{table}
<ul>{arms}</ul>
<p>Figures are interquartile means over seeds; with fewer than four seeds, that is the mean. The 95%
intervals come from a bootstrap over seeds and their episodes, and with few seeds they are too
narrow. None is shown for one seed, or where all scores are equal.
{ceiling}
{diverged}</p>
<img alt="Win rates and returns" src="{scores}">
<h2>Learning curves</h2>
<p>Training episodes, in the world that each arm was trained in. Thin lines are single seeds, and a
run has none until an episode has ended.
A policy still explores in these, and so wins less than when it is scored. A teacher's training
counts among the minutes, and not among the steps.</p>
<img alt="Learning curves" src="{curves}">
<h2>Clips</h2>
<p>Seed 0 of each arm, on its first scored episode: in the view that it was trained on, if any,
and in the game's.</p>
{clips}
<h2>Settings</h2>
{settings}"""
CEILING = """A gain is the return in the game, less that of random play. The ceiling is the arm
<b>{}</b>; gains are given as a share of its gain, if it clearly beat random play."""
SEEN = {"state": "state observations", "control": "control images", "rgb": "frames"}


def write_page(folder: Path, results: dict[str, Any], filmed_runs: dict[str, Path]) -> None:
    """Write ``report.html``, and beside it its two plots."""
    arms, plots = results["arms"], {}
    for name, figure in {"scores": _scores(arms), "curves": _curves(arms)}.items():
        pages.save_figure(figure, folder / f"{name}.png")
        plots[name] = pages.embedded((folder / f"{name}.png").read_bytes(), "image/png")
    clips = "".join(
        f'<figure><video src="{pages.embedded((run / CLIP_FILE).read_bytes(), "video/mp4")}" '
        f"controls autoplay loop muted></video><figcaption>{escape(name)}</figcaption></figure>\n"
        for name, run in filmed_runs.items()
    )
    settings = "".join(
        f"<details><summary>{escape(name)}</summary>"
        f"<pre>{escape(json.dumps(arm['settings'], indent=1))}</pre></details>\n"
        for name, arm in arms.items()
    )
    diverged = max(each["diverged_rate"] for a in arms.values() for each in a["worlds"].values())
    body = BODY.format(
        **{f"{noun}s": counted(results[f"{noun}s"], noun) for noun in ("seed", "episode")},
        **plots,
        split=results["split"],
        finding=escape(finding(results)),
        arms="".join(
            f"<li><b>{escape(n)}</b> {escape(_told(a['settings']))}</li>" for n, a in arms.items()
        ),
        ceiling=CEILING.format(escape(results["ceiling"])) * (results["ceiling"] in arms),
        diverged=f"Up to {percent(diverged)} of an arm's episodes diverged." if diverged else "",
        table=as_html(summary_table(results)),
        clips=clips,
        settings=settings,
    )
    pages.write(folder / PAGE_FILE, "Marionette comparison", body)


def _told(settings: dict[str, Any]) -> str:
    """What an arm sees, and what it learns from."""
    env = settings["env"]
    signals = ["a teacher that reads states" if settings.get("teacher_steps") else "the reward"]
    if env["obs_mode"] != "state" and settings.get("label_epochs"):
        signals.insert(0, "the state behind each image")
    place = PLACES.get(env["dynamics"], "model")
    text = f"sees {SEEN[env['obs_mode']]} in the {place}"
    text += f", and learns from {' and from '.join(signals)}."
    if env["obs_mode"] == "state":
        fields = env["fields"]
        text += f" Its fields: {fields if isinstance(fields, str) else ', '.join(fields)}."
    if excluded := env.get("excluded_looks"):
        text += f" It is scored on the look {excluded[0]}, which it never trains on."
    return text


def _scores(arms: dict[str, Any]) -> Figure:
    figure, axes = pages.panels(2, 1.4 + 0.4 * len(arms))
    measures = [("success_rate", 100, "wins (%)"), ("return", 1, "return")]
    for axis, (key, scale, title) in zip(axes, measures, strict=True):
        for shift, (where, place) in zip((-0.15, 0.15), PLACES.items(), strict=True):
            style: dict[str, Any] = {"color": "0.6" if where == "learned" else "black"}
            found = {
                row + shift: arm["worlds"][where][key]
                for row, arm in enumerate(arms.values())
                if where in arm["worlds"]
            }
            if found:
                intervals = scale * np.array([each["interval"] for each in found.values()])
                if all(len(arm["runs"]) > 1 for arm in arms.values()):
                    axis.hlines(list(found), *intervals.T, **style)
                values = [scale * each["value"] for each in found.values()]
                axis.plot(values, list(found), "o", label=f"in the {place}", clip_on=False, **style)
        axis.set_yticks(range(len(arms)), list(arms))
        axis.set(xlabel=title, ylim=(len(arms) - 0.5, -0.5))
    axes[0].set_xlim(0, 100)
    figure.legend(*axes[0].get_legend_handles_labels(), loc="outside upper center", ncols=2)
    return figure


def _curves(arms: dict[str, Any]) -> Figure:
    figure, axes = pages.panels(3)
    plots = [
        ("steps", 1e-3, "thousands of steps", "success_rate", 100, "wins (%)"),
        ("seconds", 1 / 60, "minutes", "success_rate", 100, "wins (%)"),
        ("steps", 1e-3, "thousands of steps", "mean_return", 1, "return"),
    ]
    for axis, (x_key, x_scale, x_title, y_key, y_scale, y_title) in zip(axes, plots, strict=True):
        axis.set(xlabel=x_title, ylabel=y_title)
        for index, (name, arm) in enumerate(arms.items()):
            curves = [
                np.array([(x_scale * p[x_key], y_scale * p[y_key]) for p in run["curve"]]).T
                for run in arm["runs"]
                if run["curve"]
            ]
            for curve in curves:
                axis.plot(*curve, color=f"C{index}", linewidth=0.6, alpha=0.35)
            if curves:
                first, last = max(x[0] for x, _ in curves), min(x[-1] for x, _ in curves)
                shared = np.linspace(first, last, CURVE_SAMPLES)
                values = np.stack([np.interp(shared, *curve) for curve in curves], 1)
                axis.plot(shared, interquartile_mean(values), color=f"C{index}", label=name)
    for axis in axes[:2]:
        axis.set_ylim(0, 100)
        for line in axis.lines:
            line.set(clip_on=False, zorder=3)  # a curve at 0% or 100% lies on the frame
    if axes[0].lines:
        axes[0].legend(frameon=False)
    return figure
