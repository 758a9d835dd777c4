"""Episodes, and the same episodes as each kind of program would log them."""

from dataclasses import dataclass
from itertools import count, cycle

import gymnasium as gym
import h5py
import numpy as np
from gymnasium.vector import AutoresetMode

KEYS = ("observations", "actions", "rewards", "next_observations", "terminals", "timeouts")


@dataclass
class Episode:
    seen: np.ndarray  # one more than steps
    actions: np.ndarray
    rewards: np.ndarray
    terminated: bool

    def __len__(self):
        return len(self.rewards)


def generated(rng, lengths, deaths, size=3, discrete=False, unit=1.0):
    """A drifting walk that the actions push, from starts in a small box."""
    episodes, pushes = [], rng.normal(size=size)
    for length, dies in zip(lengths, deaths, strict=True):
        actions = rng.integers(3, size=length) if discrete else rng.uniform(-1, 1, (length, 1))
        steps = 1 + 0.2 * actions.reshape(-1, 1) * pushes.clip(-1, 1)
        seen = np.cumsum(np.vstack([rng.uniform(-0.5, 0.5, size), steps]), 0)
        episodes.append(Episode(np.float32(unit * seen), actions, rng.normal(size=length), dies))
    return episodes


def played(env_id, count, policy=None, **arguments):
    env, episodes = gym.make(env_id, **arguments), []
    env.action_space.seed(1)
    for seed in range(count):
        seen, actions, rewards, flags = [env.reset(seed=seed)[0]], [], [], (False, False)
        while not any(flags):
            actions.append(policy(seen[-1]) if policy else env.action_space.sample())
            following, reward, *flags, _ = env.step(actions[-1])
            seen.append(following)
            rewards.append(reward)
        episodes.append(Episode(*map(np.array, (seen, actions, rewards)), flags[0]))
    return episodes


def rows_of(episode):
    for t in range(len(episode)):
        is_last, seen = t == len(episode) - 1, episode.seen
        flags = is_last and episode.terminated, is_last and not episode.terminated
        yield [seen[t], episode.actions[t], episode.rewards[t], seen[t + 1], *flags]


def as_arrays(rows):
    return dict(zip(KEYS, map(np.array, zip(*rows, strict=True)), strict=True))


def clean(episodes):
    return as_arrays(row for episode in episodes for row in rows_of(episode))


class Replay(gym.Env):
    """Plays ``episodes`` over and over, whatever the actions."""

    action_space = gym.spaces.Discrete(1)

    def __init__(self, episodes):
        self.episodes, self.resets = cycle(episodes), 0
        self.observation_space = gym.spaces.Box(-np.inf, np.inf, episodes[0].seen.shape[1:])

    def reset(self, **_):
        episode, self.resets = next(self.episodes), self.resets + 1
        self.rows, self.action = rows_of(episode), episode.actions[0]
        return episode.seen[0], {}

    def step(self, _):
        _, self.action, reward, following, *flags = next(self.rows)
        return following, reward, *flags, {}


def through_a_vector_env(episodes, mode, uses_final=False):
    """The usual loop, around Gymnasium's own autoreset."""
    envs = gym.vector.SyncVectorEnv([lambda: Replay(episodes)], autoreset_mode=mode)
    seen, rows, ended = envs.reset()[0], [], count(1)
    while True:
        following, reward, terminated, truncated, info = envs.step([0])
        final = info["final_obs"] if uses_final and "final_obs" in info else following
        action = envs.envs[0].action
        if mode is AutoresetMode.SAME_STEP and (terminated | truncated)[0]:
            action = episodes[envs.envs[0].resets - 2].actions[-1]
        rows.append([seen[0], action, reward[0], final[0], terminated[0], truncated[0]])
        seen = following
        if (terminated | truncated)[0]:
            if next(ended) == len(episodes):
                return as_arrays(rows)
            if mode is AutoresetMode.DISABLED:
                seen = envs.reset(options={"reset_mask": np.ones(1, bool)})[0]


