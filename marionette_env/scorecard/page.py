"""A scorecard as rows, and as one HTML page that needs no other file.

A row is shown if the card has its figure, so one list serves every kind of world.
"""

from collections.abc import Iterator
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from marionette_env import pages
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.tables import Row, Table, as_html, shown
from marionette_env.wording import counted

SHOWN_SECONDS, SHOWN_STEPS = (1, 5), (1, 10, 50)
FAULTS = {  # the measure and its unit, by its key under "conduct"
    "stretched_bones": ("Rule violations: frames with stretched bones", "%"),
    "joints_underground": ("Rule violations: frames with a joint underground", "%"),
    "broken_rules": ("Rule violations: steps that the rules would repair", "%"),
    "diverged": ("Rule violations: rollouts that diverge", "%"),
    "attacks_a_minute": ("The monster's attacks a minute", ""),
}
SCORES = {"win_rate": ("Win rate", "%"), "return": ("Return", "")}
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
CLONE_CAVEAT = "It began as the clone below, so a good return need not be the model's doing."

Card = dict[str, Any]


def heading(card: Card) -> str:
    place = f"with the true {card['env']} as the game" if "env" in card else "on the test split"
    return f"Protocol {card['protocol']}, {place}. Brackets hold 95% intervals."


def summary(card: Card) -> Table:
    sections = (_policy_rows, _error_rows, _fault_rows, _speed_rows)
    rows = [row for section in sections for row in section(card)]
    return Table(("Measure", "This model", "A perfect one"), rows)


def _policy_rows(card: Card) -> Iterator[Row]:
    transfer, ranking = card["transfer"], card["ranking"]
    has_wins = "win_rate" in transfer["game"]
    key, name, unit = ("win_rate", "wins", "%") if has_wins else ("return", "return", "")
    yield Row(f"PPO trained in the model: {name} in the game", transfer["game"][key], unit=unit)
    yield Row(f"PPO: {name} in the model", transfer["model"][key], unit=unit)
    yield Row("PPO: in the model, minus in the game", transfer["gap"], "0", unit=f"+{unit}")
    yield Row("Obedience to actions", card["obedience"], "100%", unit="%")
    yield Row("Policy ranking: correlation of ranks", ranking["rank_correlation"], "1")
    if has_wins:
        error = ranking["win_rate_error"]
        yield Row("Policy ranking: mean error of a win rate", error, "0%", unit="%")


def _error_rows(card: Card) -> Iterator[Row]:
    for part in ("joint", "root"):
        for each in card["error"]:
            if (seconds := each.get("frames", 0) / FRAMES_PER_SECOND) in SHOWN_SECONDS:
                measure = f"{part.title()} error after {seconds:g} s, m"
                yield Row(measure, each[f"{part}_error_m"], "0")
    for each in card["error"]:
        if each.get("steps") in SHOWN_STEPS:
            yield Row(f"Error at step {each['steps']}, in standard deviations", each["error"], "0")


def _fault_rows(card: Card) -> Iterator[Row]:
    """A real env's faults are not measured, and count as none."""
    faults = card["conduct"]
    ours, true = faults.get("model", faults), faults.get("game", {})
    for key, (measure, unit) in FAULTS.items():
        if key in ours:
            yield Row(measure, ours[key], true.get(key, 0.0), unit=unit)


def _speed_rows(card: Card) -> Iterator[Row]:
    speed = card["speed"]
    envs, threads = counted(speed["num_envs"], "env"), counted(speed["threads"], "thread")
    measure = f"Steps/s with {envs}, on {speed['device']} with {threads}"
    yield Row(measure, speed["steps_per_second"])


def write_page(path: Path, card: Card) -> None:
    body = BODY.format(
        **{name: escape(card[name]) for name in ("dynamics", "world", "world_hash", "precision")},
        heading=escape(heading(card)),
        caveat=CLONE_CAVEAT if "env" in card else CAVEAT,
        steps=card["transfer"]["steps"],
        summary=as_html(summary(card)),
        policies=as_html(_policies(card)),
        plots=pages.embedded_figure(_plots(card)),
    )
    pages.write(path, "Marionette scorecard", body)


def _policies(card: Card) -> Table:
    columns = [(key, place) for key in card["transfer"]["game"] for place in ("model", "game")]
    header = [f"{SCORES[key][0]} in the {place}" for key, place in columns]
    rows = [
        Row(name, *(shown(found[place][key], SCORES[key][1]) for key, place in columns))
        for name, found in card["ranking"]["policies"].items()
    ]
    return Table(("Policy", *header), rows)


def _plots(card: Card) -> Figure:
    figure, (horizon, ranks) = pages.panels(2, 3.8)
    if "steps" in card["error"][0]:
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
