"""What a stage of a frame is: a definition in torch, and perhaps kernels that do the same."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from torch import Tensor

from marionette_env.kernels.programs import ACCEPTED, SPAN_ROWS, Call
from marionette_env.kernels.structs import Struct
from marionette_env.state.noise import Stream
from marionette_env.state.world_state import Ledger, WorldState


class Frame:
    """What the stages hand to each other. A stage in torch replaces a field, and never writes into
    its tensors. A kernel sees the same fields for one env, and writes in place."""

    previous: WorldState
    state: WorldState  # the next one, as far as it has been made
    actions: Tensor  # (rows,)
    row: int  # in a kernel, the env's number in the batch
    given: Ledger  # in a replay, what stands in for the move filter's result

    stream: Stream | None = None  # of noise: a step's frames share it
    choice: Any  # the dynamics' own
    proposed: Tensor  # (rows, bodies): the moves that the dynamics chose
    wanted: Tensor  # those, after the action and any script
    travel: Tensor  # this and the next two are as in ``Motion``
    altitude: Tensor
    turns: Tensor
    placed: Tensor  # (rows, bodies, 3): the roots before any rule
    unruled: WorldState  # the state before the latest rule
    damage: Tensor  # (rows, bodies)
    earned: Tensor  # this and the next two are the task's ``Verdict``
    ends: Tensor
    wins: Tensor
    plays: Tensor  # bool (rows,): the frame counts

    reward: Tensor  # this and the rest add up over a step, as in ``Outcome``
    success: Tensor
    diverged: Tensor
    corrections: dict[str, Tensor]

    def __init__(self, **fields: Any) -> None:
        for name, value in fields.items():
            setattr(self, name, value)


def each_running_env(function: Callable) -> Callable:
    def loop(own: Any, frames: Any, world: Any, count: int) -> int:
        for row in range(count):
            if not frames.previous.ended[row]:
                function(own, frames[row], world)
        return ACCEPTED

    return loop


def each_env(function: Callable) -> Callable:
    def loop(own: Any, frames: Any, world: Any, count: int) -> int:
        for row in range(count):
            function(own, frames[row], world)
        return ACCEPTED

    return loop


def all_at_once(function: Callable) -> Callable:
    def loop(own: Any, frames: Any, world: Any, count: int) -> int:
        function(own, frames, world, count)
        return ACCEPTED

    return loop


@dataclass(frozen=True)
class Kernel:
    """``function(own, frame, world)``, where ``world`` is from ``worlds.tables``."""

    function: Callable
    # The fields of ``own``. A function is called on each thread, so it can give room to work in.
    own: Mapping[str, Any] | Callable[[], Mapping[str, Any]] = field(default_factory=dict)
    loop: Callable = each_running_env
    # The facts that it sees in ``ledger.facts``: its own name for each, and the state's.
    facts: Mapping[str, str] = field(default_factory=dict)
    # More float32 fields for ``frame``, by shape. Kernels that name the same one share it.
    scratch: Mapping[str, tuple[int, ...]] = field(default_factory=dict)
    memory: bool = False  # whether it sees ``frame.memory``
    correction: str | None = None  # the rule whose total it sees as ``frame.correction``
    span_rows: int = SPAN_ROWS  # the most envs that it is worth giving it at once

    def call(self, frames: Struct, tables: Struct) -> Call:
        own = self.own() if callable(self.own) else self.own
        return self.loop, self.function, Struct(**own), frames, tables


Offer = Sequence[Kernel] | str
"""Kernels that together do a stage, or the reason why there are none."""


@dataclass(frozen=True)
class Stage:
    name: str  # empty for bookkeeping that is not worth listing
    run: Callable[[Frame], None]
    kernels: Offer | Callable[[], Offer]  # a function is called only if kernels can run at all
    author: str = "A stage"  # as an error names the user's code that it runs
    edits_copies: bool = False  # it is given copies of both states, and its result is checked
    is_heavy: bool = False  # in torch between kernels, it is worth all of torch's threads

    def offered(self) -> Offer:
        return self.kernels() if callable(self.kernels) else self.kernels


def offer(part: object, method: str, *arguments: Any) -> Callable[[], Offer]:
    """Asks a rule, task or dynamics what its ``cpu_kernels(*arguments)`` has for ``method``.

    Kernels are not inherited, since a subclass may act otherwise.
    """

    def ask() -> Offer:
        if "cpu_kernels" not in vars(type(part)):
            return f"{type(part).__name__} is written in torch alone"
        offered = part.cpu_kernels(*arguments)  # type: ignore[attr-defined]
        return offered if isinstance(offered, str) else offered[method]

    return ask
