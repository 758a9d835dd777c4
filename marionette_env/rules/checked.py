"""Guards around users' rules."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marionette_env.kernels.formulas import Value, formula
from marionette_env.kernels.jit import helper
from marionette_env.state.bodies import FOREVER
from marionette_env.state.layout import describe, in_words, paths, refuse_layout, tensors
from marionette_env.state.trees import clone, named_tensors
from marionette_env.state.world_state import NO_MOVE, Ledger, WorldState
from marionette_env.worlds.world import World


def editable_copy(state: WorldState) -> WorldState:
    """What a user's rule is given. It shares no tensor with the env, so it may be written into."""
    return clone(replace(state, memory={}, canvas={}))


def check_structure(author: str, result: object, facts: Iterable[str]) -> WorldState:
    """``result``, if it is a state with no facts but ``facts``."""
    if not isinstance(result, WorldState) or not isinstance(result.ledger, Ledger):
        raise ValueError(
            f"{author} returned {type(result).__name__}. Return the WorldState that it was "
            "given, edited."
        )
    if added := result.ledger.facts.keys() - facts:
        raise ValueError(
            f"{author} added ledger.facts.{min(added)}. Declare a fact in its initial_facts()."
        )
    return result


def check_result(author: str, result: Any, given: WorldState) -> WorldState:
    """``result`` with the memory of ``given``, if it is laid out like it."""
    facts = given.ledger.facts
    have, need = tensors(check_structure(author, result, facts), facts), tensors(given, facts)
    for name, found, needed in zip(
        paths(given), map(describe, have), map(describe, need), strict=True
    ):
        if found != needed:
            refuse_layout(author, name, found, needed)
    return replace(result, memory=given.memory, canvas=given.canvas)


def indices_in_range(state: WorldState, world: World) -> Tensor:
    """Bool ``(rows,)``: the row names only what ``world`` has. Kernels rely on it."""
    known = _has_known_moves(state.ledger, world.moves.move_count).all(1)
    return known & _has_known_setting(state, len(world.terrain), len(world.manifest.looks))


@formula
def _has_known_moves(ledger: Any, count: Value) -> Value:
    known = (ledger.move >= 0) & (ledger.move < count)
    known = known & (ledger.interrupt >= NO_MOVE) & (ledger.interrupt < count)
    return known & (ledger.phase >= 0) & (ledger.phase <= 2 * FOREVER)


@formula
def _has_known_setting(state: Any, terrains: int, looks: int) -> Value:
    known = (state.terrain >= 0) & (state.terrain < terrains)
    return known & (state.look >= 0) & (state.look < looks) & (state.frame >= 0)


@helper
def names_only_known(state: Any, world: Any) -> bool:
    """The twin of ``indices_in_range``."""
    known = _has_known_setting(state, len(world.heights), world.look_count)
    for body in range(world.body_count):
        known &= _has_known_moves(state[body], world.moves.move_count[body])
    return known


def sound_rows(state: WorldState, world: World) -> Tensor:
    """Bool ``(rows,)``: the row holds no NaN, no infinity and no index out of range."""
    tensors = named_tensors(replace(state, memory={}, canvas={})).values()
    finite = [t[:, None].flatten(1).isfinite().all(1) for t in tensors if t.is_floating_point()]
    return torch.stack(finite).all(0) & indices_in_range(state, world)


def check_named_tensors(source: str, named: object, rows: int, world: World) -> dict[str, Tensor]:
    rule = (
        f"{source} must give a dict from names to tensors of shape ({rows}, ...) on {world.device}"
    )
    if not isinstance(named, dict):
        raise ValueError(f"{rule}, got {type(named).__name__}.")
    for key, each in named.items():
        fits = isinstance(each, Tensor) and (each.shape[:1], each.device) == ((rows,), world.device)
        if not (fits and isinstance(key, str)):
            raise ValueError(f"{rule}; its {key!r} is {in_words(describe(each))}.")
    return named


def initial_facts(name: str, keeper: Any, state: WorldState, world: World) -> dict[str, Tensor]:
    """Those of a rule or a task."""
    facts = keeper.initial_facts(state, world)
    return check_named_tensors(f"initial_facts() of {name!r}", facts, state.rows, world)
