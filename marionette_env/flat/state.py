"""All that changes over time in a flat world."""

from dataclasses import dataclass, field

import torch
from torch import Tensor

from marionette_env.state.trees import pop_branch


@dataclass
class FlatState:
    """A batch of a flat world at one step. Rules may change the first two fields, and ``facts``."""

    observation: Tensor  # (envs, columns), float32 in the model
    terminated: Tensor  # bool
    seed: Tensor  # this and the next two are the noise counters
    episode: Tensor
    frame: Tensor  # steps since the reset
    ended: Tensor  # bool: terminated or truncated
    uncertainty: Tensor  # of the last step's prediction
    penalty: Tensor  # that the guard took from the last step's reward
    facts: dict[str, Tensor] = field(default_factory=dict)  # what rules keep
    memory: dict[str, Tensor] = field(default_factory=dict)  # the step count and the history

    @property
    def rows(self) -> int:
        return len(self.seed)

    @property
    def device(self) -> torch.device:
        return self.seed.device

    @classmethod
    def first(
        cls, observation: Tensor, seed: Tensor, episode: Tensor, memory: dict[str, Tensor]
    ) -> "FlatState":
        flags, zeros = torch.zeros_like(seed, dtype=torch.bool), torch.zeros_like(seed)
        return cls(
            observation=observation,
            terminated=flags,
            seed=seed,
            episode=episode,
            frame=zeros,
            ended=flags.clone(),
            uncertainty=zeros.float(),
            penalty=zeros.float(),
            memory=memory,
        )

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "FlatState":
        """The reverse of ``named_tensors``."""
        facts, memory = pop_branch(tensors, "facts."), pop_branch(tensors, "memory.")
        return cls(facts=facts, memory=memory, **tensors)
