"""A ``WorldModel`` laid out for its kernels, and the list of those that it needs."""

from collections.abc import Callable
from functools import cache, partial
from itertools import accumulate
from types import SimpleNamespace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marionette_env.dynamics import feature_kernels, learned_kernels, option_kernels
from marionette_env.dynamics.features import Encoder
from marionette_env.dynamics.networks import FIRST_CARRY_LOGIT, ModelConfig, Trunk, WorldModel
from marionette_env.kernels import matmul
from marionette_env.kernels.lanes import LANES
from marionette_env.kernels.matmul import aligned
from marionette_env.kernels.programs import SPAN_ROWS
from marionette_env.state import noise
from marionette_env.state.stage import Kernel, Offer, all_at_once

OPTIONS = {"sees_velocity", "rigid_bones", "noise_rank", "range_trim", "repeats", "predicts_vitals"}
KNOWN = {"action", "pose", "reaches", "phases", "situation_size", "ground_size", "sees_other"}
KNOWN |= {"gives_uncertainty"}
LARGE_SPAN_ROWS = 96  # for weights so many that reading them again costs more than the cache saves
LARGE_WEIGHTS_BYTES = 2**24

Layer = tuple[np.ndarray, np.ndarray, bool]


def kernel_obstacle(config: ModelConfig) -> str | None:
    """Why the kernels cannot run such a model. They take only the options that they know."""
    if unknown := config.model_dump(exclude_defaults=True).keys() - KNOWN - OPTIONS:
        return f"the kernels lack the model's option {min(unknown)}"
    trunks = (config.action, config.pose)
    if any(size % LANES for t in trunks for size in (t.width, t.head_size, t.mlp_width)):
        return f"the networks' widths are not multiples of {LANES}"
    return None


def int8_obstacle(config: ModelConfig) -> str | None:
    """What int8 needs and such a model lacks. Its error is measured only without the options."""
    if kernel_obstacle(config) or config.model_dump(exclude_defaults=True).keys() & OPTIONS:
        return (
            f"a world with a move table, networks whose widths are multiples of {LANES}, and a fit "
            "without the options of the mocap preset"
        )
    return None


