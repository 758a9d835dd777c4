"""The twin of ``PainterNetwork.forward``."""

import numpy as np
import torch
from torch import Tensor, nn

from marionette_env.kernels.threads import over_rows
from marionette_env.painter.input_kernel import SQUASHED_SLOPES, read_pixels
from marionette_env.painter.layer_kernels import (
    ROWS_AT_ONCE,
    Scalings,
    Trunk,
    convolutions_of,
    empty,
    pointwise,
)
from marionette_env.painter.layers import SIGMA_DATA, as_model_output
from marionette_env.painter.network import (
    ID_GAIN,
    TRUNK_CHANNELS,
    Conditions,
    PainterNetwork,
    direction_places,
)


class PainterKernels(nn.Module):
    """With ``int8``, that is the type of the convolutions' products. The rest is float32."""

    def __init__(self, network: PainterNetwork, int8: bool) -> None:
        super().__init__()
        self.plain, self.trunk = network, Trunk(network, int8)
        self.refine = list(convolutions_of(network.refine, int8).values())
        self.from_pixels = pointwise(network.from_pixels.weight, network.from_pixels.bias)
        self.head_in = pointwise(network.head_in.weight.roll(-TRUNK_CHANNELS, 1), None)
        self.head_out = pointwise(network.head_out.weight, network.head_out.bias)
        ids = (ID_GAIN * network.ids).numpy() * (np.arange(256) > 0)[:, None]
        directions = np.pad(
            4 * network.directions[0].permute(1, 2, 0).numpy(), ((0, 1), (0, 2), (0, 0)), "wrap"
        )
        self.tables = (ids, np.ascontiguousarray(directions), SQUASHED_SLOPES)

    def forward(self, sample: Tensor, timestep: Tensor, conditions: Conditions) -> Tensor:
        size, camera = self.plain.image_size, conditions.camera
        across, up = camera.ray_slopes(size, size)
        given = (
            sample,
            conditions.previous,
            conditions.control,
            up,
            *(each.nan_to_num() for each in direction_places(camera, size)),
        )
        arrays = [np.ascontiguousarray(each.numpy()) for each in given]
        scalings, clean = self._scalings(timestep, conditions), np.empty(sample.shape, np.float32)

        def paint(first: int, last: int) -> None:
            rows = slice(first, last)
            features = empty(last - first, size, size, self.plain.from_pixels.in_features)
            sums = np.empty((2, size, size), np.int64)
            read_pixels(
                *self.tables, across.numpy(), *(each[rows] for each in arrays), sums, features
            )
            own = {layer: scaling[rows] for layer, scaling in scalings.items()}
            np.multiply(self._layers(features, own)[..., :3], SIGMA_DATA, clean[rows])

        over_rows(paint, len(sample), least=1, most=ROWS_AT_ONCE)
        return as_model_output(torch.from_numpy(clean), sample, timestep)

    def _scalings(self, timestep: Tensor, conditions: Conditions) -> Scalings:
        network = self.plain
        style = conditions.anchor + network.from_previous_noise(conditions.previous_noise[:, None])
        scale, shift = network.head_style(torch.cat([style, timestep[:, None]], 1)).chunk(2, 1)
        head = torch.stack([1 + scale, shift], 1).numpy()
        return self.trunk.scalings(timestep, style) | {network.head_in: head}

    def _layers(self, features: np.ndarray, scalings: Scalings) -> np.ndarray:
        pixels = self.from_pixels(features)
        self.trunk.fill(pixels, scalings)
        hidden = self.head_in(pixels, relu=True, scaling=scalings[self.plain.head_in])
        first, second = self.refine
        return self.head_out(second(first(hidden, relu=True), hidden, relu=True))
