"""A finished comparison's figures."""

from typing import Any

import numpy as np
from pydantic import TypeAdapter

from marionette_env.agents import run_settings, runs
from marionette_env.agents.bootstrap import estimate, resampled
from marionette_env.agents.comparison.config import ComparisonConfig
from marionette_env.agents.comparison.trial import Played, Trial
from marionette_env.tables import Estimate, Row, Table, shown
from marionette_env.wording import percent, significant

PLACES = {"learned": "model", "game": "game"}
SCORES = {"success_rate": ("Wins", "%"), "return": ("Return", "")}  # title and unit


def summarise(config: ComparisonConfig, trials: list[Trial]) -> dict[str, Any]:
    """Every arm's estimates, beside the raw curves and episodes of its runs."""
    rng = np.random.default_rng(0)
    arms: dict[str, Any] = {}
    gains = {}
    for name in config.arms:
        own = [trial for trial in trials if trial.arm == name]
        scores = [each.worlds for trial in own if (each := trial.scores())]
        judged_in = [*run_settings.places(own[0].env)][-1]
        random = [trial.play("random", judged_in, obs_mode="state") for trial in own]
        returns = {
            where: _resampled([s[where] for s in scores], "returns", rng) for where in scores[0]
        }
        random_returns = _resampled(random, "returns", rng)
        gains[name] = returns[judged_in] - random_returns
        arms[name] = {
            "settings": _stored_settings(own[0]),
            "worlds": {
                where: {
                    "success_rate": estimate(_resampled([s[where] for s in scores], "wins", rng)),
                    "return": estimate(returns[where]),
                    "diverged_rate": np.mean([s[where].diverged for s in scores]) / config.episodes,
                }
                for where in returns
            },
            "random_return": estimate(random_returns),
            "runs": [
                runs.read_run(trial.folder).model_dump(mode="json", exclude={"ppo", "env"})
                | {
                    "scores": {
                        where: each.model_dump(mode="json") for where, each in played.items()
                    }
                }
                for trial, played in zip(own, scores, strict=True)
            ],
        }
    # A ceiling that may be no better than random play would give a ratio of any size.
    has_ceiling = config.ceiling in gains and estimate(gains[config.ceiling])["interval"][0] > 0
    for name, arm in arms.items():
        share = estimate(gains[name] / gains[config.ceiling]) if has_ceiling else None
        arm["share_of_ceiling"] = share
    sizes = config.model_dump(include={"steps", "seeds", "episodes", "ceiling"})
    results = sizes | {"split": trials[0].settings().split, "arms": arms}
    return results | {"finding": finding(results)}


def finding(results: dict[str, Any]) -> str:
    """One sentence: the best arm that sees images against the best that reads states."""
    arms = results["arms"]
    place = "game" if all("game" in arm["worlds"] for arm in arms.values()) else "learned"
    wins = {
        name: arm["worlds"][place]["success_rate"]
        for name, arm in arms.items()
        if place in arm["worlds"]
    }
    best: dict[str, str] = {}
    for name in sorted(wins, key=lambda each: wins[each]["value"]):
        env = arms[name]["settings"]["env"]
        kind = "states" if env["obs_mode"] == "state" else "pixels"
        best["new look" if kind == "pixels" and env.get("excluded_looks") else kind] = name

    def record(kind: str) -> str:
        name = best[kind]
        minutes = significant(_minutes(arms[name]))
        return f"{percent(wins[name]['value'])} ({name}, trained in {minutes} minutes)"

    clauses = [f"from {kind} won {record(kind)}" for kind in ("pixels", "states") if kind in best]
    text = " and the best ".join(clauses)
    if len(clauses) == 2 and results["seeds"] > 1:
        (low, high), (other_low, other_high) = (
            wins[best[k]]["interval"] for k in ("pixels", "states")
        )
        if high < other_low or other_high < low:
            text += f", so {'states' if high < other_low else 'pixels'} were clearly ahead"
        else:
            text += ", which is no clear difference"
    if "new look" in best:
        text += "; on a look that it never trained on, one " if clauses else "on a new look "
        text += f"from pixels won {record('new look')}"
    return f"In the {PLACES[place]}, the best policy {text}."


def summary_table(results: dict[str, Any]) -> Table:
    """A row for each arm."""

    def text(figure: Estimate | None, unit: str = "") -> str:
        if figure is None:
            return "-"
        # One seed does not show how much a result can vary.
        return shown(figure if results["seeds"] > 1 else figure["value"], unit)

    places = [each for each in PLACES if any(each in a["worlds"] for a in results["arms"].values())]
    columns = [(key, where) for key in SCORES for where in places]
    header = [f"{SCORES[key][0]} in the {PLACES[where]}" for key, where in columns]
    rows, has_ceiling = [], results["ceiling"] in results["arms"]
    for name, arm in results["arms"].items():
        worlds = arm["worlds"]
        scores = [text(worlds.get(where, {}).get(key), SCORES[key][1]) for key, where in columns]
        share = [text(arm["share_of_ceiling"])] * has_ceiling
        rows.append(Row(name, *scores, *share, arm["settings"]["steps"], _minutes(arm)))
    header += ["Share of the ceiling's gain"] * has_ceiling
    return Table(("Arm", *header, "Steps", "Minutes a run"), rows)


def _minutes(arm: dict[str, Any]) -> float:
    return float(np.mean([run["seconds"] for run in arm["runs"]])) / 60


def _resampled(played: list[Played], key: str, rng: np.random.Generator) -> np.ndarray:
    return resampled(np.array([getattr(each, key) for each in played], float), rng)


def _stored_settings(trial: Trial) -> dict[str, Any]:
    env = TypeAdapter(run_settings.StoredSettings).dump_python(trial.env, mode="json")
    return trial.ppo.model_dump(mode="json") | {"env": env}
