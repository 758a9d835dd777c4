"""Hands the bridge's depth video to a pretrained Wan VACE pipeline, chunk after chunk."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image, ImageOps

from marionette_env import storage
from marionette_env.bridge.camera import FAR
from marionette_env.checks import real_number, whole_number
from marionette_env.engine.rendering import Renderer
from marionette_env.state.world_state import WorldState

SIDE_MULTIPLE, FRAME_MULTIPLE = 16, 4  # of the pipeline's autoencoder and patches
WHITE_DEPTH = 3.0  # metres
MAX_REFERENCE_BYTES = 2**27
LIBRARIES = (None, "diffusers", "transformers")


@dataclass(frozen=True)
class PhotorealOptions:
    prompt: str = "A photorealistic film of the figures in the reference image, in daylight."
    width: int = 832
    height: int = 480
    chunk_frames: int = 81
    steps: int = 30  # of denoising
    guidance: float = 5.0
    seed: int = 0

    def __post_init__(self) -> None:
        for name in ("width", "height"):
            if whole_number(name, getattr(self, name), SIDE_MULTIPLE, 2048) % SIDE_MULTIPLE:
                raise ValueError(
                    f"The {name} must be a multiple of {SIDE_MULTIPLE}, as in 832x480."
                )
        if whole_number("chunk_frames", self.chunk_frames, 5, 1001) % FRAME_MULTIPLE != 1:
            raise ValueError("A chunk must have 4k + 1 frames, such as 81.")
        whole_number("steps", self.steps, 1, 1000)
        real_number("guidance", self.guidance, 1, 100)


def read_reference(path: Path) -> Image.Image:
    """Upright and in RGB, with any transparent part white, as the pipeline pads it."""
    storage.check_size(path, MAX_REFERENCE_BYTES)
    try:
        with Image.open(path) as image:
            upright = ImageOps.exif_transpose(image).convert("RGBA")
    except (OSError, Image.DecompressionBombError) as error:
        raise ValueError(f"Cannot read {path} ({error}). Give a PNG or JPEG image.") from None
    return Image.alpha_composite(Image.new("RGBA", upright.size, "white"), upright).convert("RGB")


def load_pipeline(source: str, device: torch.device) -> Any:
    """From a hub name or a folder. Only safetensors are read, and none of its code is run."""
    if not all(map(find_spec, ("transformers", "ftfy", "accelerate"))):
        raise ValueError('--photoreal needs more. Run: pip install "marionette-env[photoreal]"')
    from diffusers import WanVACEPipeline

    advice = "Give a hub name such as Wan-AI/Wan2.1-VACE-1.3B-diffusers, or a folder like it."
    try:
        index = WanVACEPipeline.load_config(source)
        parts = [part for part in index.values() if isinstance(part, list)]
        if index.get("_class_name") != "WanVACEPipeline":
            raise ValueError(f"it is a {index.get('_class_name')!r:.80}")
        if any(part[0] not in LIBRARIES for part in parts):
            raise ValueError("it brings code of its own, which is never run")
        half = torch.bfloat16 if device.type == "cuda" else torch.float32
        with warnings.catch_warnings():  # older releases know the argument by this name alone
            warnings.filterwarnings("ignore", "`torch_dtype` is deprecated")
            pipeline = WanVACEPipeline.from_pretrained(
                source, use_safetensors=True, torch_dtype={"default": half, "vae": torch.float32}
            )
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0][:300].removesuffix(".")
        raise ValueError(
            f"Cannot load a WanVACEPipeline from {source}: {cause}. {advice}"
        ) from None
    if device.type == "cuda":  # its text encoder alone takes 11 GB
        pipeline.enable_model_cpu_offload(device=device)
    pipeline.set_progress_bar_config(leave=False, desc="denoise")
    return pipeline


class Relay:
    """Takes states one by one, and gives ``write`` as many frames. It holds one chunk at most.

    Each chunk after the first begins with the last frame of the one before, which is kept as it is.
    """

    def __init__(
        self,
        pipeline: Any,
        reference: Image.Image,
        options: PhotorealOptions,
        renderer: Renderer,
        write: Callable[[np.ndarray], None],
    ) -> None:
        self.pipeline, self.reference, self.options = pipeline, reference, options
        self.renderer, self.write, self.written = renderer, write, 0
        self.generator = torch.Generator().manual_seed(options.seed)
        self.carried: list[Image.Image] = []
        self.waiting: list[Image.Image] = []

    def add(self, state: WorldState) -> None:
        """``state`` has one row."""
        self.waiting.append(self._depth_picture(state))
        if len(self.carried) + len(self.waiting) == self.options.chunk_frames:
            self.flush()

    def flush(self) -> None:
        """Generate the frames that are waiting, if any."""
        if not self.waiting:
            return
        options, video = self.options, self.carried + self.waiting
        wanted = slice(len(self.carried), len(video))
        video += video[-1:] * ((1 - len(video)) % FRAME_MULTIPLE)
        keep, generate = (Image.new("L", video[0].size, shade) for shade in (0, 255))
        made = self.pipeline(
            prompt=options.prompt,
            video=video,
            mask=[keep] * wanted.start + [generate] * (len(video) - wanted.start),
            reference_images=[self.reference],
            height=options.height,
            width=options.width,
            num_frames=len(video),
            num_inference_steps=options.steps,
            guidance_scale=options.guidance,
            generator=self.generator,
            output_type="pil",
        ).frames[0][wanted]
        for frame in made:
            self.write(np.asarray(frame))
        self.carried, self.waiting, self.written = made[-1:], [], self.written + len(made)

    def _depth_picture(self, state: WorldState) -> Image.Image:
        """Inverse depth, as depth estimators give it. The scale is fixed, so it cannot flicker."""
        size, props = (self.options.height, self.options.width), self.renderer.props(state)
        depth = self.renderer.bridge.depth(state, size, props)[0]
        nearness = ((1 / depth - 1 / FAR) / (1 / WHITE_DEPTH - 1 / FAR)).clamp(0, 1)
        return Image.fromarray((255 * nearness).round().byte().cpu().numpy()).convert("RGB")
