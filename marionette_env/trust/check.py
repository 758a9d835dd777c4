"""The trust check: its measures, and the verdict that follows from them."""

from dataclasses import replace
from typing import Any

from marionette_env.engine.settings import Settings
from marionette_env.flat import FlatWorld, Transitions
from marionette_env.isolation import isolated
from marionette_env.state.trees import take_rows
from marionette_env.trust import effects, replay, skill
from marionette_env.trust.findings import model_findings, verdict_of
from marionette_env.trust.runs import Runs

MOST_STEPS = 16384


@isolated
def check_world(world: FlatWorld, data: Transitions | None = None, seed: int = 0) -> dict[str, Any]:
    """On ``data``, or else on the steps that the fit held out. It never calls the real env."""
    data = take_rows(world.samples.held_out if data is None else data, slice(MOST_STEPS))
    data = replace(data, ends=data.ends.clone())
    data.ends[-1] = True
    runs = Runs(Settings(world=world, device="cpu"), data, seed)
    figures = {
        "checked_steps": len(data),
        "history": runs.layout.history,
        "has_reward": world.source.has_reward,
        "is_log": bool(world.source.log),
        "horizon": runs.horizon,
        **skill.measure(runs),
        "replay": replay.measure(runs),
        **effects.measure(runs),
    }
    findings = model_findings(figures, world)
    return figures | {"verdict": verdict_of(findings), "findings": findings}
