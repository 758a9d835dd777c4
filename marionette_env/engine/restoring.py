"""Checks that a snapshot fits the env that it is to be restored in."""

from collections.abc import Iterable
from dataclasses import replace

from marionette_env.engine.step import in_bounds
from marionette_env.rules import with_facts
from marionette_env.rules.checked import sound_rows
from marionette_env.state.bodies import FOREVER
from marionette_env.state.trees import named_tensors
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World


def check_layout(state: WorldState, example: WorldState, optional_facts: Iterable[str]) -> None:
    """Refuse a state that could not have come from an env whose rows look like ``example``."""
    # The facts of rules that only one side has are dropped, or begin afresh.
    kept, wanted = state.ledger.facts.keys(), example.ledger.facts.keys()
    ignored = {f"ledger.facts.{name}" for name in (kept - wanted) | (set(optional_facts) - kept)}
    have = layout(replace(state, canvas={}))
    need = layout(replace(example, canvas={}), state.rows)
    compare_layouts(have, need, ignored)


def compare_layouts(have: dict, need: dict, ignored: Iterable[str] = ()) -> None:
    for name in sorted((have | need).keys() - set(ignored)):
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


def check_ranges(state: WorldState, world: World, finite_facts: Iterable[str]) -> None:
    """Refuse a snapshot's state if it indexes what ``world`` lacks, or is out of bounds."""
    facts = {name: state.ledger.facts[name] for name in state.ledger.facts.keys() & finite_facts}
    valid = sound_rows(with_facts(state.without_facts(), facts), world) & in_bounds(state, world)
    valid &= state.frame <= FOREVER  # or else counting on could overflow
    if not valid.all():
        raise ValueError(
            f"Env {int((~valid).nonzero()[0])} of the snapshot holds NaN, or a position, vital, "
            "move, frame, terrain or look out of range. Keep edits within the observation's bounds."
        )
