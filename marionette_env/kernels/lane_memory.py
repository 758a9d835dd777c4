"""Moves lanes to and from contiguous arrays. An index counts elements from the array's start.

An array can also be indexed by lanes of whole numbers, as in ``field[layer, lines, columns]``.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import overload

from marionette_env.kernels.jit import OPTIONS, intrinsic
from marionette_env.kernels.lanes import (
    INT32,
    LANES,
    LANES_TYPE,
    MASK_TYPE,
    VECTOR,
    broadcast,
    call,
)

WHOLE = ir.VectorType(INT32, LANES)
_INLINED: Any = OPTIONS | {"forceinline": True}
RUN = 4  # floats that ``gather_runs`` reads at each place


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


def _converted(builder: Any, value: Any, dtype: Any) -> Any:
    if dtype == types.float32:
        return value
    whole = builder.fptosi(value, WHOLE)
    return builder.trunc(whole, ir.VectorType(ir.IntType(dtype.bitwidth), LANES))


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """From float32 or int32."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        pointer = _pointer(context, builder, array, *arguments)
        if array.dtype == types.int32:
            return builder.sitofp(builder.load(pointer, typ=WHOLE, align=4), VECTOR)
        return builder.load(pointer, typ=VECTOR, align=4)

    return LANES_TYPE(array, types.intp), emit


@intrinsic
def load_where(_: Any, mask: Any, array: Any, index: Any) -> Any:
    """From float32. Outside ``mask`` it reads nothing, and gives 0."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        given = (_pointer(context, builder, array, *arguments[1:]), INT32(4), arguments[0])
        return call(builder, "llvm.masked.load.v16f32.p0", *given, VECTOR(None), result=VECTOR)

    return LANES_TYPE(MASK_TYPE, array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Into integers, the values must fit, and are truncated."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        *place, value = arguments
        value = _converted(builder, value, array.dtype)
        builder.store(value, _pointer(context, builder, array, *place), align=1)

    return types.void(array, types.intp, LANES_TYPE), emit


@intrinsic
def store_where(_: Any, mask: Any, array: Any, index: Any, lanes: Any) -> Any:
    """Into float32 or int32."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        mask, *place, value = arguments
        name = f"llvm.masked.store.v16{'f' if array.dtype == types.float32 else 'i'}32.p0"
        given = _converted(builder, value, array.dtype), _pointer(context, builder, array, *place)
        call(builder, name, *given, INT32(4), mask, result=ir.VoidType())

    return types.void(MASK_TYPE, array, types.intp, LANES_TYPE), emit


@intrinsic
def scatter_where(_: Any, mask: Any, array: Any, lines: Any, columns: Any, lanes: Any) -> Any:
    """``array[lines, columns] = lanes`` within ``mask``, in float32."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        mask, target, lines, columns, value = arguments
        target, word = context.make_array(array)(context, builder, target), ir.IntType(64)
        # llvmlite cannot index a pointer by a vector, so the addresses are worked out as numbers.
        addresses = broadcast(builder, builder.ptrtoint(target.data, word))
        strides = cgutils.unpack_tuple(builder, target.strides)
        for indices, stride in zip((lines, columns), strides, strict=True):
            wide = builder.sext(builder.fptosi(indices, WHOLE), addresses.type)
            addresses = builder.add(addresses, builder.mul(wide, broadcast(builder, stride)))
        pointers = builder.inttoptr(addresses, ir.VectorType(ir.FloatType().as_pointer(), LANES))
        given = value, pointers, INT32(4), mask
        call(builder, "llvm.masked.scatter.v16f32.v16p0", *given, result=ir.VoidType())

    return types.void(MASK_TYPE, array, LANES_TYPE, LANES_TYPE, LANES_TYPE), emit


def _places(builder: Any, start: Any, indices: Any) -> list[Any]:
    """A pointer for each lane. Plain loads are quicker than most processors' gather instruction,
    if the indices come through memory. An atomic load keeps LLVM from shuffling them instead."""
    room = cgutils.alloca_once(builder, WHOLE)
    builder.store(builder.fptosi(indices, WHOLE), room)
    room, start = (
        builder.bitcast(each, kind.as_pointer())
        for each, kind in ((room, INT32), (start, ir.FloatType()))
    )
    return [
        builder.gep(start, [builder.load_atomic(builder.gep(room, [INT32(lane)]), "monotonic", 4)])
        for lane in range(LANES)
    ]


def _gathered(builder: Any, start: Any, indices: Any) -> Any:
    result = VECTOR(None)
    for lane, place in enumerate(_places(builder, start, indices)):
        result = builder.insert_element(result, builder.load(place), INT32(lane))
    return result


@intrinsic
def gather(_: Any, array: Any, offset: Any, indices: Any) -> Any:
    """The floats at ``offset`` plus each of ``indices``, which are whole numbers below 2**24."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return _gathered(builder, _pointer(context, builder, array, *arguments[:2]), arguments[2])

    return LANES_TYPE(array, types.intp, LANES_TYPE), emit


