"""Trains the eyes of an SB3 policy on the states behind its frames, while it plays."""

from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor, nn

from marionette_env.checks import real_number, whole_number
from marionette_env.engine import memory
from marionette_env.envs.sb3 import MarionetteVecEnv
from marionette_env.perception.labels import Labeller
from marionette_env.perception.network import PerceptionFeatures
from marionette_env.perception.replay import FrameReplay
from marionette_env.precision import has_fast_bfloat16, in_bfloat16

MAX_REPLAY_STEPS = 2**23
MAX_WIDTH = 8192
FIRST_STEPS = 1024  # that are kept before the first update, which takes their statistics
WARM_UP_UPDATES = 20
DECAY_SHARE = 0.7  # of the steps, at their end, over which the learning rate falls to zero
WEIGHT_DECAY = 0.05
BUSY_WEIGHT = 0.3  # how often a frame is drawn if the next action will be ignored


class LabelLoss(BaseCallback):
    """An SB3 callback that trains a policy's image encoder to read the state from its frames.

    ``env`` is ``make_sb3_env`` with images, inside any of SB3's wrappers, such as
    ``VecFrameStack``. Give the algorithm ``policy_kwargs``, and give this to its ``learn``.
    It keeps the last ``replay_steps`` frames, and learns from ``epochs`` of them for each new one.
    ``channels`` and ``width`` size the CNN. It does not read ``ignored_fields``.
    """

    def __init__(
        self,
        env: VecEnv,
        epochs: float = 3,
        batch_size: int = 128,
        learning_rate: float = 3e-3,
        replay_steps: int = 100_000,
        channels: Sequence[int] = (32, 48, 64),
        width: int = 256,
        ignored_fields: Sequence[str] = (),
    ) -> None:
        super().__init__()
        inner = getattr(env, "unwrapped", None)
        if not isinstance(inner, MarionetteVecEnv):
            raise ValueError(
                f"LabelLoss needs the states behind the frames, and {type(inner or env).__name__} "
                "has none. Give it the env of make_sb3_env, with any SB3 wrappers around it."
            )
        if inner.simulation.settings.obs_mode not in ("rgb", "control"):
            raise ValueError("LabelLoss is for images. Make the env with obs_mode='rgb'.")
        self.simulation, engine = inner.simulation, inner.simulation.skeleton_engine
        self.labeller = Labeller(engine.observer, engine.example, ignored_fields)
        self.epochs = real_number("epochs", epochs, 0, 1000)
        self.batch_size = whole_number("batch_size", batch_size, 2, 2**16)
        self.learning_rate = real_number("learning_rate", learning_rate, 0, 1)
        self.replay_steps = whole_number("replay_steps", replay_steps, 1, MAX_REPLAY_STEPS)
        whole_number("the number of channels", len(channels), 1, 8)
        self.sizes = {
            "channels": [whole_number("channels", each, 1, MAX_WIDTH) for each in channels],
            "width": whole_number("width", width, 1, MAX_WIDTH),
        }

    @property
    def policy_kwargs(self) -> dict[str, Any]:
        """The encoder, and two layers for the policy after it."""
        return {
            "features_extractor_class": PerceptionFeatures,
            "features_extractor_kwargs": {"fields": self.labeller.fields, **self.sizes},
            "normalize_images": False,
            "net_arch": [128, 128],
            "activation_fn": nn.ReLU,
        }

    def _on_training_start(self) -> None:
        model: Any = self.model
        # By name, since a loaded policy has its own copy of the class. DQN has two encoders.
        self.encoders: list[Any] = [
            each for each in model.policy.modules() if type(each).__name__ == "PerceptionFeatures"
        ]
        self._check_env()
        self._check_encoders()
        for encoder in self.encoders:
            encoder.is_learning = True
        shape = model.observation_space.shape
        size = min(self.replay_steps, model._total_timesteps - model.num_timesteps + model.n_envs)
        check_replay_fits(size, shape[1])
        self.replay = FrameReplay(max(size, model.n_envs), model.n_envs, shape)
        self.optimiser = torch.optim.AdamW(
            self._weights(), betas=(0.9, 0.99), weight_decay=WEIGHT_DECAY, fused=True
        )
        self.updates, self.owed, self.first_steps = 0, 0.0, min(FIRST_STEPS, size)
        buffer = getattr(model, "rollout_buffer", None)
        if type(buffer) is RolloutBuffer and model.policy.share_features_extractor:
            model.rollout_buffer = _FeatureBuffer(model)
        self._keep(model._last_obs, np.ones(model.n_envs, bool))

    def _on_training_end(self) -> None:
        self._learn()
        if isinstance(buffer := getattr(self.model, "rollout_buffer", None), _FeatureBuffer):
            buffer.remove_from(self.model)
        del self.replay

    def _check_env(self) -> None:
        if getattr(self.training_env.unwrapped, "simulation", None) is not self.simulation:
            raise ValueError("This LabelLoss is of another env. Make one for the algorithm's own.")
        space: Any = self.model.observation_space
        size = self.simulation.settings.image_size
        is_last = space.shape[:2] == (size, size) and space.shape[2] != size
        if space.dtype != np.uint8 or len(space.shape) != 3 or space.shape[0] % 3 or is_last:
            raise ValueError(
                f"LabelLoss needs the env's uint8 frames, but the policy sees {space!s:.80}. "
                "Put the channels first with VecTransposeImage, and leave out any wrapper that "
                "changes the frames, as VecNormalize does unless it has norm_obs=False."
            )

    def _check_encoders(self) -> None:
        if not self.encoders or self.model.policy.normalize_images:
            raise ValueError(
                "The policy lacks the encoder that LabelLoss trains. Make the algorithm with "
                "policy_kwargs=label_loss.policy_kwargs."
            )
        if self.encoders[0].perception.fields != self.labeller.fields:
            raise ValueError(
                "The policy reads the fields of another world or task. Train it in its own."
            )

    def _weights(self) -> list[nn.Parameter]:
        return list(self.encoders[0].parameters())

    def _on_step(self) -> bool:
        self._keep(self.locals["new_obs"], self.locals["dones"])
        return True

    def _keep(self, stacks: np.ndarray, starts: np.ndarray) -> None:
        frames = torch.from_numpy(stacks[:, -3:])
        self.replay.add(frames, torch.from_numpy(starts), **self._known())
        self.owed += self.epochs * len(frames) / self.batch_size

    @torch.no_grad()
    def _known(self) -> dict[str, Tensor]:
        """Of each env's present state."""
        has_choice = self.simulation.action_masks().sum(1) > 1
        return {"labels": self.labeller(self.simulation.state), "has_choice": has_choice}

    def _on_rollout_start(self) -> None:
        """Not at its end, where the policy must stay the one that played until PPO has updated."""
        self._learn()

    def _learn(self) -> None:
        if self.owed < 1 or len(self.replay) < self.first_steps:
            return
        count, self.owed = int(self.owed), self.owed % 1
        kept, device, losses = self.replay.kept(), self.model.device, defaultdict(list)
        if self.encoders and not self.encoders[0].perception.has_learned:
            self.encoders[0].perception.calibrate(self.replay.values["labels"][kept].to(device))
        weights = self.replay.values["has_choice"][kept].float().clamp_min(BUSY_WEIGHT)
        drawn = kept[torch.multinomial(weights, count * self.batch_size, replacement=True)]
        left = 1 - self.model.num_timesteps / self.model._total_timesteps
        self._set_training(True)
        self.optimiser.zero_grad()  # PPO leaves its last gradients behind
        for places in drawn.split(self.batch_size):
            self.updates += 1
            share = min(self.updates / WARM_UP_UPDATES, max(left, 0.01) / DECAY_SHARE, 1)
            self.optimiser.param_groups[0]["lr"] = self.learning_rate * share
            stacks, values = self.replay.take(places)
            found = self._losses(stacks.to(device), {n: v.to(device) for n, v in values.items()})
            torch.stack([*found.values()]).sum().backward()
            self.optimiser.step()
            self.optimiser.zero_grad()
            for name, loss in found.items():
                losses[name].append(loss.detach())
        self._set_training(False)
        for other in self.encoders[1:]:
            other.load_state_dict(self.encoders[0].state_dict())
        for name, each in losses.items():
            self.logger.record(f"train/{name}_loss", torch.stack(each).mean().item())

    def _set_training(self, mode: bool) -> None:
        self.encoders[0].perception.train(mode)

    def _losses(self, stacks: Tensor, values: dict[str, Tensor]) -> dict[str, Tensor]:
        return {"label": self.encoders[0].perception.loss(self._read(stacks), values["labels"])}

    def _read(self, stacks: Tensor) -> Tensor:
        with in_bfloat16(stacks.device, has_fast_bfloat16(stacks.device)):
            outputs: Tensor = self.encoders[0].perception(stacks)
        return outputs


