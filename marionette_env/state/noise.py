"""Counter-based noise: a draw depends on (seed, episode, frame, purpose) and on nothing else."""

from enum import IntEnum
from typing import Any

import numpy as np
import torch
from torch import Tensor

MAX_SEED = 2**63 - 1
NORMAL_BITS = 21  # that a normal draw is made of


class Purpose(IntEnum):
    """Separates the streams. The numbers are part of the env's behaviour: only add to them."""

    START = 1
    TOKENS = 2
    WOUNDS = 3
    LOOK = 4
    PAINT = 5
    RULES = 6
    VITALS = 7
    POSE = 8
    TEMPERAMENT = 9


class Stream:
    """The part of a hash that all of an episode's draws share, from int64 counters ``(rows,)``."""

    def __init__(self, seed: Tensor, episode: Tensor) -> None:
        self.seed, self.episode = seed, episode
        # The draws of a reset are few, and NumPy takes a quarter of torch's time for each step.
        self.in_numpy = seed.is_cpu and not torch.compiler.is_compiling()
        self.key = _key(seed.numpy(), episode.numpy()) if self.in_numpy else _key(seed, episode)

    def uniform(self, frame: Tensor, purpose: int, count: int = 1) -> Tensor:
        if self.in_numpy:
            bits = _bits(self.key, frame.numpy(), np.arange(*_slots(purpose, count)))
            return torch.from_numpy((bits & 0xFFFFFF).astype(np.float32) / 2**24)
        slots = torch.arange(*_slots(purpose, count), device=frame.device)
        return (_bits(self.key, frame, slots) & 0xFFFFFF).float() / 2**24


def uniform(seed: Tensor, episode: Tensor, frame: Tensor, purpose: int, count: int = 1) -> Tensor:
    """Draws in [0, 1), ``(rows, count)``, from int64 counters ``(rows,)``. ``count`` < 65,536."""
    return Stream(seed, episode).uniform(frame, purpose, count)


def normal(seed: Tensor, episode: Tensor, frame: Tensor, purpose: int, count: int) -> Tensor:
    """Standard normal draws, ``(rows, count)``, three from each hash."""
    stream, slots = Stream(seed, episode), _slots(purpose, -(-count // 3))
    if stream.in_numpy:
        bits = torch.from_numpy(_bits(stream.key, frame.numpy(), np.arange(*slots)))
    else:
        bits = _bits(stream.key, frame, torch.arange(*slots, device=seed.device))
    thirds = [(bits >> NORMAL_BITS * third).int() & (2**NORMAL_BITS - 1) for third in range(3)]
    return normal_levels(torch.cat(thirds, 1)[:, :count])


def normal_levels(levels: Tensor) -> Tensor:
    """The draws that whole numbers of ``NORMAL_BITS`` bits stand for."""
    return ((levels + 0.5) / 2 ** (NORMAL_BITS - 1) - 1).erfinv() * 2**0.5


def pick(weights: Tensor, draws: Tensor) -> Tensor:
    """Sample an index ``(...)`` in proportion to ``weights`` ``(..., K)``, by uniform ``draws``."""
    cumulative = weights.cumsum(-1)
    return (cumulative[..., :-1] <= draws[..., None] * cumulative[..., -1:]).sum(-1)


def tempered(logits: Tensor, temperature: float) -> Tensor:
    """Probabilities ``(..., K)``. At temperature 0 the likeliest has all of it."""
    return (logits if temperature == 1 else logits / max(temperature, 1e-6)).softmax(-1)


def _slots(purpose: int, count: int) -> tuple[int, int]:
    return int(purpose) << 16, (int(purpose) << 16) + count


def _key(seed: Any, episode: Any) -> Any:
    """On tensors or arrays, as are the rest."""
    return _scramble(_scramble(seed) + episode)


def _bits(key: Any, frame: Any, slots: Any) -> Any:
    return _scramble(key[:, None] ^ ((frame[:, None] << 24) + slots))


def _scramble(bits: Any) -> Any:
    """SplitMix64's output function, in int64 arithmetic that wraps."""
    bits = bits + (0x9E3779B97F4A7C15 - 2**64)
    bits = _fold(bits, 30) * (0xBF58476D1CE4E5B9 - 2**64)
    bits = _fold(bits, 27) * (0x94D049BB133111EB - 2**64)
    return _fold(bits, 31)


def _fold(bits: Any, shift: int) -> Any:
    # The mask turns an arithmetic shift into a logical one.
    return bits ^ ((bits >> shift) & ((1 << (64 - shift)) - 1))
