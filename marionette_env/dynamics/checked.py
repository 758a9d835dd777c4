"""Guards around a user's dynamics."""

from dataclasses import dataclass, field, replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from marionette_env.checks import prepared
from marionette_env.dynamics.protocol import Choice, Motion
from marionette_env.rules import checked
from marionette_env.state.layout import describe, in_words
from marionette_env.state.trees import clone, named_tensors, where_rows
from marionette_env.state.world_state import Ledger, WorldState
from marionette_env.worlds.world import World

Faults = dict[str, Tensor]
"""By the words of an error, with ``{row}`` for the env: the rows ``(rows,)`` that it is true of."""


@dataclass
class CheckedChoice(Choice):
    """Its ``notes`` are the model's own choice."""

    faults: Faults = field(default_factory=dict)


@dataclass
class CheckedMotion(Motion):
    faults: Faults = field(default_factory=dict)


def faults_of(holder: object) -> Faults:
    """Of a result, a frame or an outcome. Only a user's dynamics on a GPU leave any."""
    return getattr(holder, "faults", {})


def refuse_faults(faults: Faults) -> None:
    """It waits for the device."""
    for words, rows in faults.items():
        if rows.any():
            raise ValueError(words.replace("{row}", str(int(rows.nonzero()[0]))))


class CheckedDynamics:
    """Hands ``model`` copies, and checks all that it gives back.

    A bad value raises at once on the CPU. A GPU would have to wait for that, so there the result
    holds it as one of its ``faults``.
    """

    def __init__(self, model: Any, world: World) -> None:
        self.name, self.world = type(model).__name__, world
        self.author = f"Dynamics {self.name!r}"
        self.model = prepared(self.author, model, world, ("initial_memory", "choose", "move"))

    def cpu_kernels(self, *_: Any) -> str:
        return f"{self.name} is written in torch alone"

    def initial_memory(self, rows: int) -> dict[str, Tensor]:
        memory = self.model.initial_memory(rows)
        checked.check_named_tensors(f"initial_memory() of {self.name!r}", memory, rows, self.world)
        for name in ("ood_score", "uncertainty"):
            if memory.get(name, torch.empty(rows)).dim() != 1:
                self._refuse("initial_memory", f"an {name} that is not of shape (envs,)")
        return {name: each.detach().contiguous().clone() for name, each in memory.items()}

    def choose(self, state: WorldState, draws: Tensor, temperature: float) -> Choice:
        choice = self.model.choose(_lent(state), draws, temperature)
        if not isinstance(choice, Choice):
            self._refuse("choose", f"{type(choice).__name__}, and not a Choice")
        faults = self._check("choose", "moves", choice.moves, state.ledger.move, state)
        known = (choice.moves >= 0) & (choice.moves < self.world.moves.move_count)
        faults |= self._require("choose", known, state, "a move that the body lacks, or NaN logits")
        moves = choice.moves * known
        return CheckedChoice(moves, replace(choice, moves=moves), faults)

    def move(self, state: WorldState, ledger: Ledger, choice: Choice) -> Motion:
        motion = self.model.move(_lent(state), clone(ledger), choice.notes)
        if not isinstance(motion, Motion):
            self._refuse("move", f"{type(motion).__name__}, and not a Motion")
        if not isinstance(motion.memory, dict) or motion.memory.keys() != state.memory.keys():
            keys = list(motion.memory) if isinstance(motion.memory, dict) else "none"
            self._refuse("move", f"a memory with the keys {keys}, and not {list(state.memory)}")
        faults: Faults = {}
        likes = {"offsets": state.pose, "travel": state.roots[..., :2]}
        for name, like in (likes | dict.fromkeys(("altitude", "turns"), state.headings)).items():
            faults |= self._check("move", name, getattr(motion, name), like, state)
        for name, like in state.memory.items():
            faults |= self._check("move", f"memory[{name!r}]", motion.memory[name], like, state)
        if motion.ledger is not None:
            changed = checked.check_result(self.author, replace(state, ledger=motion.ledger), state)
            given = named_tensors(changed.ledger)
            for name, like in named_tensors(ledger).items():
                faults |= self._check("move", name, given[name], like, state)
            in_range = checked.indices_in_range(changed, self.world)
            faults |= self._require("move", in_range, state, "a move or phase out of range")
            if not in_range.is_cpu:  # the step goes on, and a bad index would stop the device
                motion = replace(motion, ledger=where_rows(in_range, motion.ledger, ledger))
        # Copied, since the model may give the same tensors again, and a reset writes into these.
        memory, offsets = clone(motion.memory), motion.offsets.contiguous()
        return CheckedMotion(
            offsets, motion.travel, motion.altitude, motion.turns, memory, motion.ledger, faults
        )

    def _check(self, method: str, name: str, value: Any, like: Tensor, state: WorldState) -> Faults:
        found, needed = describe(value), describe(like)
        if found != needed:
            self._refuse(method, f"{name} as {in_words(found)}, which must be {in_words(needed)}")
        if not value.is_floating_point() or (value.is_cpu and value.sum().isfinite()):
            return {}
        return self._require(method, value.isfinite(), state, f"NaN or infinity in {name}")

    def _require(self, method: str, valid: Tensor, state: WorldState, fault: str) -> Faults:
        if valid.is_cpu and valid.all():
            return {}
        rows = ~valid[:, None].flatten(1).all(1) & ~state.ended
        faults = {self._in_words(method, f"{fault}, in env {{row}}"): rows}
        if valid.is_cpu:
            refuse_faults(faults)
            return {}
        return faults

    def _refuse(self, method: str, fault: str) -> NoReturn:
        raise ValueError(self._in_words(method, fault))

    def _in_words(self, method: str, fault: str) -> str:
        return (
            f"{self.author} gave {fault}. Correct its {method}(); "
            "marionette_env.check_dynamics tests the whole contract."
        )


def _lent(state: WorldState) -> WorldState:
    """The memory is the step's own copy already, so the model may write into it."""
    return replace(checked.editable_copy(state), memory=dict(state.memory))