class PackedModel:
    """With ``int8``, that is the type of the products in PoseGPT's blocks. The rest is float32."""

    def __init__(self, model: WorldModel, encoder: Encoder, int8: bool) -> None:
        self.model, self.world, config = model, encoder.world, model.config
        size = sum(model.sizes)
        parts = (model.motion, model.situation, model.ground)
        mean, scale = (np.concatenate([getattr(p, n) for p in parts]) for n in ("mean", "scale"))
        self.feature_size, input_size = len(mean), len(mean) + size * config.sees_velocity
        self.scratch = {"inputs": (_padded(input_size),), "motion": (_padded(size),)}
        patches = np.zeros((len(model.sizes), len(encoder.patches[0]), 3), np.float32)
        patches[..., ::2] = np.stack(encoder.patches)
        firsts = np.repeat([0, *accumulate(map(sum, config.phases))][:-1], model.move_counts)
        statistics = np.pad([mean, scale, 1 / scale], ((0, 0), (0, 2 * LANES)))
        self.common = {
            "sees_other": config.sees_other,
            "motion_size": size,
            "situation_size": config.situation_size,
            "input_size": input_size,
            "statistics": aligned(statistics),
            "patches": patches,
            "beats": {
                "first_beat": model.first_beat.numpy() + firsts,
                "last_phase": model.last_phase,
                "period": model.period if config.repeats else torch.full_like(model.period, 2**62),
            },
        }
        self.roots_first = np.concatenate([model.root_channels, np.arange(size, input_size)])
        self.action = _trunk(model.action_gpt, model.action_head, 1, False)
        self.action["channels"] = (
            np.arange(input_size) if config.sees_velocity else self.roots_first
        )
        # With velocity, the head's outputs are in units of its usual size.
        units = model.velocity_scale.numpy() if config.sees_velocity else np.ones(size, np.float32)
        by_body = [np.append(u, [u[2]] * 2) for u in np.split(units, np.cumsum(model.sizes)[:-1])]
        spread = model.spread if config.gives_uncertainty else None
        self.pose = _trunk(model.pose_gpt, model.pose_head, np.concatenate(by_body), int8, spread)
        self.pose["head_size"] = model.pose_head.out_features
        self.pose["carries"] = _carries(model, by_body)

    def kernels(self, temperature: float, plays_player: bool) -> dict[str, Offer]:
        model, config, size = self.model, self.model.config, sum(self.model.sizes)
        choose = [self._kernel(feature_kernels.encode)]
        predict = learned_kernels.predict_motion
        if config.gives_uncertainty:
            predict = learned_kernels.predict_with_uncertainty
        move = [self._network(predict, self.pose)]
        if config.range_trim:
            bounds = model.situation(model.situation.bounds)
            choose.append(self._kernel(option_kernels.trim_situation, first=size, bounds=bounds))
        if config.sees_velocity:
            at, scale = self.feature_size, model.velocity_scale
            choose.append(self._kernel(option_kernels.read_velocity, first=at, scale=scale))
            inertia = model.inertia * scale * model.motion.scale
            move.append(self._kernel(option_kernels.carry_velocity, first=at, inertia=inertia))
        if config.noise_rank:
            move.append(self._noise(temperature))
        if config.range_trim:
            move.append(self._kernel(option_kernels.trim_motion, bounds=model.motion.bounds))
        move.append(self._kernel(feature_kernels.decode))
        if config.rigid_bones:
            move.append(self._bones())
        if config.predicts_vitals:
            move.append(self._vitals())
        sampling = {"temperature": temperature, "choosers": len(model.sizes) - (not plays_player)}
        choose.append(self._kernel(feature_kernels.score_inputs))
        choose.append(self._network(learned_kernels.choose_moves, self.action | sampling))
        return {"choose": choose, "move": move}

    def _kernel(self, function: Callable, **own: Any) -> Kernel:
        return Kernel(function, self.common | own, scratch=self.scratch, memory=True)

    def _network(self, function: Callable, own: dict[str, Any]) -> Kernel:
        is_large = len(own.get("trunk", own)["linears"]["weights"]) > LARGE_WEIGHTS_BYTES
        rows = LARGE_SPAN_ROWS if is_large else SPAN_ROWS
        with_room = partial(_with_room, self.common | own, rows)
        return Kernel(
            function, with_room, all_at_once, scratch=self.scratch, memory=True, span_rows=rows
        )

    def _noise(self, temperature: float) -> Kernel:
        axes = self.model.noise_axes.numpy()
        own = {"rank": len(axes), "levels": _normal_levels()}
        own |= {"spread": np.float32(min(temperature, 1.0) ** 0.5)}
        own |= {"linears": _pack([(axes.T, np.zeros(axes.shape[1], np.float32), False)])}
        return self._network(option_kernels.add_noise, own)

    def _bones(self) -> Kernel:
        skeleton = self.world.skeleton
        parents = np.full(skeleton.point_count, -1)
        is_rigid = np.zeros(skeleton.point_count, np.float32)
        for body, rigid in zip(self.world.bodies, self.model.rigid, strict=True):
            child, parent = skeleton.bones[body.name].numpy().T
            parents[child] = parent
            is_rigid[skeleton.groups[body.name]][1:] = rigid.get_buffer("is_rigid")
        return self._kernel(option_kernels.keep_bones, parents=parents, is_rigid=is_rigid)

    def _vitals(self) -> Kernel:
        head, config = self.model.vitals_head, self.model.config
        layers = [_folded(each) for each in (head.embed, head.layers[1])]
        weights, biases = zip(_folded(head.outputs), _folded(head.respite), strict=True)
        layers.append((np.concatenate(weights), np.concatenate(biases)))
        tables = [
            table + head.moves(moves[: len(table)])
            for table, moves in zip(head.beats.parameters(), head.move_of, strict=True)
        ]
        own = {
            "linears": _pack([(*layer, False) for layer in layers]),
            "embeddings": torch.cat(tables),
            "channels": self.roots_first[: len(self.model.root_channels) + config.situation_size],
        }
        return self._network(option_kernels.predict_vitals, own)


