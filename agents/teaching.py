"""Teaches a policy that sees images to act as one that reads states does (DAgger).

A reward says little about which pixels matter, and a painted frame is dear. A teacher's choice is
a label for every frame, and stays true when the pupil changes, so frames can be used many times.
"""

from typing import Any

import torch
import torch.nn.functional as F
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv
from torch import Tensor, nn

from marionette_env.agents.labelled import LabelLoss


class Lessons(LabelLoss):
    """Trains the whole actor on the teacher's choices, and on the labels if it reads them."""

    def __init__(self, env: VecEnv, teacher: PPO, until: int | None, **settings: Any) -> None:
        """After the step ``until``, if there is one, only the labels are left."""
        super().__init__(env, **settings)
        self.teacher, self.until = teacher.policy, until

    def _check_encoders(self) -> None:
        if self.encoders:
            super()._check_encoders()

    def _weights(self) -> list[nn.Parameter]:
        return list(self.model.policy.parameters())

    @torch.no_grad()
    def _known(self) -> dict[str, Tensor]:
        states = self.simulation.skeleton_engine.observer.observe(self.simulation.state)
        choices = self.teacher.get_distribution(states.to(self.teacher.device)).distribution
        return super()._known() | {"choices": choices.probs}  # type: ignore[union-attr]

    def _set_training(self, mode: bool) -> None:
        self.model.policy.set_training_mode(mode)
        if self.encoders:
            super()._set_training(mode)

    def _losses(self, stacks: Tensor, values: dict[str, Tensor]) -> dict[str, Tensor]:
        if self.until and self.model.num_timesteps > self.until:
            return super()._losses(stacks, values)
        policy: Any = self.model.policy
        losses = {}
        if self.encoders:
            outputs = self._read(stacks)
            losses["label"] = self.encoders[0].perception.loss(outputs, values["labels"])
            features = self.encoders[0].of_outputs(outputs)
        else:
            features = policy.extract_features(stacks)
        logits = policy.action_net(policy.mlp_extractor.forward_actor(features))
        # What the teacher does while its actions are ignored is arbitrary.
        errors, counts = (
            F.cross_entropy(logits, values["choices"], reduction="none"),
            values["has_choice"],
        )
        return losses | {"imitation": (errors * counts).sum() / counts.sum().clamp_min(1)}


class Pupil(PPO):
    """Plays as PPO does, and is saved as one, but leaves all learning to ``Lessons``."""

    def train(self) -> None:
        pass
