"""Gymnasium's spaces as plain data, and their values as rows of named columns.

A column is one number: an entry of an array, or the value of a Discrete. The parts of a Dict or a
Tuple follow one another, in the space's own order.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from typing import Annotated, Any, Literal, NamedTuple, Self

import numpy as np
import torch
from gymnasium import spaces
from pydantic import Field, model_validator
from torch import Tensor

from marionette_env.checks import Record

MAX_SIZE = 4096  # numbers in an observation or an action, with each choice counted as one
MAX_DEPTH = 8  # of Dicts and Tuples in one another
Size = Annotated[int, Field(ge=1, le=MAX_SIZE)]
Shape = Annotated[tuple[Size, ...], Field(max_length=8)]
Number = Literal[
    "float16", "float32", "float64", "int8", "int16", "int32", "int64",
    "uint8", "uint16", "uint32", "uint64", "bool",
]  # fmt: skip


class Column(NamedTuple):
    name: str
    low: float
    high: float
    is_choice: bool  # of a Discrete, a MultiDiscrete or a MultiBinary


class _Array(Record):
    """A space whose value is one array."""

    def space(self) -> spaces.Space:
        raise NotImplementedError

    def bounds(self) -> tuple[Any, Any]:
        """The least and the greatest value, in any form that broadcasts to the space's shape."""
        raise NotImplementedError

    @cached_property
    def value_shape(self) -> tuple[int, ...]:
        return self.space().shape or ()

    @cached_property
    def size(self) -> int:
        """Its number of columns."""
        return math.prod(self.value_shape)

    @cached_property
    def _dtype(self) -> torch.dtype:
        return torch.from_numpy(np.empty(0, self.space().dtype)).dtype

    def columns(self, name: str) -> Iterator[Column]:
        shape, is_choice = self.value_shape, not isinstance(self, StoredBox)
        low, high = (np.broadcast_to(each, shape) for each in self.bounds())
        for at in np.ndindex(shape):
            own = f"{name}[{','.join(map(str, at))}]" if self.size > 1 else name
            yield Column(own, float(low[at]), float(high[at]), is_choice)

    def flatten(self, value: Any, lead: tuple[int, ...] = ()) -> np.ndarray:
        """``(*lead, size)``, from values with the leading axes ``lead``."""
        array = np.asarray(value)
        if array.shape != (*lead, *self.value_shape) or array.dtype.kind not in "biuf":
            raise ValueError(f"of shape {array.shape[len(lead) :]} and type {array.dtype}")
        return array.reshape(*lead, self.size)

    def unflatten(self, columns: Tensor) -> Any:
        """A new batch of values, from ``(rows, size)``."""
        columns = columns if self._dtype.is_floating_point else columns.round()
        return columns.to(self._dtype, copy=True).reshape(len(columns), *self.value_shape)


class StoredBox(_Array):
    shape: Shape
    dtype: Number
    low: tuple[str, ...]  # as text, since JSON has no infinity
    high: tuple[str, ...]

    @model_validator(mode="after")
    def _check_bounds(self) -> Self:
        self.space()
        return self

    def bounds(self) -> tuple[Any, Any]:
        low, high = (np.array(each, float).reshape(self.shape) for each in (self.low, self.high))
        return low, high

    def space(self) -> spaces.Box:
        dtype: Any = np.dtype(self.dtype).type
        box = spaces.Box(self._bound(self.low), self._bound(self.high), self.shape, dtype)
        box.bounded_below, box.bounded_above = map(np.isfinite, self.bounds())
        return box

    def _bound(self, texts: tuple[str, ...]) -> np.ndarray:
        """In a Box of integers, Gymnasium writes infinity as the type's extreme."""
        numbers: list[Any] = [*map(float, texts)]
        if np.dtype(self.dtype).kind in "iu":
            extremes = np.iinfo(self.dtype)
            numbers = [int(min(max(each, extremes.min), extremes.max)) for each in numbers]
        return np.array(numbers, self.dtype).reshape(self.shape)


class StoredDiscrete(_Array):
    n: Size
    start: int = 0
    dtype: Number = "int64"

    def bounds(self) -> tuple[Any, Any]:
        return self.start, self.start + self.n - 1

    def space(self) -> spaces.Discrete:
        space = spaces.Discrete(self.n, start=self.start)
        space.dtype = np.dtype(self.dtype)  # which Gymnasium 1.2 takes no argument for
        return space


class StoredMultiDiscrete(_Array):
    shape: Shape
    nvec: tuple[Size, ...]
    start: tuple[int, ...]
    dtype: Number

    def bounds(self) -> tuple[Any, Any]:
        space = self.space()
        return space.start, space.start + (space.nvec - 1)

    def space(self) -> spaces.MultiDiscrete:
        nvec, start = (np.reshape(each, self.shape) for each in (self.nvec, self.start))
        return spaces.MultiDiscrete(nvec, np.dtype(self.dtype).type, start=start)


class StoredMultiBinary(_Array):
    flags: Size | Shape  # as it was given, since Gymnasium tells 3 from (3,)

    def bounds(self) -> tuple[Any, Any]:
        return 0, 1

    def space(self) -> spaces.MultiBinary:
        return spaces.MultiBinary(self.flags)


