"""What a model is measured on. A change to a scorecard's method needs a new ``VERSION``."""

from typing import NamedTuple

from marionette_env.agents.seeds import Use, first_row_seed

VERSION = 2
MAX_SEEDS = 100  # of PPO
SEED = first_row_seed(Use.REPORT, 0)
RECIPE = "scorecard"  # the preset of PPO
FLAT_RECIPE = "flat"


class Sizes(NamedTuple):
    """How many samples each measure takes."""

    recorded_episodes: int = 256  # of the game, held out
    # The scorecard's.
    rollouts: int = 128
    rollout_frames: int = 1200
    ranked_episodes: int = 256  # for each policy, in each world
    ppo_steps: int | None = None  # None is the recipe's own
    scored_episodes: int = 500
    timed_seconds: float = 3.0
    # A video model's. A step is 0.2 s.
    video_episodes: int = 128  # of the game, that the rollouts start in
    video_rollouts: int = 48  # of each kind
    video_steps: int = 300
    # The report's, against a game.
    segments: int = 512
    attacks: int = 1500  # of each body
    stability_rollouts: int = 64
    stability_frames: int = 10_000
    control_segments: int = 48
    forced_trials: int = 50  # of each move
    drift_rollouts: int = 128
    timed_steps: int = 1000
    audited_frames: int = 1_000_000  # in each task
    painted_clips: int = 128
    films: int = 16
    film_frames: int = 2000
    frechet_clips: int = 256  # in each set, about
    timed_envs: int = 256
    timed_drawings: int = 9
    # The report's, against recordings.
    predicted_moments: int = 512
    vitals_windows: int = 2048
    pictures: int = 256
    free_rollouts: int = 32
    autopilot_frames: int = 1200  # of those, and of the drift's rollouts


FULL = Sizes()
FLAT = Sizes(ranked_episodes=32, scored_episodes=100)  # a real env is slow
QUICK = Sizes(
    recorded_episodes=16,
    rollouts=8,
    rollout_frames=200,
    ranked_episodes=8,
    ppo_steps=8192,
    scored_episodes=8,
    timed_seconds=0.1,
    video_episodes=16,
    video_rollouts=4,
    video_steps=25,
    segments=64,
    attacks=100,
    stability_rollouts=32,
    stability_frames=400,
    control_segments=8,
    forced_trials=3,
    drift_rollouts=8,
    timed_steps=10,
    audited_frames=9600,
    painted_clips=8,
    films=2,
    film_frames=60,
    frechet_clips=16,
    timed_envs=16,
    timed_drawings=2,
    predicted_moments=16,
    vitals_windows=64,
    pictures=8,
    free_rollouts=4,
    autopilot_frames=60,
)
