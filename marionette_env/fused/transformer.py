"""The twin of ``WindowTransformer.step``, on a chunk of rows."""

import math
from typing import Any, NamedTuple

import numpy as np

from marionette_env.fused.activations import exp, gelu
from marionette_env.fused.jit import helper
from marionette_env.fused.lanes import LANES, fma, load, spread, store, total
from marionette_env.fused.matmul import Linears, Workspace, multiply

LAYER_NORM_EPSILON = 1e-5
SIZES = ("width", "layers", "heads", "head_size", "mlp_width", "window")
TRUNK = np.dtype([(name, "i8") for name in (*SIZES, "first_linear", "first_slope")], align=True)
"""Its linear layers are the embedding, four for each block, and the head, with the norms' own
weights folded in."""


class Chunk(NamedTuple):
    """One thread's room for the rows that it is working on."""

    rows: np.ndarray  # their numbers in the batch
    inputs: np.ndarray  # (rows, size) each
    stream: np.ndarray
    hidden: np.ndarray
    scores: np.ndarray  # (size,)


@helper
def run_trunk(
    linears: Linears,
    trunk: Any,
    slopes: np.ndarray,
    cache: np.ndarray,
    seen: np.ndarray,
    chunk: Chunk,
    count: int,
    space: Workspace,
    source: np.ndarray,
) -> None:
    """From the inputs in ``source`` and the beats in ``chunk.stream``, to the head's output in
    ``space.product``."""
    stream, hidden, product = chunk.stream, chunk.hidden, space.product
    number = trunk.first_linear
    multiply(linears, number, source, count, space)
    for layer in range(trunk.layers):
        _add_and_normalise(stream, product, count, trunk.width, hidden)
        multiply(linears, number + 1, hidden, count, space)
        for at in range(count):
            row = chunk.rows[at]
            _attend(
                trunk, slopes, product[at], cache[row, layer], seen[row], chunk.scores, hidden[at]
            )
        multiply(linears, number + 2, hidden, count, space)
        _add_and_normalise(stream, product, count, trunk.width, hidden)
        multiply(linears, number + 3, hidden, count, space)
        for at in range(count):
            for lane in range(0, trunk.mlp_width, LANES):
                store(hidden[at], lane, gelu(load(product[at], lane)))
        multiply(linears, number + 4, hidden, count, space)
        number += 4
    _add_and_normalise(stream, product, count, trunk.width, hidden)
    multiply(linears, number + 1, hidden, count, space)


@helper
def _add_and_normalise(
    stream: np.ndarray, product: np.ndarray, count: int, width: int, hidden: np.ndarray
) -> None:
    share = np.float32(1 / width)
    for row in range(count):
        x, sums, squares = stream[row], spread(0), spread(0)
        for at in range(0, width, LANES):
            value = load(x, at) + load(product[row], at)
            store(x, at, value)
            sums, squares = sums + value, fma(value, value, squares)
        mean = total(sums) * share
        variance = max(total(squares) * share - mean * mean, np.float32(0))
        scale = np.float32(1) / np.sqrt(variance + np.float32(LAYER_NORM_EPSILON))
        for at in range(0, width, LANES):
            store(hidden[row], at, (load(x, at) - mean) * scale)


@helper
def _attend(
    trunk: Any,
    slopes: np.ndarray,
    projected: np.ndarray,
    ring: np.ndarray,
    seen: int,
    scores: np.ndarray,
    attended: np.ndarray,
) -> None:
    size, window, heads = trunk.head_size, trunk.window, trunk.heads
    newest, visible = seen % window, min(seen + 1, window)
    for at in range(0, 2 * size, LANES):
        store(ring[newest], at, load(projected, heads * size + at))
    scale = np.float32(1 / math.sqrt(size))
    for head in range(heads):
        first, slope, best = head * visible, slopes[trunk.first_slope + head], np.float32(-np.inf)
        for slot in range(visible):
            dot = spread(0)
            for at in range(0, size, LANES):
                dot = fma(load(projected, head * size + at), load(ring[slot], at), dot)
            age = newest - slot + (window if slot > newest else 0)
            scores[first + slot] = total(dot) * scale - np.float32(age) * slope
            best = max(best, scores[first + slot])
        for slot in range(visible):
            scores[first + slot] -= best
    for at in range(0, heads * visible, LANES):
        store(scores, at, exp(load(scores, at)))
    for head in range(heads):
        for at in range(0, size, LANES):
            mixed, weights = spread(0), np.float32(0)
            for slot in range(visible):
                weight = scores[head * visible + slot]
                mixed, weights = fma(load(ring[slot], size + at), weight, mixed), weights + weight
            store(attended, head * size + at, mixed * (np.float32(1) / weights))
