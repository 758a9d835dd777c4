"""Plots, and HTML pages that need no other file."""

import base64
import io
from collections.abc import Mapping
from html import escape
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from marionette_env import writing
from marionette_env.tables import Estimate

DPI = 90
PAGE = """<!DOCTYPE html>
<html lang="en">
<meta charset="utf-8">
<meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 76em; margin: 2em auto; padding: 0 1em }}
table {{ border-collapse: collapse }}
th, td {{ padding: .3em .8em; border-bottom: 1px solid #ccc; text-align: left }}
img, video {{ max-width: 100% }}
figure {{ display: inline-block; margin: 0 1em 1em 0 }}
</style>
<h1>{title}</h1>
{body}
</html>
"""


def write(path: Path, title: str, body: str) -> None:
    """``body`` is HTML."""
    with writing.atomic_path(path) as partial:
        partial.write_text(PAGE.format(title=escape(title), body=body), encoding="utf-8")


def save_figure(figure: Figure, path: Path) -> None:
    with writing.atomic_path(path) as partial:
        figure.savefig(partial, format="png", dpi=DPI)


def panels(count: int, height: float = 3.4) -> tuple[Figure, Any]:
    figure = Figure((4.4 * count, height), layout="constrained")
    axes = figure.subplots(1, count, squeeze=False)[0]
    for each in axes:
        each.spines[["top", "right"]].set_visible(False)
    return figure, axes


def plot_estimates(axis: Any, by_place: Mapping[float, Estimate], label: str) -> None:
    """A line, in the band of its intervals."""
    axis.plot([*by_place], [each["value"] for each in by_place.values()], ".-", label=label)
    bounds = ([each["interval"][side] for each in by_place.values()] for side in (0, 1))
    axis.fill_between([*by_place], *bounds, alpha=0.25)


def embedded(content: bytes, media_type: str) -> str:
    return f"data:{media_type};base64,{base64.b64encode(content).decode()}"


def embedded_figure(figure: Figure) -> str:
    figure.savefig(image := io.BytesIO(), format="png", dpi=DPI)
    return embedded(image.getvalue(), "image/png")
