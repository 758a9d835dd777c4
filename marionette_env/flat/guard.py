"""What keeps a learner from exploiting the model's errors."""

from collections.abc import Mapping
from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveInt
from torch import Tensor

from marionette_env.checks import Record

MOST_EXCESS = 10.0  # of the uncertainty, past which the penalty grows no more
FORFEITED_STEPS = 100


class Guard(Record):
    """The argument ``guard=`` of a flat world. ``True`` stands for these defaults."""

    penalty: NonNegativeFloat = 3.0  # mean absolute rewards, for each unit of uncertainty above 1
    # The share of episodes that start from any recorded observation.
    recorded_starts: Annotated[float, Field(ge=0, le=1)] = 0.7
    horizon: PositiveInt = 250  # steps, after which an episode is truncated

    @classmethod
    def of(cls, given: object) -> "Guard | None":
        if given is None or isinstance(given, bool):
            return cls() if given else None
        return cls.parse(dict(given) if isinstance(given, Mapping) else given, "guard")

    def endless(self) -> "Guard":
        return self.model_copy(update={"horizon": 2**62})

    def cost(
        self, reward_size: Tensor, least_reward: Tensor, uncertainty: Tensor, diverged: Tensor
    ) -> Tensor:
        """``(rows,)``. Where rewards are negative, an end by divergence must not be a way out."""
        excess = (uncertainty - 1).clamp(0, MOST_EXCESS)
        forfeit = FORFEITED_STEPS * (-least_reward).relu().minimum(2 * reward_size)
        return self.penalty * reward_size * excess + diverged * forfeit
