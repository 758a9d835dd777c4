"""A Frechet distance between sets of clips, on a public image network's features. Not FVD."""

import math
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from marionette_env.bridge.bars import bar_mask
from marionette_env.data import Recording
from marionette_env.engine.rendering import Renderer
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.metrics.painting import Film
from marionette_env.metrics.replay import Segments, draw_moments, replay
from marionette_env.precision import has_fast_bfloat16
from marionette_env.progress import progress_bar
from marionette_env.state.trees import take_rows
from marionette_env.state.world_state import WorldState

NETWORK = "facebook/dinov2-small"
NETWORK_INPUT = 112  # pixels to a side
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP_FRAMES, FRAME_GAP, LEAD = 8, 2, 40  # the model runs alone for LEAD frames before a clip begins
COMPONENTS = 16  # of appearance, and as many of motion
RESAMPLES = 500
CHUNK = 32


class FrameEncoder:
    """Raises ImportError without ``transformers``, and OSError if the network cannot be fetched."""

    def __init__(self, device: torch.device) -> None:
        from transformers import AutoModel

        self.dtype = torch.bfloat16 if has_fast_bfloat16(device) else torch.float32
        self.network = AutoModel.from_pretrained(NETWORK, use_safetensors=True).to(
            device, self.dtype
        )

    @torch.no_grad()
    def __call__(self, images: Tensor) -> Tensor:
        """``(N, width)`` on the CPU from uint8 ``(N, H, W, 3)``: class token and mean patch."""
        pixels = images / 255 * ~bar_mask(*images.shape[1:3]).to(images.device)[..., None]
        pixels = (pixels - pixels.new_tensor(IMAGENET_MEAN)) / pixels.new_tensor(IMAGENET_DEVIATION)
        pixels = F.interpolate(pixels.permute(0, 3, 1, 2), NETWORK_INPUT, mode="bilinear")
        tokens = self.network(pixel_values=pixels.to(self.dtype)).last_hidden_state.float().cpu()
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


def measure_frechet(
    encoder: Any,
    engine: SkeletonEngine,
    renderer: Renderer,
    recording: Recording,
    clips: int,
    rng: np.random.Generator,
) -> dict[str, Any]:
    """Distances from one half of the held-out episodes, as the game draws them, to the other half:
    as the game draws it, shuffled in time, and painted from recorded and from predicted poses."""
    horizon, size = LEAD + CLIP_FRAMES * FRAME_GAP, (renderer.painter.size,) * 2
    moments = draw_moments(recording, horizon, 2 * clips, rng)
    reference, compared = (
        Segments(recording, [moment for moment in moments if moment[0] % 2 == half], horizon)
        for half in (0, 1)
    )
    frames = range(LEAD + FRAME_GAP, horizon + 1, FRAME_GAP)
    predicted = [
        state for frame, (state, _) in enumerate(replay(engine, compared), 1) if frame in frames
    ]
    recorded = [compared.at(frame, engine.world.device) for frame in frames]

    def encode(states: list[WorldState], painted: bool) -> Tensor:
        chunks = []
        for rows in progress_bar(torch.arange(states[0].rows).split(CHUNK), "clip features"):
            film, clip = Film(renderer), [take_rows(state, rows) for state in states]
            pictures = [
                film.paint(state) if painted else renderer.game_renderer.draw(state, size)
                for state in clip
            ]
            chunks.append(torch.stack([encoder(picture) for picture in pictures], 1))
        return torch.cat(chunks)

    real = encode(recorded, painted=False)
    order = torch.from_numpy(rng.random(real.shape[:2]).argsort(1))
    sets = {
        "real": real,
        "shuffled": real.take_along_dim(order[..., None], 1),
        "recorded_pose": encode(recorded, painted=True),
        "predicted_pose": encode(predicted, painted=True),
    }
    anchor = encode([reference.at(frame, engine.world.device) for frame in frames], painted=False)
    return {"network": NETWORK, "clips": len(real)} | compare_clips(anchor, sets, rng)


def compare_clips(
    reference: Tensor, sets: dict[str, Tensor], rng: np.random.Generator
) -> dict[str, Any]:
    """Distances from ``reference`` to each set of frame features, all ``(clips, frames, width)``.

    The interval resamples clips, and keeps each one's two paintings together.
    """
    parts = {name: _appearance_and_motion(clips) for name, clips in {"": reference, **sets}.items()}
    # Few directions, so that some hundreds of clips can fill a covariance. They are chosen from all
    # sets together, so that the ways in which paintings differ from the game are among them.
    projections = []
    for index, own in enumerate(parts[""]):
        pooled = torch.cat([each[index] for each in parts.values()])
        directions = (
            torch.linalg.svd(pooled - pooled.mean(0), full_matrices=False).Vh[:COMPONENTS].T
        )
        projections.append(directions / (own @ directions).var(0).sum().sqrt())
    features = {
        name: torch.cat(
            [part @ projection for part, projection in zip(each, projections, strict=True)], 1
        )
        for name, each in parts.items()
    }
    anchor = features.pop("")

    def ratio(anchor_rows: Any, rows: Any) -> float:
        recorded, predicted = (
            frechet_distance(anchor[anchor_rows], features[name][rows])
            for name in ("recorded_pose", "predicted_pose")
        )
        return predicted / recorded

    counts = len(anchor), len(features["recorded_pose"])
    resampled = [
        ratio(*(rng.integers(count, size=count) for count in counts)) for _ in range(RESAMPLES)
    ]
    # Resampling inflates both distances, so its spread is moved to lie around the estimate.
    estimate = ratio(slice(None), slice(None))
    low, middle, high = np.percentile(resampled, [2.5, 50, 97.5]).tolist()
    return {name: frechet_distance(anchor, each) for name, each in features.items()} | {
        "ratio": estimate,
        "ratio_interval": [estimate + low - middle, estimate + high - middle],
    }


def frechet_distance(first: Tensor, second: Tensor) -> float:
    """Between Gaussians fitted to two sets of vectors ``(samples, size)``."""
    spreads = [
        (each - each.mean(0)).double() / math.sqrt(len(each) - 1) for each in (first, second)
    ]
    roots = [torch.linalg.qr(spread, mode="r").R for spread in spreads]
    overlap = torch.linalg.svdvals(roots[0] @ roots[1].T).sum()
    shift = (first.mean(0) - second.mean(0)).square().sum()
    return float(shift + sum(root.square().sum() for root in roots) - 2 * overlap)


def _appearance_and_motion(clips: Tensor) -> tuple[Tensor, Tensor]:
    return clips.mean(1), clips.diff(dim=1).abs().mean(1)
