"""How well a flat world's model predicts steps that it was not fitted to."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch
from scipy.stats import spearmanr
from torch import Tensor

from marionette_env.engine.settings import Settings
from marionette_env.flat import FlatState, Transitions
from marionette_env.flat.encoding import Memory
from marionette_env.flat.learned import LearnedFlatEngine
from marionette_env.flat.logged_inputs import LOG_STEP
from marionette_env.state.trees import take_rows, to_device

HORIZONS = (1, 2, 5, 10, 20, 50)  # steps
MOST_STEPS, MOST_STARTS = 65536, 2048


def expecting_engine(settings: Settings) -> LearnedFlatEngine:
    """It predicts the mean, and has no time limit."""
    return LearnedFlatEngine(replace(settings, temperature=0, guard=None), 1, -1)


def state_at(
    engine: LearnedFlatEngine, observations: Tensor, memory: Memory | None = None
) -> FlatState:
    """Without a ``memory``, they are the first of their episodes."""
    seed = torch.arange(len(observations), device=engine.device)
    seen = observations.to(seed.device)
    memory = engine.model.encoder.first_memory(seen) if memory is None else memory
    return engine.with_own_facts(FlatState.first(seen, seed, 0 * seed, memory))


def recorded_state(engine: LearnedFlatEngine, data: Transitions, rows: Tensor) -> FlatState:
    """Before the steps ``rows``, with their history. Each has noise of its own. If the engine
    replays outside inputs, they must be those of ``data``."""
    memory = engine.model.encoder.memory_at(data, rows, data.times)
    memory |= {LOG_STEP: rows} if engine.logged else {}
    return state_at(engine, data.observations[rows], memory)


def on_data(engine: LearnedFlatEngine, data: Transitions) -> tuple[LearnedFlatEngine, Tensor]:
    """The engine to measure on ``data``, and bool: the steps that it may start from. The model of
    a machine's log is given the outside inputs, and its history, as in its own episodes."""
    if not engine.world.source.log:
        return engine, torch.ones_like(data.ends)
    times = data.times
    return engine.replaying(data), times >= min(engine.model.layout.history, int(times.max()) // 2)


def errors_by_horizon(engine: LearnedFlatEngine, data: Transitions) -> dict[int, dict[str, Tensor]]:
    """The model runs on from recorded moments, under the recorded actions. For each horizon that
    the episodes allow: the ``model``'s errors, those of ``holding`` the first observation, and each
    one's ``episode``. An error is a root mean square, in standard deviations of the data."""
    data, scaling, found = to_device(data, engine.device), engine.model.observations, {}
    engine, can_start = on_data(engine, data)
    at = can_start.nonzero()[:: -(-len(data) // MOST_STARTS), 0]
    first = data.observations[at]
    state = recorded_state(engine, data, at)
    for ahead in range(1, HORIZONS[-1] + 1):
        state, _ = engine.step(replace(state, ended=state.ended & False), data.actions[at])
        if ahead in HORIZONS and (known := data.has_next[at]).any():
            true = scaling(data.next_observations[at])
            guesses = {"model": state.observation, "holding": first}
            found[ahead] = {n: _size(scaling(each) - true)[known] for n, each in guesses.items()}
            found[ahead]["episode"] = data.episodes[at][known]
        if not (goes_on := ~data.ends[at]).any():
            break
        at, first, state = at[goes_on] + 1, first[goes_on], take_rows(state, goes_on)
    return found


def one_step(engine: LearnedFlatEngine, data: Transitions) -> dict[str, Any]:
    """The reward, the termination and the uncertainty, each from a recorded observation."""
    data = to_device(take_rows(data, slice(MOST_STEPS)), engine.device)
    engine, can_start = on_data(engine, data)
    before = recorded_state(engine, data, rows := can_start.nonzero()[:, 0])
    data = take_rows(data, rows)
    state, outcome = engine.step(before, data.actions)
    errors = _size(
        engine.model.changes(state.observation) - engine.model.changes(data.next_observations)
    )
    pairs = torch.stack([state.uncertainty, errors])[:, data.has_next].cpu().numpy()
    both_vary = pairs.size and np.ptp(pairs, 1).all()
    return {
        "steps": len(data),
        "reward_error": float((outcome.reward - data.rewards).abs().mean()),
        "mean_absolute_reward": float(data.rewards.abs().mean()),
        "terminations": int(data.terminated.sum()),
        "terminations_found": int((outcome.terminated & data.terminated).sum()),
        "false_terminations": int((outcome.terminated & ~data.terminated).sum()),
        "uncertainty_correlation": float(spearmanr(*pairs)[0]) if both_vary else None,
    }


def measure(settings: Settings, data: Transitions) -> dict[str, Any]:
    engine = expecting_engine(settings)
    error = [
        {"steps": ahead} | {name: float(found[name].mean()) for name in ("model", "holding")}
        for ahead, found in errors_by_horizon(engine, data).items()
    ]
    return {"error": error, "one_step": one_step(engine, data)}


def _size(misses: Tensor) -> Tensor:
    return misses.square().mean(1).sqrt()
