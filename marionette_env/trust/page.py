"""The trust check as one HTML page, with recorded and predicted trajectories."""

from html import escape
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib import rc_context
from matplotlib.figure import Figure

from marionette_env import pages
from marionette_env.engine.settings import Settings
from marionette_env.flat import FlatWorld, Transitions
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.tables import Row, Table, as_html
from marionette_env.trust.findings import Figures
from marionette_env.trust.rows import MEANINGS, change_name, trust_tables
from marionette_env.trust.runs import Runs

EPISODES, DRAWS, MOST_STEPS = 3, 16, 500
MOST_COLUMNS, MOST_MAPPED = 8, 40


def write_page(
    path: Path, title: str, figures: Figures, world: FlatWorld, data: Transitions
) -> None:
    verdict, runs = figures["verdict"], Runs(Settings(world=world, device="cpu"), data, 0)
    rows = [Row(f["column"], f["level"], f["problem"], f["remedy"]) for f in figures["findings"]]
    findings = [Table(("Column", "Level", "Finding", "What to do"), rows)] if rows else []
    parts = [f"<h2>Verdict: {verdict}</h2><p>{escape(MEANINGS[verdict])}</p>"]
    parts += [*map(as_html, findings), "<h2>Measures</h2>"]
    parts += [f"{as_html(table)}<br>" for table in trust_tables(figures)]
    given = "the first rows" if world.source.log else "an episode's first observation"
    inputs = " and the outside inputs" * bool(runs.engine.logged)
    with rc_context({"text.parse_math": False}):  # a column's name may hold dollar signs
        parts.append(
            _section(
                "Recorded and predicted trajectories",
                f"The model is given {given}, and then only the actions{inputs}. The recording is "
                f"black, {DRAWS} draws of the model are blue, and its run with no noise is orange.",
                _trajectories(runs, figures),
            )
        )
        if figures["effects"]:
            text = (
                f"How far each column has moved after the action is held for {figures['horizon']} "
                "steps, in its standard deviations. For a flag or a category, it is the share of "
                "values that differ. A sign gives the mean direction."
            )
            parts.append(_section("Each action's effect", text, _effects(figures)))
    pages.write(path, title, "\n".join(parts))


def _section(title: str, text: str, figure: Figure) -> str:
    image = f'<img alt="{escape(title)}" src="{pages.embedded_figure(figure)}">'
    return f"<h2>{escape(title)}</h2><p>{escape(text)}</p>{image}"


def _shown_columns(figures: Figures, most: int) -> list[int]:
    """If there are too many, those with the least skill."""
    skills = [each["at_horizon"]["skill"] for each in figures["columns"]]
    return sorted(np.argsort([2 if x is None else x for x in skills], stable=True)[:most].tolist())


def _trajectories(runs: Runs, figures: Figures) -> Figure:
    columns = _shown_columns(figures, MOST_COLUMNS)
    firsts = runs.firsts.nonzero()[:, 0]
    lengths = runs.steps_left[firsts].clamp(max=min(MOST_STEPS, runs.source.max_episode_steps))
    chosen = lengths.argsort(descending=True, stable=True)[:EPISODES]
    names = {at: figures["columns"][at]["name"] for at in columns}
    names |= {-1: "return so far"} if figures["has_reward"] else {}
    figure = Figure((max(4.4 * len(chosen), 10), 1.5 * len(names) + 1), layout="constrained")
    grid = figure.subplots(len(names), len(chosen), sharex="col", squeeze=False)
    exact = runs.engine.changed(temperature=0)
    for axes, first, length in zip(grid.T, firsts[chosen], lengths[chosen].tolist(), strict=True):
        recorded, drawn = _episode(runs, runs.engine, first.repeat(DRAWS), length)
        free = _episode(runs, exact, first[None], length)[1]
        for axis, (at, name) in zip(axes, names.items(), strict=True):
            axis.plot(drawn[..., at], color="tab:blue", alpha=0.25, linewidth=1)
            axis.plot(recorded[:, at], color="black", linewidth=1.3)
            axis.plot(free[..., at], color="tab:orange", linewidth=1)
            axis.set_title(name[:60], fontsize=10, loc="left")
            axis.ticklabel_format(axis="y", useOffset=False)
            axis.spines[["top", "right"]].set_visible(False)
        axes[-1].set_xlabel("step")
    return figure


def _episode(
    runs: Runs, engine: LearnedFlatEngine, rows: torch.Tensor, length: int
) -> tuple[Any, Any]:
    """The variables and the return so far: recorded ``(steps, size)``, and ``(steps, draws, size)``
    in the model, with NaN after a draw's end."""
    data, first = runs.data, rows[0]
    state, total = runs.start(rows), torch.zeros(len(rows), 1)
    drawn, plays = [torch.cat([runs.variables.read(state.observation), total], 1)], ~state.ended
    for ahead in range(length):
        state, outcome = engine.step(state, data.actions[rows + ahead])
        total = total + outcome.reward[:, None]
        both = torch.cat([runs.variables.read(state.observation), total], 1)
        drawn.append(both.where(plays[:, None], torch.nan))
        plays = ~state.ended
    own = data.between(int(first), int(first) + length)
    recorded = torch.cat(
        [runs.variables.read(own.next_observations), own.rewards.cumsum(0)[:, None]], 1
    )
    return torch.cat([drawn[0][:1], recorded]).numpy(), torch.stack(drawn).numpy()


def _effects(figures: Figures) -> Figure:
    effects, columns = figures["effects"], _shown_columns(figures, MOST_MAPPED)
    sizes = np.array([each["size"] for each in effects])[:, columns]
    shifts = np.array([each["mean_shift"] for each in effects])[:, columns]
    figure = Figure((4 + 0.7 * len(columns), 2 + 0.4 * len(effects)), layout="constrained")
    axis = figure.subplots()
    axis.imshow(sizes, cmap="Blues", vmin=0, vmax=1.6 * max(sizes.max(), 0.1), aspect="auto")
    for (row, column), size in np.ndenumerate(sizes):
        text = f"{np.copysign(size, shifts[row, column]):+.2f}" if size else "0"
        axis.text(column, row, text, ha="center", va="center", fontsize=9)
    names = [figures["columns"][at]["name"][:40] for at in columns]
    axis.set_xticks(range(len(columns)), names, rotation=40, ha="right")
    axis.set_yticks(range(len(effects)), [*map(change_name, effects)])
    return figure
