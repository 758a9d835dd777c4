"""Turns what callers pass to an env into tensors, or refuses it before anything has changed."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from gymnasium.error import ResetNeeded
from torch import Tensor

from marionette_env.checks import one_of, whole_number
from marionette_env.envs.snapshot import Snapshot
from marionette_env.state.noise import MAX_SEED
from marionette_env.state.rows import named_tensors
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

MAX_PIXELS = 2**29


def not_started() -> ResetNeeded:
    return ResetNeeded("No episode has begun. Call reset() on all rows first.")


def commands(actions: Any, shape: tuple[int, ...], names: Sequence[str]) -> Tensor:
    """int64 ``(rows,)`` on the CPU. Floats pass if they are whole."""
    array = _array(actions)
    wanted = f"an integer from 0 to {len(names) - 1}, the index of a name in `commands`"
    if array.dtype.kind not in "iuf":
        raise ValueError(f"An action must be {wanted}, got {actions!r:.80}.")
    check_action_shape(array.shape, shape)
    flat = array.reshape(-1)
    bad = ~((flat >= 0) & (flat < len(names)) & (flat == np.floor(flat)))
    if bad.any():
        row = f" in row {bad.argmax()}" if shape else ""
        raise ValueError(f"An action must be {wanted}, got {flat[bad.argmax()]}{row}.")
    return torch.from_numpy(flat.astype(np.int64))


def flagged_commands(actions: Tensor, rows: int, count: int) -> tuple[Tensor, Tensor]:
    """Like ``commands``, without waiting for the device: a bad action idles, and is flagged."""
    check_action_shape(tuple(actions.shape), (rows,))
    whole = actions.detach().long()
    bad = (whole != actions) | (whole < 0) | (whole >= count)
    return whole * ~bad, bad


def check_action_shape(shape: tuple[int, ...], expected: tuple[int, ...]) -> None:
    if shape != expected:
        wanted = f"shape {expected}, one per row" if expected else "shape (), a single integer"
        raise ValueError(f"Actions must have {wanted}, got shape {shape}.")


def seeds(seed: Any, rows: int) -> list[int | None] | None:
    """One seed per row. An integer ``s`` gives row ``i`` the seed ``s + i``."""
    if seed is None:
        return None
    if np.ndim(seed) == 0:
        first = whole_number("seed", seed, 0, MAX_SEED - rows + 1)
        return list(range(first, first + rows))
    if len(seed) != rows:
        raise ValueError(f"Got {len(seed)} seeds for {rows} rows. Give one per row, or an integer.")
    return [None if each is None else whole_number("seed", each, 0, MAX_SEED) for each in seed]


def check_options(options: Any, known: Sequence[str]) -> Mapping[str, Any]:
    if options is not None and not isinstance(options, Mapping):
        raise ValueError(f"Reset options must be a dict, got {options!r:.80}.")
    for name in options or ():
        one_of("reset option", name, known)
    return options or {}


def looks(look: Any, rows: int, world: World) -> Tensor | None:
    """Indices that broadcast to ``(rows,)``, from one name or a list. -1 stands for None."""
    if look is None:
        return None
    names, known = list(look) if np.ndim(look) else [look], world.manifest.looks
    if np.ndim(look) and len(names) != rows:
        raise ValueError(f"Got {len(names)} looks for {rows} rows. Give one per row, or one name.")
    indices = [-1 if name is None else known.index(one_of("look", name, known)) for name in names]
    return torch.tensor(indices, device=world.device)


def check_pixels(rows: int, size: int) -> None:
    if rows * size**2 > MAX_PIXELS:
        raise ValueError(
            f"{rows:,} images of {size}x{size} are over the limit of {MAX_PIXELS:,} pixels in a "
            "batch. Use fewer rows or a smaller image_size."
        )


def reset_mask(mask: Any, rows: int, device: torch.device) -> Tensor:
    array = _array(mask)
    if array.dtype != bool or array.shape != (rows,):
        raise ValueError(
            f"reset_mask must be a bool array of shape ({rows},), "
            f"got {array.dtype} of shape {array.shape}."
        )
    return torch.tensor(array.copy(), device=device)


def row_indices(rows: Any, count: int, device: torch.device) -> Tensor:
    """int64 ``(K,)`` from None (all), an index, a slice, indices or a mask."""
    index = slice(None) if rows is None else rows if isinstance(rows, slice) else _array(rows)
    try:
        return torch.tensor(np.arange(count)[index].reshape(-1).copy(), device=device)
    except IndexError:
        raise ValueError(
            f"rows must be indices below {count}, or a bool mask of that length; got {rows!r:.80}."
        ) from None


def points(xz: Any, rows: int, device: torch.device) -> Tensor:
    tensor = xz.detach() if isinstance(xz, Tensor) else torch.from_numpy(np.array(xz, np.float32))
    if tensor.dim() != 3 or tensor.shape[0] != rows or tensor.shape[2] != 2:
        raise ValueError(f"xz must have shape ({rows}, points, 2), got {tuple(tensor.shape)}.")
    return tensor.to(device, torch.float32)


def check_snapshot(
    snapshot: Snapshot, world: World, dynamics: str, example: WorldState, rows: int
) -> None:
    """Refuse a snapshot that could not have come from an env whose rows look like ``example``."""
    if not isinstance(snapshot, Snapshot):
        raise ValueError(f"Expected a Snapshot from get_state(), got {type(snapshot).__name__}.")
    if (snapshot.world_hash, snapshot.dynamics) != (world.hash, dynamics):
        raise ValueError(
            f"The snapshot is of world {snapshot.world_hash:.12} with dynamics="
            f"{snapshot.dynamics!r}, but this env has world {world.hash:.12} with dynamics="
            f"{dynamics!r}. Restore it in an env made like the one it came from."
        )
    if len(snapshot) not in (1, rows):
        raise ValueError(
            f"The snapshot has {len(snapshot)} rows, but {rows} are to be set. Pass rows= of the "
            "same length, or index the snapshot: one row fans out to any number."
        )
    have = layout(replace(snapshot.state, canvas={}))
    need = layout(replace(example, canvas={}), len(snapshot))
    for name in sorted(have | need):
        if have.get(name) != need.get(name):
            raise ValueError(
                f"The snapshot's {name} is {have.get(name, 'missing')}, but this env needs "
                f"{need.get(name, 'none')}. Use the same rules and task, and keep shapes in edits."
            )


def layout(tree: object, rows: int | None = None) -> dict[str, tuple]:
    """Each tensor's dtype and shape, as it is or as it would be with ``rows`` rows."""
    tensors = named_tensors(tree).items()
    return {
        name: (t.dtype, *(t.shape if rows is None else (rows, *t.shape[1:]))) for name, t in tensors
    }


def check_ranges(state: WorldState, world: World, in_bounds: Tensor) -> None:
    """Refuse a snapshot's state if it indexes what ``world`` lacks, or is not ``in_bounds``."""
    ledger, move_count = state.ledger, world.moves.move_count
    known = (ledger.move >= 0) & (ledger.move < move_count) & (ledger.interrupt < move_count)
    valid = (known & (ledger.interrupt >= -1) & (ledger.phase >= 0)).all(1) & (state.frame >= 0)
    valid &= (state.terrain >= 0) & (state.terrain < len(world.terrain))
    valid &= (state.look >= 0) & (state.look < len(world.manifest.looks)) & in_bounds
    if not valid.all():
        raise ValueError(
            f"Row {int((~valid).nonzero()[0])} of the snapshot holds NaN, or a position, vital, "
            "move, terrain or look out of range. Keep edits within the observation's bounds."
        )


def _array(value: Any) -> np.ndarray:
    if isinstance(value, Tensor):
        value = value.detach().cpu()
        return (value.float() if value.is_floating_point() else value).numpy()
    try:
        return np.asarray(value)
    except ValueError:  # ragged
        return np.asarray(None)
