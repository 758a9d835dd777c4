"""A step and a reset of a batch, as functions from a state to the next.

They keep nothing, so a CUDA graph can record them as they are.
"""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, NamedTuple

import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from torch import Tensor

from marionette_env.engine import inputs
from marionette_env.engine.protocol import Engine, Observation
from marionette_env.engine.step import FrameCallback, Outcome
from marionette_env.state import trees

Info = dict[str, Tensor]


class Mode(NamedTuple):
    """How an interface steps."""

    autoreset: AutoresetMode | None = None  # None is the single env, whose info has no masks
    is_dense: bool = False  # final observations are given even if no episode has ended
    flags_actions: bool = False  # they have not been checked, so bad ones idle and are flagged
    can_sync: bool = True  # the host may wait for the device, as to look for a NaN


@dataclass
class StepResult:
    had_ended: Tensor  # bool (rows,): before the step
    outcome: Outcome
    restarted: Tensor  # bool (rows,)
    observation: Observation
    info: Info
    final: dict[str, Any] = field(default_factory=dict)  # final_obs and final_info, with masks


def step(
    engine: Engine, state: Any, actions: Tensor, mode: Mode, on_frame: FrameCallback | None = None
) -> tuple[Any, StepResult]:
    """Play ``actions``, reset what ``mode`` says, and observe."""
    had_ended, invalid = state.ended, None
    if mode.can_sync:
        refuse_ended(had_ended, mode)
    if mode.flags_actions:
        actions, invalid = inputs.flagged(actions, engine.action_space)
    state, outcome = engine.step(state, actions, on_frame, mode.can_sync)

    restarted, final = torch.zeros_like(had_ended), dict[str, Any]()
    if mode.autoreset is AutoresetMode.NEXT_STEP:
        restarted = had_ended
    elif mode.autoreset is AutoresetMode.SAME_STEP:
        restarted = had_ended | outcome.terminated | outcome.truncated
        state, final = _final(engine, state, outcome, mode)

    shown = outcome
    if mode.autoreset is not None and trees.may_be_set(restarted):
        state = restart(engine, state, restarted)
        if mode.autoreset is AutoresetMode.SAME_STEP:  # their info is now the new episode's
            shown = trees.map_tensors(lambda each: each.masked_fill(restarted, 0), outcome)
    info = engine.info(state, shown)
    if mode.autoreset is not None:
        info = masked(info, ~had_ended | restarted)
    if invalid is not None:
        info |= masked({"invalid_action": invalid}, ~had_ended)
    state, seen = engine.observe(state, mode.can_sync)
    return state, StepResult(had_ended, outcome, restarted, seen, info, final)


def _final(engine: Engine, state: Any, outcome: Outcome, mode: Mode) -> tuple[Any, dict[str, Any]]:
    """What same-step autoreset keeps of the episodes that have just ended."""
    done = outcome.terminated | outcome.truncated
    if not (mode.is_dense or trees.may_be_set(done)):
        return state, {}
    state, seen = (
        engine.observe(state) if mode.can_sync else (state, engine.observe_unsynced(state, done))
    )
    info = masked(engine.info(state, outcome), done)
    masks = {"_final_obs": done.clone(), "_final_info": done.clone()}
    return state, {"final_obs": seen, "final_info": info, **masks}


def refuse_ended(had_ended: Tensor, mode: Mode) -> None:
    if mode.autoreset is None and had_ended:
        raise ResetNeeded("The episode has ended. Call reset() before the next step().")
    if mode.autoreset is AutoresetMode.DISABLED and had_ended.any():
        raise ResetNeeded(
            f"Env {int(had_ended.nonzero()[0])} has ended, and autoreset is disabled. Call "
            "reset(options={'reset_mask': terminated | truncated}) before the next step()."
        )


def refuse_afterwards(engine: Engine, result: StepResult, mode: Mode) -> None:
    """Raise what a step that could not wait for the device has left out."""
    refuse_ended(result.had_ended, mode)
    engine.refuse_nan(result.outcome)
    if result.final:
        engine.refuse_nan_observed(result.final["final_obs"])
    engine.refuse_nan_observed(result.observation)


def restart(
    engine: Engine,
    state: Any,
    mask: Tensor,
    counters: tuple[Tensor, Tensor] | None = None,
    options: Mapping[str, Any] | None = None,
) -> Any:
    """``state``, with new episodes in the rows of ``mask``: each row's next, or those of the seeds
    and episode numbers in ``counters``. On the CPU, the model's memory is changed in place."""
    seed, episode = counters or (state.seed, state.episode + 1)
    given = engine.start_options(options or {})
    if engine.device.type != "cpu":  # finding the rows would wait for the device
        return trees.where_rows(mask, engine.start(seed, episode, given), state)
    if not len(rows := mask.nonzero()[:, 0]):
        return state
    fresh = engine.start(seed[rows], episode[rows], trees.take_rows(given, rows))
    return _put_rows(state, rows, fresh)


def _put_rows(state: Any, rows: Tensor, fresh: Any) -> Any:
    """The memory is most of a state, and is lent to nobody, so it is not copied."""
    chosen = rows.numpy()

    def put(old: Tensor, new: Tensor, copy: bool = True) -> Tensor:
        # In NumPy, since torch would wake its threads, and they would spin beside the kernels'.
        array = trees.as_numpy(old).copy() if copy else trees.as_numpy(old)
        array[chosen] = trees.as_numpy(new)
        return trees.from_numpy(array, old.dtype)

    result = trees.map_tensors(put, replace(state, memory={}), fresh)
    return replace(
        result, memory=trees.map_tensors(partial(put, copy=False), state.memory, fresh.memory)
    )


def first_info(engine: Engine, state: Any) -> Info:
    """The keys of a step's info, before any step."""
    zeros, flags = torch.zeros(state.rows, device=state.device), state.ended & False
    nothing = Outcome(zeros, flags, flags, flags, flags, defaultdict(lambda: zeros))
    return engine.info(state, nothing)


def masked(values: Info, mask: Tensor) -> Info:
    """As in Gymnasium's vector envs, each key gets a ``_`` key that says where it holds."""
    info = {}
    for name, value in values.items():
        info[name], info[f"_{name}"] = value * mask, torch.clone(mask)
    return info