def check_replay_fits(steps: int, image_size: int) -> None:
    size = steps * 3 * image_size**2
    memory.check_total(size, torch.device("cpu"), "The replay buffer", "Lower replay_steps.")


class _FeatureBuffer(RolloutBuffer):
    """Holds what the encoder read, in place of the frames, so that PPO's epochs do not run it."""

    def __init__(self, model: Any) -> None:
        encoder = model.policy.features_extractor
        space = spaces.Box(-np.inf, np.inf, (encoder.features_dim,))
        sizes = model.device, model.gae_lambda, model.gamma, model.n_envs
        super().__init__(model.n_steps, space, model.action_space, *sizes)
        self.replaced = model.rollout_buffer
        # The encoder also reads final frames, and those of an evaluation. Only a rollout's own go
        # through the policy's forward().
        self.hooks = [
            encoder.register_forward_hook(self._note),
            model.policy.register_forward_hook(self._hold),
        ]

    def add(self, *given: Any, **named: Any) -> None:
        super().add(self.held.cpu().numpy(), *given[1:], **named)

    def remove_from(self, model: Any) -> None:
        model.rollout_buffer = self.replaced
        for hook in self.hooks:
            hook.remove()

    def _note(self, encoder: nn.Module, frames: Any, features: Tensor) -> None:
        self.latest = features

    def _hold(self, *_: Any) -> None:
        self.held = self.latest
