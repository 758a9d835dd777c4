"""Plays each recorded episode's actions in the model, from its first observation."""

from typing import Any

import torch

from marionette_env.state.trees import take_rows
from marionette_env.trust.runs import Runs

DRAWS = 8
MOST_STEPS = 2000  # of an episode


def measure(runs: Runs) -> dict[str, Any]:
    """Where the model outlasts a termination, it goes on with other recorded actions."""
    data, time_limit = runs.data, runs.source.max_episode_steps
    firsts = runs.some(runs.firsts, runs.at_once // DRAWS)
    lengths = runs.steps_left[firsts].clamp(
        max=min(MOST_STEPS, time_limit) if runs.source.log else MOST_STEPS
    )
    totals = torch.cat([torch.zeros(1), data.rewards.double().cumsum(0)])
    recorded = torch.stack([totals[firsts + lengths] - totals[firsts], lengths])
    longest = max(min(2 * int(lengths.max()), time_limit, MOST_STEPS), int(lengths.max()))
    limits = torch.where(data.terminated[firsts + lengths - 1], longest, lengths)

    episode = torch.arange(len(firsts)).repeat(DRAWS)
    state, rows = runs.start(firsts[episode]), torch.arange(len(episode))
    played = torch.zeros(2, len(episode), dtype=torch.float64)
    for ahead in range(longest):
        own = episode[rows]
        elsewhere = torch.randint(len(data), own.shape, generator=runs.generator)
        taken = torch.where(ahead < lengths[own], firsts[own] + ahead, elsewhere)
        state, outcome = runs.engine.step(state, data.actions[taken])
        played[:, rows] += torch.stack([outcome.reward, torch.ones(len(rows))])
        if not (goes_on := ~state.ended & (ahead + 1 < limits[own])).any():
            break
        state, rows = take_rows(state, goes_on), rows[goes_on]

    figures: dict[str, Any] = {"episodes": len(firsts)}
    for name, true, draws in zip(("return", "length"), recorded, played, strict=True):
        draws = draws.view(DRAWS, -1)
        # With few episodes, their own spread says little, but the model's noise sets a floor.
        variance = (draws.mean(0) - true).var(correction=0).maximum(draws.var(0).mean())
        figures[name] = {
            "model_mean": float(draws.mean()),
            "recorded_mean": float(true.mean()),
            "standard_error": float((variance / len(true)).sqrt()),
            "recorded_deviation": float(true.std(correction=0)),
        }
    return figures
