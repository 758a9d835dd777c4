"""Checks that a snapshot fits the env that it is to be restored in."""

from collections.abc import Iterable
from dataclasses import replace

from torch import Tensor

from marionette_env.envs.snapshot import Snapshot
from marionette_env.rules.checked import indices_in_range
from marionette_env.state.rows import named_tensors
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World


def check_snapshot(
    snapshot: Snapshot,
    world: World,
    dynamics: str,
    example: WorldState,
    rows: int,
    optional_facts: Iterable[str],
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
    # The facts of rules that only one side has are dropped, or begin afresh.
    kept, wanted = snapshot.state.ledger.facts.keys(), example.ledger.facts.keys()
    ignored = {f"ledger.facts.{name}" for name in (kept - wanted) | (set(optional_facts) - kept)}
    have = layout(replace(snapshot.state, canvas={}))
    need = layout(replace(example, canvas={}), len(snapshot))
    for name in sorted((have | need).keys() - ignored):
        if have.get(name) != need.get(name):
            raise ValueError(
                f"The snapshot's {name} is {have.get(name, 'missing')}, but this env needs "
                f"{need.get(name, 'none')}. Use the same task, and keep shapes in edits."
            )


def layout(tree: object, rows: int | None = None) -> dict[str, tuple]:
    """Each tensor's dtype and shape, as it is or as it would be with ``rows`` rows."""
    tensors = named_tensors(tree).items()
    return {
        name: (t.dtype, *(t.shape if rows is None else (rows, *t.shape[1:]))) for name, t in tensors
    }


def check_ranges(state: WorldState, world: World, in_bounds: Tensor) -> None:
    """Refuse a snapshot's state if it indexes what ``world`` lacks, or is not ``in_bounds``."""
    valid = indices_in_range(state, world) & in_bounds
    if not valid.all():
        raise ValueError(
            f"Row {int((~valid).nonzero()[0])} of the snapshot holds NaN, or a position, vital, "
            "move, terrain or look out of range. Keep edits within the observation's bounds."
        )
