"""What a scorecard measures on. Any change to a figure's method needs a new ``VERSION``."""

from typing import NamedTuple

from marionette_env.agents.seeds import Use, first_row_seed

VERSION = 1
SEED = first_row_seed(Use.REPORT, 0)
RECIPE = "scorecard"  # the preset of PPO
FLAT_RECIPE = "flat"


class Sizes(NamedTuple):
    recorded_episodes: int  # each gives one moment to predict from, and one to command from
    rollouts: int
    rollout_frames: int
    ranked_episodes: int  # for each policy, in each world
    ppo_steps: int | None  # None is the recipe's own
    scored_episodes: int
    timed_seconds: float


FULL = Sizes(256, 128, 1200, 200, None, 500, 3.0)
FLAT = FULL._replace(ranked_episodes=32, scored_episodes=100)  # a real env is slow
QUICK = Sizes(16, 8, 200, 8, 8192, 8, 0.1)
