"""What the model says each action does, and how it fares under actions that the data lacks."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from marionette_env.flat.layout import Variable
from marionette_env.trust.runs import Runs

STARTS = 128
MOST_CHANGES = 32  # of an action, that are tried
MOST_CHOICES = 8  # of one column
RANDOM_STEPS = 100


def measure(runs: Runs) -> dict[str, Any]:
    rows = runs.some(runs.steps_left >= runs.horizon, STARTS)
    changes = [*_changes(runs)][:MOST_CHANGES]
    return {
        "effects": [_effect(runs, rows, *each) for each in changes],
        "reward_needs_state": _reward_needs_state(
            runs, runs.some(runs.steps_left > 0, runs.at_once)
        ),
        "uncertain_at_random": _uncertain_at_random(runs),
    }


def _changes(runs: Runs) -> Iterator[tuple[int, Variable, float, float]]:
    """Each action column goes from its least value to its middle and its greatest, or to each
    other choice."""
    taken = runs.data.actions.reshape(len(runs.data), -1).T
    for at, (variable, own) in enumerate(zip(runs.layout.actions, taken, strict=True)):
        least, *others = own.unique().tolist()
        is_listed = runs.source.action_columns[at].is_choice
        if others and not (is_listed and len(others) < MOST_CHOICES):
            others = sorted({others[len(others) // 2], others[-1]})
        for value in others:
            yield at, variable, least, value


def _effect(
    runs: Runs, rows: Tensor, column: int, action: Variable, first: float, second: float
) -> dict[str, Any]:
    """The column is held at each value, with the same noise and the same other columns."""

    def held(value: float) -> tuple[Tensor, Tensor, Tensor]:
        def actions(ahead: int) -> Tensor:
            recorded = runs.data.actions[rows + ahead]
            recorded.view(len(rows), -1)[:, column] = value
            return recorded

        played = [*runs.play(runs.start(rows), runs.horizon, actions)]
        rewards = torch.stack([outcome.reward for _, outcome in played]).sum(0)
        seen = torch.stack([state.observation for state, _ in played])
        return runs.variables.read(seen), rewards, played[-1][0].frame

    (before, paid, lasted), (after, other, lasts) = held(first), held(second)
    # At the last step that both have, since an episode stands still after its end.
    before, after = (x[lasted.minimum(lasts) - 1, torch.arange(len(rows))] for x in (before, after))
    units = torch.where(runs.is_category, 1, runs.scales.where(runs.scales > 0, torch.inf))
    return {
        "action": action.name,
        "from": first,
        "to": second,
        "mean_shift": runs.variables.change(before, after).mean(0).tolist(),
        # In standard deviations, or for a category, the share of values that differ.
        "size": (runs.difference(before, after).abs().mean(0) / units).tolist(),
        "reward_shift": float((other - paid).mean()),
        "reward_size": float((other - paid).abs().mean()),
    }


def _reward_needs_state(runs: Runs, rows: Tensor) -> bool:
    """Whether the same actions are paid otherwise in other states."""
    actions = runs.data.actions[rows]
    own, other = (runs.engine.step(runs.start(x), actions)[1].reward for x in (rows, rows.roll(1)))
    return bool((own - other).square().mean() > 0.01 * own.var(correction=0))


def _uncertain_at_random(runs: Runs) -> float:
    """The share of steps, from first observations, and over the whole space of the actions."""
    data, source = runs.data, runs.source
    taken = data.actions.reshape(len(data), -1).double()
    low, high = torch.tensor([each[1:3] for each in source.action_columns], dtype=taken.dtype).T
    low, high = low.where(low.isfinite(), taken.amin(0)), high.where(high.isfinite(), taken.amax(0))
    is_choice = source.action_columns[0].is_choice

    def actions(_: int) -> Tensor:
        draws = torch.rand(STARTS, len(low), generator=runs.generator)
        chosen = low + draws * (high - low + is_choice)
        chosen = chosen.floor() if is_choice else chosen
        return chosen.to(data.actions.dtype).view(STARTS, *data.actions.shape[1:])

    state = runs.start(runs.some(runs.firsts, STARTS).repeat(STARTS)[:STARTS])
    uncertain, plays = [], ~state.ended
    for later, _ in runs.play(state, min(RANDOM_STEPS, source.max_episode_steps), actions):
        uncertain.append(later.uncertainty[plays] > 1)
        if not (plays := ~later.ended).any():
            break
    return float(torch.cat(uncertain).float().mean())
