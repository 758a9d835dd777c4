"""A state as a flat list of tensors, which is how kernels are pointed at it."""

from collections import deque
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import fields
from itertools import accumulate
from operator import attrgetter
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from marionette_env.kernels.programs import group
from marionette_env.kernels.structs import Slot, Struct
from marionette_env.state.trees import as_numpy, from_numpy
from marionette_env.state.world_state import Ledger, WorldState

SPARE_BLOCKS = 6  # as many as a frame with a user's rule has in use
_OWN = [each.name for each in fields(WorldState) if each.type is Tensor]
_LEDGER = [each.name for each in fields(Ledger) if each.type is Tensor]
_read_own, _read_ledger = attrgetter(*_OWN), attrgetter(*_LEDGER)


class Specs:
    """The types and shapes of named tensors, for any number of rows."""

    def __init__(self, examples: Mapping[str, Tensor]) -> None:
        self.names = list(examples)
        self.arrays = [as_numpy(each[:1]) for each in examples.values()]
        # In a block, each begins at its offset times the number of rows.
        *offsets, self.row_bytes = accumulate(
            (-(-a.nbytes // 8) * 8 for a in self.arrays), initial=0
        )
        self.spare: deque[bytearray] = deque(maxlen=SPARE_BLOCKS)
        self._copies = np.array([(0, 0, a.nbytes) for a in self.arrays], np.int64).reshape(-1, 3)
        self.offsets = np.array(offsets, np.int64)
        self.places = {
            name: (examples[name].dtype, array.shape[1:], array.dtype, offset)
            for name, array, offset in zip(self.names, self.arrays, offsets, strict=True)
        }

    def allocate(self, rows: int, make: Any = np.empty) -> list[Tensor]:
        """Through NumPy, so that nothing can resize them while a kernel has their addresses."""
        places = self.places.values()
        return [from_numpy(make((rows, *shape), kind), dtype) for dtype, shape, kind, _ in places]

    def copies(self, targets: np.ndarray, sources: Sequence[Tensor]) -> np.ndarray:
        """For ``Program.run``."""
        copies = self._copies.copy()
        copies[:, 0], copies[:, 1] = targets, addresses(sources)
        return copies

    def checked(self, tensors: Sequence[Any], rows: int, author: str) -> list[Tensor]:
        return [self.check(*each, rows, author) for each in zip(self.names, tensors, strict=True)]

    def check(self, name: str, tensor: Any, rows: int, author: str) -> Tensor:
        """``tensor``, contiguous. It refuses one that a kernel would misread."""
        dtype, shape, _, _ = self.places[name]
        is_here = isinstance(tensor, Tensor) and tensor.is_cpu
        if not (is_here and tensor.dtype is dtype and tensor.shape == (rows, *shape)):
            refuse_layout(
                author, name, describe(tensor), ((rows, *shape), dtype, torch.device("cpu"))
            )
        return tensor.contiguous()


class Layout(Specs):
    """Of states like ``example``, without their memory and canvas."""

    def __init__(self, example: WorldState) -> None:
        self.facts = list(example.ledger.facts)
        super().__init__(dict(zip(paths(example), self.tensors(example), strict=True)))

    def tensors(self, state: WorldState) -> list[Any]:
        return tensors(state, self.facts)

    def state(self, tensors: Sequence[Tensor], memory: dict, canvas: dict) -> WorldState:
        """The reverse of ``tensors``."""
        own, entries, facts = self._split(tensors)
        ledger = Ledger(**entries, facts=facts)
        return WorldState(**own, ledger=ledger, memory=memory, canvas=canvas)

    def struct(self, slots: Sequence[Slot], facts: Mapping[str, str]) -> Struct:
        """The state as a kernel sees it. The ledger's fields can also be read without `.ledger`."""
        own, entries, known = self._split(slots)
        ledger = entries | {"facts": {alias: known[name] for alias, name in facts.items()}}
        return Struct(**own, **entries, ledger=ledger, **group(slots))

    def _split(self, items: Sequence[Any]) -> list[dict[str, Any]]:
        remaining = iter(items)
        return [dict(zip(names, remaining, strict=False)) for names in (_OWN, _LEDGER, self.facts)]


def tensors(state: WorldState, facts: Iterable[str]) -> list[Any]:
    return [*_read_own(state), *_read_ledger(state.ledger), *map(state.ledger.facts.get, facts)]


def paths(state: WorldState) -> list[str]:
    """The names of the tensors of ``state`` in the order of its ``Layout``."""
    facts = [f"facts.{name}" for name in state.ledger.facts]
    return [*_OWN, *(f"ledger.{name}" for name in (*_LEDGER, *facts))]


def describe(value: object) -> str | tuple:
    if isinstance(value, Tensor):
        return tuple(value.shape), value.dtype, value.device
    return "nothing" if value is None else type(value).__name__


def in_words(described: str | tuple) -> str:
    """For example "float32 (4, 2)". A device is named unless it is the CPU."""
    if isinstance(described, str):
        return described
    shape, dtype, device = described
    return f"{str(dtype).removeprefix('torch.')} {shape}" + f" on {device}" * (device.type != "cpu")


def refuse_layout(author: str, name: str, found: str | tuple, needed: str | tuple) -> NoReturn:
    raise ValueError(
        f"{author} returned {name} as {in_words(found)}. It must stay {in_words(needed)}."
    )


def addresses(tensors: Sequence[Tensor]) -> list[int]:
    return [tensor.data_ptr() for tensor in tensors]
