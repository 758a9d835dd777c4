"""Named arrays and numbers that a kernel takes as one pointer, however many there are.

Inside a kernel, ``struct[i]`` stands for the same struct with every array indexed by ``i``. So
``state[env][body].health`` reads and writes ``state.health[env, body]``, and nothing is packed.
"""

import operator
import zlib
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, imputils
from numba.core.typing import templates
from numba.extending import models, register_model
from numba.np import arrayobj
from torch import Tensor

WORD = ir.IntType(64)
ADDRESS, ROW_BYTES, SHAPE, LINE_WORDS = 0, 1, 2, 6  # the words of a line


class Slot:
    """Where a kernel finds a contiguous array of up to four axes: a ``line`` of words."""

    def __init__(self, array: np.ndarray, line: np.ndarray | None = None) -> None:
        self.array, self.line = array, np.zeros(LINE_WORDS, np.int64) if line is None else line
        words = (array.ctypes.data, array[:1].nbytes, *array.shape)[:LINE_WORDS]
        self.line[: len(words)] = words


class Struct:
    """``fields`` are arrays, tensors, slots, numbers, or dicts of those, or other structs."""

    def __init__(self, **fields: Any) -> None:
        self.fields = {name: _held(value) for name, value in fields.items()}
        self.type: Any
        self.words = np.zeros(len(fields), np.int64)
        self.address, kinds = self.words.ctypes.data, []
        for at, value in enumerate(self.fields.values()):
            if isinstance(value, Struct):
                kind, self.words[at] = value.type, value.address
            elif isinstance(value, Slot):
                kind = types.Array(numba.from_dtype(value.array.dtype), value.array.ndim, "C")
                self.words[at] = value.line.ctypes.data
            else:
                kind = numba.typeof(value)
                self.words[at:].view(np.dtype(type(value)))[0] = value
            kinds.append(kind)
        self.type = StructType(tuple(zip(fields, kinds, strict=True)))


def _held(value: Any) -> Any:
    if isinstance(value, Tensor | np.ndarray):
        return Slot(np.ascontiguousarray(value))
    return Struct(**value) if isinstance(value, dict) else value


class StructType(types.Type):
    """A value of it is the struct's address, then the ``depth`` indices that it has been given."""

    def __init__(self, fields: tuple, depth: int = 0) -> None:
        self.fields, self.depth = fields, depth
        super().__init__(f"Struct{zlib.crc32(repr(fields).encode()):x}_{depth}")

    def member(self, name: str) -> Any:
        kind = dict(self.fields).get(name)
        if isinstance(kind, StructType):
            return StructType(kind.fields, self.depth)
        if isinstance(kind, types.Array):
            return kind.copy(ndim=kind.ndim - self.depth) if kind.ndim > self.depth else kind.dtype
        return kind


@register_model(StructType)
class _Model(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: StructType) -> None:
        super().__init__(manager, kind, ir.ArrayType(WORD, 1 + kind.depth))


@templates.infer_getattr
class _Attributes(templates.AttributeTemplate):
    key = StructType

    def generic_resolve(self, struct: StructType, name: str) -> Any:  # type: ignore[override]
        return struct.member(name)


@templates.infer
class _Items(templates.AbstractTemplate):
    key = "static_getitem"

    def generic(self, arguments: Any, _: Any) -> Any:
        struct, index = arguments
        if isinstance(struct, StructType) and isinstance(index, str):
            return templates.signature(struct.member(index), struct, types.literal(index))
        return None


@imputils.lower_builtin("static_getitem", StructType, types.StringLiteral)
def _by_name(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    return _read(context, builder, signature.args[0], *arguments)


@numba.extending.type_callable(operator.getitem)
def _type_index(_: Any) -> Any:
    def typer(struct: Any, index: Any) -> Any:
        if isinstance(struct, StructType) and isinstance(index, types.Integer):
            return StructType(struct.fields, struct.depth + 1)
        return None

    return typer


@imputils.lower_builtin(operator.getitem, StructType, types.Integer)
def _by_index(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    index = context.cast(builder, arguments[1], signature.args[1], types.intp)
    return cgutils.pack_array(builder, [*cgutils.unpack_tuple(builder, arguments[0]), index])


@imputils.lower_getattr_generic(StructType)
def _read(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> Any:
    kind, member = dict(struct.fields)[name], struct.member(name)
    place = cgutils.unpack_tuple(builder, value)[0], list(dict(struct.fields)).index(name)
    if isinstance(kind, StructType):
        return builder.insert_value(value, _constant(builder, *place), 0)
    if not isinstance(kind, types.Array):
        stored = _constant(builder, *place, context.get_data_type(kind))
        return context.data_model_manager[kind].from_data(builder, stored)
    data, shape, strides = _locate(context, builder, struct, value, name)
    if not shape:
        return context.unpack_value(builder, member, data)
    array = context.make_array(member)(context, builder)
    return arrayobj.populate_array(array, data, shape, strides, strides[-1], None)._getvalue()


@imputils.lower_setattr_generic(StructType)
def _write(context: Any, builder: Any, signature: Any, arguments: Any, name: str) -> None:
    (struct, given), member = signature.args, signature.args[0].member(name)
    data, _, _ = _locate(context, builder, struct, arguments[0], name)
    context.pack_value(builder, member, context.cast(builder, arguments[1], given, member), data)


def _locate(context: Any, builder: Any, struct: StructType, value: Any, name: str) -> tuple:
    """The data, shape and strides of the array ``name``, after the struct's indices."""
    (address, *indices), kind = cgutils.unpack_tuple(builder, value), dict(struct.fields)[name]
    line = _constant(builder, address, list(dict(struct.fields)).index(name))
    shape = [_constant(builder, line, SHAPE + axis) for axis in range(kind.ndim)]
    item = context.get_data_type(kind.dtype)
    strides = [WORD(context.get_abi_sizeof(item))]
    for size in shape[:0:-1]:
        strides.insert(0, builder.mul(strides[0], size))
    data = builder.inttoptr(_constant(builder, line, ADDRESS), cgutils.voidptr_t)
    for index, stride in zip(indices, strides, strict=False):
        data = builder.gep(data, [builder.mul(index, stride)])
    return builder.bitcast(data, item.as_pointer()), shape[struct.depth :], strides[struct.depth :]


def _constant(builder: Any, address: Any, word: int, kind: Any = WORD) -> Any:
    """A word that does not change while a kernel runs, so that loops need not read it again."""
    words = builder.gep(builder.inttoptr(address, WORD.as_pointer()), [WORD(word)])
    loaded = builder.load(builder.bitcast(words, kind.as_pointer()))
    loaded.set_metadata("invariant.load", builder.module.add_metadata([]))
    return loaded
