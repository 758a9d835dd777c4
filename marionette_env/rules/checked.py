"""Guards around users' rules."""

from dataclasses import replace

import torch
from torch import Tensor

from marionette_env.state.bodies import FOREVER
from marionette_env.state.rows import clone, named_tensors
from marionette_env.state.world_state import NO_MOVE, Ledger, WorldState
from marionette_env.worlds.world import World


def editable_copy(state: WorldState) -> WorldState:
    """What a user's rule is given. It shares no tensor with the env, so it may be written into."""
    return clone(replace(state, memory={}, canvas={}))


def check_result(name: str, result: object, given: WorldState) -> WorldState:
    """``result`` with the memory of ``given``, if it is laid out like it."""
    if not isinstance(result, WorldState) or not isinstance(result.ledger, Ledger):
        raise ValueError(
            f"Rule {name!r} returned {type(result).__name__}. Return the WorldState that it was "
            "given, edited."
        )
    have, need = _layout(result), _layout(given)
    for field in sorted(have | need):
        if field not in need:
            raise ValueError(
                f"Rule {name!r} added {field}. Declare a fact in the initial_facts() of a Rule."
            )
        if have.get(field) != need[field]:
            raise ValueError(
                f"Rule {name!r} returned {field} as {have.get(field, 'nothing')}. It must stay "
                f"{need[field]}."
            )
    return replace(result, memory=given.memory, canvas=given.canvas)


def indices_in_range(state: WorldState, world: World) -> Tensor:
    """Bool ``(rows,)``: the row names only what ``world`` has. Kernels rely on it."""
    ledger, move_count = state.ledger, world.moves.move_count
    known = (ledger.move >= 0) & (ledger.move < move_count) & (ledger.interrupt < move_count)
    known &= (ledger.interrupt >= NO_MOVE) & (ledger.phase >= 0) & (ledger.phase <= 2 * FOREVER)
    valid = known.all(1) & (state.terrain >= 0) & (state.terrain < len(world.terrain))
    return valid & (state.frame >= 0) & (state.look >= 0) & (state.look < len(world.manifest.looks))


def sound_rows(state: WorldState, world: World) -> Tensor:
    """Bool ``(rows,)``: the row holds no NaN, no infinity and no index out of range."""
    tensors = named_tensors(replace(state, memory={}, canvas={})).values()
    finite = [t[:, None].flatten(1).isfinite().all(1) for t in tensors if t.is_floating_point()]
    return torch.stack(finite).all(0) & indices_in_range(state, world)


def check_initial_facts(name: str, facts: object, state: WorldState) -> dict[str, Tensor]:
    if not isinstance(facts, dict) or not all(
        isinstance(key, str)
        and isinstance(fact, Tensor)
        and (fact.shape[:1], fact.device) == ((state.rows,), state.device)
        for key, fact in facts.items()
    ):
        raise ValueError(
            f"initial_facts() of {name!r} must give a dict from names to tensors of shape "
            "(state.rows, ...) on state.device."
        )
    return facts


def _layout(state: WorldState) -> dict[str, str | tuple]:
    ledger = vars(state.ledger) | {"facts": None}
    fields = vars(state) | {"ledger": None, "memory": None, "canvas": None}
    fields |= {f"ledger.{name}": value for name, value in ledger.items()}
    fields |= {f"ledger.facts.{name}": value for name, value in state.ledger.facts.items()}
    return {
        name: (tuple(value.shape), value.dtype, value.device)
        if isinstance(value, Tensor)
        else type(value).__name__
        for name, value in fields.items()
    }
