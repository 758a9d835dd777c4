"""A ``WorldModel`` made ready for the kernels."""

import threading
from itertools import accumulate
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marionette_env.dynamics.learned import LearnedDynamics
from marionette_env.dynamics.networks import ModelConfig, Trunk, WorldModel
from marionette_env.fused import matmul
from marionette_env.fused.lanes import LANES
from marionette_env.fused.learned import Memory, Model, advance_rows
from marionette_env.fused.matmul import Workspace, aligned
from marionette_env.fused.records import Frame, Tables, records
from marionette_env.fused.transformer import SIZES, TRUNK, Chunk

TORCH_ONLY = (
    "sees_velocity",
    "rigid_bones",
    "noise_rank",
    "range_trim",
    "repeats",
    "predicts_vitals",
)
CHUNK_ROWS = 48  # so that a chunk's activations stay in a core's own cache
LARGE_CHUNK_ROWS = 96  # for weights so many that reading them again costs more
LARGE_WEIGHTS_BYTES = 2**24


def fits_kernels(config: ModelConfig) -> bool:
    if any(getattr(config, name) for name in TORCH_ONLY):
        return False
    trunks = (config.action, config.pose)
    return all(size % LANES == 0 for t in trunks for size in (t.width, t.head_size, t.mlp_width))


class FusedNetworks:
    """With ``int8``, that is the type of the products in PoseGPT's blocks. The rest is float32."""

    memory_type = Memory

    def __init__(self, dynamics: LearnedDynamics, tables: Tables, int8: bool) -> None:
        model, self.dynamics, self.tables = dynamics.model, dynamics, tables
        action = _linear_layers(model.action_gpt, model.action_head, False)
        self.linears = matmul.pack(action + _linear_layers(model.pose_gpt, model.pose_head, int8))
        self.model = _tabulate(dynamics, len(action))
        self._local = threading.local()

    def advance(
        self,
        memory: Any,
        before: Frame,
        after: Frame,
        commanded: np.ndarray,
        stages: int,
        first: int,
        last: int,
    ) -> None:
        constants = (self.tables, self.model, self.linears, *self.room())
        temperature = float(self.dynamics.temperature)
        advance_rows(*constants, memory, before, after, commanded, stages, temperature, first, last)

    def room(self) -> tuple[Chunk, Workspace]:
        """The calling thread's own."""
        if not hasattr(self._local, "room"):
            layers, trunks = self.linears.layers, self.model.trunks
            large = len(self.linears.weights) > LARGE_WEIGHTS_BYTES
            rows = LARGE_CHUNK_ROWS if large else CHUNK_ROWS
            width = _padded(max(layers["inputs"].max(), layers["outputs"].max()))

            def zeros(*shape: int, kind: type = np.float32) -> np.ndarray:
                return aligned(np.zeros(shape, kind))

            scores = zeros(max(width, _padded((trunks["heads"] * trunks["window"]).max())))
            inputs, stream = _padded(self.model.layout["inputs"][0]), _padded(trunks["width"].max())
            self._local.room = (
                Chunk(
                    zeros(rows, kind=np.int64),
                    zeros(rows, inputs),
                    zeros(rows, stream),
                    zeros(rows, width),
                    scores,
                ),
                Workspace(zeros(rows, width), zeros(rows, width, kind=np.uint8), zeros(rows, 2)),
            )
        return self._local.room


def _padded(size: int) -> int:
    """Room for lanes to run past ``size``; an odd number of cache lines, so rows do not collide."""
    return LANES * ((int(size) // LANES + 2) | 1)


def _linear_layers(trunk: Trunk, head: nn.Linear, int8: bool) -> list[tuple[Tensor, Tensor, bool]]:
    def folded(linear: nn.Linear, norm: nn.LayerNorm | None = None) -> tuple[Tensor, Tensor]:
        bias = torch.zeros(linear.out_features) if linear.bias is None else linear.bias
        if norm is None:
            return linear.weight, bias
        shift = np.einsum("oi,i->o", linear.weight.numpy(), norm.bias.numpy())
        return torch.from_numpy(
            linear.weight.numpy() * norm.weight.numpy()
        ), bias + torch.from_numpy(shift)

    layers = [(*folded(trunk.embed), False)]
    for block in trunk.transformer.blocks:
        pairs = [(block.project, block.attention_norm), (block.merge, None)]
        pairs += [(block.expand, block.mlp_norm), (block.contract, None)]
        layers += [(*folded(*pair), int8) for pair in pairs]
    return [*layers, (*folded(head, trunk.transformer.norm), False)]


def _tabulate(dynamics: LearnedDynamics, action_linears: int) -> Model:
    model: WorldModel = dynamics.model
    config, trunks = model.config, (model.action_gpt, model.pose_gpt)
    counts = [sum(phases) for phases in config.phases]
    firsts = [0, *accumulate(counts)]
    embeddings = np.zeros((firsts[-1], 2, max(config.action.width, config.pose.width)), np.float32)
    carries = np.zeros((firsts[-1], 2, _padded(max(model.sizes) + 2)), np.float32)
    for body, size in enumerate(model.sizes):
        own = slice(firsts[body], firsts[body + 1])
        for index, trunk in enumerate(trunks):
            table = trunk.get_parameter(f"beats.{body}.weight").numpy()
            embeddings[own, index, : table.shape[1]] = table
        table = model.get_parameter(f"beat_tables.{body}.weight").numpy()
        carries[own, 0, : size + 2] = table[:, : size + 2]
        carries[own, 1, :size] = (1 + np.tanh(table[:, size + 2 :] / 2)) / 2

    parts = (model.motion, model.situation, model.ground)
    mean, scale = (torch.cat([getattr(part, name) for part in parts]) for name in ("mean", "scale"))
    padding = (0, _padded(len(mean)) - len(mean))
    patches = np.zeros((len(counts), len(dynamics.encoder.patches[0]), 3), np.float32)
    patches[..., ::2] = np.stack(dynamics.encoder.patches)
    starts = ((0, 0), (action_linears, config.action.heads))
    shapes = [tuple(getattr(each, name) for name in SIZES) for each in (config.action, config.pose)]
    return Model(
        trunks=np.array([shape + at for shape, at in zip(shapes, starts, strict=True)], TRUNK),
        slopes=np.concatenate([trunk.transformer.slopes for trunk in trunks]),
        layout=records(
            inputs=[len(mean)],
            motion_size=[sum(model.sizes)],
            ground_size=[config.ground_size],
            sees_other=[config.sees_other],
        ),
        beats=records(
            first_beat=model.first_beat.numpy() + np.repeat(firsts[:-1], model.move_counts),
            last_phase=model.last_phase,
        ),
        embeddings=aligned(embeddings),
        carries=aligned(carries),
        statistics=aligned(np.stack([np.pad(each, padding) for each in (mean, scale, 1 / scale)])),
        patches=patches,
    )
