"""How much better than simple guesses the model predicts, and whether its noise is right."""

from typing import Any

import torch
from torch import Tensor

from marionette_env.flat.survey import effective_count
from marionette_env.trust.runs import Runs

DRAWS = 16
MOST_NEAR, MOST_FAR = 2048, 256  # starts, for one step and for the horizon
TAIL = 0.05  # on each side of the interval whose coverage is measured
FIGURES = ("skill", "skill_error", "coverage")  # the second is a standard error
SAME = 1e-5  # of a column's standard deviation: a smaller error is float32's


def measure(runs: Runs) -> dict[str, Any]:
    near, far = _of_columns(runs, 1, MOST_NEAR), _of_columns(runs, runs.horizon, MOST_FAR)
    columns = [
        {"name": each.name, "kind": each.described(), "one_step": own, "at_horizon": later}
        for each, own, later in zip(runs.layout.variables, near, far, strict=True)
    ]
    return {"columns": columns, **_of_outcomes(runs)}


def _of_columns(runs: Runs, steps: int, most: int) -> list[dict[str, float | None]]:
    """The model runs under the recorded actions. Only draws that last as the episode did count."""
    data, own = runs.data, runs.variables
    last = (torch.arange(len(data)) + steps - 1).clamp(max=len(data) - 1)
    rows = runs.some((runs.steps_left >= steps) & data.has_next[last], min(most, runs.at_once))
    if len(rows) < 2:
        return [dict.fromkeys(FIGURES) for _ in runs.layout.variables]
    drawn, lasts = [], []
    for draw in range(DRAWS):
        played = [*runs.play(runs.start(rows, draw), steps, lambda n: data.actions[rows + n])]
        drawn.append(own.read(played[-1][0].observation))
        lasts.append(~played[-2][0].ended if steps > 1 else torch.ones(len(rows), dtype=torch.bool))
    model, counts = torch.stack(drawn), torch.stack(lasts)[..., None]
    first, true = own.read(data.observations[rows]), own.read(data.next_observations[last[rows]])

    others = torch.randint(len(rows), (DRAWS, len(rows)), generator=runs.generator)
    guesses = first.expand_as(model), first + own.change(first, true)[others], true[others]
    ours, *theirs = (_scores(runs, each, true, counts) for each in (model, *guesses))
    simple, best = torch.stack(theirs).mean(1).min(0)
    gains = (torch.stack(theirs).gather(0, best.expand(1, *ours.shape))[0] - ours) / simple
    skills, errors = gains.mean(0), gains.std(0) / len(rows) ** 0.5
    misses = own.change(true, model)
    below, ties = ((x & counts).sum(0) for x in _below_and_ties(misses, SAME * runs.scales))
    ranks = below + torch.rand(below.shape, generator=runs.generator) * (ties + 1)
    is_inside = (ranks / (counts.sum(0) + 1) - 0.5).abs() < 0.5 - TAIL
    is_judged = (simple > SAME * runs.scales) & skills.isfinite()
    if runs.engine.logged:  # which it is given
        is_judged[runs.engine.model.encoder.inputs] = False
    table = torch.stack([skills, errors, is_inside.float().mean(0)], 1).tolist()
    return [
        dict(zip(FIGURES, own, strict=True)) if judged else dict.fromkeys(FIGURES)
        for own, judged in zip(table, is_judged, strict=True)
    ]


def _below_and_ties(misses: Tensor, slack: Tensor) -> tuple[Tensor, Tensor]:
    return misses < -slack, misses.abs() <= slack


def _scores(runs: Runs, draws: Tensor, true: Tensor, counts: Tensor) -> Tensor:
    """The continuous ranked probability score ``(rows, variables)``, weighted by the share of draws
    that count. For one sure guess, it is the absolute error."""
    both = counts & counts.roll(1, 0)
    errors = runs.difference(true, draws).abs()
    spread = runs.difference(draws, draws.roll(1, 0)).abs()
    return ((errors + errors.roll(1, 0) - spread) * both).mean(0) / 2


def _of_outcomes(runs: Runs) -> dict[str, Any]:
    """From every recorded step, so that rare rewards and terminations are among them."""
    data, pieces = runs.data, []
    for rows in (all_rows := runs.can_start.nonzero()[:, 0]).split(runs.at_once):
        outcomes = [runs.engine.step(runs.start(rows, n), data.actions[rows])[1] for n in range(4)]
        pieces.append(torch.stack([torch.stack([o.reward, o.terminated]) for o in outcomes], 1))
    rewards, endings = torch.cat(pieces, 2).double()
    return {
        "reward": _of_number(rewards, data.rewards[all_rows].double()),
        "ending": _of_number(endings, data.terminated[all_rows].double()),
    }


def _of_number(draws: Tensor, true: Tensor) -> dict[str, float | None]:
    misses = draws - true
    # The product of two independent draws' errors is on average the square of their mean's.
    products = misses.sum(0).square() - misses.square().sum(0)
    squared, spread = products.mean() / len(draws) / (len(draws) - 1), true.std(correction=0)
    return {
        "skill": float(1 - squared / spread**2) if spread else None,
        "events": effective_count(true),
        "model_mean": float(draws.mean()),
        "recorded_mean": float(true.mean()),
        "standard_error": float(misses.mean(0).std(correction=0) / len(true) ** 0.5),
        "recorded_deviation": float(spread),
    }