@cache
def _normal_levels() -> Tensor:
    return noise.normal_levels(torch.arange(2**noise.NORMAL_BITS, dtype=torch.int32))


def _padded(size: int) -> int:
    """Room for lanes to run past ``size``; an odd number of cache lines, so rows do not collide."""
    return LANES * ((int(size) // LANES + 2) | 1)


def _with_room(own: dict[str, Any], rows: int) -> dict[str, Any]:
    """``own`` with one thread's room for a chunk of envs to pass through its layers."""
    trunk = own.get("trunk", own)
    layers = trunk["linears"]["layers"]
    width = _padded(max(layers["inputs"].max(), layers["outputs"].max()))
    shapes = {
        "rows": ((rows,), np.int64),
        "stream": ((rows, _padded(trunk.get("width", width))), np.float32),
        "hidden": ((rows, width), np.float32),
        "product": ((rows, width), np.float32),
        "quantised": ((rows, width), np.uint8),
        "ranges": ((rows, 2), np.float32),
        "scores": ((width + trunk.get("heads", 0) * trunk.get("window", 0),), np.float32),
    }
    return own | {"chunk": {name: aligned(np.zeros(*shape)) for name, shape in shapes.items()}}


def _pack(layers: list[Layer]) -> dict[str, np.ndarray]:
    return matmul.pack(layers)._asdict()


def _folded(linear: Any, norm: nn.LayerNorm | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Its weight and bias, with those of the norm before it folded in."""
    weight = linear.weight.numpy()
    bias = np.zeros(len(weight), np.float32) if linear.bias is None else linear.bias.numpy()
    if norm is None:
        return weight, bias
    return weight * norm.weight.numpy(), bias + np.einsum("oi,i->o", weight, norm.bias.numpy())


def _trunk(
    trunk: Trunk, head: nn.Linear, units: Any, int8: bool, spread: Tensor | None = None
) -> dict[str, Any]:
    """Its linear layers are the embedding, four for each block, and the head with any spread."""
    transformer, layers = trunk.transformer, [(*_folded(trunk.embed), False)]
    for block in transformer.blocks:
        pairs = [(block.project, block.attention_norm), (block.merge, None)]
        pairs += [(block.expand, block.mlp_norm), (block.contract, None)]
        layers += [(*_folded(*pair), int8) for pair in pairs]
    weight, bias = _folded(head, transformer.norm)
    last = [((weight.T * units).T, bias * units)]
    if spread is not None:
        last.append(_folded(SimpleNamespace(weight=spread, bias=None), transformer.norm))
    weights, biases = zip(*last, strict=True)
    layers.append((np.concatenate(weights), np.concatenate(biases), False))
    return {
        "trunk": {
            **dict(transformer.config),
            "slopes": transformer.slopes,
            "linears": _pack(layers),
        },
        "embeddings": aligned(np.concatenate(list(trunk.beats.parameters()))),
    }


def _carries(model: WorldModel, units: list[np.ndarray]) -> np.ndarray:
    """``(beats, 2, size)``: each beat's bias, and the share of each channel that carries over."""
    parts = []
    for table, size, unit in zip(model.beat_tables.parameters(), model.sizes, units, strict=True):
        bias, logits = np.split(table.numpy(), [size + 2], 1)
        logits = logits + np.float32(FIRST_CARRY_LOGIT * model.config.sees_velocity)
        parts.append(np.zeros((len(table), 2, _padded(max(model.sizes) + 2)), np.float32))
        parts[-1][:, 0, : size + 2] = bias * unit
        parts[-1][:, 1, :size] = (1 + np.tanh(logits / 2)) / 2
    return aligned(np.concatenate(parts))
