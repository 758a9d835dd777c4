"""Turns what callers pass to an env into tensors, or refuses it before anything has changed."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import cache
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from gymnasium.error import ResetNeeded
from torch import Tensor

from marionette_env.checks import one_of, whole_number
from marionette_env.state.trees import where_rows

MAX_PLANNED_STEPS = 2**26
MAX_SEED = 2**64 - 1  # a state holds those from 2**63 on as negative numbers, with the same bits
OTHERS_OPTIONS = ("minari_autoseed",)  # wrappers pass them on


def not_started() -> ResetNeeded:
    return ResetNeeded("No episode has begun. Call reset() on all envs first.")


def commands(actions: Any, shape: tuple[int, ...], names: Sequence[str]) -> Tensor:
    """int64 ``(rows,)`` on the CPU. Floats pass if they are whole."""
    return _whole_actions(actions, shape, 0, len(names), ", the index of a name in `commands`")


def actions_in(space: spaces.Space, actions: Any, shape: tuple[int, ...]) -> Tensor:
    """On the CPU: ``(rows, ...)``, in float32 for a Box, and else in int64."""
    if isinstance(space, spaces.Discrete):
        return _whole_actions(actions, shape, int(space.start), int(space.n))
    array, own = as_array(actions), space.shape or ()
    if array.dtype.kind not in "biuf":
        raise ValueError(f"An action must be numbers of shape {own}, got {actions!r:.80}.")
    if array.shape != (*shape, *own):
        raise ValueError(f"Actions must have shape {(*shape, *own)}, got shape {array.shape}.")
    if not np.isfinite(array).all():
        raise ValueError("An action holds NaN or infinity. Look at the policy that gave it.")
    array = array.reshape(math.prod(shape), *own)
    if isinstance(space, spaces.Box):
        return torch.from_numpy(array.astype(np.float32))
    low, high = choice_limits(space)
    if (bad := (array < low) | (array > high) | (array % 1 != 0)).any():
        raise ValueError(f"An action must be in {space}, got {array[np.nonzero(bad)[0][0]]}.")
    return torch.from_numpy(array.astype(np.int64))


def choice_limits(space: Any) -> tuple[np.ndarray, np.ndarray]:
    """The first and the last choice in each entry of a Discrete, MultiDiscrete or MultiBinary."""
    if isinstance(space, spaces.MultiBinary):
        return np.zeros(space.shape, int), np.ones(space.shape, int)
    first = np.asarray(space.start, int)
    return first, first + np.asarray(space.nvec if space.shape else space.n, int) - 1


def own_actions(actions: Any, shape: tuple[int, ...]) -> Tensor:
    """For a real env, which is the judge of what it takes: the caller's numbers, in their type."""
    array = as_array(actions)
    if array.dtype.kind not in "biuf" or not np.isfinite(array).all():
        raise ValueError(f"An action must be numbers, with no NaN or infinity: {actions!r:.80}.")
    if array.shape[: len(shape)] != shape:
        raise ValueError(f"Give an action for each of {shape[0]} envs, got shape {array.shape}.")
    return torch.from_numpy(array.reshape(math.prod(shape), *array.shape[len(shape) :]).copy())


def _whole_actions(
    actions: Any, shape: tuple[int, ...], first: int, count: int, meaning: str = ""
) -> Tensor:
    array, wanted = as_array(actions), f"an integer from {first} to {first + count - 1}{meaning}"
    if array.dtype.kind not in "iuf":
        raise ValueError(f"An action must be {wanted}, got {actions!r:.80}.")
    check_action_shape(array.shape, shape)
    flat = array.reshape(-1)
    bad = ~((flat >= first) & (flat < first + count) & (flat == np.floor(flat)))
    if bad.any():
        row = f" in env {bad.argmax()}" if shape else ""
        raise ValueError(f"An action must be {wanted}, got {flat[bad.argmax()]}{row}.")
    return torch.from_numpy(flat.astype(np.int64))


def plans(
    actions: Any, starts: int, own: tuple[int, ...], check: Callable[[Any, tuple], Tensor]
) -> Tensor:
    """``(starts, candidates, horizon, *own)``. Without the first axis, all starts get the same."""
    array = as_array(actions)
    shape = array.shape[: array.ndim - len(own)]
    fits = len(shape) in (2, 3) and shape[:-2] in ((), (1,), (starts,))
    if not (fits and array.size and array.shape[len(shape) :] == own):
        rest = ", ".join(["candidates, horizon", *map(str, own)])
        raise ValueError(
            f"commands must have shape ({starts}, {rest}) or ({rest}), got {array.shape}."
        )
    if starts * shape[-2] * shape[-1] > MAX_PLANNED_STEPS:
        raise ValueError(f"A rollout takes {MAX_PLANNED_STEPS:,} steps in all. Split it up.")
    checked = check(array.reshape(-1, *own), (math.prod(shape),))
    return checked.view(array.shape).expand(starts, *shape[-2:], *own)


