"""Runs kernels one after another on spans of rows, without returning to Python between them."""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.ccallback import CFunc

from marionette_env.kernels.jit import (
    OPTIONS,
    CannotCompile,
    cached,
    helper,
    inlined,
    intrinsic,
    kernel,
)
from marionette_env.kernels.structs import ADDRESS, LINE_WORDS, ROW_BYTES, WORD, Slot, Struct
from marionette_env.kernels.threads import LEAST_ROWS, on_threads, span_count, thread_count

Call = tuple[Callable, Callable, Struct, Struct, Struct]
"""A loop, the function that it is made of, and the three structs that the two take.

``loop(function)`` takes the structs and a number of rows. It gives the first row that it refuses,
or ``ACCEPTED``.
"""
ACCEPTED = -1
NO_COPIES = np.empty((0, 3), np.int64)
SPAN_ROWS = 48  # so that a span's states and activations stay in a core's own cache
_ROW_STEP = 4  # spans begin at its multiples, which suits the tiles of a matrix product
_SPANS_AT_ONCE = 64  # after which a thread returns to Python, where it can be interrupted
_UNFINISHED = -2


class Program:
    """Each thread has slots of its own, which it points at the rows that it is working on.

    ``examples`` has a row of each array that changes from call to call. ``make_calls`` is given a
    slot for each.
    """

    def __init__(
        self,
        examples: Sequence[np.ndarray],
        make_calls: Callable[[list[Slot]], Sequence[Call]],
        span_rows: int = SPAN_ROWS,
    ) -> None:
        self.span_rows = span_rows
        self.examples, self.make_calls, self.local = examples, make_calls, threading.local()
        self._own()

    def run(self, chosen: slice, addresses: np.ndarray, rows: int, copies: np.ndarray) -> int:
        """Make the ``chosen`` calls once for each line of ``addresses`` ``(passes, slots)``.

        In place of an address, the number of a slot stands for room that the thread keeps for it.
        First, ``copies`` ``(K, 3)`` are made: (to, from, bytes per row). Gives a refused row, or
        ``ACCEPTED``.
        """
        threads = 1 if rows < 2 * LEAST_ROWS else thread_count(rows, LEAST_ROWS)
        spans, taken = span_count(rows, threads, self.span_rows), np.zeros(1, np.int64)

        def work() -> int:
            (table, lines, room), row = self._own(), _UNFINISHED
            while row == _UNFINISHED:
                row = _run(table[chosen], lines, room, addresses, copies, rows, spans, taken)
            return row

        return max(on_threads(work, threads))

    def _own(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        if not hasattr(self.local, "arrays"):
            lines = np.zeros((len(self.examples), LINE_WORDS), np.int64)
            rooms = [np.empty((self.span_rows, *e.shape[1:]), e.dtype) for e in self.examples]
            calls = self.make_calls(list(map(Slot, rooms, lines)))
            table = [
                [compiled(loop, function, *(each.type for each in structs)).address]
                + [each.address for each in structs]
                for loop, function, *structs in calls
            ]
            self.local.kept_alive = rooms, calls
            self.local.arrays = np.array(table, np.int64), lines, lines[:, ADDRESS].copy()
        return self.local.arrays


@cache
def compiled(loop: Callable, function: Callable, *kinds: Any) -> Any:
    looping, signature = loop(function), types.intp(*kinds, types.intp)
    looping.__qualname__ = f"{loop.__name__}.{function.__module__}.{function.__name__}"
    try:
        # Not numba.cfunc, which compiles before it can be given a cache.
        native = cached(CFunc(looping, (signature.args, types.intp), {}, dict(OPTIONS)), looping)
        native.compile()
    except Exception as error:
        raise CannotCompile(f"{type(error).__name__}: {error!s:.200}") from error
    return native


@kernel
def _run(
    table: np.ndarray,
    lines: np.ndarray,
    room: np.ndarray,
    addresses: np.ndarray,
    copies: np.ndarray,
    rows: int,
    spans: int,
    taken: np.ndarray,
) -> int:
    steps = -(-rows // _ROW_STEP)
    for _ in range(_SPANS_AT_ONCE):
        span = _take_next(np.intp(taken.ctypes.data))
        if span >= spans:
            return ACCEPTED
        first = _ROW_STEP * (steps * span // spans)
        count = min(_ROW_STEP * (steps * (span + 1) // spans), rows) - first
        for copy in copies:
            _copy_bytes(copy[0] + first * copy[2], copy[1] + first * copy[2], count * copy[2])
        for given in addresses:
            for slot, address in enumerate(given):
                is_room, offset = address < len(room), first * lines[slot, ROW_BYTES]
                lines[slot, ADDRESS] = room[address] if is_room else address + offset
            for call in table:
                row = _call(call[0], call[1], call[2], call[3], count)
                if row != ACCEPTED:
                    return first + row
    return _UNFINISHED


def group(slots: Sequence[Slot]) -> dict[str, int]:
    """The fields by which ``copy_rows`` and ``row_address`` find a struct's neighbouring slots."""
    return {"first_line": slots[0].line.ctypes.data, "slot_count": len(slots)}


@inlined
def row_address(struct: Any, slot: int, row: int) -> int:
    line = pointer(struct.first_line + 8 * LINE_WORDS * slot, np.int64)
    return line[ADDRESS] + row * line[ROW_BYTES]


@helper
def copy_rows(target: Any, source: Any, first: int, count: int) -> None:
    for slot in range(target.slot_count):
        start = row_address(target, slot, first)
        size = row_address(target, slot, first + count) - start
        _copy_bytes(start, row_address(source, slot, first), size)


@intrinsic
def pointer(_: Any, address: Any, kind: Any) -> Any:
    """Numbers of ``kind`` from ``address`` on, to be indexed."""
    result = types.CPointer(kind.instance_type)

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.inttoptr(arguments[0], context.get_value_type(result))

    return result(types.intp, kind), emit


@intrinsic
def _take_next(_: Any, address: Any) -> Any:
    """Adds one to the counter at ``address``, atomically, and gives what it was."""

    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        counter = builder.inttoptr(arguments[0], WORD.as_pointer())
        return builder.atomic_rmw("add", counter, WORD(1), "monotonic")

    return types.intp(types.intp), emit


@intrinsic
def _copy_bytes(_: Any, target: Any, source: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> None:
        ends = (builder.inttoptr(address, cgutils.voidptr_t) for address in arguments[:2])
        cgutils.raw_memmove(builder, *ends, arguments[2], 1)  # type: ignore[call-arg]

    return types.void(*[types.intp] * 3), emit


@intrinsic
def _call(_: Any, function: Any, first: Any, second: Any, third: Any, count: Any) -> Any:
    def emit(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        given = [*(cgutils.pack_array(builder, [each]) for each in arguments[1:4]), arguments[4]]
        kind = ir.FunctionType(WORD, [each.type for each in given])
        return builder.call(builder.inttoptr(arguments[0], kind.as_pointer()), given)

    return types.intp(*[types.intp] * 5), emit
