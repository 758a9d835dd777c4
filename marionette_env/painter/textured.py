"""The textured painter's network: a shader drafts the picture, and a U-Net denoises around it."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from diffusers.configuration_utils import ConfigMixin, register_to_config
from diffusers.models.modeling_utils import ModelMixin
from torch import Tensor, nn

from marionette_env.bridge.buffers import Buffers, Scene, draw_buffers
from marionette_env.bridge.pixel_math import per_pixel
from marionette_env.kernels.formulas import Value, sqrt
from marionette_env.painter.layers import (
    PATCH,
    SIGMA_DATA,
    as_model_output,
    fold,
    make_unet,
    sigma_of,
    unfold,
)
from marionette_env.painter.shader import DRAFT_CHANNELS, RAYS, Shader, pooled
from marionette_env.painter.shapes import Shapes, Subject

DRAFT_ERROR = 0.08  # about the deviation of a frame from its draft, where pixels span -1 to 1
PIXEL_CHANNELS = 16  # the draft, the sample, the previous frame, and two of padding
TRUNK_CHANNELS = 16


@dataclass
class Drafted:
    """What a frame is denoised from. Pictures are ``(rows, size, size, C)``, from -1 to 1."""

    draft: Tensor
    look: Tensor
    previous: Tensor
    previous_noise: Tensor  # (rows,): the deviation of the noise on it; 1 where there is no frame


class TexturedNetwork(ModelMixin, ConfigMixin):
    """The same weights paint every one of ``image_sizes``. The first is the usual one."""

    @register_to_config
    def __init__(
        self,
        bones: int,
        looks: int,
        image_sizes: tuple[int, ...] = (64, 128),
        block_out_channels: tuple[int, ...] = (32, 32),
        layers_per_block: int = 1,
        head_channels: int = 32,
        without: tuple[str, ...] = (),
    ) -> None:
        super().__init__()
        width = block_out_channels[0]
        self.image_sizes, self.image_size = tuple(image_sizes), image_sizes[0]
        self.shapes, self.shader = Shapes(bones, looks), Shader(bones, looks, without)
        self.gather = nn.Linear(PATCH**2 * PIXEL_CHANNELS, width)
        self.unet = make_unet(self.image_size, block_out_channels, layers_per_block, TRUNK_CHANNELS)
        self.styles = nn.Parameter(0.3 * torch.randn(len(image_sizes), looks, width))
        self.from_previous_noise = nn.Linear(1, width)
        self.head_in = nn.Linear(PIXEL_CHANNELS + TRUNK_CHANNELS, head_channels)
        self.head_out = nn.Linear(head_channels, 3)
        for weight in self.head_out.parameters():
            nn.init.zeros_(weight)

    def halve(self) -> None:
        """Denoise in bfloat16. Places and outlines need float32, so the draft keeps it."""
        for name, part in self.named_children():
            part.type(torch.float32 if name in ("shapes", "shader") else torch.bfloat16)

    def buffers_of(self, subject: Subject, size: int) -> tuple[Scene, Tensor, Buffers]:
        """The scene, each cone's skin, and the buffers for a picture of ``size``."""
        scene, skins = self.shapes(subject)
        fixed = Scene(*(each.detach() for each in vars(scene).values()))
        bank, terrain = subject.bridge.world.terrain, subject.state.terrain
        return scene, skins, draw_buffers(bank, terrain, subject.camera, fixed, RAYS * size)

    def draft(self, subject: Subject, size: int, channels: int = DRAFT_CHANNELS) -> Tensor:
        """``(rows, size, size, channels)``. Its first three are a picture in themselves."""
        _, skins, buffers = self.buffers_of(subject, size)
        return pooled(self.shader(buffers, skins, subject.state.look))[..., :channels]

    def forward(self, sample: Tensor, timestep: Tensor, conditions: Drafted) -> Tensor:
        """The scheduler's model output, from its scaled ``sample`` and ``timestep`` ``(rows,)``."""
        colour, sigma = conditions.draft[..., :3], sigma_of(timestep)
        hint = hint_of(sample, colour, sigma)
        layers = [conditions.draft, hint / DRAFT_ERROR, conditions.previous]
        pixels = torch.cat(layers, -1).to(self.gather.weight.dtype)
        pixels = F.pad(pixels, (0, PIXEL_CHANNELS - pixels.shape[-1]))
        cells = self.gather(fold(pixels, PATCH)).permute(0, 3, 1, 2)
        trunk = self.unet(cells, timestep, class_labels=self.style(conditions)).sample
        trunk = unfold(trunk.permute(0, 2, 3, 1), PATCH)
        change = self.head_out(self.head_in(torch.cat([pixels.to(trunk.dtype), trunk], -1)).relu_())
        return as_model_output(colour + hint + DRAFT_ERROR * change.float(), sample, sigma)

    def style(self, conditions: Drafted) -> Tensor:
        """``(rows, width)``, from the size, the look, and how far to trust the previous frame."""
        styles = self.styles[self.image_sizes.index(conditions.draft.shape[1])]
        styles = styles.to(self.gather.weight.dtype)
        doubt = conditions.previous_noise[:, None].to(styles.dtype)
        return F.embedding(conditions.look, styles) + self.from_previous_noise(doubt)


@per_pixel
def hint_of(sample: Value, colour: Value, sigma: Value) -> Value:
    """How far the draft's ``colour`` moves toward the noisy frame: as far as its noise allows. This
    is EDM's scaling, with the draft as the data's mean."""
    trust = DRAFT_ERROR**2 / (DRAFT_ERROR**2 + sigma**2)
    return (sample * sqrt(sigma**2 + SIGMA_DATA**2) - colour) * trust