def seed_table(seeds: Any, shape: Sequence[int]) -> Tensor:
    """int64 of ``shape``, from seeds that broadcast to it."""
    array = as_array(seeds)
    try:
        if array.dtype.kind in "iu" and (array >= 0).all():
            return torch.tensor(np.broadcast_to(array, shape).astype(np.int64))
    except ValueError:
        pass
    raise ValueError(
        f"seeds must be whole numbers from 0 that broadcast to {tuple(shape)}, got {seeds!r:.80}."
    )


def flagged(actions: Tensor, space: spaces.Space) -> tuple[Tensor, Tensor]:
    """Like ``actions_in``, without waiting for the device. A bad action is flagged, and becomes the
    first choice, which idles, or zeros."""
    if isinstance(space, spaces.MultiDiscrete | spaces.MultiBinary):
        low, high = _limits_on(actions.device, *(tuple(x.flat) for x in choice_limits(space)))
        given = actions.flatten(1)
        bad = (given.long().clamp(low, high) != given).any(1)
        return torch.where(bad[:, None], low, given.long()).view(actions.shape), bad
    if not isinstance(space, spaces.Discrete):
        bad = ~actions[:, None].flatten(1).isfinite().all(1)
        return where_rows(bad, torch.zeros_like(actions), actions).float(), bad
    return flagged_commands(actions, int(space.n), int(space.start))


@cache
def _limits_on(device: torch.device, *limits: tuple[int, ...]) -> tuple[Tensor, ...]:
    """Once, since a graph cannot copy from the host."""
    return torch.tensor(limits).to(device, non_blocking=True).unbind()


def flagged_commands(actions: Tensor, count: int, first: int = 0) -> tuple[Tensor, Tensor]:
    whole = actions.detach().long()
    bad = whole.clamp(first, first + count - 1) != actions
    return whole.masked_fill(bad, first), bad


def check_action_shape(shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        wanted = f"shape {expected}, one per env" if expected else "shape (), a single integer"
        raise ValueError(f"Actions must have {wanted}, got shape {shape}.")


def seeds(seed: Any, rows: int) -> list[int | None] | None:
    """One seed per row. An integer ``s`` gives row ``i`` the seed ``s + i``."""
    if seed is None:
        return None
    if not isinstance(seed, list | tuple) and np.ndim(seed) == 0:
        first = whole_number("seed", seed, 0, MAX_SEED - rows + 1)
        return list(range(first, first + rows))
    if len(seed) != rows:
        raise ValueError(f"Got {len(seed)} seeds for {rows} envs. Give one per env, or an integer.")
    return [None if each is None else whole_number("seed", each, 0, MAX_SEED) for each in seed]


def as_options(options: Any) -> dict[str, Any]:
    """A copy, since a caller's wrappers may still read theirs."""
    if options is not None and not isinstance(options, Mapping):
        raise ValueError(f"Reset options must be a dict, got {options!r:.80}.")
    return dict(options or {})


def look_option(options: Mapping[str, Any]) -> Any:
    """The only reset option of a model. A vector env has taken its own before."""
    if "reset_mask" in options:
        raise ValueError("The reset option 'reset_mask' is for the batch of gym.make_vec.")
    for name in options.keys() - OTHERS_OPTIONS:
        one_of("reset option", name, ("look", "reset_mask"))
    return options.get("look")


def reset_mask(mask: Any, rows: int) -> Tensor:
    array = as_array(mask)
    if array.dtype != bool or array.shape != (rows,):
        raise ValueError(
            f"reset_mask must be a bool array of shape ({rows},), "
            f"got {array.dtype} of shape {array.shape}."
        )
    return torch.from_numpy(array.copy())


def row_indices(rows: Any, count: int, device: torch.device) -> Tensor:
    """int64 ``(K,)`` from None (all), an index, a slice, indices or a mask."""
    index = slice(None) if rows is None else rows if isinstance(rows, slice) else as_array(rows)
    try:
        return torch.tensor(np.arange(count)[index].reshape(-1).copy(), device=device)
    except IndexError:
        raise ValueError(
            f"Choose envs by indices below {count}, or a mask of that length; got {rows!r:.80}."
        ) from None


def some_rows(rows: Any, count: int, device: torch.device, most: int) -> Tensor:
    """Like ``row_indices``, but from 1 to ``most`` rows, each once."""
    chosen = row_indices(rows, count, device).unique()
    if not 1 <= len(chosen) <= most:
        raise ValueError(f"{len(chosen):,} envs were chosen. Choose 1 to {most:,} with rows=.")
    return chosen


def points(xz: Any, rows: int, device: torch.device) -> Tensor:
    tensor = xz.detach() if isinstance(xz, Tensor) else torch.from_numpy(np.array(xz, np.float32))
    if tensor.dim() != 3 or tensor.shape[0] != rows or tensor.shape[2] != 2:
        raise ValueError(f"xz must have shape ({rows}, points, 2), got {tuple(tensor.shape)}.")
    return tensor.to(device, torch.float32)


def as_array(value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    try:
        return np.asarray(value)
    except ValueError:  # ragged
        return np.asarray(None)
