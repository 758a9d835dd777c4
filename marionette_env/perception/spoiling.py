"""Faults of a video model, put into true frames, so that a network learns which it cannot read.

Stacks are uint8 ``(rows, frames, 3, size, size)``. Sizes of blur are for 64 pixels to a side.
"""

from itertools import repeat

import numpy as np
import torch
from torch import Tensor

# Blur in pixels, and noise in levels of 255. What lies between mild and severe is not taught.
MILD_BLUR, MILD_NOISE = (0.3, 1.4), (0.0, 12.0)
SEVERE_BLUR, SEVERE_NOISE = (2.2, 6.0), (40.0, 150.0)
FAINTEST_BODY = 0.35  # of its contrast, below which a body counts as gone
NEWEST_ALONE = 0.3  # the share of spoiled stacks whose earlier frames are sound
BARS, SHARP_BARS = 5 / 64, 0.8  # of the height, and of stacks: a video model seldom loses them
ROWS_ALIKE = 4  # that get the same fault


def softened(stacks: Tensor, rng: np.random.Generator, bare: Tensor | None = None) -> Tensor:
    """With blur and noise that leave them readable. Given ``bare``, only that body is blurred."""
    behind = 0 if bare is None else bare.float()
    blurred = behind + _blurred(stacks.float() - behind, rng.uniform(*MILD_BLUR))
    noisy = blurred + _noise(stacks.shape[1:], rng.uniform(*MILD_NOISE) * (rng.random() < 0.5), rng)
    return _with_bars_of(stacks, _as_bytes(noisy), rng)


def spoiled(stacks: Tensor, rng: np.random.Generator, bare: Tensor) -> Tensor:
    """Past reading. ``bare`` are the same stacks with one of the bodies left out."""
    parts = [each.float().split(ROWS_ALIKE) for each in (stacks, bare, stacks.flip(0))]
    faulty = _as_bytes(torch.cat([*map(_with_a_fault, *parts, repeat(rng))]))
    newest_alone = torch.from_numpy(rng.random(len(stacks)) < NEWEST_ALONE)
    faulty[newest_alone, :-1] = stacks[newest_alone, :-1]
    faulty = _with_bars_of(stacks, faulty, rng)
    return softened(faulty, rng) if rng.random() < 0.3 else faulty


def _with_bars_of(true: Tensor, changed: Tensor, rng: np.random.Generator) -> Tensor:
    """As often for mild faults as for severe ones, so that sharp bars tell nothing."""
    rows, lines = torch.from_numpy(rng.random(len(true)) < SHARP_BARS), round(BARS * true.shape[-1])
    changed[rows, :, :, :lines] = true[rows, :, :, :lines]
    return changed


def _with_a_fault(frames: Tensor, bare: Tensor, others: Tensor, rng: np.random.Generator) -> Tensor:
    body, blur = frames - bare, rng.uniform(*SEVERE_BLUR)
    match rng.integers(11):
        case 0 | 1:  # a body fades
            return bare + body * max(rng.uniform(-FAINTEST_BODY, FAINTEST_BODY), 0)
        case 2 | 3:  # a body melts
            return bare + _blurred(body, blur)
        case 4:
            return _blurred(frames, blur)
        case 5:
            return frames + _noise(frames.shape[1:], rng.uniform(*SEVERE_NOISE), rng)
        case 6:  # two scenes at once
            return frames.lerp(others, rng.uniform(0.35, 0.65))
        case 7 | 8 | 9 if frames.shape[1] > 1:  # a cut to another scene
            cut = rng.integers(1, frames.shape[1])
            return torch.cat([frames[:, :cut], others[:, cut:]], 1)
    # No scene: one colour, or one that is upside down or on its side.
    plain = torch.from_numpy(rng.uniform(-60, 315, (len(frames), 1, 3, 1, 1))).float()
    return (plain.expand_as(frames), frames.flip(-2), frames.mT)[rng.integers(3)]


def _blurred(frames: Tensor, pixels: float) -> Tensor:
    places = torch.arange(size := frames.shape[-1]) * (64 / size)
    weights = (-0.5 * ((places[:, None] - places) / pixels) ** 2).clamp_min(-20).softmax(1)
    return weights @ frames @ weights.T


def _noise(shape: torch.Size, deviation: float, rng: np.random.Generator) -> Tensor:
    return deviation * torch.from_numpy(rng.standard_normal(shape, np.float32))


def _as_bytes(frames: Tensor) -> Tensor:
    return frames.round().clamp(0, 255).byte()
