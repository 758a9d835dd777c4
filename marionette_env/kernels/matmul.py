"""Linear layers inside a kernel, in float32 or int8.

A library's product cannot be called between the small steps around it without leaving the kernel,
and rounds differently with the number of rows. This one sums every output in the same order.
"""

from typing import Any, NamedTuple

import numpy as np
import torch

from marionette_env.kernels.jit import helper
from marionette_env.kernels.lane_memory import load, store
from marionette_env.kernels.lanes import LANES, fma, larger, largest, smaller, smallest, spread
from marionette_env.kernels.tiles import MAX_INT8_WEIGHT, PANEL, TILE_ROWS, make_tile

LINEAR = np.dtype(
    [(name, "i8") for name in ("inputs", "outputs", "weights", "columns", "is_int8")], align=True
)


class Linears(NamedTuple):
    layers: np.ndarray  # LINEAR; ``weights`` and ``columns`` are offsets into the next two
    weights: np.ndarray  # bytes
    columns: np.ndarray  # (3, outputs of all layers): bias, scale, and the sum of the weights


def pack(layers: list[tuple[Any, Any, bool]]) -> Linears:
    """From each layer's weight ``(outputs, inputs)``, its bias, and whether to use int8."""
    index, weights, columns, weights_at, columns_at = [], [], [], 0, 0
    for weight, bias, is_int8 in layers:
        padding = -len(weight) % PANEL
        matrix = np.pad(np.ascontiguousarray(weight), ((0, padding), (0, 0)))
        scale = np.ones(len(matrix), np.float32)
        if is_int8:
            scale = np.abs(matrix).max(1).clip(1e-12) / MAX_INT8_WEIGHT
            matrix = np.rint(matrix / scale[:, None]).astype(np.int8)
        # Four bytes of each output's weights, then those of the next output in the panel.
        words = matrix.view(np.uint32).reshape(len(matrix) // PANEL, PANEL, -1)
        weights.append(words.transpose(0, 2, 1).ravel().view(np.uint8))
        columns.append([np.pad(np.asarray(bias), (0, padding)), scale, scale * matrix.sum(1)])
        index.append((matrix.shape[1], len(matrix), weights_at, columns_at, is_int8))
        weights_at, columns_at = weights_at + len(weights[-1]), columns_at + len(matrix)
    joined = np.concatenate(columns, 1).astype(np.float32)
    return Linears(np.array(index, LINEAR), aligned(np.concatenate(weights)), aligned(joined))


def aligned(array: np.ndarray) -> np.ndarray:
    """A copy that starts on a cache line, as torch's own do."""
    copy = (
        torch.empty(array.nbytes, dtype=torch.uint8).numpy().view(array.dtype).reshape(array.shape)
    )
    copy[...] = array
    return copy


def _tiled_product(is_int8: bool) -> Any:
    full, few, single = (make_tile(rows, is_int8) for rows in (TILE_ROWS, 4, 1))

    @helper
    def tiled(
        source: np.ndarray, rows: int, weights: int, words: int, outputs: int, product: np.ndarray
    ) -> None:
        a, a_stride = np.intp(source.ctypes.data), source.strides[0]
        c, c_stride = np.intp(product.ctypes.data), product.strides[0]
        for column in range(0, outputs, PANEL):
            b, row = weights + 4 * words * column, 0
            while row < rows:
                first, result = a + row * a_stride, c + row * c_stride + 4 * column
                if row + TILE_ROWS <= rows:
                    full(first, a_stride, b, words, result, c_stride, (1, 0, 0))
                    row += TILE_ROWS
                elif row + 4 <= rows:
                    few(first, a_stride, b, words, result, c_stride, (1, 0, 0))
                    row += 4
                else:
                    single(first, a_stride, b, words, result, c_stride, (1, 0, 0))
                    row += 1

    return tiled


_in_float32, _in_int8 = _tiled_product(False), _tiled_product(True)


@helper
def multiply(linears: Any, number: int, source: np.ndarray, rows: int, space: Any) -> None:
    """Layer ``number`` applied to the first ``rows`` rows of ``source``, into ``space.product``.

    Int8 uses ``space.quantised``, uint8 ``(rows, inputs)``, and ``space.ranges`` ``(rows, 2)``.
    """
    layer, product = linears.layers[number], space.product
    inputs, outputs, first = layer.inputs, layer.outputs, layer.columns
    weights = np.intp(linears.weights.ctypes.data) + layer.weights
    bias, scale, sums = linears.columns[0], linears.columns[1], linears.columns[2]
    if not layer.is_int8:
        _in_float32(source, rows, weights, inputs, outputs, product)
        for row in range(rows):
            out = product[row]
            for at in range(0, outputs, LANES):
                store(out, at, load(out, at) + load(bias, first + at))
        return
    for row in range(rows):
        _quantise(source[row], inputs, space.quantised[row], space.ranges[row])
    _in_int8(space.quantised, rows, weights, inputs // 4, outputs, product)
    for row in range(rows):
        out, low, step = product[row], space.ranges[row, 0], space.ranges[row, 1]
        for at in range(0, outputs, LANES):
            offset = fma(load(sums, first + at), low, load(bias, first + at))
            store(out, at, fma(load(out, at), load(scale, first + at) * step, offset))


@helper
def _quantise(values: np.ndarray, count: int, quantised: np.ndarray, span: np.ndarray) -> None:
    """256 steps from the row's own least value to its greatest."""
    lows = highs = load(values, 0)
    for at in range(LANES, count, LANES):
        lows, highs = smaller(lows, load(values, at)), larger(highs, load(values, at))
    low = smallest(lows)
    step = (largest(highs) - low) * np.float32(1 / 255) + np.float32(1e-20)
    span[0], span[1] = low, step
    per_step = spread(np.float32(1) / step)
    for at in range(0, count, LANES):
        store(quantised, at, smaller(larger(fma(load(values, at) - low, per_step, 0.5), 0), 255))
