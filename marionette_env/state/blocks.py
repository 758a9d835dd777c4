"""Tensors in one allocation, each made when it is first read.

Making all the tensors of a state takes longer than the kernels take to play one env's frame, and a
user's rule or task reads only a few of them.
"""

import ctypes
from dataclasses import dataclass, fields
from typing import Any

import numpy as np
from torch import Tensor

from marionette_env.kernels.memory import allocate
from marionette_env.state.layout import Layout, Specs
from marionette_env.state.trees import from_numpy
from marionette_env.state.world_state import Ledger, WorldState


class Block:
    def __init__(self, specs: Specs, rows: int) -> None:
        self.specs, self.rows = specs, rows
        self.data = allocate(rows * specs.row_bytes or 1, specs.spare)
        self.start = ctypes.addressof(ctypes.c_char.from_buffer(self.data.data))
        self.made: dict[str, Tensor] = {}

    def addresses(self) -> np.ndarray:
        return self.specs.offsets * self.rows + self.start

    def tensor(self, name: str) -> Tensor:
        dtype, shape, kind, offset = self.specs.places[name]
        array = np.ndarray((self.rows, *shape), kind, self.data, self.rows * offset)
        self.made[name] = tensor = from_numpy(array, dtype)
        return tensor

    def holds(self, name: str, value: Any) -> bool:
        """Whether ``value`` is this block's tensor ``name``, and has not been given other data."""
        return (
            name in self.made
            and self.made[name] is value
            and value.data_ptr() == self._address(name)
        )

    def _address(self, name: str) -> int:
        return self.start + self.rows * self.specs.places[name][3]

    def store(self, name: str, value: Any, author: str) -> None:
        value = self.specs.check(name, value, self.rows, author)
        ctypes.memmove(self._address(name), value.data_ptr(), value.nbytes)


class StateBlock(Block):
    specs: Layout

    def copy(self) -> "StateBlock":
        copied = StateBlock(self.specs, self.rows)
        copied.data[:] = self.data
        return copied

    def state(self, memory: dict[str, Tensor], canvas: dict[str, Tensor]) -> WorldState:
        ledger, state = object.__new__(_LazyLedger), object.__new__(_LazyState)
        ledger.block = state.block = self
        ledger.facts = {name: self.tensor(f"ledger.facts.{name}") for name in self.specs.facts}
        state.ledger, state.memory, state.canvas = ledger, memory, canvas
        return state

    def store_state(self, state: WorldState, like: "StateBlock", author: str) -> None:
        """Copy in ``state``, which was made from ``like``: this block, or a copy of it."""
        if like is not self:
            self.data[:] = like.data
        for kind, part in ((_LazyState, state), (_LazyLedger, state.ledger)):
            is_like = getattr(part, "block", None) is like
            for name, value in (kind.loaded(part) if is_like else vars(part)).items():
                if (path := kind.paths.get(name)) and not like.holds(path, value):
                    self.store(path, value, author)
        for name in self.specs.facts:
            path, value = f"ledger.facts.{name}", state.ledger.facts.get(name)
            if not like.holds(path, value):
                self.store(path, value, author)


@dataclass
class _Unread:
    """Stands for a field until the first read puts its tensor in the object."""

    name: str
    path: str

    def __get__(self, owner: Any, _: type) -> Any:
        if owner is None:
            return self
        setattr(owner, self.name, tensor := owner.block.tensor(self.path))
        return tensor


def _lazy(plain: Any, prefix: str) -> Any:
    class Lazy(plain):
        """Whatever is made from it, by ``replace``, ``copy`` or ``pickle``, is plain."""

        __slots__ = ("block",)
        paths = {each.name: prefix + each.name for each in fields(plain) if each.type is Tensor}
        loaded = vars(plain)["__dict__"].__get__

        def __new__(cls, *values: Any, **named: Any) -> Any:
            return plain(*values, **named)

        @property
        def __dict__(self) -> dict[str, Any]:  # type: ignore[override]
            return {each.name: getattr(self, each.name) for each in fields(plain)}

        def __reduce__(self) -> tuple:
            return plain, tuple(vars(self).values())

    for name, path in Lazy.paths.items():
        setattr(Lazy, name, _Unread(name, path))
    Lazy.__name__ = Lazy.__qualname__ = plain.__name__
    return Lazy


_LazyState, _LazyLedger = _lazy(WorldState, ""), _lazy(Ledger, "ledger.")
