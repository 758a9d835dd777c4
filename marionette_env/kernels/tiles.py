"""The innermost loop of a matrix product, written as LLVM code so that it stays in registers."""

from typing import Any

import torch
from llvmlite import ir
from numba import types
from numba.core import cgutils

from marionette_env.kernels.jit import intrinsic
from marionette_env.kernels.lanes import INT32, LANES, VECTOR, broadcast, call
from marionette_env.precision import has_narrow_int8, processor_has

# A tile's sums stay in registers: 24 of AVX-512's 32, or 12 of AVX2's 16.
TILE_ROWS, TILE_VECTORS = (12, 2) if processor_has("avx512f") else (6, 1)
PANEL = TILE_VECTORS * LANES  # outputs whose weights lie together
PREFETCH_BYTES = 4096
IS_NARROW = has_narrow_int8(torch.device("cpu"))
HAS_INT8 = processor_has("avx512vnni") or IS_NARROW
MAX_INT8_WEIGHT = 64 if IS_NARROW else 127  # AVX2 adds two products in 16 bits


def make_tile(rows: int, is_int8: bool, is_sparse: bool = False, rectifies: bool = False) -> Any:
    """``tile(source, stride, panel, words, product, stride, window)``, on addresses and bytes.

    It multiplies ``rows`` rows by one panel of weights. A word is a float or four bytes. A row is
    ``words`` of them at each place in a square ``window``: (side, step down, step across).

    If it ``is_sparse``, ``words`` has a bit for each word to use, and the window has one place. If
    it ``rectifies``, negative products become 0, and it gives a bit for each row with any other.
    """
    element = INT32 if is_int8 else ir.FloatType()
    vector = ir.VectorType(element, LANES)

    def emit(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if is_int8 and not HAS_INT8:
            return arguments[0].type(0)
        source, source_stride, weights, words, product, product_stride, window = arguments
        side, down, across = cgutils.unpack_tuple(builder, window)
        one, byte = words.type(1), ir.IntType(8)

        def at(address: Any, kind: Any, *offsets: tuple[Any, Any]) -> Any:
            pointer = builder.inttoptr(address, byte.as_pointer())
            for count, size in offsets:
                size = count.type(size) if isinstance(size, int) else size
                pointer = builder.gep(pointer, [builder.mul(count, size)])
            return builder.bitcast(pointer, kind.as_pointer())

        cells = [(row, part) for row in range(rows) for part in range(TILE_VECTORS)]
        sums = {cell: cgutils.alloca_once(builder, vector) for cell in cells}
        for cell in cells:
            builder.store(vector(None), sums[cell])
        left, live = cgutils.alloca_once_value(builder, words), words.type(0)
        turns = builder.ctpop(words) if is_sparse else words
        with cgutils.loop_nest(builder, (side, side, turns), words.type) as (line, column, word):
            if is_sparse:
                word = builder.cttz(unused := builder.load(left), cgutils.true_bit)
                builder.store(builder.and_(unused, builder.sub(unused, one)), left)
            place = builder.add(builder.mul(line, side), column)
            step = (builder.add(builder.mul(place, words), word), 4 * PANEL)
            panel = [
                builder.load(at(weights, vector, step, (one, 4 * LANES * part)), align=4)
                for part in range(TILE_VECTORS)
            ]
            ahead = at(weights, byte, step, (one, PREFETCH_BYTES))
            call(builder, "llvm.prefetch.p0", ahead, *map(INT32, (0, 3, 1)), result=ir.VoidType())
            for row, part in cells:
                offsets = ((line, down), (column, across), (source_stride, row), (word, 4))
                terms = broadcast(builder, builder.load(at(source, element, *offsets))), panel[part]
                so_far = builder.load(sums[row, part])
                if is_int8:
                    so_far = _add_byte_products(builder, so_far, *terms)
                else:
                    so_far = call(builder, "llvm.fmuladd.v16f32", *terms, so_far)
                builder.store(so_far, sums[row, part])
            body = builder.block
        _forbid_unrolling(body.terminator)
        for row, part in cells:
            result = builder.load(sums[row, part])
            if rectifies:
                is_positive = builder.fcmp_ordered(">", result, VECTOR(None))
                result = builder.select(is_positive, result, VECTOR(None))
                flags = builder.bitcast(is_positive, ir.IntType(LANES))
                is_live = builder.icmp_unsigned("!=", flags, flags.type(0))
                live = builder.or_(live, builder.select(is_live, live.type(1 << row), live.type(0)))
            target = at(product, VECTOR, (product_stride, row), (one, 4 * LANES * part))
            builder.store(builder.sitofp(result, VECTOR) if is_int8 else result, target, align=4)
        return live

    @intrinsic
    def tile(
        _: Any, a: Any, a_stride: Any, b: Any, words: Any, c: Any, c_stride: Any, window: Any
    ) -> Any:
        return types.intp(*[types.intp] * 6, types.UniTuple(types.intp, 3)), emit

    return tile


def _forbid_unrolling(back_edge: Any) -> None:
    """An unrolled tile has too few registers, and keeps its sums on the stack. Its speed then
    depends on whether they straddle a page there, which differs from one process to the next."""
    module = back_edge.module
    loop = ir.MDValue(module, [], name=str(len(module.metadata)))
    loop.operands = (loop, module.add_metadata(["llvm.loop.unroll.disable"]))
    back_edge.set_metadata("llvm.loop", loop)


def _add_byte_products(builder: Any, sums: Any, unsigned: Any, signed: Any) -> Any:
    """To each lane of ``sums``, the products of that lane's four bytes."""
    if not IS_NARROW:
        return call(builder, "llvm.x86.avx512.vpdpbusd.512", sums, unsigned, signed)
    octets, pairs, quads = (ir.VectorType(ir.IntType(bits), 256 // bits) for bits in (8, 16, 32))
    halves = []
    for first in (0, quads.count):
        half = quads([*range(first, first + quads.count)])
        terms = (
            builder.bitcast(builder.shuffle_vector(each, each, half), octets)
            for each in (unsigned, signed)
        )
        paired = call(builder, "llvm.x86.avx2.pmadd.ub.sw", *terms, result=pairs)
        ones = pairs([1] * pairs.count)
        halves.append(call(builder, "llvm.x86.avx2.pmadd.wd", paired, ones, result=quads))
    return builder.add(sums, builder.shuffle_vector(*halves, sums.type([*range(LANES)])))
