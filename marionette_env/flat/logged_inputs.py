"""Outside inputs that are replayed from recorded steps, rather than forecast."""

from typing import NamedTuple

import torch
from torch import Tensor

from marionette_env.flat.encoding import Encoder
from marionette_env.flat.transitions import Transitions

LOG_STEP = "log_step"  # in a state's memory: the recorded step whose inputs come next, or NO_STEP
NO_STEP = -1


class LoggedInputs(NamedTuple):
    inputs: Tensor  # (steps, inputs): the values after each step, with NaN where they are unknown
    goes_on: Tensor  # bool (steps,)

    @classmethod
    def of(cls, data: Transitions, encoder: Encoder) -> "LoggedInputs | None":
        if not len(encoder.inputs):
            return None
        pieces = data.next_observations.split(2**14)
        inputs = torch.cat([encoder.observed.read(each)[:, encoder.inputs] for each in pieces])
        return cls(inputs.where(data.has_next[:, None], torch.nan), ~data.ends)

    def after(self, steps: Tensor) -> tuple[Tensor, Tensor]:
        """The inputs after ``steps``, and the steps that follow. Past an episode's end there are
        none, and the model forecasts the inputs."""
        is_known = steps != NO_STEP
        following = torch.where(is_known & self.goes_on[steps], steps + 1, NO_STEP)
        return self.inputs[steps].where(is_known[:, None], torch.nan), following
