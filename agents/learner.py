"""Builds stable-baselines3's PPO from a preset, for states or for images."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3 import PPO
from stable_baselines3.common.utils import LinearSchedule
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper, VecFrameStack, VecTransposeImage
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn

from marionette_env.agents import flat_learner
from marionette_env.agents.features import ImageFeatures, ScaledActionsPolicy, StandardisedFields
from marionette_env.agents.flat_view import View, ViewedEnv
from marionette_env.agents.labelled import LabelLoss, check_replay_fits
from marionette_env.agents.policies import FIELD_NAMES
from marionette_env.agents.runs import PPOConfig
from marionette_env.agents.teaching import Lessons, Pupil
from marionette_env.checks import one_of
from marionette_env.engine import memory
from marionette_env.engine.devices import resolve_device
from marionette_env.envs.sb3 import MarionetteVecEnv
from marionette_env.flat import FlatWorld

CALIBRATION_STEPS = 24
CALIBRATION_IMAGES = 512
STATISTICS_EPISODES = 300


class WeightedPenalties(VecEnvWrapper):
    """Scales the negative rewards that PPO learns from. Episode statistics keep the true ones.

    A learner that cannot yet see blows coming learns to flee, unless they cost little at first.
    """

    def __init__(self, venv: VecEnv, config: PPOConfig, steps_done: int) -> None:
        super().__init__(venv)
        self.config, self.steps_done = config, steps_done

    def reset(self) -> Any:
        return self.venv.reset()

    def step_wait(self) -> VecEnvStepReturn:
        observations, rewards, dones, infos = self.venv.step_wait()
        ramp = (0, self.config.penalty_steps)
        weight = np.interp(self.steps_done, ramp, self.config.penalty_weights)
        self.steps_done += self.num_envs
        return observations, np.where(rewards < 0, float(weight) * rewards, rewards), dones, infos


def as_learnt_from(env: MarionetteVecEnv, config: PPOConfig, steps_done: int = 0) -> VecEnv:
    """``env`` with its images stacked channels first, and with the preset's reward weights."""
    seen = _as_seen(env, config)
    if isinstance(env.world, FlatWorld):
        engine: Any = env.simulation.engine
        seen = flat_learner.ScaledRewards(seen, float(engine.reward_size), config.gamma)
    if config.penalty_weights == (1, 1):
        return seen
    return WeightedPenalties(seen, config, steps_done)


def algorithm(config: PPOConfig) -> type[PPO]:
    return Pupil if config.teacher_steps and not config.imitation_steps else PPO


def supervision(
    env: MarionetteVecEnv, config: PPOConfig, teacher: PPO | None = None
) -> list[LabelLoss]:
    """The callback that learns from labels or from a ``teacher``, if the preset has one."""
    if not (env.simulation.engine.has_pixels and (config.label_epochs or teacher)):
        return []
    only_imitates = algorithm(config) is Pupil  # and so PPO's own keys are free for it
    settings: dict[str, Any] = {
        "epochs": config.epochs if only_imitates else config.label_epochs,
        "batch_size": config.batch_size if only_imitates else config.label_batch_size,
        "learning_rate": config.learning_rate if only_imitates else config.label_learning_rate,
        "replay_steps": config.replay_steps,
        "channels": config.conv_channels,
        "width": config.image_features,
        "ignored_fields": config.ignored_fields if config.label_epochs else (),
    }
    return [
        Lessons(env, teacher, config.imitation_steps, **settings)
        if teacher
        else LabelLoss(env, **settings)
    ]


def _check_supervision(env: MarionetteVecEnv, config: PPOConfig) -> None:
    has_pixels = env.simulation.engine.has_pixels
    if config.teacher_steps and not has_pixels:
        raise ValueError(
            "Only a policy that sees images has a teacher. Use --obs-mode rgb, or teacher_steps=0."
        )
    if config.imitation_steps and not (config.teacher_steps and config.label_epochs):
        raise ValueError(
            "imitation_steps needs teacher_steps and label_epochs above 0. Raise them, or start "
            "from the preset pixels-labelled, which has no imitation_steps."
        )
    if has_pixels and (config.teacher_steps or config.label_epochs):
        check_replay_fits(
            min(config.replay_steps, config.steps), env.simulation.settings.image_size
        )


