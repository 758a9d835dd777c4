"""Sixteen floats as one value inside a kernel. LLVM maps it onto the processor's own vectors."""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from marionette_env.kernels.jit import intrinsic

LANES = 16
VECTOR = ir.VectorType(ir.FloatType(), LANES)
INT32 = ir.IntType(32)


class _Lanes(types.Type):
    def __init__(self) -> None:
        super().__init__("Lanes")


_LANES = _Lanes()
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))


def call(builder: Any, name: str, *arguments: Any, result: Any = None) -> Any:
    """Call an LLVM intrinsic. By default its ``result`` has the type of its first argument."""
    kind = ir.FunctionType(result or arguments[0].type, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def broadcast(builder: Any, value: Any, count: int = LANES) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, count), None)
    first = builder.insert_element(empty, value, INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(INT32, count), None))


def _pointer(context: Any, builder: Any, kind: Any, array: Any, index: Any) -> Any:
    data = context.make_array(kind)(context, builder, array).data
    vector = ir.VectorType(context.get_data_type(kind.dtype), LANES)
    return builder.bitcast(builder.gep(data, [index]), vector.as_pointer())


@intrinsic
def load(_: Any, array: Any, index: Any) -> Any:
    """The floats from ``index`` on, counted from the start of contiguous ``array``."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_pointer(context, builder, array, *arguments), typ=VECTOR, align=4)

    return _LANES(array, types.intp), emit


@intrinsic
def store(_: Any, array: Any, index: Any, lanes: Any) -> Any:
    """The reverse of ``load``. Into bytes, the values must lie from 0 to 255, and are truncated."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        *place, value = arguments
        if array.dtype == types.uint8:
            whole = builder.fptosi(value, ir.VectorType(INT32, LANES))
            value = builder.trunc(whole, ir.VectorType(ir.IntType(8), LANES))
        builder.store(value, _pointer(context, builder, array, *place), align=1)

    return types.void(array, types.intp, _LANES), emit


@intrinsic
def gather(_: Any, array: Any, offset: Any, indices: Any) -> Any:
    """The floats at ``offset`` plus each of ``indices``, which are whole numbers below 2**24."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start = builder.ptrtoint(_pointer(context, builder, array, *arguments[:2]), ir.IntType(64))
        offsets = builder.fptosi(arguments[2], ir.VectorType(INT32, LANES))
        # llvmlite cannot index a pointer by a vector, so the addresses are worked out as numbers.
        wide = builder.sext(offsets, ir.VectorType(start.type, LANES))
        addresses = builder.add(
            broadcast(builder, start), builder.shl(wide, wide.type([2] * LANES))
        )
        pointers = builder.inttoptr(addresses, ir.VectorType(ir.FloatType().as_pointer(), LANES))
        given = (pointers, INT32(4), ir.VectorType(ir.IntType(1), LANES)([1] * LANES), VECTOR(None))
        return call(builder, "llvm.masked.gather.v16f32.v16p0", *given, result=VECTOR)

    return _LANES(array, types.intp, _LANES), emit


def make_bilinear(channels: int) -> Any:
    """``bilinear(texels, at, line, right, down, out, to)`` mixes the texel at ``at``, the next one,
    and the two a ``line`` further on, into ``out`` at ``to``. All count floats."""
    vector = ir.VectorType(ir.FloatType(), channels)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        texels, at, line, right, down, out, to = arguments

        def texel(index: Any) -> Any:
            pointer = _pointer(context, builder, signature.args[0], texels, index)
            return builder.load(pointer, typ=vector, align=4)

        def mix(first: Any, second: Any, share: Any) -> Any:
            terms = builder.fsub(second, first), broadcast(builder, share, channels), first
            return call(builder, f"llvm.fmuladd.v{channels}f32", *terms)

        near, far = (
            mix(texel(index), texel(builder.add(index, index.type(channels))), right)
            for index in (at, builder.add(at, line))
        )
        target = _pointer(context, builder, signature.args[5], out, to)
        builder.store(mix(near, far, down), builder.bitcast(target, vector.as_pointer()), align=4)

    def typed(_: Any, texels: Any, at: Any, line: Any, u: Any, v: Any, out: Any, to: Any) -> Any:
        index, share = types.intp, types.float32
        return types.void(texels, index, index, share, share, out, index), emit

    return intrinsic(typed)


@intrinsic
def counting(_: Any) -> Any:
    """0 to 15."""
    return _LANES(), lambda *_: VECTOR([float(lane) for lane in range(LANES)])


def _lanewise(operation: Callable[..., Any]) -> Callable[..., Any]:
    """The typing and code of an operation on lanes. A number stands for sixteen of itself."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        widened = [
            value
            if kind == _LANES
            else broadcast(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return operation(builder, *widened)

    return lambda *kinds: (_LANES(*kinds), emit)


def _binary(operation: Callable[..., Any]) -> Any:
    typed = _lanewise(operation)
    return intrinsic(lambda _, first, second: typed(first, second))


def _reduction(operation: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        (value,) = arguments
        while (half := value.type.count // 2) > 0:
            masks = (ir.VectorType(INT32, half)([*range(at, at + half)]) for at in (0, half))
            value = operation(builder, *(builder.shuffle_vector(value, value, m) for m in masks))
        return builder.extract_element(value, INT32(0))

    return intrinsic(lambda _, lanes: (types.float32(_LANES), emit))


def _chooser(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


def _define_operator(symbol: Callable[..., Any], instruction: Callable[..., Any]) -> None:
    type_callable(symbol)(lambda _: lambda a, b: _LANES if _LANES in (a, b) else None)
    _, emit = _lanewise(instruction)()
    for kinds in ((_LANES, _LANES), (_LANES, types.Number), (types.Number, _LANES)):
        lower_builtin(symbol, *kinds)(emit)


_define_operator(operator.add, ir.IRBuilder.fadd)
_define_operator(operator.sub, ir.IRBuilder.fsub)
_define_operator(operator.mul, ir.IRBuilder.fmul)
_define_operator(operator.truediv, ir.IRBuilder.fdiv)
larger, smaller = _binary(_chooser(">")), _binary(_chooser("<"))
total, largest, smallest = map(_reduction, (ir.IRBuilder.fadd, _chooser(">"), _chooser("<")))
_fma = _lanewise(lambda builder, *terms: call(builder, "llvm.fmuladd.v16f32", *terms))
fma = intrinsic(lambda _, first, second, addend: _fma(first, second, addend))
_floor = _lanewise(lambda builder, value: call(builder, "llvm.floor.v16f32", value))
floor = intrinsic(lambda _, lanes: _floor(lanes))
_same = _lanewise(lambda _, value: value)
spread = intrinsic(lambda _, number: _same(number))
