"""A scorecard as rows of text, and as one HTML page that needs no other file."""

from collections.abc import Callable
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from marionette_env.metrics import pages
from marionette_env.metrics.plots import panels
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.wording import counted, percent, signed, significant

SHOWN_SECONDS = (1, 5)
CONDUCT: dict[str, tuple[str, Callable]] = {
    "stretched_bones": ("Rule violations: frames with stretched bones", percent),
    "joints_underground": ("Rule violations: frames with a joint underground", percent),
    "diverged": ("Rule violations: rollouts that diverge", percent),
    "attacks_a_minute": ("The monster's attacks a minute", significant),
}
SHOWN_STEPS = (1, 10, 50)
FLAT_CONDUCT = {
    "broken_rules": "Rule violations: steps that the rules would repair",
    "diverged": "Rule violations: rollouts that diverge",
}
BODY = """\
<p>The model <b>{dynamics}</b> in the world <b>{world}</b> ({world_hash:.12}), in {precision}.
{heading}</p>
{summary}
<p>PPO was trained once, for {steps:,} steps, only in the model. Its intervals cover the choice of
episodes, and not the seed of training. {caveat}</p>
<img alt="Error against horizon, and each policy's return in both worlds" src="{plots}">
<h2>The fixed policies</h2>
{policies}"""
CAVEAT = "It reads move labels and timers, and not the pose."
FLAT_CAVEAT = "It began as the clone below, so a good return need not be the model's doing."
FORMS: dict[str, Callable] = {"win_rate": percent, "return": significant}


def heading(card: dict[str, Any]) -> str:
    place = f"with the true {card['env']} as the game" if "env" in card else "on the test split"
    return f"Protocol {card['protocol']}, {place}. Brackets hold 95% intervals."


def summary_rows(card: dict[str, Any]) -> list[list[str]]:
    transfer, speed, is_flat = card["transfer"], card["speed"], "env" in card
    key, name, form = (
        ("return", "return", significant) if is_flat else ("win_rate", "wins", percent)
    )
    ranks = card["ranking"]["rank_correlation"]
    timed = f"Steps/s with {counted(speed['num_envs'], 'env')}, on {speed['device']} with "
    timed += counted(speed["threads"], "thread")
    return [
        ["Measure", "This model", "A perfect one"],
        [f"PPO trained in the model: {name} in the game", _text(transfer["game"][key], form), ""],
        [f"PPO: {name} in the model", _text(transfer["model"][key], form), ""],
        [
            "PPO: the gap, model less game",
            _text(transfer["gap"], lambda gap: signed(form(gap))),
            "0",
        ],
        ["Obedience to actions", _text(card["obedience"]), "100%"],
        ["Policy ranking: correlation of ranks", _text(ranks, significant), "1"],
        *(_flat_rows if is_flat else _rows_of_bodies)(card),
        [timed, _text(speed["steps_per_second"], significant), ""],
    ]


def _rows_of_bodies(card: dict[str, Any]) -> list[list[str]]:
    rows = [
        ["Policy ranking: mean error of a win rate", _text(card["ranking"]["win_rate_error"]), "0%"]
    ]
    rows += [
        [
            f"{part.title()} error after {seconds} s, m",
            _text(errors[f"{part}_error_m"], significant),
            "0",
        ]
        for part in ("joint", "root")
        for seconds in SHOWN_SECONDS
        for errors in card["error"]
        if errors["frames"] == seconds * FRAMES_PER_SECOND
    ]
    return rows + [
        [title, *(_text(card["conduct"][place][name], form) for place in ("model", "game"))]
        for name, (title, form) in CONDUCT.items()
    ]


def _flat_rows(card: dict[str, Any]) -> list[list[str]]:
    rows = [
        [
            f"Error at step {each['steps']}, in standard deviations",
            _text(each["error"], significant),
            "0",
        ]
        for each in card["error"]
        if each["steps"] in SHOWN_STEPS
    ]
    return rows + [
        [title, _text(card["conduct"][name]), "0%"] for name, title in FLAT_CONDUCT.items()
    ]


def write_page(path: Path, card: dict[str, Any]) -> None:
    columns = [(key, place) for key in card["transfer"]["game"] for place in ("model", "game")]
    policies = [["Policy", *(f"{k.replace('_', ' ').capitalize()} in the {p}" for k, p in columns)]]
    policies += [
        [name, *(_text(found[place][key], FORMS[key]) for key, place in columns)]
        for name, found in card["ranking"]["policies"].items()
    ]
    body = BODY.format(
        **{name: escape(card[name]) for name in ("dynamics", "world", "world_hash", "precision")},
        heading=escape(heading(card)),
        caveat=FLAT_CAVEAT if "env" in card else CAVEAT,
        steps=card["transfer"]["steps"],
        summary=pages.table(summary_rows(card)),
        policies=pages.table(policies),
        plots=pages.embedded_figure(_plots(card)),
    )
    pages.write(path, "Marionette scorecard", body)


def _text(figure: dict[str, Any], form: Callable = percent) -> str:
    value, low, high = (form(each) for each in (figure["value"], *figure["interval"]))
    return value if low == high else f"{value} ({low} to {high})"


def _plots(card: dict[str, Any]) -> Figure:
    figure, (horizon, ranks) = panels(2, 3.8)
    if "env" in card:
        ahead, curves = [each["steps"] for each in card["error"]], {"error": "observations"}
        horizon.set(
            xlabel="steps ahead, given the true actions", ylabel="error (standard deviations)"
        )
    else:
        ahead = [each["frames"] / FRAMES_PER_SECOND for each in card["error"]]
        curves = {"joint_error_m": "joints", "root_error_m": "roots"}
        horizon.set(xlabel="seconds ahead, given the true moves", ylabel="error (m)")
    for key, label in curves.items():
        errors = [each[key] for each in card["error"]]
        horizon.plot(ahead, [each["value"] for each in errors], label=label)
        horizon.fill_between(ahead, *np.array([e["interval"] for e in errors]).T, alpha=0.25)
    horizon.set_ylim(bottom=0)
    horizon.legend(frameon=False)
    policies = [*card["ranking"]["policies"].values(), card["transfer"]]
    true, ours = ([each[p]["return"]["value"] for each in policies] for p in ("game", "model"))
    ranks.axline((true[0], true[0]), slope=1, color="0.8")
    ranks.plot(true[:-1], ours[:-1], "o", label="fixed policies")
    ranks.plot(true[-1], ours[-1], "s", label="PPO")
    ranks.set(xlabel="return in the game", ylabel="return in the model")
    ranks.legend(frameon=False)
    return figure
