"""How closely the painter follows imported pictures, seen through their own camera."""

from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.data import Recording
from marionette_env.data.footage import as_filmed
from marionette_env.engine.vision import Vision
from marionette_env.state.rows import to_device


def measure_pictures(
    vision: Vision, recording: Recording, count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """Each picture is painted alone, with no previous frame."""
    lengths, device = recording.frame_counts(), vision.world.device
    filmed, pairs = [at for at in range(len(recording)) if recording.has_footage(at)], []
    for episode in rng.choice(filmed, count):
        frame = int(rng.integers(lengths[episode]))
        part = recording.read(episode, frame, frame + 1, footage=True)
        footage = to_device(part.footage, device)
        state, camera = as_filmed(to_device(part.frames, device), footage, vision.world)
        truth = footage["picture"]
        vision.check("painted", truth.shape[1], 1)
        alone = torch.zeros_like(state.ended)
        pairs.append(
            torch.cat([vision.painter.paint(state, 0 * truth, alone, camera=camera), truth])
        )
    painted, truths = (torch.stack(pairs) / 255).unbind(1)

    def psnr(guesses: Tensor) -> float:
        return float(-10 * (guesses - truths).square().mean().clamp_min(1e-10).log10())

    return {"pictures": count, "psnr": psnr(painted), "mean_image_psnr": psnr(truths.mean(0))}