def _stack_bytes(env: MarionetteVecEnv, config: PPOConfig) -> int:
    return 3 * config.frame_stack * env.simulation.settings.image_size**2


def policy_device(env: MarionetteVecEnv, wanted: str = "auto") -> str:
    """Under "auto", a small MLP is fastest on the CPU, and a CNN takes any GPU that the env's
    settings allow, even if the env itself is too small for one."""
    if wanted == "meta":
        raise ValueError("Tensors on the meta device hold no data. Use auto, cpu or cuda.")
    if wanted == "auto":
        wanted = str(env.simulation.settings.device) if env.simulation.engine.has_pixels else "cpu"
    return str(resolve_device(wanted))


def new_model(
    env: MarionetteVecEnv,
    config: PPOConfig,
    seed: int,
    device: str = "auto",
) -> PPO:
    """With its input layer calibrated on some random play, or on a flat world's data."""
    if isinstance(env.world, FlatWorld):
        return flat_learner.from_data(untrained_model(env, config, seed, device), env.world, config)
    if config.clone_updates:
        raise ValueError("Only a flat world has episodes to clone. Set clone_updates=0.")
    if supervision(env, config):  # which calibrates it
        return untrained_model(env, config, seed, device)
    seen = _as_seen(env, config)
    random_commands = np.random.default_rng(seed).integers(
        len(env.commands), size=(CALIBRATION_STEPS, env.num_envs)
    )
    kept = CALIBRATION_IMAGES // CALIBRATION_STEPS if env.simulation.engine.has_pixels else None
    samples: list[Any] = [np.array(seen.reset())[:kept]]
    samples += [np.array(seen.step(each)[0])[:kept].copy() for each in random_commands]
    model = untrained_model(env, config, seed, device)
    assert isinstance(model.policy.features_extractor, StandardisedFields | ImageFeatures)
    model.policy.features_extractor.calibrate(np.concatenate(samples))
    return model


def untrained_model(
    env: MarionetteVecEnv,
    config: PPOConfig,
    seed: int | None,
    device: str = "auto",
) -> PPO:
    pixels = env.simulation.engine.has_pixels
    _check_supervision(env, config)
    seen, policy = (
        as_learnt_from(env, config),
        "CnnPolicy" if pixels else "MlpPolicy",
    )
    is_box = isinstance(env.action_space, spaces.Box)
    model = algorithm(config)(
        ScaledActionsPolicy if is_box else policy,
        seen,
        learning_rate=LinearSchedule(config.learning_rate, 0.0, 1.0),
        n_steps=config.rollout_steps,
        batch_size=min(config.batch_size, config.rollout_steps * config.num_envs),
        n_epochs=config.epochs,
        gamma=config.gamma,
        gae_lambda=config.gae_lambda,
        clip_range=config.clip_range,
        target_kl=config.target_kl,
        ent_coef=config.entropy_coefficient + (0 if is_box else config.choice_entropy),
        stats_window_size=STATISTICS_EPISODES,
        policy_kwargs=_image_network(env, config) if pixels else _state_network(env, seen, config),
        seed=seed,
        device=policy_device(env, device),
    )
    if not pixels:  # SB3 saves it with the rest
        setattr(model, FIELD_NAMES, list(env.observation_fields))
    return model


def hold_actor(model: Any, is_held: bool) -> None:
    for name, weight in model.policy.named_parameters():
        if "value_net" not in name and "features_extractor" not in name:
            weight.requires_grad_(not is_held)