def without(log, *keys):
    return {key: values for key, values in log.items() if key not in keys}


def renamed(log, **names):
    return {names.get(key, key): values for key, values in log.items()}


def timeouts_at_every_end(episodes):
    log = clean(episodes)
    return log | {"timeouts": log["timeouts"] | log["terminals"]}


def nan_at_the_ends(episodes):
    log = clean(episodes)
    log["next_observations"][log["timeouts"] | log["terminals"]] = np.nan
    return log


def padded(log, rows):
    return {
        key: np.concatenate([v, np.zeros((rows, *v.shape[1:]), v.dtype)]) for key, v in log.items()
    }


def side_by_side(logs, axis=1):
    """``(steps, envs, ...)``, where the shorter logs end in zeros."""
    longest = max(len(log["rewards"]) for log in logs)
    logs = [padded(log, longest - len(log["rewards"])) for log in logs]
    return {key: np.stack([log[key] for log in logs], axis) for key in logs[0]}


def in_two(episodes, write=clean):
    half = (len(episodes) + 1) // 2
    return [write(part) for part in (episodes[:half], episodes[half:]) if part]


def sb3_buffer(episodes):
    log = side_by_side(in_two(episodes))
    return renamed(log | {"terminals": log["terminals"] | log["timeouts"]}, terminals="dones")


def d3rlpy_1(episodes):
    """With a row for the final observation, as its bundled datasets have."""
    rows = []
    for episode in episodes:
        rows += [[*row[:5], False] for row in rows_of(episode)]
        rows.append(
            [episode.seen[-1], episode.actions[0], 0, episode.seen[0], episode.terminated, True]
        )
    return renamed(without(as_arrays(rows), "next_observations"), timeouts="episode_terminals")


def d3rlpy_2(episodes):
    log = {"num_episodes": len(episodes), "version": b"2.1"}
    for at, episode in enumerate(episodes):
        log |= {f"observations_{at}": episode.seen[:-1], f"actions_{at}": episode.actions}
        log |= {f"rewards_{at}": episode.rewards[:, None], f"terminated_{at}": episode.terminated}
    return log


def imitation(episodes):
    return {
        "obs": np.concatenate([each.seen for each in episodes]),
        "acts": np.concatenate([each.actions for each in episodes]),
        "rews": np.concatenate([each.rewards for each in episodes]),
        "indices": np.cumsum([*map(len, episodes)])[:-1],
        "terminal": np.array([each.terminated for each in episodes]),
        "infos": np.array([{}] * sum(map(len, episodes))),
    }


def stable_baselines(episodes):
    log = clean(episodes)
    starts = np.append(True, (log["terminals"] | log["timeouts"])[:-1])
    return {"obs": log["observations"], "episode_starts": starts} | without(log, *KEYS[3:], KEYS[0])


def save(path, log):
    if path.suffix == ".npz":
        np.savez(path, **log)
    else:
        with h5py.File(path, "w") as file:
            file.update(log)
    return path


def assert_holds(data, episodes, knows_finals=True):
    """Without its final observation, a truncated episode loses its last step."""
    if not knows_finals:
        episodes = [
            e if e.terminated else Episode(e.seen[:-1], e.actions[:-1], e.rewards[:-1], False)
            for e in episodes
        ]
    expected = clean(episodes)
    known = ~expected["terminals"] | knows_finals
    np.testing.assert_array_equal(data.observations, np.float32(expected["observations"]))
    np.testing.assert_array_equal(data.terminated, expected["terminals"])
    np.testing.assert_array_equal(data.ends, expected["terminals"] | expected["timeouts"])
    np.testing.assert_array_equal(data.has_next, known)
    np.testing.assert_allclose(data.actions, expected["actions"], 1e-6, 1e-6)
    np.testing.assert_allclose(data.rewards, expected["rewards"], 1e-6)
    following = np.float32(expected["next_observations"])
    np.testing.assert_array_equal(data.next_observations[known], following[known])
