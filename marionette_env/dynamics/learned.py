"""The learned side of the dynamics protocol."""

from dataclasses import replace
from functools import cached_property

import torch
from torch import Tensor

from marionette_env.dynamics import vitals
from marionette_env.dynamics.features import Encoder, context_sizes
from marionette_env.dynamics.networks import ModelConfig, WorldModel
from marionette_env.dynamics.packing import PackedModel, kernel_obstacle
from marionette_env.dynamics.protocol import Choice, Motion, draw_moves
from marionette_env.precision import in_bfloat16
from marionette_env.state import noise
from marionette_env.state.stage import Offer
from marionette_env.state.world_state import Ledger, WorldState
from marionette_env.worlds.world import World

REMEDY = "Restore the folder from a copy, or fit it again."


def model_config(world: World) -> ModelConfig:
    if world.model_config is None:
        raise ValueError(
            "This world has no fitted dynamics. Fit them with `marionette fit dynamics`"
            + (", or use dynamics='game'." if world.manifest.game else ".")
        )
    return ModelConfig.parse(world.model_config, "The world's model is damaged")


def load_model(world: World) -> WorldModel:
    """The world's networks, frozen, on its device."""
    config = model_config(world)
    shapes = [len(phases) for phases in config.phases], len(config.reaches)
    fits = (config.situation_size, config.ground_size) == context_sizes(world, config.sees_other)
    if not fits or shapes != ([len(body.moves) for body in world.bodies], len(world.bodies)):
        raise ValueError(f"The world's model and bodies do not fit each other. {REMEDY}")
    # Initialising layers draws from torch's global generator, which is the user's.
    with torch.random.fork_rng(devices=[]):
        model = WorldModel(config, world)
    try:
        model.load_state_dict(world.weights)
    except RuntimeError as error:
        raise ValueError(
            f"The world's weights do not fit its manifest ({error!s:.300}). {REMEDY}"
        ) from None
    return model.to(world.device).requires_grad_(False).eval()


class LearnedDynamics:
    """ActionGPT samples the tokens, and PoseGPT gives the next state."""

    def __init__(self, world: World, precision: str = "float32") -> None:
        self.model, self.world, self.precision = load_model(world), world, precision
        self.encoder = Encoder(world, self.model.config.reaches, self.model.config.sees_other)

    def initial_memory(self, rows: int) -> dict[str, Tensor]:
        pose_cache = self.model.pose_gpt.transformer.empty_cache(rows)
        memory = {
            "action_cache": self.model.action_gpt.transformer.empty_cache(rows),
            "pose_cache": pose_cache,
            "frames_seen": pose_cache.new_zeros(rows, dtype=torch.long),
            "ood_score": pose_cache.new_zeros(rows),
        }
        if self.model.config.sees_velocity:
            memory["last_motion"] = pose_cache.new_zeros(rows, sum(self.model.sizes))
        if self.model.config.gives_uncertainty:
            memory["uncertainty"] = pose_cache.new_zeros(rows)
        return memory

    def choose(self, state: WorldState, draws: Tensor, temperature: float) -> Choice:
        model, memory, seen = self.model, state.memory, state.memory["frames_seen"]
        features = self.encoder.encode(state)
        inputs = model.standardise(features)
        if model.config.sees_velocity:
            now = inputs[:, : sum(model.sizes)]
            previous = torch.where(seen[:, None] > 0, memory["last_motion"], now)
            inputs, memory = model.with_velocity(inputs, previous), memory | {"last_motion": now}
        ood_score = inputs.norm(dim=1) / inputs.shape[1] ** 0.5
        memory = memory | {"frames_seen": seen + 1, "ood_score": ood_score}

        beats = model.beats(state.ledger.move, state.ledger.phase)
        with in_bfloat16(state.device, self.precision == "bfloat16"):
            logits = model.token_logits(inputs, beats, (memory["action_cache"], seen))
        notes = features, inputs, memory, self._pose_noise(state, temperature)
        return Choice(draw_moves(logits, draws, temperature, self.world), notes)

    def move(self, state: WorldState, ledger: Ledger, choice: Choice) -> Motion:
        model, moves, (features, inputs, memory, draws) = self.model, self.world.moves, choice.notes
        cache = memory["pose_cache"], state.memory["frames_seen"]
        beats = model.beats(ledger.move, ledger.phase)
        with in_bfloat16(state.device, self.precision == "bfloat16"):
            hidden = model.pose_gpt(inputs, beats, cache)
            motion = model.motion_from(hidden, inputs, features, beats, True, draws)
        if model.config.gives_uncertainty:
            memory = memory | {"uncertainty": model.uncertainty(hidden)}
        if model.config.predicts_vitals:
            begins = model.phase_in_repeat(ledger.move, ledger.phase) == 0
            ledger = replace(ledger, landed=ledger.landed & ~begins)
            outputs = model.vitals_outputs(inputs, vitals.read(ledger, moves), beats)
            ledger = vitals.sample(outputs, ledger, state, moves)
        return Motion(**self.encoder.decode(motion, state), memory=memory, ledger=ledger)

    def cpu_kernels(self, temperature: float, plays_player: bool) -> dict[str, Offer] | str:
        if self.precision == "bfloat16":
            return "the kernels have no bfloat16"
        return kernel_obstacle(self.model.config) or self.packed.kernels(temperature, plays_player)

    @cached_property
    def packed(self) -> PackedModel:
        return PackedModel(self.model, self.encoder, self.precision == "int8")

    def _pose_noise(self, state: WorldState, temperature: float) -> Tensor | None:
        if not (rank := self.model.config.noise_rank):
            return None
        draws = noise.normal(state.seed, state.episode, state.frame, noise.Purpose.POSE, rank)
        return draws * min(temperature, 1.0) ** 0.5
