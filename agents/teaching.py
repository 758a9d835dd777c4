"""Teaches a policy that sees images to act as one that reads states does (DAgger).

A reward says little about which pixels matter, and a painted frame is dear. A teacher's choice is
a label for every frame, and stays true when the pupil changes, so frames can be used many times.
"""

from typing import Any

import torch
import torch.nn.functional as F
from stable_baselines3 import PPO
from stable_baselines3.common.vec_env import VecEnv, VecEnvWrapper
from stable_baselines3.common.vec_env.base_vec_env import VecEnvStepReturn
from torch import Tensor

from marionette_env.envs.simulation import Simulation


class Lessons(VecEnvWrapper):
    """Keeps the last ``size`` stacks of images, each with the teacher's choice in its state."""

    def __init__(self, venv: VecEnv, simulation: Simulation, teacher: PPO, size: int) -> None:
        super().__init__(venv)
        self.simulation, self.teacher, self.count = simulation, teacher.policy, 0
        shape = (max(size, self.num_envs), *(self.observation_space.shape or ()))
        self.images = torch.empty(shape, dtype=torch.uint8, memory_format=torch.channels_last)
        self.choices = torch.empty(len(self.images), len(simulation.world.commands))

    def reset(self) -> Any:
        return self._kept(self.venv.reset())

    def step_wait(self) -> VecEnvStepReturn:
        images, rewards, dones, infos = self.venv.step_wait()
        return self._kept(images), rewards, dones, infos

    def sample(self, count: int) -> tuple[Tensor, Tensor]:
        """Images ``(count, planes, size, size)``, and probabilities ``(count, actions)``."""
        picked = torch.randint(min(self.count, len(self.images)), (count,))
        return self.images[picked], self.choices[picked]

    @torch.no_grad()
    def _kept(self, images: Any) -> Any:
        states = self.simulation.skeleton_engine.observer.observe(self.simulation.state)
        places = (self.count + torch.arange(self.num_envs)) % len(self.images)
        self.images[places] = torch.from_numpy(images)
        self.choices[places] = _logits(self.teacher, states).softmax(1)
        self.count += self.num_envs
        return images


class Pupil(PPO):
    """Plays as PPO does, and is saved as one, but learns from its env's ``Lessons``."""

    def train(self) -> None:
        assert isinstance(self.env, Lessons)
        optimiser, losses = self.policy.optimizer, []
        self.policy.set_training_mode(True)
        self._update_learning_rate(optimiser)
        for _ in range(self.n_epochs * self.n_steps * self.n_envs // self.batch_size):
            images, choices = self.env.sample(self.batch_size)
            loss = F.cross_entropy(_logits(self.policy, images), choices.to(self.device))
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            losses.append(loss.detach())
        self.logger.record("train/imitation_loss", torch.stack(losses).mean().item())


def _logits(policy: Any, observations: Tensor) -> Tensor:
    logits: Tensor = policy.get_distribution(observations.to(policy.device)).distribution.logits
    return logits
