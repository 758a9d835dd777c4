"""What the interfaces ask of a batch, as work for ``Batch.perform``: tensors in, tensors out."""

from typing import Any

import torch
from gymnasium.error import ResetNeeded
from gymnasium.vector import AutoresetMode
from torch import Tensor

from marionette_env.envs import inputs
from marionette_env.envs.batch import Batch
from marionette_env.state.rows import may_be_set


def step_one(batch: Batch, *, actions: Tensor) -> dict[str, Any]:
    """For the single env, which never resets itself."""
    waiting = batch.state.ended
    if batch.may_wait:
        refuse_ended(waiting)
    outcome = batch.step(actions)
    info = batch.info(outcome)
    return {"waiting": waiting, "outcome": outcome, "info": info, "seen": batch.observe()}


def refuse_ended(waiting: Tensor) -> None:
    if waiting:
        raise ResetNeeded("The episode has ended. Call reset() before the next step().")


def step_rows(
    batch: Batch, mode: AutoresetMode, is_dense: bool, is_checked: bool, *, actions: Tensor
) -> dict[str, Any]:
    """With its autoreset. Unless the result ``is_dense``, a CPU leaves out what no row needs."""
    waiting, flags = batch.state.ended, None
    if mode is AutoresetMode.DISABLED and batch.may_wait:
        refuse_waiting(waiting)
    if not is_checked:
        actions, flags = inputs.flagged(actions, batch.engine.action_space)
    outcome = batch.step(actions)
    results: dict[str, Any] = {"waiting": waiting, "outcome": outcome}
    facts, restart = None, waiting
    if mode is AutoresetMode.SAME_STEP:
        done = outcome.terminated | outcome.truncated
        facts, restart = batch.info(outcome), done | waiting
        if is_dense or may_be_set(done):
            results["final"] = {
                "final_obs": batch.observe_ended(done),
                "_final_obs": done.clone(),
                "final_info": masked(facts, done),
                "_final_info": done.clone(),
            }
    resets = mode is not AutoresetMode.DISABLED
    if resets and may_be_set(restart):
        batch.reset(mask=restart)
        if facts is not None:
            first = batch.first_info()
            facts = {name: first[name].where(restart, own) for name, own in facts.items()}
    # A row that only waited has an outcome of zeros, so it too gets a reset's info.
    info = masked(facts or batch.info(outcome), ~waiting | resets)
    if flags is not None:
        info |= masked({"invalid_action": flags}, ~waiting)
    return results | {"info": info, "seen": batch.observe()}


def refuse_waiting(waiting: Tensor) -> None:
    if waiting.any():
        raise ResetNeeded(
            f"Env {int(waiting.nonzero()[0])} has ended, and autoreset is disabled. Call "
            "reset(options={'reset_mask': terminated | truncated}) before the next step()."
        )


def refuse_nan(engine: Any, results: dict[str, Any]) -> None:
    """Raise what the work that gave ``results`` would have, had it waited for the device."""
    if "outcome" in results:
        engine.refuse_nan(results["outcome"])
    if "final" in results:
        engine.refuse_nan_observed(results["final"]["final_obs"])
    engine.refuse_nan_observed(results["seen"])


def restart_rows(batch: Batch, most: int | None, *, mask: Tensor) -> dict[str, Any]:
    """Of the rows, at ``most`` so many will need a new picture."""
    batch.reset(mask=mask)
    return first_sight(batch, mask, most)


def first_sight(batch: Batch, restarted: Tensor, most: int | None = None) -> dict[str, Any]:
    return {"seen": batch.observe(most), "info": masked(batch.first_info(), restarted)}


def masked(values: dict[str, Tensor], mask: Tensor) -> dict[str, Tensor]:
    """As in Gymnasium's vector envs, each key gets a ``_`` key that says where it holds."""
    info = {}
    for name, value in values.items():
        info[name], info[f"_{name}"] = value * mask, torch.clone(mask)
    return info
