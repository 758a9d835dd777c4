"""Plays many futures from saved states, under an env's rules, task and endings."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from marionette_env.engine.protocol import Engine
from marionette_env.envs import capacity
from marionette_env.state.trees import map_tensors, take_rows, to_host

ROWS_AT_ONCE = {"cpu": 2048, "other": 65536}
GUIDED = -1  # in a plan: the guide gives this command


@dataclass
class Rollouts:
    """The first axes are (starts, candidates). After an episode's end, its rewards are zero."""

    commands: Any  # the actions: (..., horizon), and then the shape of a continuous one
    rewards: Any  # (..., horizon)
    steps: Any  # how many steps were played
    terminated: Any  # bool: the episode ended by its task, or diverged
    truncated: Any  # bool: it reached ``max_episode_steps``
    success: Any  # bool: it was won
    diverged: Any  # bool: the state left the observation's bounds
    observations: Any  # the state observation at which it stopped, after those two axes


def roll_out(
    engine: Engine,
    starts: Any,
    plans: Tensor,
    seeds: Tensor | None = None,
    guide: Callable[[Tensor], Tensor] | None = None,
    can_sync: bool = True,
) -> Rollouts:
    """``plans`` is ``(starts, candidates, horizon, ...)``. ``guide`` maps observations to commands.

    Without ``seeds`` ``(starts, candidates)`` a start keeps its noise, so that each future is just
    what the env would play. A planner must give them, or it would know the monster's choices.
    """
    starts, (count, candidates) = engine.check_rollout(starts), plans.shape[:2]
    most = ROWS_AT_ONCE["cpu" if starts.device.type == "cpu" else "other"]
    together = min(max(most // count, 1), candidates)
    capacity.check_rollouts(engine, count, candidates, plans[0, 0].nbytes)
    parts = []
    for first in range(0, candidates, together):
        chosen = slice(first, first + together)
        # Candidate by candidate, so that a row's number still says which start it is.
        some = plans[:, chosen].transpose(0, 1)
        state = take_rows(starts, torch.arange(count, device=starts.device).repeat(len(some)))
        if seeds is not None:
            state = replace(state, seed=seeds[:, chosen].T.flatten())
        played = _play(engine, state, some.flatten(0, 1), guide, can_sync)
        parts.append(map_tensors(lambda each: each.unflatten(0, (-1, count)), played))
    return map_tensors(lambda *each: torch.cat(each).transpose(0, 1).contiguous(), *parts)


def _play(
    engine: Engine,
    state: Any,
    plans: Tensor,
    guide: Callable[[Tensor], Tensor] | None,
    can_sync: bool,
) -> Rollouts:
    step = partial(engine.step, can_sync=state.device.type == "cpu")
    played, outcomes, counts, on_host = [], [], [], state.device.type == "cpu"
    has_asks = (plans == GUIDED).any(0).tolist() if guide else [False] * plans.shape[1]
    for commands, is_guided in zip(plans.transpose(0, 1), has_asks, strict=True):
        if guide is not None and is_guided:
            asks = (commands == GUIDED).nonzero()[:, 0]
            seen = engine.state_observation(take_rows(replace(state, memory={}), asks))
            commands = commands.index_put((asks,), guide(seen))
        counts.append(~state.ended)
        state, outcome = engine.graphs.run("rollout", step, state, commands)
        played.append(commands)
        outcomes.append(outcome)
    seen = engine.state_observation(state)
    if can_sync and not on_host:
        engine.refuse_nan(to_host(map_tensors(lambda *each: torch.stack(each).sum(0), *outcomes)))
        engine.refuse_nan_observed(seen)
    steps = torch.stack(counts).sum(0)
    endings = {
        name: torch.stack([getattr(outcome, name) for outcome in outcomes]).any(0)
        for name in ("terminated", "truncated", "success", "diverged")
    }
    rewards = torch.stack([each.reward for each in outcomes], 1)
    return Rollouts(torch.stack(played, 1), rewards, steps, **endings, observations=seen)
