"""Memory for kernels to write into."""

import weakref
from collections import deque
from contextlib import suppress

import numpy as np

LARGE_BYTES = 2**17
LARGEST_REUSED_BYTES = 31 * 2**20  # glibc always maps a block of 32 MB or more afresh


def expect_large_arrays() -> None:
    """Frees one large block, which is never touched. glibc keeps up to twice the largest block
    that it has seen freed, and hands the rest back to the system. Until then, each step and each
    minibatch would fault its pages in again."""
    np.empty(LARGEST_REUSED_BYTES, np.uint8)


def allocate(size: int, spare: deque[bytearray]) -> np.ndarray:
    """Bytes. Once nothing refers to a large allocation it waits in ``spare``, to be used again,
    since fresh pages are slow."""
    if size < LARGE_BYTES:
        return np.empty(size, np.uint8)
    raw = bytearray()
    with suppress(IndexError):
        raw = spare.pop()
    raw = raw if len(raw) == size else bytearray(size)
    data = np.frombuffer(raw, np.uint8)
    weakref.finalize(data, spare.append, raw)
    return data
