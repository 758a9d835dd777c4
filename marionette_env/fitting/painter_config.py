"""The settings of a painter's fit: a file in ``configs/painter``."""

from typing import Annotated, Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, model_validator

from marionette_env.checks import LearningRate, Record
from marionette_env.painter.layers import PATCH

Share = Annotated[float, Field(ge=0, le=1)]
Channels = Annotated[int, Field(ge=4, le=2048, multiple_of=4)]


class NetworkConfig(Record):
    image_size: Annotated[int, Field(ge=16, le=128)]  # pixels to a side
    # The channels of each level of the U-Net.
    block_out_channels: Annotated[tuple[Channels, ...], Field(min_length=1, max_length=5)]
    layers_per_block: Annotated[int, Field(ge=1, le=8)]  # residual layers in each level
    head_channels: Channels  # channels of the layers that give the pixels

    @model_validator(mode="after")
    def _check_size(self) -> Self:
        if self.image_size % (multiple := PATCH << (len(self.block_out_channels) - 1)):
            raise ValueError(f"With these blocks, image_size must be a multiple of {multiple}.")
        return self


class TexturesConfig(Record):
    doubled: bool  # where a game draws the pictures, also learn to paint at twice image_size
    # Inputs to leave out, to measure what they add.
    without: tuple[Literal["shapes", "normals", "shadows", "ground", "sky", "skins"], ...] = ()


class PainterConfig(Record):
    """The keys of a preset of ``marionette fit painter``."""

    network: NetworkConfig  # the table ``[network]``
    textures: TexturesConfig  # the table ``[textures]``
    clips: Annotated[int, Field(ge=1, le=4096)]  # clips in a batch
    clip_frames: Annotated[int, Field(ge=2, le=64)]  # frames in each clip
    showings: Annotated[int, Field(ge=1)]  # times that a drawn clip is trained on
    learning_rate: LearningRate  # the peak of the schedule
    weight_decay: NonNegativeFloat  # the optimiser's weight decay
    body_weight: PositiveFloat  # the loss weight of a body's pixel; others have 1
    later_step_share: Share  # the share of frames that train denoising steps after the first
    previous_noise: Annotated[float, Field(ge=0, lt=1)]  # the most noise on the previous frame
    pose_jitter: NonNegativeFloat  # the most noise on a joint, per metre from the root