def hasten(model: Any, config: PPOConfig) -> None:
    """By lengthening Adam's steps, since SB3 alone loads only an optimiser with one rate."""
    actor = 1 if isinstance(model.action_space, spaces.Box) else config.choice_speed
    faster = [
        (weight, weight.detach().clone(), speed)
        for name, weight in model.policy.named_parameters()
        if (speed := config.critic_speed if "value_net" in name else actor) != 1
    ]

    @torch.no_grad()
    def lengthen(*_: object) -> None:
        for weight, before, speed in faster:
            before.copy_(weight.lerp_(before, 1 - speed))

    model.policy.optimizer.register_step_post_hook(lengthen)


def _as_seen(env: MarionetteVecEnv, config: PPOConfig) -> VecEnv:
    if isinstance(env.world, FlatWorld):
        if config.state_stack != 1:
            raise ValueError("A flat world gives the policy its history itself. Set state_stack=1.")
        view = View.of(env.world)
        _check_memory(seen := env if view.changes_nothing else ViewedEnv(env, view), config)
        return seen
    if not env.simulation.engine.has_pixels:
        _check_memory(env, config)
        return env if config.state_stack == 1 else VecFrameStack(env, config.state_stack)
    stack_bytes = _stack_bytes(env, config)
    # SB3 holds a rollout twice while it reorders it.
    memory.check_fits(env.num_envs, 2 * config.rollout_steps * stack_bytes, torch.device("cpu"))
    return VecFrameStack(VecTransposeImage(env), config.frame_stack, "first")


def _check_memory(env: VecEnv, config: PPOConfig) -> None:
    """For states. SB3 holds a rollout twice while it reorders it, and has two networks."""
    (size,), samples = env.observation_space.shape or (0,), env.num_envs * config.rollout_steps
    size *= config.state_stack
    cpu, remedy = torch.device("cpu"), "Lower rollout_steps or num_envs."
    memory.check_total(2 * 4 * size * samples, cpu, "A rollout", remedy)
    weights = sum(a * b for a, b in pairwise((size, *config.hidden_sizes)))
    activations = min(config.batch_size, samples) * sum(config.hidden_sizes)
    # Each weight has a gradient and Adam's two moments.
    remedy = "Lower hidden_sizes or batch_size."
    memory.check_total(2 * 4 * (4 * weights + activations), cpu, "Training the policy", remedy)


def _image_network(env: MarionetteVecEnv, config: PPOConfig) -> dict[str, Any]:
    if callbacks := supervision(env, config):
        return callbacks[0].policy_kwargs | {"net_arch": list(config.hidden_sizes)}
    return {
        "net_arch": [],
        "normalize_images": False,
        "features_extractor_class": ImageFeatures,
        "features_extractor_kwargs": {
            "channels": list(config.conv_channels),
            "features": config.image_features,
        },
        "optimizer_kwargs": {"eps": 1e-5, "fused": True},
    }


def _state_network(env: MarionetteVecEnv, seen: VecEnv, config: PPOConfig) -> dict[str, Any]:
    fields = env.observation_fields
    if isinstance(env.world, FlatWorld):
        if config.ignored_fields:
            raise ValueError(
                "In a flat world, a policy reads the whole observation. Use the preset flat, or "
                "set ignored_fields=[]."
            )
        fields = {"state": slice(0, spaces.flatdim(seen.observation_space))}
    for name in config.ignored_fields:
        one_of("observation field", name, env.simulation.engine.field_names)
    kept = [field for name, field in fields.items() if name not in config.ignored_fields]
    if not kept:
        raise ValueError("ignored_fields names every field. Leave the policy something to see.")
    columns = [column for field in kept for column in range(field.start, field.stop)]
    size = max(field.stop for field in fields.values())
    return {
        "net_arch": list(config.hidden_sizes),
        "activation_fn": torch.nn.ReLU,
        "features_extractor_class": StandardisedFields,
        "features_extractor_kwargs": {
            "columns": [
                at * size + column for at in range(config.state_stack) for column in columns
            ]
        },
    }
