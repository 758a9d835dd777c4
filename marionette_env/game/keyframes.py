"""Clips: keyframed animation controls, baked into one table per body."""

from collections.abc import Mapping, Sequence
from itertools import zip_longest

import numpy as np
import torch
from torch import Tensor

Controls = Mapping[str, float | tuple[float, ...]]
Clip = Mapping[int, Controls]
"""Controls by phase. A key lists only what differs from the rest pose."""
Timing = Sequence[tuple[int, float]]  # as in ``Move.timing``

BLEND_FRAMES = 4
MAX_CLIP_FRAMES = 64


class ClipTable:
    """``values[move, frame]`` holds every control; a clip's last key lasts."""

    def __init__(
        self,
        rest: Controls,
        clips: Sequence[Clip],
        device: torch.device,
        timings: Sequence[Timing] = (),
    ) -> None:
        self.widths = {name: np.size(value) for name, value in rest.items()}
        baked = np.stack([self._bake(rest, *each) for each in zip_longest(clips, timings)])
        self.values = torch.tensor(baked, dtype=torch.float32, device=device)
        self.rest = torch.tensor(np.hstack(list(rest.values())), device=device).float()

    def at(self, move: Tensor, frame: Tensor) -> Tensor:
        """A copy of the controls ``(rows, width)``."""
        return self.values[move, frame.clamp_max(MAX_CLIP_FRAMES - 1)]

    def named(self, controls: Tensor) -> dict[str, Tensor]:
        """Views of ``(rows, width)`` by name: ``(rows,)`` for a number, else ``(rows, size)``."""
        columns = controls.split(list(self.widths.values()), -1)
        return {name: part.squeeze(-1) for name, part in zip(self.widths, columns, strict=True)}

    @staticmethod
    def _bake(rest: Controls, clip: Clip, timing: Timing | None) -> np.ndarray:
        phases = sorted(clip)
        keys = np.stack([np.hstack(list({**rest, **clip[phase]}.values())) for phase in phases])
        frames = np.arange(float(MAX_CLIP_FRAMES))
        if timing:
            frames = np.interp(frames, *np.array([(0, 0), *timing]).T)
        # Three taps round off the corner at each key.
        taps = [
            np.stack([np.interp(frames + lag, phases, track) for track in keys.T], -1)
            for lag in (-0.6, 0, 0.6)
        ]
        return np.mean(taps, axis=0)


def blend(current: Tensor, target: Tensor, phase: Tensor) -> Tensor:
    """Ease controls ``(rows, width)`` from the last move into this one over its first frames."""
    weight = ((phase + 1.5) / (BLEND_FRAMES + 0.5)).clamp_max(1)
    return torch.lerp(current, target, weight[:, None])


def stride(cycle: float, duty: float) -> tuple[float, float]:
    """A foot at ``cycle`` in [0, 1) of a gait that keeps it planted for the share ``duty``.

    Returns how far ahead of neutral it is, in cycles of travel, and its lift from 0 to 1.
    """
    if cycle < duty:
        return duty / 2 - cycle, 0.0
    swing = (cycle - duty) / (1 - duty)
    return -duty / 2 * float(np.cos(np.pi * swing)), float(np.sin(np.pi * swing))
