"""How closely the painter follows true pictures. In the game's, the bars' pixels are left out."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from marionette_env.bridge.bars import bar_mask
from marionette_env.bridge.camera import FAR
from marionette_env.data import Recording
from marionette_env.data.footage import as_filmed
from marionette_env.engine.rendering import Renderer
from marionette_env.engine.settings import Settings
from marionette_env.metrics.replay import draw_segments
from marionette_env.metrics.rollouts import endless_play
from marionette_env.progress import progress_bar
from marionette_env.state.trees import to_device
from marionette_env.state.world_state import WorldState

CLIP_STEPS, STEP_FRAMES = 16, 4
WINDOW = 50  # frames at each end of a long run
OPENING_FRAMES = 100
VARIANTS = ("painter", "without_previous")


class Film:
    """Paints successive states of a batch, each over the last."""

    def __init__(
        self, renderer: Renderer, variant: str = "painter", size: int | None = None
    ) -> None:
        self.painter, self.variant, self.size = (
            renderer.painter,
            variant,
            size or renderer.painter.size,
        )
        self.last: Tensor | None = None

    def paint(self, state: WorldState) -> Tensor:
        size = self.size
        if self.variant == "draft":
            return self.painter.draft(state, size)
        follows = torch.full_like(
            state.ended, self.last is not None and self.variant != "without_previous"
        )
        blank = state.pose.new_zeros(state.rows, size, size, 3, dtype=torch.uint8)
        previous = blank if self.last is None else self.last
        self.last = self.painter.paint(state, previous, follows)
        return self.last


class Fidelity:
    """Pools squared error over frames, and compares their change from frame to frame."""

    def __init__(self) -> None:
        self.sums: dict[str, float] = defaultdict(float)
        self.last: tuple[Tensor, Tensor] | None = None

    def add(self, picture: Tensor, truth: Tensor, on_body: Tensor) -> None:
        shown = ~bar_mask(*truth.shape[1:3]).to(truth.device)
        picture, truth = picture[:, shown] / 255, truth[:, shown] / 255
        error = (picture - truth).square().mean(-1)
        for name, errors in (("all", error), ("body", error[on_body[:, shown]])):
            self.sums[name] += float(errors.sum())
            self.sums[f"{name}_pixels"] += errors.numel()
        if self.last is not None:
            self.sums["change"] += float((picture - self.last[0]).abs().sum())
            self.sums["true_change"] += float((truth - self.last[1]).abs().sum())
        self.last = picture, truth

    def add_ground(self, picture: Tensor, truth: Tensor, on_ground: Tensor) -> None:
        on_ground = on_ground & ~bar_mask(*truth.shape[1:3]).to(truth.device)
        for axis in (1, 2):
            length = on_ground.shape[axis] - 1
            both = on_ground.narrow(axis, 0, length) & on_ground.narrow(axis, 1, length)
            for name, image in (("detail", picture), ("true_detail", truth)):
                self.sums[name] += float(image.float().diff(dim=axis)[both].abs().sum())

    @property
    def ground_detail(self) -> float:
        """Mean absolute difference of neighbouring pixels of the ground, over the game's."""
        return self.sums["detail"] / self.sums["true_detail"]

    def psnr(self, pixels: str = "all") -> float:
        return -10 * math.log10(max(self.sums[pixels] / self.sums[f"{pixels}_pixels"], 1e-10))

    @property
    def flicker(self) -> float:
        """Mean absolute change between frames, over the game's."""
        return self.sums["change"] / self.sums["true_change"]


