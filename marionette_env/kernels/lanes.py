"""Sixteen floats as one value inside a kernel. LLVM maps it onto the processor's own vectors.

Comparing lanes gives a mask. ``lane_memory`` moves lanes to and from arrays.
"""

import operator
from collections.abc import Callable
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from marionette_env.kernels.jit import intrinsic

LANES = 16
VECTOR, FLAGS = ir.VectorType(ir.FloatType(), LANES), ir.VectorType(ir.IntType(1), LANES)
INT32 = ir.IntType(32)


class _Lanes(types.Type):
    pass


class _Mask(types.Type):
    pass


LANES_TYPE, MASK_TYPE = _Lanes("Lanes"), _Mask("Mask")
register_model(_Lanes)(lambda manager, kind: models.PrimitiveModel(manager, kind, VECTOR))
register_model(_Mask)(lambda manager, kind: models.PrimitiveModel(manager, kind, FLAGS))


def call(builder: Any, name: str, *arguments: Any, result: Any = None) -> Any:
    """Call an LLVM intrinsic. By default its ``result`` has the type of its first argument."""
    kind = ir.FunctionType(result or arguments[0].type, [each.type for each in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, kind, name), arguments)


def broadcast(builder: Any, value: Any, count: int = LANES) -> Any:
    empty = ir.Constant(ir.VectorType(value.type, count), None)
    first = builder.insert_element(empty, value, INT32(0))
    return builder.shuffle_vector(first, empty, ir.Constant(ir.VectorType(INT32, count), None))


@intrinsic
def counting(_: Any) -> Any:
    """0 to 15."""
    return LANES_TYPE(), lambda *_: VECTOR([float(lane) for lane in range(LANES)])


@intrinsic
def bits(_: Any, mask: Any) -> Any:
    """A mask as a number, with the first lane in the lowest bit."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.zext(builder.bitcast(arguments[0], ir.IntType(LANES)), ir.IntType(64))

    return types.int64(MASK_TYPE), emit


@intrinsic
def lowest_bit(_: Any, number: Any) -> Any:
    """The place of the lowest bit that is set."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.cttz(arguments[0], cgutils.true_bit)

    return types.int64(types.int64), emit


def _lanewise(operation: Callable[..., Any]) -> Callable[..., Any]:
    """The typing and code of an operation on lanes. A number stands for sixteen of itself."""

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        widened = [
            value
            if kind in (LANES_TYPE, MASK_TYPE)
            else broadcast(builder, context.cast(builder, value, kind, types.float32))
            for value, kind in zip(arguments, signature.args, strict=True)
        ]
        return operation(builder, *widened)

    return lambda *kinds: (LANES_TYPE(*kinds), emit)


def _unary(operation: Callable[..., Any]) -> Any:
    typed = _lanewise(operation)
    return intrinsic(lambda _, value: typed(value))


def _binary(operation: Callable[..., Any]) -> Any:
    typed = _lanewise(operation)
    return intrinsic(lambda _, first, second: typed(first, second))


def _ternary(operation: Callable[..., Any]) -> Any:
    typed = _lanewise(operation)
    return intrinsic(lambda _, first, second, third: typed(first, second, third))


def _reduction(operation: Callable[..., Any]) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        (value,) = arguments
        while (half := value.type.count // 2) > 0:
            masks = (ir.VectorType(INT32, half)([*range(at, at + half)]) for at in (0, half))
            value = operation(builder, *(builder.shuffle_vector(value, value, m) for m in masks))
        return builder.extract_element(value, INT32(0))

    return intrinsic(lambda _, lanes: (types.float32(LANES_TYPE), emit))


def _comparison(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.fcmp_ordered(sign, a, b)


def _chooser(sign: str) -> Callable[..., Any]:
    return lambda builder, a, b: builder.select(builder.fcmp_ordered(sign, a, b), a, b)


def _of_llvm(name: str) -> Callable[..., Any]:
    return lambda builder, *terms: call(builder, f"llvm.{name}.v16f32", *terms)


def _select(builder: Any, condition: Any, chosen: Any, other: Any) -> Any:
    if condition.type != FLAGS:
        condition = builder.fcmp_ordered("!=", condition, VECTOR(None))
    return builder.select(condition, chosen, other)


def _define_unary(symbol: Callable[..., Any], instruction: Callable[..., Any], kind: Any) -> None:
    type_callable(symbol)(lambda _: lambda a: kind if a == kind else None)
    lower_builtin(symbol, kind)(_lanewise(instruction)()[1])


def _define_binary(
    symbol: Callable[..., Any],
    instruction: Callable[..., Any],
    result: Any = LANES_TYPE,
    kind: Any = LANES_TYPE,
) -> None:
    type_callable(symbol)(lambda _: lambda a, b: result if kind in (a, b) else None)
    _, emit = _lanewise(instruction)()
    for kinds in ((kind, kind), (kind, types.Number), (types.Number, kind)):
        lower_builtin(symbol, *kinds)(emit)


_define_binary(operator.add, ir.IRBuilder.fadd)
_define_binary(operator.sub, ir.IRBuilder.fsub)
_define_binary(operator.mul, ir.IRBuilder.fmul)
_define_binary(operator.truediv, ir.IRBuilder.fdiv)
_define_binary(operator.lt, _comparison("<"), MASK_TYPE)
_define_binary(operator.le, _comparison("<="), MASK_TYPE)
_define_binary(operator.gt, _comparison(">"), MASK_TYPE)
_define_binary(operator.ge, _comparison(">="), MASK_TYPE)
_define_binary(operator.and_, ir.IRBuilder.and_, MASK_TYPE, MASK_TYPE)
_define_unary(operator.invert, ir.IRBuilder.not_, MASK_TYPE)
_define_unary(operator.neg, ir.IRBuilder.fneg, LANES_TYPE)
_define_unary(abs, _of_llvm("fabs"), LANES_TYPE)
# Of a NaN and a number, these two give their second argument.
larger, smaller = _binary(_chooser(">")), _binary(_chooser("<"))
total, largest, smallest = map(_reduction, (ir.IRBuilder.fadd, _chooser(">"), _chooser("<")))
fma, select = _ternary(_of_llvm("fmuladd")), _ternary(_select)
floor, sqrt = _unary(_of_llvm("floor")), _unary(_of_llvm("sqrt"))
spread = _unary(lambda _, value: value)
