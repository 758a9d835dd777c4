"""A scorecard as rows, and as one HTML page that needs no other file.

A row is shown if the card has its figure, so one list serves every kind of world.
"""

from collections.abc import Iterator
from html import escape
from pathlib import Path, PurePath
from typing import Any

from matplotlib.figure import Figure

from marionette_env import pages
from marionette_env.scorecard import video_page
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.tables import Row, Table, as_html, shown
from marionette_env.wording import counted, significant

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
<p>The model <b>{model}</b> in <b>{true_world}</b>. {heading}</p>
{summary}
{details}
<h2>Provenance</h2>
{provenance}"""
DETAILS = """\
<p>PPO was trained {times}, for {steps:,} steps, only in the model. {seeds} {caveat}</p>
<img alt="Error against horizon, and each policy's return in both worlds" src="{plots}">
<h2>The fixed policies</h2>
{policies}"""
ONE_SEED = "Its intervals cover the choice of episodes, and not the seed of training."
SEEDS = "Its intervals cover both the choice of episodes and the seed of training."
UNKNOWN = "not known"
CAVEAT = "It reads move labels and timers, and not the pose."
CLONE_CAVEAT = "It began as the clone below, so a good return need not be the model's doing."

Card = dict[str, Any]


def heading(card: Card) -> str:
    place = f"with the true {card['env']} as the game" if "env" in card else "on the test split"
    seeds = (
        f", with {counted(card['transfer']['seeds'], 'seed')} of PPO" if "transfer" in card else ""
    )
    return f"Protocol {card['protocol']}, {place}{seeds}. Brackets hold 95% intervals."


def summary(card: Card) -> Table:
    if "video_model" in card:
        return video_page.summary(card)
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
    best = ranking.get("game", {"rank_correlation": "1", "win_rate_error": "0%"})
    correlations = (each["rank_correlation"] for each in (ranking, best))
    yield Row("Policy ranking: correlation of ranks", *correlations)
    if has_wins:
        errors = (each["win_rate_error"] for each in (ranking, best))
        yield Row("Policy ranking: mean error of a win rate", *errors, unit="%")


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


def model_name(card: Card) -> str:
    name = card.get("video_model") or card["dynamics"]
    if name in ("learned", "painted"):
        own = PurePath(card["world"]).name or card["world"]
        own = own if card["dynamics"] == "learned" else card["dynamics"]
        return f"{own}, painted" if name == "painted" else own
    return name


def dataset_name(card: Card) -> str | None:
    if not (dataset := card["provenance"]["dataset"]):
        return None
    if "steps" in dataset:
        return counted(dataset["steps"], "step")
    return dataset["name"] or f"{significant(dataset['minutes'])} minutes"


def write_page(path: Path, card: Card) -> None:
    body = BODY.format(
        model=escape(model_name(card)),
        true_world=escape(card["true_world"]),
        heading=escape(heading(card)),
        summary=as_html(summary(card)),
        details=video_page.details(card, path.parent) if "video_model" in card else _details(card),
        provenance=as_html(_provenance(card)),
    )
    pages.write(path, "Marionette scorecard", body)


def _provenance(card: Card) -> Table:
    origin = card["provenance"]
    facts = {
        "Dataset": dataset_name(card),
        "Parameters": origin["parameters"],
        "Hash of the weights": origin["weights_hash"],
        "Hash of the world": card["world_hash"],
        "Version of Marionette": origin["marionette"],
    }
    others = {"precision": "Precision", "probe_hash": "Hash of the probe"}
    facts |= {name: card[key] for key, name in others.items() if key in card}
    return Table(("Fact", "Value"), [Row(name, value or UNKNOWN) for name, value in facts.items()])


def _details(card: Card) -> str:
    seeds = card["transfer"]["seeds"]
    return DETAILS.format(
        times="once" if seeds == 1 else f"with {seeds} seeds",
        steps=card["transfer"]["steps"],
        seeds=ONE_SEED if seeds == 1 else SEEDS,
        caveat=CLONE_CAVEAT if "env" in card else CAVEAT,
        policies=as_html(_policies(card)),
        plots=pages.embedded_figure(_plots(card)),
    )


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
        errors = (each[key] for each in card["error"])
        pages.plot_estimates(horizon, dict(zip(ahead, errors, strict=True)), label)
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
