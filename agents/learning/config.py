"""The preset of ``marionette learn``."""

from typing import Annotated

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt

from marionette_env.checks import LearningRate, Record, Share
from marionette_env.fitting.flat import FlatFitConfig
from marionette_env.fitting.flat.fit import LEAST_TRANSITIONS
from marionette_env.flat.heads import Width


class LearnConfig(Record):
    """The keys of a preset of ``marionette learn``."""

    # Steps of random actions at the start, less those of any recordings.
    random_steps: Annotated[int, Field(ge=LEAST_TRANSITIONS)]
    round_growth: NonNegativeFloat  # a round's real steps, as a share of the data so far
    round_steps: tuple[PositiveInt, PositiveInt]  # the fewest and the most real steps in a round
    whole_episodes: bool  # whether a round goes on to the end of its episode
    # The most of the budget that is kept for checking the final policy and model.
    check_share: Annotated[float, Field(gt=0, le=0.5)]
    check_episodes: PositiveInt  # time limits that suffice for the final check

    fit_steps: PositiveInt  # training steps of the model in each round
    fit_steps_per_step: NonNegativeFloat  # further training steps for each new real step
    updates: PositiveInt  # updates of the policy in each round
    updates_per_step: NonNegativeFloat  # further updates for each new real step

    num_envs: Annotated[int, Field(ge=2, le=65536)]  # rollouts in the model, side by side
    horizon: Annotated[int, Field(ge=1, le=256)]  # steps of each rollout in one update
    rollout_steps: PositiveInt  # a rollout's mean length, before it starts at a recorded moment
    gamma: Annotated[float, Field(ge=0, lt=1)]  # the discount per step
    gae_lambda: Share  # the trade-off of bias and variance in the returns
    learning_rate: LearningRate  # the peak of each round's schedule
    # The entropy that the policy keeps in each column of a Box, scaled to lie from -1 to 1.
    box_entropy: float
    choice_entropy: Share  # the entropy that it keeps in a choice, as a share of the greatest
    penalty: NonNegativeFloat  # the guard's penalty for steps that are unlike the data
    first_temperature: PositiveFloat  # the entropy's first weight, in usual rewards
    # The layers of the actor's MLP, and of the critic's.
    hidden_sizes: Annotated[tuple[Width, ...], Field(min_length=1, max_length=16)]

    model: FlatFitConfig  # the table ``[model]``, with the keys of a flat world's fit
