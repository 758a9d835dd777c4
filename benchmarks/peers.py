"""Steps/s of the articulated envs that a user might pick instead. They simulate physics; we do not.

Needs `pip install ".[peers]"`.
"""

import gymnasium as gym
import numpy as np
from networks import median_rate

ENVPOOL_ROWS = 64


def envpool_humanoid(threads, seconds):
    import envpool

    env = envpool.make_gymnasium("Humanoid-v4", num_envs=ENVPOOL_ROWS, num_threads=threads)
    return _random_play(env, ENVPOOL_ROWS, seconds)


def gymnasium_humanoid(threads, seconds):
    """The better of one env in this process, and a process for each thread."""
    return max(
        _random_play(gym.make_vec("Humanoid-v5", rows, mode), rows, seconds / 2)
        for rows, mode in ((1, "sync"), (threads, "async"))
    )


def _random_play(env, rows, seconds):
    rng = np.random.default_rng(0)
    env.reset()
    rate = median_rate(lambda: (env.step(rng.uniform(-0.4, 0.4, (rows, 17))), rows)[1], seconds)
    env.close()
    return rate
