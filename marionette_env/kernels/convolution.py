"""Convolutions and group norms on images ``(rows, height, width, channels)``, for the painter."""

from typing import Any

import numpy as np

from marionette_env.kernels.activations import silu
from marionette_env.kernels.jit import helper, kernel
from marionette_env.kernels.lane_memory import load, store
from marionette_env.kernels.lanes import LANES, fma, larger, largest, smaller, smallest, spread
from marionette_env.kernels.matmul import Linears
from marionette_env.kernels.tiles import PANEL, TILE_VECTORS, make_tile

TILE_PIXELS = 4 * TILE_VECTORS  # widths must be multiples of it
SHAPE = np.dtype([(name, "i8") for name in ("side", "stride", "padding")], align=True)
_in_float32, _in_int8 = make_tile(TILE_PIXELS, False), make_tile(TILE_PIXELS, True)


@kernel
def convolve(
    linears: Linears,
    shape: np.ndarray,
    source: np.ndarray,
    residual: np.ndarray,
    staging: np.ndarray,
    out: np.ndarray,
) -> None:
    """``conv(source) + residual``.

    ``residual`` may be empty. ``staging`` holds one padded image. In int8, each row's image has its
    own range.
    """
    layer, form, channels = linears.layers[0], shape[0], source.shape[3]
    size = 1 if layer.is_int8 else 4
    pixel, line_bytes = size * channels, size * channels * (source.shape[2] + 2 * form.padding)
    window = (form.side, line_bytes, pixel)
    bias, scale, sums = linears.columns[0], linears.columns[1], linears.columns[2]
    for row in range(len(source)):
        image, low, step = np.intp(staging.ctypes.data), np.float32(0), np.float32(1)
        if layer.is_int8:
            low, step = _stage_bytes(source[row], form.padding, staging.view(np.uint8))
        elif form.padding:
            _stage(source[row], form.padding, staging, np.float32(1), np.float32(0))
        else:
            image = np.intp(source[row].ctypes.data)
        for y in range(out.shape[1]):
            line = out[row, y]
            for column in range(0, layer.outputs, PANEL):
                panel = np.intp(linears.weights.ctypes.data) + size * layer.inputs * column
                for x in range(0, len(line), TILE_PIXELS):
                    a = image + form.stride * (y * line_bytes + x * pixel)
                    c = np.intp(line.ctypes.data) + x * line.strides[0] + 4 * column
                    if layer.is_int8:
                        _in_int8(
                            a, form.stride * pixel, panel, pixel // 4, c, line.strides[0], window
                        )
                    else:
                        _in_float32(
                            a, form.stride * pixel, panel, pixel // 4, c, line.strides[0], window
                        )
            for at in range(0, layer.outputs, LANES):
                factor, offset = load(scale, at) * step, fma(load(sums, at), low, load(bias, at))
                for place in range(at, line.size, layer.outputs):
                    value = fma(load(line, place), factor, offset)
                    if len(residual):
                        value = value + load(residual, (row * out.shape[1] + y) * line.size + place)
                    store(line, place, value)


@helper
def _stage_bytes(image: np.ndarray, padding: int, staged: np.ndarray) -> tuple[Any, Any]:
    """Returns the value of byte 0, and of one step. Zero, the padding, falls on a step."""
    lows = highs = spread(0)
    for at in range(0, image.size, LANES):
        lows, highs = smaller(lows, load(image, at)), larger(highs, load(image, at))
    step = (largest(highs) - smallest(lows)) * np.float32(1 / 254) + np.float32(1e-20)
    zero = np.ceil(-smallest(lows) / step)
    _stage(image, padding, staged, np.float32(1) / step, zero + np.float32(0.5))
    return -zero * step, step


@helper
def _stage(image: np.ndarray, padding: int, staged: np.ndarray, factor: Any, offset: Any) -> None:
    height, width, channels = image.shape
    margin, length = padding * channels, width * channels
    for y in range(-padding, height + padding):
        first = (y + padding) * (length + 2 * margin) + margin
        inside = length if 0 <= y < height else 0
        for at in range(-margin, 0, LANES):
            store(staged, first + at, spread(offset))
        for at in range(0, inside, LANES):
            store(staged, first + at, fma(load(image, y * length + at), factor, offset))
        for at in range(inside, length + margin, LANES):
            store(staged, first + at, spread(offset))


@kernel
def normalise(
    source: np.ndarray,
    groups: int,
    epsilon: float,
    scaling: np.ndarray,
    moments: np.ndarray,
    out: np.ndarray,
) -> None:
    """A group norm, then ``scaling`` ``(rows, 2, channels)``, then SiLU."""
    channels = source.shape[3]
    size, first, second = channels // groups, moments[0], moments[1]
    for row in range(len(source)):
        image, result = source[row], out[row]
        for at in range(0, channels, LANES):
            sums = squares = spread(0)
            for place in range(at, image.size, channels):
                value = load(image, place)
                sums, squares = sums + value, fma(value, value, squares)
            store(first, at, sums)
            store(second, at, squares)
        for start in range(0, channels, size):
            mean = square = 0.0
            for at in range(start, start + size):
                mean, square = mean + first[at], square + second[at]
            mean, square = mean * groups / image.size, square * groups / image.size
            inverse = 1 / np.sqrt(max(square - mean * mean, 0.0) + epsilon)
            for at in range(start, start + size):
                first[at] = inverse * scaling[row, 0, at]
                second[at] = scaling[row, 1, at] - mean * first[at]
        for place in range(0, image.size, channels):
            for at in range(0, channels, LANES):
                value = fma(load(image, place + at), load(first, at), load(second, at))
                store(result, place + at, silu(value))
