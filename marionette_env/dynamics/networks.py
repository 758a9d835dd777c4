"""ActionGPT and PoseGPT. Each runs on clips for training, or on one frame with a cache."""

from itertools import accumulate
from typing import Annotated

import torch
from pydantic import Field, PositiveFloat, PositiveInt
from torch import Tensor, nn

from marionette_env.checks import Record
from marionette_env.dynamics.features import Features, motion_sizes
from marionette_env.dynamics.rigid import RigidBones
from marionette_env.dynamics.transformer import TransformerConfig, WindowTransformer
from marionette_env.dynamics.vitals import VitalsHead
from marionette_env.precision import full_precision
from marionette_env.state.bodies import FOREVER
from marionette_env.state.geometry import horizontal, rotate
from marionette_env.worlds.world import World

MAX_PHASES = 64
FIRST_INERTIA, FIRST_CARRY_LOGIT = 0.7, 3.5  # where a model that sees velocity starts from

Cache = tuple[Tensor, Tensor]
"""A transformer's ring of keys and values, and the frames ``(rows,)`` that each row has seen."""


class ModelConfig(Record):
    """All that fixes the networks' shapes. Fitting reads the sizes off the data."""

    action: TransformerConfig
    pose: TransformerConfig
    reaches: tuple[PositiveFloat, ...]
    phases: tuple[tuple[Annotated[int, Field(ge=1, le=MAX_PHASES)], ...], ...]  # by body and move
    situation_size: PositiveInt
    ground_size: PositiveInt
    sees_other: bool = True
    sees_velocity: bool = False  # both networks also read how the motion changed in the last frame
    rigid_bones: bool = False  # bones that kept their lengths in the recordings keep them here
    noise_rank: Annotated[int, Field(ge=0, le=1024)] = 0  # directions of PoseGPT's sampled noise
    # Above 0, rollouts keep to the recorded range of each channel, less this share at either end.
    range_trim: Annotated[float, Field(ge=0, le=0.1)] = 0.0
    repeats: bool = False  # some held moves start over
    predicts_vitals: bool = False
    gives_uncertainty: bool = False


class Standardiser(nn.Module):
    mean: Tensor
    scale: Tensor
    bounds: Tensor  # (2, size), if it has any

    def __init__(self, size: int, has_bounds: bool = False) -> None:
        super().__init__()
        self.register_buffer("mean", torch.zeros(size))
        self.register_buffer("scale", torch.ones(size))
        if has_bounds:
            self.register_buffer("bounds", torch.zeros(2, size))

    def forward(self, values: Tensor) -> Tensor:
        return (values - self.mean) / self.scale


class Trunk(nn.Module):
    """Embeds a frame's inputs and each body's beat, and runs the transformer."""

    def __init__(self, config: TransformerConfig, inputs: int, beats: list[int]) -> None:
        super().__init__()
        self.embed = nn.Linear(inputs, config.width)
        self.beats = nn.ModuleList(nn.Embedding(count, config.width) for count in beats)
        for weight in self.beats.parameters():
            nn.init.normal_(weight, std=0.1)
        self.transformer = WindowTransformer(config)

    def forward(self, inputs: Tensor, beats: Tensor, cache: Cache | None) -> Tensor:
        x = self.embed(inputs)
        for body, table in enumerate(self.beats):
            x = x + table(beats[..., body])
        return self.transformer(x) if cache is None else self.transformer.step(x, *cache)