class StoredParts(Record):
    """A Dict, or a Tuple if it has no keys."""

    parts: Annotated[tuple["StoredSpace", ...], Field(min_length=1)]
    keys: tuple[str, ...] | None = None

    @cached_property
    def size(self) -> int:
        return sum(part.size for part in self.parts)

    @property
    def _by_key(self) -> Iterator[tuple[Any, "StoredSpace"]]:
        return zip(self.keys or range(len(self.parts)), self.parts, strict=True)

    def space(self) -> spaces.Space:
        if self.keys:
            return spaces.Dict([(key, part.space()) for key, part in self._by_key])
        return spaces.Tuple(part.space() for part in self.parts)

    def named_parts(self, name: str) -> Iterator[tuple[str, "StoredSpace"]]:
        return ((_part_name(name, key), part) for key, part in self._by_key)

    def columns(self, name: str) -> Iterator[Column]:
        for own, part in self.named_parts(name):
            yield from part.columns(own)

    def flatten(self, value: Any, lead: tuple[int, ...] = ()) -> np.ndarray:
        pieces = []
        for key, part in self._by_key:
            try:
                own = value[key]
            except (LookupError, TypeError):
                raise ValueError(f"with no part {key!r}") from None
            pieces.append(part.flatten(own, lead))
        return np.concatenate(pieces, -1)

    def unflatten(self, columns: Tensor) -> Any:
        pieces = columns.split([part.size for part in self.parts], 1)
        values = [part.unflatten(own) for part, own in zip(self.parts, pieces, strict=True)]
        return dict(zip(self.keys, values, strict=True)) if self.keys else tuple(values)


StoredArray = StoredBox | StoredDiscrete | StoredMultiDiscrete | StoredMultiBinary
StoredSpace = StoredArray | StoredParts
StoredParts.model_rebuild()


def stored(space: Any, name: str, depth: int = 0) -> StoredSpace:
    """``name`` is that of its columns. An error goes on from "The env has"."""
    if isinstance(space, spaces.Dict | spaces.Tuple):
        return _stored_parts(space, name, depth)
    if not isinstance(
        space, spaces.Box | spaces.Discrete | spaces.MultiDiscrete | spaces.MultiBinary
    ):
        raise ValueError(
            f"a space of variable size or of an unknown type in {name!r}: {space!s:.120}. Wrap "
            "the env so that this is left out, or is padded to a Box of fixed shape"
        )
    if _is_image(space):
        raise ValueError(
            f"an image in {name!r}: {space!s:.120}. The model takes no pixels. Use a version of "
            "the env that gives its state, or wrap it so that the image is left out or encoded"
        )
    _check_size(space, name)
    shape, dtype = space.shape, np.dtype(space.dtype).name
    if isinstance(space, spaces.Discrete):
        return StoredDiscrete.parse({"n": space.n, "start": space.start, "dtype": dtype}, name)
    if isinstance(space, spaces.MultiBinary):
        return StoredMultiBinary.parse({"flags": space.n}, name)
    if isinstance(space, spaces.MultiDiscrete):
        own = {"nvec": space.nvec.ravel().tolist(), "start": space.start.ravel().tolist()}
        return StoredMultiDiscrete.parse({"shape": shape, "dtype": dtype, **own}, name)
    low = np.where(space.bounded_below, space.low.astype(float), -np.inf)
    high = np.where(space.bounded_above, space.high.astype(float), np.inf)
    bounds = {"low": [*map(str, low.ravel())], "high": [*map(str, high.ravel())]}
    return StoredBox.parse({"shape": shape, "dtype": dtype, **bounds}, name)


def same_layout(first: spaces.Space, second: spaces.Space) -> bool:
    """Whether two spaces differ at most in their bounds and types of number."""
    return _layout(first) == _layout(second)


def _layout(space: Any) -> Any:
    if isinstance(space, spaces.Dict):
        return {key: _layout(part) for key, part in space.items()}
    if isinstance(space, spaces.Tuple):
        return tuple(map(_layout, space))
    return [np.ravel(getattr(space, key, ())).tolist() for key in ("shape", "n", "nvec", "start")]


def _part_name(name: str, key: int | str) -> str:
    if isinstance(key, int):
        return f"{name}[{key}]"
    return key if name == "observation" else f"{name}.{key}"


def _stored_parts(space: spaces.Dict | spaces.Tuple, name: str, depth: int) -> StoredParts:
    keys = tuple(space.keys()) if isinstance(space, spaces.Dict) else None
    if not len(space) or depth == MAX_DEPTH or not all(isinstance(k, str) for k in keys or ()):
        raise ValueError(
            f"{space!s:.120} in {name!r}. A Dict or a Tuple needs at least one part, text as its "
            f"keys, and at most {MAX_DEPTH} levels. Wrap the env to change that"
        )
    own: Any = keys or range(len(space))
    parts = tuple(stored(space[key], _part_name(name, key), depth + 1) for key in own)
    _check_size(space, name)
    return StoredParts(parts=parts, keys=keys)


def _is_image(space: spaces.Space) -> bool:
    """A board of small numbers is none."""
    if not isinstance(space, spaces.Box) or len(space.shape) < 2 or sorted(space.shape)[-2] < 8:
        return False
    return bool((space.low == 0).all() and (space.high == 255).all()) or space.low.size > MAX_SIZE


def _check_size(space: spaces.Space, name: str) -> None:
    if (size := spaces.flatdim(space)) > MAX_SIZE:
        raise ValueError(
            f"a space of size {size:,} in {name!r}, and the limit is {MAX_SIZE:,}. Reduce it"
        )
