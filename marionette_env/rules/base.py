"""What a rule is, and helpers for writing one."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from marionette_env.checks import whole_number
from marionette_env.state import noise
from marionette_env.state.geometry import horizontal, with_height
from marionette_env.state.stage import Offer
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

RuleFunction = Callable[[WorldState, WorldState, World], WorldState]


class Rule(ABC):
    """Repairs a batch of states at every frame, before the ledger and the task see them.

    It keeps all that it must remember in ``ledger.facts``, so that snapshots hold it.
    """

    @property
    def name(self) -> str:
        """An env holds one rule of each name."""
        return type(self).__name__

    @property
    def runs_user_code(self) -> bool:
        """Such a rule is given a copy of the state, and what it returns is checked."""
        return not type(self).__module__.startswith("marionette_env.")

    def beside(self, others: Mapping[str, "Rule"]) -> "Rule":
        """The rule as it joins ``others``, by name. One that was given no name replaces none."""
        return self

    def prepare(self, world: World) -> "Rule":
        """The rule as it will run in ``world``. Make constant tensors here, on its device."""
        return self

    def check(self, example: WorldState, world: World) -> None:  # noqa: B027 (optional hook)
        """Raise ValueError if the rule cannot run on states laid out like ``example``."""

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        """What the rule keeps in ``ledger.facts``, each ``(envs, ...)``, as an episode starts."""
        return {}

    def info(self, state: WorldState) -> dict[str, Tensor]:
        """Entries ``(envs,)`` for the info of the step that ended in ``state``."""
        return {}

    @abstractmethod
    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        """Return the repaired ``state``. Never write into ``previous``.

        Move a body through ``roots``; the engine then rewrites its root step in ``pose``.
        """


@dataclass(frozen=True)
class FunctionRule(Rule):
    """A function with the arguments of ``Rule.apply``, as a rule."""

    function: RuleFunction
    label: str | None = None
    runs_user_code = True

    def __post_init__(self) -> None:
        check_arguments(self.function, ("state", "previous", "world"), "Rule")

    def beside(self, others: Mapping[str, Rule]) -> Rule:
        if self.label or others.get(self.name, self) == self:
            return self
        return replace(self, label=f"{self.name}_{len(others) + 1}")

    @property
    def name(self) -> str:
        return self.label or function_name(self.function)

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        return self.function(state, previous, world)

    def cpu_kernels(self, example: WorldState, world: World) -> dict[str, Offer]:
        return {"apply": f"the function {self.name} is written in torch alone"}


def function_name(function: Callable) -> str:
    function = getattr(function, "func", function)  # a partial
    return getattr(function, "__name__", type(function).__name__).strip("<>")


def check_arguments(function: Callable, names: tuple[str, ...], role: str) -> None:
    try:
        inspect.signature(function).bind(*names)
    except TypeError:
        raise ValueError(
            f"{role} {function_name(function)!r} must take ({', '.join(names)})."
        ) from None


def shift_roots(state: WorldState, shift: Tensor, world: World) -> WorldState:
    """Move bodies by xz ``shift`` ``(envs, bodies, 2)``, keeping their height above the ground."""
    xz = horizontal(state.roots)
    if not isinstance(shift, Tensor) or shift.shape != xz.shape:
        raise ValueError(
            f"shift_roots takes a tensor (envs, bodies, 2) of x and z, here {tuple(xz.shape)}; "
            f"got {type(shift).__name__} {tuple(getattr(shift, 'shape', ()))}."
        )
    before, after = world.terrain.height(state.terrain, torch.cat([xz, xz + shift], 1)).chunk(2, 1)
    return replace(state, roots=state.roots + with_height(shift, after - before))


def with_facts(state: WorldState, facts: dict[str, Tensor]) -> WorldState:
    """``state`` with these entries of ``ledger.facts`` set."""
    return replace(state, ledger=replace(state.ledger, facts=state.ledger.facts | facts))


def random_draws(state: WorldState, stream: int, count: int = 1) -> Tensor:
    """Uniform draws ``(envs, count)``, fixed by the env's seed, episode and frame, and ``stream``.

    ``stream`` is any number below 2**31 that no other rule or task uses.
    """
    if not isinstance(stream, Tensor):
        stream = whole_number("The stream of random_draws", stream, -(2**31), 2**31 - 1)
    count = whole_number("The count of random_draws", count, 0, 2**16)
    seed = state.seed ^ (stream << 32)
    return noise.uniform(seed, state.episode, state.frame, noise.Purpose.RULES, count)
