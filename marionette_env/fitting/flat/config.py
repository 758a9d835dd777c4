"""The preset of a flat world's fit."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from marionette_env.checks import LearningRate
from marionette_env.flat.heads import NetworkSizes
from marionette_env.flat.layout import MAX_HISTORY, Kind


class FlatFitConfig(NetworkSizes):
    """The keys of a preset of ``marionette fit dynamics`` for a flat world."""

    batch_size: Annotated[int, Field(ge=16, le=65536)]  # steps in a batch
    learning_rate: LearningRate  # the peak of the schedule
    weight_decay: NonNegativeFloat  # the optimiser's weight decay
    max_passes: PositiveFloat  # passes over the data, after which --minutes ends early
    least_steps: PositiveInt  # the fewest training steps, whatever max_passes says
    # The share of the steps, from the best episodes, that is kept for behaviour cloning.
    best_share: Annotated[float, Field(gt=0, le=1)]

    # Earlier steps that the model reads. "auto" takes as many as lower the held-out error.
    history: Literal["auto"] | Annotated[int, Field(ge=0, le=MAX_HISTORY)] = "auto"
    # The columns that no action changes, by name or number. "auto" finds them from the data.
    inputs: Literal["auto"] | tuple[int | str, ...] = "auto"
    kinds: dict[str, Kind] = {}  # by column: a kind in place of the one that is found
    probe_steps: PositiveInt = 600  # of each small network that chooses the history and the inputs
    # Above their usual 5%: the share of a squared error that history or the step count must remove.
    least_help: Annotated[float, Field(ge=0, le=1)] = 0.0
    # How many times as much history must help as four times the training does.
    history_margin: NonNegativeFloat = 1.0
    least_evidence: NonNegativeFloat = 4.0  # standard errors, by which history must help