def measure_fidelity(
    renderer: Renderer,
    recording: Recording,
    clips: int,
    rng: np.random.Generator,
    image_size: int | None = None,
    chosen: Sequence[str] | None = None,
) -> dict[str, Any]:
    """PSNR over clips painted as the env paints them: every fourth frame, each over the last.

    By default it scores every variant, at the painter's usual size.
    """
    horizon, size = CLIP_STEPS * STEP_FRAMES, (image_size or renderer.painter.size,) * 2
    segments = draw_segments(recording, horizon, clips, rng)
    states = [segments.at(frame, renderer.world.device) for frame in range(0, horizon, STEP_FRAMES)]
    shots = [renderer.game_renderer.draw_with_mask(state, size) for state in states]
    grounds = [
        (renderer.bridge.depth(state, size) < FAR) & (F.max_pool2d(on_body.float(), 3, 1, 1) == 0)
        for state, (_, on_body) in zip(states, shots, strict=True)
    ]
    # Taken from the very frames that it is scored on, which can only flatter it.
    looks, clip_means = (
        states[0].look,
        torch.stack([picture.float() for picture, _ in shots]).mean(0),
    )
    same_look = (looks[:, None] == looks).float()
    mean_images = torch.einsum(
        "ab,bhwc->ahwc", same_look / same_look.sum(1, keepdim=True), clip_means
    )

    figures, drafts = {}, ("draft",) if renderer.painter.is_textured else ()
    for variant in progress_bar(chosen or (*VARIANTS, *drafts, "mean_image"), "painting"):
        film, fidelity = Film(renderer, variant, size[0]), Fidelity()
        for state, (truth, on_body), on_ground in zip(states, shots, grounds, strict=True):
            picture = mean_images if variant == "mean_image" else film.paint(state)
            fidelity.add(picture, truth, on_body)
            fidelity.add_ground(picture, truth, on_ground)
        figures[variant] = {
            "psnr": fidelity.psnr(),
            "body_psnr": fidelity.psnr("body"),
            "ground_detail": fidelity.ground_detail,
        }
    return figures


def measure_long_run(
    renderer: Renderer, settings: Settings, rows: int, frames: int, first_seed: int
) -> dict[str, Any]:
    """Paint ``frames`` of the game in a row, and then ``WINDOW`` more.

    Some moments are harder to paint than others. So that last window is also painted as the first
    frames of a new film, and ``decay`` is the PSNR that it loses by coming late instead.
    """
    simulation = endless_play(replace(settings, dynamics="game"), rows, first_seed)
    looks = torch.arange(rows, device=simulation.device) // 2 % len(renderer.world.manifest.looks)
    films = {variant: (Film(renderer, variant), Film(renderer, variant)) for variant in VARIANTS}
    scores: dict[tuple[str, str], Fidelity] = defaultdict(Fidelity)
    generator = torch.Generator().manual_seed(first_seed)
    # Played unpainted, so that both ends of the film are from the thick of the fight.
    for _ in range(OPENING_FRAMES):
        simulation.advance(torch.zeros_like(looks))
    for frame in progress_bar(range(frames + WINDOW), "painting long runs", unit="frame"):
        if frame % STEP_FRAMES == 0:
            commands = torch.randint(len(simulation.world.commands), (rows,), generator=generator)
        simulation.advance(commands.to(simulation.device))
        state, span = replace(simulation.state, look=looks), "first" if frame < WINDOW else "last"
        scored = frame < WINDOW or frame >= frames
        shot = (
            renderer.game_renderer.draw_with_mask(state, (renderer.painter.size,) * 2)
            if scored
            else None
        )
        for variant, (long_film, new_film) in films.items():
            if shot is not None:
                scores[variant, span].add(long_film.paint(state), *shot)
                if span == "last":
                    scores[variant, "anew"].add(new_film.paint(state), *shot)
            elif variant != "without_previous":  # which has no past to carry on
                long_film.paint(state)
    return {"frames": frames} | {
        variant: {
            "psnr_first": scores[variant, "first"].psnr(),
            "psnr_last": scores[variant, "last"].psnr(),
            "decay": scores[variant, "anew"].psnr() - scores[variant, "last"].psnr(),
            "flicker": scores[variant, "last"].flicker,
        }
        for variant in films
    }


def measure_pictures(
    renderer: Renderer, recording: Recording, count: int, rng: np.random.Generator
) -> dict[str, Any]:
    """PSNR on imported pictures. Each is painted alone, through its own camera."""
    lengths, device = recording.frame_counts(), renderer.world.device
    filmed, pairs = [at for at in range(len(recording)) if recording.has_footage(at)], []
    for episode in rng.choice(filmed, count):
        frame = int(rng.integers(lengths[episode]))
        part = recording.read(episode, frame, frame + 1, footage=True)
        footage = to_device(part.footage, device)
        state, camera = as_filmed(to_device(part.frames, device), footage, renderer.world)
        truth = footage["picture"]
        renderer.check("painted", truth.shape[1], 1)
        alone = torch.zeros_like(state.ended)
        pairs.append(
            torch.cat([renderer.painter.paint(state, 0 * truth, alone, camera=camera), truth])
        )
    painted, truths = (torch.stack(pairs) / 255).unbind(1)

    def psnr(guesses: Tensor) -> float:
        return float(-10 * (guesses - truths).square().mean().clamp_min(1e-10).log10())

    return {"pictures": count, "psnr": psnr(painted), "mean_image_psnr": psnr(truths.mean(0))}
