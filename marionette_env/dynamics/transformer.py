"""A causal transformer over a sliding window, with one key/value head shared by all query heads."""

from typing import Annotated

import torch
import torch.nn.functional as F
from pydantic import Field
from torch import Tensor, nn

from marionette_env.checks import Record
from marionette_env.precision import full_precision


class TransformerConfig(Record):
    width: Annotated[int, Field(ge=4, le=4096)]  # the size of the residual stream
    layers: Annotated[int, Field(ge=1, le=64)]  # transformer blocks
    heads: Annotated[int, Field(ge=1, le=64)]  # query heads, which share one key/value head
    head_size: Annotated[int, Field(ge=1, le=256)]  # the size of each head
    mlp_width: Annotated[int, Field(ge=1, le=16384)]  # the hidden size of each block's MLP
    window: Annotated[int, Field(ge=1, le=1024)]  # frames that a layer sees, its own included


class Block(nn.Module):
    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.sizes = [config.heads * config.head_size, 2 * config.head_size]
        self.attention_norm, self.mlp_norm = nn.LayerNorm(config.width), nn.LayerNorm(config.width)
        self.project = nn.Linear(config.width, sum(self.sizes), bias=False)
        self.merge = nn.Linear(self.sizes[0], config.width, bias=False)
        self.expand = nn.Linear(config.width, config.mlp_width)
        self.contract = nn.Linear(config.mlp_width, config.width, bias=False)

    def queries_and_entries(self, x: Tensor) -> list[Tensor]:
        """All heads' queries, and the key and value side by side."""
        return self.project(self.attention_norm(x)).split(self.sizes, -1)

    def forward(self, x: Tensor, queries: Tensor, entries: Tensor, bias: Tensor) -> Tensor:
        """Attend over ``entries`` ``(rows, keys, 2 * head_size)``, then apply the MLP.

        The heads share their keys, so they are laid out as further queries of a single head.
        """
        # Written out: on a CPU, the fused attention kernel's backward pass takes a third of a fit.
        with full_precision(x.device):
            keys, values = entries.float().chunk(2, -1)
            queries = queries.float().reshape(len(x), -1, keys.shape[-1])
            scores = torch.baddbmm(bias, queries, keys.mT, alpha=keys.shape[-1] ** -0.5)
            attended = scores.softmax(-1).bmm(values)
        x = x + self.merge(attended.reshape(*x.shape[:-1], -1))
        return x + self.contract(F.gelu(self.expand(self.mlp_norm(x))))


class WindowTransformer(nn.Module):
    """Position enters only as a penalty on a key's age (ALiBi), so a row needs no shared clock."""

    slopes: Tensor
    penalties: Tensor
    slots: Tensor
    depths: Tensor

    def __init__(self, config: TransformerConfig) -> None:
        super().__init__()
        self.config = config
        self.blocks = [Block(config) for _ in range(config.layers)]
        self.layers = nn.ModuleList(self.blocks)
        self.norm = nn.LayerNorm(config.width)
        slopes = 2 ** (1 - 4 * torch.arange(config.heads) / config.heads)
        self.register_buffer("slopes", slopes, persistent=False)
        self.register_buffer("penalties", -slopes[:, None], persistent=False)
        self.register_buffer("slots", torch.arange(config.window), persistent=False)
        self.register_buffer("depths", torch.arange(config.layers)[:, None], persistent=False)

    def forward(self, x: Tensor) -> Tensor:
        """The training pass over whole clips, ``(clips, frames, width)``."""
        frames = torch.arange(x.shape[1], device=x.device)
        ages = frames[:, None] - frames
        bias = self._bias(ages, (ages < 0) | (ages >= self.config.window)).flatten(0, 1)
        for block in self.blocks:
            x = block(x, *block.queries_and_entries(x), bias)
        return self.norm(x)

    def empty_cache(self, rows: int) -> Tensor:
        config = self.config
        return self.slopes.new_zeros(rows, config.layers, config.window, 2 * config.head_size)

    def step(self, x: Tensor, cache: Tensor, frame: Tensor) -> Tensor:
        """One frame ``(rows, width)``, equal to the training pass. Writes into the ring ``cache``.

        ``frame`` ``(rows,)`` counts the frames that each row has seen. Zeroing it resets the row.
        """
        window, rows = self.config.window, torch.arange(len(x), device=x.device)
        ages = (frame[:, None] - self.slots) % window
        bias, slot = self._bias(ages, ages > frame[:, None]), ages[:, 0]
        for layer, block in enumerate(self.blocks):
            queries, entries = block.queries_and_entries(x)
            # With tensors for all indices, a compiler writes in place and copies no cache.
            cache[rows, self.depths[layer], slot] = entries.to(cache.dtype)
            x = block(x, queries, cache[:, layer], bias)
        return self.norm(x)

    def _bias(self, ages: Tensor, hidden: Tensor) -> Tensor:
        """``(N, heads, keys)`` from ``(N, keys)``."""
        return (ages[:, None] * self.penalties).masked_fill_(hidden[:, None], -torch.inf)
