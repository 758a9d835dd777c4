"""The twin of ``WindowTransformer.step``, on a chunk of rows."""

import math
from typing import Any

import numpy as np

from marionette_env.kernels.activations import exp, gelu
from marionette_env.kernels.jit import helper, variable
from marionette_env.kernels.lane_memory import load, store
from marionette_env.kernels.lanes import LANES, fma, spread, total
from marionette_env.kernels.matmul import multiply

LAYER_NORM_EPSILON = 1e-5


@helper
def run_trunk(
    trunk: Any, cache: np.ndarray, seen: np.ndarray, chunk: Any, count: int, wanted: int
) -> None:
    """From the inputs in ``chunk.hidden`` and the beats in ``chunk.stream``, to the head's output
    in ``chunk.product``. Past the first ``wanted`` of ``count`` rows, it only fills the cache."""
    stream, hidden, product, linears = chunk.stream, chunk.hidden, chunk.product, trunk.linears
    multiply(linears, variable(0), hidden, count, chunk)
    for layer in range(trunk.layers):
        _add_and_normalise(stream, product, count, trunk.width, hidden)
        multiply(linears, 4 * layer + 1, hidden, count, chunk)
        for at, row in enumerate(chunk.rows[:count]):
            entry, queries = (
                cache[row, layer, seen[row] % trunk.window],
                trunk.heads * trunk.head_size,
            )
            for lane in range(0, len(entry), LANES):
                store(entry, lane, load(product[at], queries + lane))
        if layer == trunk.layers - 1:
            count = wanted
        for at, row in enumerate(chunk.rows[:count]):
            _attend(trunk, product[at], cache[row, layer], seen[row], chunk.scores, hidden[at])
        multiply(linears, 4 * layer + 2, hidden, count, chunk)
        _add_and_normalise(stream, product, count, trunk.width, hidden)
        multiply(linears, 4 * layer + 3, hidden, count, chunk)
        for at in range(count):
            for lane in range(0, trunk.mlp_width, LANES):
                store(hidden[at], lane, gelu(load(product[at], lane)))
        multiply(linears, 4 * layer + 4, hidden, count, chunk)
    _add_and_normalise(stream, product, count, trunk.width, hidden)
    multiply(linears, 4 * trunk.layers + 1, hidden, count, chunk)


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
    projected: np.ndarray,
    ring: np.ndarray,
    seen: int,
    scores: np.ndarray,
    attended: np.ndarray,
) -> None:
    size, window, heads = trunk.head_size, trunk.window, trunk.heads
    newest, visible = seen % window, min(seen + 1, window)
    scale = np.float32(1 / math.sqrt(size))
    for head in range(heads):
        first, slope, best = head * visible, trunk.slopes[head], np.float32(-np.inf)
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