class WorldModel(nn.Module):
    """Both networks. A beat numbers a pair (token, phase) of one body: the networks' clock."""

    first_beat: Tensor
    last_phase: Tensor
    first_entry: Tensor
    root_channels: Tensor
    period: Tensor
    velocity_scale: Tensor
    noise_axes: Tensor  # (noise_rank, motion): the main ways in which it errs, at their usual sizes
    spread: Tensor  # (width, width): see ``uncertainty``

    def __init__(self, config: ModelConfig, world: World) -> None:
        super().__init__()
        self.config = config
        self.sizes, self.move_counts = motion_sizes(world), [len(b.moves) for b in world.bodies]
        beats = [sum(phases) for phases in config.phases]
        context = config.situation_size + config.ground_size
        self.motion = Standardiser(sum(self.sizes), config.range_trim > 0)
        self.situation = Standardiser(config.situation_size, config.range_trim > 0)
        self.ground = Standardiser(config.ground_size)

        velocity = sum(self.sizes) * config.sees_velocity
        if config.sees_velocity:
            self.register_buffer("velocity_scale", torch.ones(velocity))
            self.inertia = nn.Parameter(torch.full((velocity,), FIRST_INERTIA))

        self.action_gpt = Trunk(config.action, (2 * velocity or 4 * len(beats)) + context, beats)
        self.action_head = nn.Linear(config.action.width, sum(self.move_counts))
        self.pose_gpt = Trunk(config.pose, sum(self.sizes) + velocity + context, beats)
        # Per body: a correction to every channel, then a further step along the camera's axes.
        self.pose_head = nn.Linear(config.pose.width, sum(self.sizes) + 2 * len(beats))
        # Per body and beat: a bias on those outputs, then how much of each channel carries over.
        self.beat_tables = nn.ModuleList(
            nn.Embedding(count, 2 * size + 2) for count, size in zip(beats, self.sizes, strict=True)
        )
        for weight in (*self.pose_head.parameters(), *self.beat_tables.parameters()):
            nn.init.zeros_(weight)

        if config.noise_rank:
            self.register_buffer("noise_axes", torch.zeros(config.noise_rank, sum(self.sizes)))
        if config.gives_uncertainty:
            self.register_buffer("spread", torch.zeros(config.pose.width, config.pose.width))
        if config.rigid_bones:
            self.rigid = nn.ModuleList(map(RigidBones, world.bodies))
        if config.predicts_vitals:
            self.vitals_head = VitalsHead(4 * len(beats) + config.situation_size, config.phases)

        ends = list(accumulate(self.sizes))
        starts = [0, *ends[:-1]]
        constants = {
            "first_beat": [at for body in config.phases for at in [0, *accumulate(body)][:-1]],
            "last_phase": [count - 1 for body in config.phases for count in body],
            "period": [m.repeats_after or FOREVER for body in world.bodies for m in body.moves],
            "first_entry": [0, *accumulate(self.move_counts)][:-1],
            "root_channels": [start + axis for start in starts for axis in range(3)]
            + [end - 1 for end in ends],
        }
        for name, values in constants.items():
            self.register_buffer(name, torch.tensor(values), persistent=False)

    def beats(self, move: Tensor, phase: Tensor) -> Tensor:
        """``(..., bodies)``. A move that outlasts its recorded phases stays at the last of them."""
        entry = move + self.first_entry
        phase = self.phase_in_repeat(move, phase) if self.config.repeats else phase
        return self.first_beat[entry] + torch.minimum(phase, self.last_phase[entry])

    def phase_in_repeat(self, move: Tensor, phase: Tensor) -> Tensor:
        return phase % self.period[move + self.first_entry]

    def with_velocity(self, inputs: Tensor, previous: Tensor | None = None) -> Tensor:
        """What ``token_logits`` and ``next_motion`` read, from the result of ``standardise``.

        ``previous`` is the standardised motion one frame earlier. Clips hold their own.
        """
        if not self.config.sees_velocity:
            return inputs
        motion = inputs[..., : sum(self.sizes)]
        if previous is None:
            previous = torch.cat([motion[:, :1], motion[:, :-1]], 1)
        return torch.cat([inputs, (motion - previous) / self.velocity_scale], -1)

    def vitals_outputs(self, inputs: Tensor, vitals: Tensor, next_beats: Tensor) -> Tensor:
        """See ``VitalsHead``."""
        situation = inputs[..., sum(self.sizes) :][..., : self.config.situation_size]
        roots = inputs.index_select(-1, self.root_channels)
        return self.vitals_head(torch.cat([roots, situation], -1), vitals, next_beats)

    def standardise(self, features: Features) -> Tensor:
        """Motion, situation and ground in one tensor, as both networks read it."""
        seen = features.situation
        seen = seen.clamp(*self.situation.bounds) if self.config.range_trim else seen
        motion, situation = self.motion(features.motion), self.situation(seen)
        return torch.cat([motion, situation, self.ground(features.ground)], -1)

    def token_logits(
        self, inputs: Tensor, beats: Tensor, cache: Cache | None = None
    ) -> list[Tensor]:
        """ActionGPT: each body's logits ``(..., moves)`` for the next frame, from this one."""
        if not self.config.sees_velocity:
            roots = inputs.index_select(-1, self.root_channels)
            inputs = torch.cat([roots, inputs[..., sum(self.sizes) :]], -1)
        hidden = self.action_gpt(inputs, beats, cache)
        return self.action_head(hidden).float().split(self.move_counts, -1)

    def next_motion(
        self,
        inputs: Tensor,
        features: Features,
        next_beats: Tensor,
        cache: Cache | None = None,
        noise: Tensor | None = None,
    ) -> Tensor:
        """PoseGPT: the next ``Features.motion``, from this frame and the next one's beats.

        Of the frame's ``features`` it reads only the view, and the lengths of rigid bones. Normal
        ``noise`` ``(..., noise_rank)`` makes the result a sample, and not the expected motion.
        """
        hidden = self.pose_gpt(inputs, next_beats, cache)
        return self.motion_from(hidden, inputs, features, next_beats, cache is not None, noise)

    def uncertainty(self, hidden: Tensor) -> Tensor:
        """``(...)`` from PoseGPT's last layer: how far heads that were fitted to other draws of
        the data would disagree there. Its root mean square over the data is 1."""
        return (hidden.float() @ self.spread.T).norm(dim=-1)

    def motion_from(
        self,
        hidden: Tensor,
        inputs: Tensor,
        features: Features,
        next_beats: Tensor,
        is_rollout: bool,
        noise: Tensor | None,
    ) -> Tensor:
        with full_precision(inputs.device):  # bfloat16 would round to centimetres
            corrections = self.pose_head(hidden.float()).split([n + 2 for n in self.sizes], -1)
        current = inputs[..., : sum(self.sizes)].split(self.sizes, -1)
        means, scales = self.motion.mean.split(self.sizes), self.motion.scale.split(self.sizes)
        parts = []
        for body, size in enumerate(self.sizes):
            bias, carry = self.beat_tables[body](next_beats[..., body]).split([size + 2, size], -1)
            own, along_view = (corrections[body] + bias).split([size, 2], -1)
            if self.config.sees_velocity:
                # The outputs are then a change to the velocity, in units of its usual size.
                at = slice(sum(self.sizes[:body]), sum(self.sizes[: body + 1]))
                velocity = inputs[..., -sum(self.sizes) :][..., at]
                own = torch.addcmul(own, self.inertia[at], velocity) * self.velocity_scale[at]
                carry = carry + FIRST_CARRY_LOGIT
                along_view = along_view * self.velocity_scale[at][2]
            standardised = torch.addcmul(own, carry.sigmoid(), current[body])
            motion = torch.addcmul(means[body], standardised, scales[body])
            # Commands are relative to the camera, so a step is easiest to state along its axes.
            horizontal(motion[..., :3]).add_(
                rotate(along_view * scales[body][2], features.view[..., body])
            )
            if noise is not None:
                with full_precision(inputs.device):
                    motion = motion + noise @ self.noise_axes.split(self.sizes, -1)[body]
            if self.config.range_trim and is_rollout:
                motion = motion.clamp(*self.motion.bounds.split(self.sizes, -1)[body])
            if self.config.rigid_bones:
                motion = self.rigid[body](motion, features.motion.split(self.sizes, -1)[body])
            parts.append(motion)
        return torch.cat(parts, -1)
