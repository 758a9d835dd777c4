"""Rules that take a body over: its moves, or the path of its root."""

import copy
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from numbers import Integral
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.checks import MAX_SCRIPT_LENGTH, counted_names, one_of, true_or_false
from marionette_env.kernels.formulas import Value, clamp, formula, length, where
from marionette_env.kernels.jit import helper
from marionette_env.rules.base import Rule, shift_roots, with_facts
from marionette_env.rules.move_filter import is_free
from marionette_env.state.geometry import bearing, horizontal
from marionette_env.state.stage import Kernel, Offer
from marionette_env.state.world_state import NO_MOVE, WorldState
from marionette_env.terrain.kernels import ground_of, shift_root
from marionette_env.worlds.world import World

AUTO, RELEASED = -1, -2  # in a script: the dynamics choose; the script says nothing
MAX_SCRIPT_ENTRIES = 2**26  # over all rows
MAX_COORDINATE = 2000.0  # metres
STANDING = 1e-3  # metres per frame, under which a path has no direction


class _Script(Rule):
    """Plays ``table``, ``(1 or envs, length, ...)``. How far each env has come is a fact."""

    table: Tensor
    index: int  # of the body

    def __init__(self, body: str, kind: str) -> None:
        self.body, self.kind = body, kind

    @property
    def name(self) -> str:
        return f"{self.kind}_{self.body}"

    @property
    def is_per_row(self) -> bool:
        return len(self.table) > 1

    def check(self, example: WorldState, world: World) -> None:
        if len(self.table) not in (1, example.rows):
            raise ValueError(
                f"Rule {self.name!r} has scripts for {len(self.table)} envs, but is to run on "
                f"{example.rows}. Give one for each env, or one for all."
            )

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        return {self.name: torch.zeros_like(state.frame)}

    def _with_table(self, table: np.ndarray, world: World) -> Rule:
        ready = copy.copy(self)
        ready.index, ready.table = world.body_index(self.body), torch.tensor(table).to(world.device)
        return ready

    def _kernel(self, function: Callable, facts: dict[str, str], **flags: bool) -> list[Kernel]:
        own = {"table": self.table, "index": self.index, **flags}
        return [Kernel(function, own, facts={"cursor": self.name, **facts})]


class ForceMovesRule(_Script):
    """Whenever ``body`` is free, it takes the next of ``moves``. The move filter still applies.

    ``moves`` is a move's name or token, or a list of them; "slam:3" counts three times, and "auto"
    or -1 leaves the choice to the dynamics. A list of lists, or an array ``(envs, length)``, gives
    each env its own. After the last, the body is released, or with ``repeat`` starts again.
    """

    leaves_choices: bool

    def __init__(self, body: str, moves: Any, repeat: bool = False) -> None:
        super().__init__(body, "force_moves")
        self.moves, self.repeat = copy.deepcopy(moves), true_or_false("repeat", repeat)

    def prepare(self, world: World) -> Rule:
        given = self.moves.tolist() if isinstance(self.moves, np.ndarray | Tensor) else self.moves
        given = list(given) if isinstance(given, list | tuple) else [given]
        per_row = given and all(isinstance(each, list | tuple | np.ndarray) for each in given)
        scripts, longest = [], 1
        for entries in given if per_row else [given]:
            scripts.append(self._tokens(entries, world))
            longest = max(longest, len(scripts[-1]))
            if longest * len(scripts) > MAX_SCRIPT_ENTRIES:
                raise ValueError(f"Scripts may have {MAX_SCRIPT_ENTRIES:,} moves over all envs.")
        table = np.full((len(scripts), longest + 1), RELEASED)
        for row, tokens in zip(table, scripts, strict=True):
            row[: len(tokens)] = tokens
        ready = self._with_table(table, world)
        assert isinstance(ready, ForceMovesRule)
        ready.leaves_choices = bool((table == AUTO).any())
        return ready

    def steer(self, wanted: Tensor, proposed: Tensor, state: WorldState) -> Tensor:
        """``wanted`` ``(envs, bodies)`` with this body's token. The dynamics chose ``proposed``."""
        cursor, wanted = state.ledger.facts[self.name], wanted.clone()
        token = _entry(self.table, _numbers(state), cursor)
        wanted[:, self.index] = _steered(token, wanted[:, self.index], proposed[:, self.index])
        return wanted

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        chose = _chooses(world.moves, world.moves.first_entry, previous.ledger)[:, self.index]
        cursor = _advanced(self, _numbers(state), state.ledger.facts[self.name] + chose)
        return with_facts(state, {self.name: cursor})

    def cpu_kernels(self, example: WorldState, world: World) -> dict[str, Offer]:
        return {
            "steer": self._kernel(_steer, {}),
            "apply": self._kernel(_advance_cursor, {}, repeat=self.repeat),
        }

    def _tokens(self, entries: Sequence[Any], world: World) -> np.ndarray:
        body = world.bodies[world.body_index(self.body)]
        names = [name for name in body.move_names if name != body.vitals.death_move]
        runs: list[tuple[int, int]] = []
        for entry in entries:
            if isinstance(entry, Integral) and not isinstance(entry, bool):
                if not AUTO <= int(entry) < len(body.moves):
                    raise ValueError(
                        f"The {body.name}'s tokens are 0 to {len(body.moves) - 1}, or -1 for the "
                        f"dynamics' choice; got {entry}."
                    )
                named = [("auto" if entry == AUTO else body.move_names[int(entry)], 1)]
            else:
                named = counted_names(entry, "move")
            for name, count in named:
                one_of(f"move of the {body.name}", name, [*names, "auto"])
                runs.append((body.move_names.index(name) if name in names else AUTO, count))
        if sum(count for _, count in runs) > MAX_SCRIPT_LENGTH:
            raise ValueError(f"A script may have {MAX_SCRIPT_LENGTH:,} moves. Use repeat=True.")
        return np.repeat(*np.array(runs, dtype=np.int64).reshape(-1, 2).T)