@intrinsic
def gather_runs(_: Any, array: Any, offset: Any, indices: Any) -> Any:
    """What ``gather`` gives at ``offset`` and at the next three, in about the time of one."""
    result, run = types.UniTuple(LANES_TYPE, RUN), ir.VectorType(ir.FloatType(), RUN)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        def shuffled(first: Any, second: Any, order: list[int]) -> Any:
            return builder.shuffle_vector(first, second, ir.VectorType(INT32, len(order))(order))

        def joined(parts: list[Any]) -> Any:
            low, high = (joined(parts[:2]), joined(parts[2:])) if len(parts) > 2 else parts
            return shuffled(low, high, [*range(2 * low.type.count)])

        def in_each_run(first: Any, second: Any, *order: int) -> Any:
            return shuffled(first, second, [at + i for at in range(0, LANES, RUN) for i in order])

        places = _places(builder, _pointer(context, builder, array, *arguments[:2]), arguments[2])
        runs = [builder.load(builder.bitcast(each, run.as_pointer()), align=4) for each in places]
        a, b, c, d = (joined(runs[first::RUN]) for first in range(RUN))
        columns = []
        for at in (0, 2):  # transposes each 4x4 block
            pair = [in_each_run(*two, at, at + 16, at + 1, at + 17) for two in ((a, b), (c, d))]
            columns += [in_each_run(*pair, i, i + 1, i + 16, i + 17) for i in (0, 2)]
        return context.make_tuple(builder, result, columns)

    return result(array, types.intp, LANES_TYPE), emit


@intrinsic
def _indexed(_: Any, array: Any, index: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        shape = context.make_array(array)(context, builder, arguments[0]).shape
        axes = zip(index, *(cgutils.unpack_tuple(builder, t) for t in (arguments[1], shape)))  # noqa: B905
        stride, offset, indices = ir.IntType(64)(1), ir.IntType(64)(0), VECTOR(None)
        for kind, value, size in reversed([*axes]):
            if kind == LANES_TYPE:
                step = broadcast(builder, builder.sitofp(stride, ir.FloatType()))
                indices = call(builder, "llvm.fmuladd.v16f32", value, step, indices)
            else:
                value = context.cast(builder, value, kind, types.intp)
                offset = builder.add(offset, builder.mul(value, stride))
            stride = builder.mul(stride, size)
        return _gathered(builder, _pointer(context, builder, array, arguments[0], offset), indices)

    return LANES_TYPE(array, index), emit


@overload(operator.getitem, strict=False, jit_options=_INLINED)
def _by_lanes(array: Any, index: Any) -> Any:
    if (
        isinstance(array, types.Array)
        and isinstance(index, types.BaseTuple)
        and LANES_TYPE in index.types  # type: ignore[attr-defined]
    ):
        return lambda array, index: _indexed(array, index)
    return None


@intrinsic
def align_stack(_: Any) -> Any:
    """For a kernel with more lanes than registers. Else LLVM keeps them on the stack across cache
    lines, and in some processes across pages, which is far slower."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        room = cgutils.alloca_once(builder, INT32)
        room.align = 64
        use = ir.InlineAsm(ir.FunctionType(ir.VoidType(), [room.type]), "", "r", side_effect=True)
        builder.call(use, [room])

    return types.void(), emit
