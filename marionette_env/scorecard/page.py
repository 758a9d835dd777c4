"""A scorecard as rows of text, and as one HTML page that needs no other file."""

from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from marionette_env.metrics import pages
from marionette_env.metrics.plots import panels
from marionette_env.state.bodies import FRAMES_PER_SECOND

SHOWN_SECONDS = (1, 5)
CONDUCT = {
    "stretched_bones": ("Rule violations: frames with stretched bones", ".1%"),
    "joints_underground": ("Rule violations: frames with a joint underground", ".1%"),
    "diverged": ("Rule violations: rollouts that diverge", ".1%"),
    "attacks_a_minute": ("The monster's attacks a minute", ".1f"),
}
BODY = """\
<p>The model <b>{dynamics}</b> in the world <b>{world}</b> ({world_hash:.12}), in
{precision}, on the test split. Protocol {protocol}. Brackets hold 95% intervals.</p>
{summary}
<p>PPO was trained once, for {steps:,} steps, only in the model. Its intervals cover the choice of
episodes, and not the seed of training. It reads move labels and timers, and not the pose.</p>
<img alt="Error against horizon, and each policy's return in both worlds" src="{plots}">
<h2>The fixed policies</h2>
{policies}"""


def summary_rows(card: dict[str, Any]) -> list[list[str]]:
    transfer, ranking, conduct = card["transfer"], card["ranking"], card["conduct"]
    rows = [
        ["Measure", "This model", "A perfect one"],
        ["PPO trained in the model: wins in the game", _text(transfer["game"]["win_rate"]), ""],
        ["PPO: wins in the model", _text(transfer["model"]["win_rate"]), ""],
        ["PPO: the gap, model less game", _text(transfer["gap"], "+.1%"), "0%"],
        ["Policy ranking: correlation of ranks", _text(ranking["rank_correlation"], ".2f"), "1"],
        ["Policy ranking: mean error of a win rate", _text(ranking["win_rate_error"]), "0%"],
        ["Obedience to actions", _text(card["obedience"]), "100%"],
    ]
    rows += [
        [f"{part.title()} error after {seconds} s, m", _text(errors[f"{part}_error_m"], ".3f"), "0"]
        for part in ("joint", "root")
        for seconds in SHOWN_SECONDS
        for errors in card["error"]
        if errors["frames"] == seconds * FRAMES_PER_SECOND
    ]
    rows += [
        [title, *(_text(conduct[place][name], form) for place in ("model", "game"))]
        for name, (title, form) in CONDUCT.items()
    ]
    speed = card["speed"]
    title = "Steps/s with {num_envs:,} envs, on {device} with {threads} threads".format(**speed)
    return [*rows, [title, _text(speed["steps_per_second"], ",.0f"), ""]]


def write_page(path: Path, card: dict[str, Any]) -> None:
    columns = [
        (k, f, p) for k, f in (("win_rate", ".0%"), ("return", ".1f")) for p in ("model", "game")
    ]
    policies = [
        ["Policy", *(f"{key.replace('_', ' ').capitalize()} in the {p}" for key, _, p in columns)]
    ]
    policies += [
        [name, *(_text(found[place][key], form) for key, form, place in columns)]
        for name, found in card["ranking"]["policies"].items()
    ]
    names = ("dynamics", "world", "world_hash", "precision", "protocol")
    body = BODY.format(
        **{name: escape(card[name]) for name in names},
        steps=card["transfer"]["steps"],
        summary=pages.table(summary_rows(card)),
        policies=pages.table(policies),
        plots=pages.embedded_figure(_plots(card)),
    )
    pages.write(path, "Marionette scorecard", body)


def _text(figure: dict[str, Any], form: str = ".1%") -> str:
    value, low, high = (format(each, form) for each in (figure["value"], *figure["interval"]))
    return value if low == high else f"{value} ({low} to {high})"


def _plots(card: dict[str, Any]) -> Figure:
    figure, (horizon, ranks) = panels(2, 3.8)
    seconds = [each["frames"] / FRAMES_PER_SECOND for each in card["error"]]
    for part in ("joint", "root"):
        errors = [each[f"{part}_error_m"] for each in card["error"]]
        horizon.plot(seconds, [each["value"] for each in errors], label=f"{part}s")
        horizon.fill_between(seconds, *np.array([e["interval"] for e in errors]).T, alpha=0.25)
    horizon.set(xlabel="seconds ahead, given the true moves", ylabel="error (m)", ylim=(0, None))
    horizon.legend(frameon=False)
    policies = [*card["ranking"]["policies"].values(), card["transfer"]]
    true, ours = ([each[p]["return"]["value"] for each in policies] for p in ("game", "model"))
    ranks.axline((0, 0), slope=1, color="0.8")
    ranks.plot(true[:-1], ours[:-1], "o", label="fixed policies")
    ranks.plot(true[-1], ours[-1], "s", label="PPO")
    ranks.set(xlabel="return in the game", ylabel="return in the model")
    ranks.legend(frameon=False)
    return figure
