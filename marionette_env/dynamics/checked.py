"""Guards around a user's dynamics."""

from dataclasses import replace
from typing import Any, NoReturn

import torch
from torch import Tensor

from marionette_env.checks import prepared
from marionette_env.dynamics.protocol import Choice, Motion
from marionette_env.rules import checked
from marionette_env.state.layout import describe, in_words
from marionette_env.state.rows import clone, named_tensors
from marionette_env.state.world_state import Ledger, WorldState
from marionette_env.worlds.world import World


class CheckedDynamics:
    """Hands ``model`` copies, and checks all that it gives back.

    Values are checked only on the CPU, since a GPU would have to wait. There, a NaN makes its env
    diverge, and an unknown move becomes move 0.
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
        self._check("choose", "moves", choice.moves, state.ledger.move, state)
        known = (choice.moves >= 0) & (choice.moves < self.world.moves.move_count)
        self._require("choose", known, state, "a move that the body lacks, or NaN logits")
        return replace(choice, moves=choice.moves * known)

    def move(self, state: WorldState, ledger: Ledger, choice: Choice) -> Motion:
        motion = self.model.move(_lent(state), clone(ledger), choice)
        if not isinstance(motion, Motion):
            self._refuse("move", f"{type(motion).__name__}, and not a Motion")
        if not isinstance(motion.memory, dict) or motion.memory.keys() != state.memory.keys():
            keys = list(motion.memory) if isinstance(motion.memory, dict) else "none"
            self._refuse("move", f"a memory with the keys {keys}, and not {list(state.memory)}")
        likes = {"offsets": state.pose, "travel": state.roots[..., :2]}
        for name, like in (likes | dict.fromkeys(("altitude", "turns"), state.headings)).items():
            self._check("move", name, getattr(motion, name), like, state)
        for name, like in state.memory.items():
            self._check("move", f"memory[{name!r}]", motion.memory[name], like, state)
        if motion.ledger is not None:
            changed = checked.check_result(self.author, replace(state, ledger=motion.ledger), state)
            for name, like in named_tensors(ledger).items():
                self._check("move", name, named_tensors(changed.ledger)[name], like, state)
            in_range = checked.indices_in_range(changed, self.world)
            self._require("move", in_range, state, "a move or phase out of range")
        # Copied, since the model may give the same tensors again, and a reset writes into these.
        return replace(motion, memory=clone(motion.memory), offsets=motion.offsets.contiguous())

    def _check(self, method: str, name: str, value: Any, like: Tensor, state: WorldState) -> None:
        found, needed = describe(value), describe(like)
        if found != needed:
            self._refuse(method, f"{name} as {in_words(found)}, which must be {in_words(needed)}")
        if value.is_floating_point() and value.is_cpu and not value.sum().isfinite():
            self._require(method, value.isfinite(), state, f"NaN or infinity in {name}")

    def _require(self, method: str, valid: Tensor, state: WorldState, fault: str) -> None:
        if valid.is_cpu and not valid.all():
            faulty = ~valid.reshape(state.rows, -1).all(1) & ~state.ended
            if faulty.any():
                self._refuse(method, f"{fault}, in env {int(faulty.nonzero()[0])}")

    def _refuse(self, method: str, fault: str) -> NoReturn:
        raise ValueError(
            f"{self.author} gave {fault}. Correct its {method}(); "
            "marionette_env.check_dynamics tests the whole contract."
        )


def _lent(state: WorldState) -> WorldState:
    """The memory is the step's own copy already, so the model may write into it."""
    return replace(checked.editable_copy(state), memory=dict(state.memory))