class AutopilotRule(Rule):
    """Leaves the agent's body to ActionGPT. Actions are ignored."""

    name = "autopilot"

    def prepare(self, world: World) -> Rule:
        return ForceMovesRule(world.bodies[-1].name, "auto", repeat=True).prepare(world)

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        return state


class ScriptPathRule(_Script):
    """Puts the root of ``body`` at the next point of ``path`` at each frame, then releases it.

    ``path`` is ``(frames, 2)`` or ``(envs, frames, 2)``: world x and z in metres, ``relative`` to
    where the root was as the script began, or absolute. With ``face_travel`` it sets the heading.
    """

    def __init__(
        self, body: str, path: Any, relative: bool = True, face_travel: bool = False
    ) -> None:
        super().__init__(body, "script_path")
        self.relative = true_or_false("relative", relative)
        self.face_travel = true_or_false("face_travel", face_travel)
        try:
            points = np.array(path.tolist() if isinstance(path, Tensor) else path, np.float32)
        except (TypeError, ValueError):
            points = np.empty(0, np.float32)
        fits = points.ndim in (2, 3) and points.shape[-1] == 2
        if not fits or not 0 < points.size <= MAX_SCRIPT_ENTRIES:
            raise ValueError(
                "path must hold (x, z) for each frame, in shape (frames, 2) or (envs, frames, 2), "
                f"with at most {MAX_SCRIPT_ENTRIES:,} numbers; got shape {points.shape}."
            )
        if not (np.abs(points) <= MAX_COORDINATE).all():
            raise ValueError(f"path holds NaN, or a point over {MAX_COORDINATE:,.0f} m out.")
        self.path = points.reshape(-1, *points.shape[-2:])

    def prepare(self, world: World) -> Rule:
        return self._with_table(self.path, world)

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        origin = torch.zeros_like(horizontal(state.roots[:, 0]))
        return super().initial_facts(state, world) | {f"{self.name}_origin": origin}

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        cursor, origin = (state.ledger.facts[self.name + end] for end in ("", "_origin"))
        before, plays = horizontal(previous.roots[:, self.index]), cursor < self.table.shape[1]
        origin = torch.where((cursor == 0)[:, None], before * self.relative, origin)
        target = origin + _entry(self.table, _numbers(state), cursor)
        shift = torch.zeros_like(horizontal(state.roots))
        shift[:, self.index] = (target - horizontal(state.roots[:, self.index])) * plays[:, None]
        state = shift_roots(state, shift, world)
        if self.face_travel:
            travel, headings = target - before, state.headings.clone()
            turns = plays & (travel.norm(dim=-1) > STANDING)
            headings[:, self.index] = torch.where(turns, bearing(travel), headings[:, self.index])
            state = replace(state, headings=headings)
        return with_facts(state, {self.name: cursor + 1, f"{self.name}_origin": origin})

    def cpu_kernels(self, example: WorldState, world: World) -> dict[str, Offer]:
        flags = {"relative": self.relative, "face_travel": self.face_travel}
        return {"apply": self._kernel(_follow_path, {"origin": f"{self.name}_origin"}, **flags)}


def _numbers(state: WorldState) -> Tensor:
    return torch.arange(state.rows, device=state.device)


@formula
def _place(table: Value, row: Value, cursor: Value) -> tuple[Value, Value]:
    return row % len(table), clamp(cursor, 0, table.shape[1] - 1)


@formula
def _entry(table: Value, row: Value, cursor: Value) -> Value:
    return table[_place(table, row, cursor)]


@formula
def _steered(token: Value, wanted: Value, proposed: Value) -> Value:
    return where(token == RELEASED, wanted, where(token == AUTO, proposed, token))


@formula
def _chooses(moves: Any, first_entry: Value, ledger: Any) -> Value:
    return is_free(moves, first_entry, ledger) & (ledger.interrupt == NO_MOVE)


@formula
def _advanced(script: Any, row: Value, cursor: Value) -> Value:
    return cursor * (_entry(script.table, row, cursor) != RELEASED) if script.repeat else cursor


@helper
def _steer(script: Any, frame: Any, world: Any) -> None:
    token, body = _entry(script.table, frame.row, frame.previous.ledger.facts.cursor), script.index
    frame.wanted[body] = _steered(token, frame.wanted[body], frame.proposed[body])


@helper
def _advance_cursor(script: Any, frame: Any, world: Any) -> None:
    facts, body = frame.state.ledger.facts, script.index
    chose = _chooses(world.moves, world.rigs[body].first_entry, frame.previous[body])
    facts.cursor = _advanced(script, frame.row, facts.cursor + chose)


@helper
def _follow_path(script: Any, frame: Any, world: Any) -> None:
    facts, body = frame.state.ledger.facts, frame.state[script.index]
    before, root = frame.previous.roots[script.index], body.roots
    if facts.cursor == 0:
        facts.origin[0], facts.origin[1] = before[0] * script.relative, before[2] * script.relative
    if facts.cursor < script.table.shape[1]:
        point = script.table[_place(script.table, frame.row, facts.cursor)]
        x, z = facts.origin[0] + point[0], facts.origin[1] + point[1]
        shift_root(ground_of(frame.state, world), root, x - root[0], z - root[2])
        if script.face_travel and length(x - before[0], z - before[2]) > STANDING:
            body.headings = math.atan2(x - before[0], z - before[2])
    facts.cursor += 1
