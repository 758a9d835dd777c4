"""Records the steps of any Gymnasium env."""

import os
import secrets
from collections.abc import Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from gymnasium.wrappers import FlattenObservation, RescaleAction, TransformAction
from tqdm import tqdm

from marionette_env import writing
from marionette_env.agents import policies
from marionette_env.agents.players import Players, check_known, shares_of
from marionette_env.agents.random_actions import RandomActions
from marionette_env.agents.seeds import (
    MAX_EXPERIMENT_SEED,
    Stream,
    Use,
    derived_seed,
    first_row_seed,
)
from marionette_env.checks import whole_number
from marionette_env.engine import inputs
from marionette_env.envs.face import map_observation
from marionette_env.flat import FlatRecording
from marionette_env.flat.journal import Journal
from marionette_env.flat.real_env import RealEnv
from marionette_env.flat.rounding import FLOAT32_MOST, Rounding
from marionette_env.isolation import isolated
from marionette_env.progress import progress_bar

MAX_STEPS = 10**9
NAMES = ("random", "ppo")
SURE_TRUNCATIONS = 3  # at one step, before it is taken for a time limit
ROUNDING_STEPS = 100  # between checks


def fresh_seed() -> int:
    return secrets.randbelow(MAX_EXPERIMENT_SEED + 1)


@isolated
def record_env(
    folder: str | os.PathLike[str],
    env: str,
    steps: int,
    players: Players | None = None,
    seed: int | None = None,
    append: bool = False,
    env_args: Mapping[str, Any] | None = None,
) -> FlatRecording:
    """Take and record exactly ``steps`` in one copy of the registered ``env``.

    ``players`` is a name, a list, or each one's share. Without a ``seed``, every recording has new
    episodes. ``env_args`` are passed to ``gym.make``, and are stored with the recording.
    """
    folder, players = Path(folder), shares_of(players or None, "random")
    whole_number("steps", steps, 1, MAX_STEPS)
    first = first_row_seed(Use.RECORDING, fresh_seed() if seed is None else seed)
    marks = np.round(np.cumsum([0, *players.values()]) / sum(players.values()) * steps)
    with (
        writing.locked(folder),
        RealEnv.named(env, env_args) as real,
        progress_bar(None, "record", total=steps, unit="step") as bar,
    ):
        source = real.source()
        made = {name: _player(name, real, first) for name in players}
        recording = FlatRecording.create(folder, source, append)
        lengths = Lengths(recording, real.time_limit is not None)
        for name, count in zip(players, np.diff(marks).astype(int).tolist(), strict=True):
            env_seed, own = next_seeds(recording, first)
            with closing(Taped(real, lengths, count, bar)) as taped, torch.random.fork_rng([]):
                torch.manual_seed(own)
                if name == "ppo":
                    _learn(taped, own, env_seed)
                else:
                    made[name].rng = np.random.default_rng(own)
                    for _ in play(made[name], name, taped, env_seed):
                        pass
    return recording


def next_seeds(recording: FlatRecording, first: int) -> tuple[int, int]:
    """For the env and for the policy. They depend on the parts so far, so that an appended
    recording gets other episodes."""
    env, own = (derived_seed(first, x, len(recording.paths)) for x in (Stream.ENV, Stream.TORCH))
    return env, own


def _player(name: str, env: RealEnv, seed: int) -> Any:
    """What cannot play is refused before the first step."""
    if name == "ppo":
        if isinstance(space := env.action_space, spaces.Box) and not space.is_bounded():
            raise ValueError(
                f"SB3 cannot act in {space}, which has no bounds. Use other --players."
            )
        return None
    if name == "random":
        return RandomActions(env.action_space, seed)
    check_known(name, NAMES)
    own = env.observation_space, env.action_space
    return policies.Player(policies.load(name), *own, lambda: env.action_masks()[None], seed)


class Lengths:
    """Keeps the recording's time limit true to the episodes that the env has ended itself."""

    def __init__(self, recording: FlatRecording, is_registered: bool) -> None:
        self.recording, self.is_registered = recording, is_registered
        self.given, self.longest = recording.source.max_episode_steps, 0
        self.truncations, self.shortest_truncated = 0, MAX_STEPS

    def add(self, length: int, is_truncated: bool) -> None:
        self.longest = max(self.longest, length)
        if is_truncated:
            self.truncations += 1
            self.shortest_truncated = min(self.shortest_truncated, length)
        if self.truncations >= SURE_TRUNCATIONS and self.shortest_truncated == self.longest:
            limit = self.longest
        else:
            limit = self.given if self.is_registered else max(self.given, self.longest)
        self.recording.set_time_limit(limit)


class Taped(gym.Wrapper):
    """Writes each of ``left`` steps as it is taken. It sits inside any autoreset, so that no step
    spans two episodes. Closing it leaves the env open."""

    def __init__(self, env: RealEnv, lengths: Lengths, steps: int, bar: tqdm) -> None:
        super().__init__(env)
        self.recording, self.lengths, self.left, self.bar = lengths.recording, lengths, steps, bar
        self.real = env
        self.journal: Journal | None = None
        self.part_steps = self.recording.part_steps
        self.rounding = Rounding(self.recording.source.observation_size)

    def reset(self, **arguments: Any) -> Any:
        seen, info = self.env.reset(**arguments)
        self.seen, self.length = self._checked(seen, 0.0), 0
        return seen, info

    def step(self, action: Any) -> Any:
        action = policies.in_type_of(self.action_space, action)
        taken = np.array(action)  # a copy, since the env may change it
        seen, reward, terminated, truncated, info = self.env.step(action)
        reward = self.real.as_number(reward)
        before, self.seen = self.seen, self._checked(seen, reward)
        self.left, self.length = self.left - 1, self.length + 1
        self.journal = self.journal or self.recording.new_journal()
        self.journal.add(
            observations=before,
            actions=taken,
            rewards=reward,
            next_observations=self.seen,
            has_next=True,
            terminated=terminated,
            ends=terminated or truncated or not self.left,
        )
        self.bar.update()
        if terminated or truncated:
            self.lengths.add(self.length, bool(truncated))
        self.rounding.add(before[None], self.seen[None])
        if not (self.left and self.rounding.steps % ROUNDING_STEPS) and self.rounding.fault():
            raise ValueError(f"In {self.real.name}, {self.rounding.fault()}.")
        if self.journal.steps == self.part_steps:
            self.close()
        return seen, reward, terminated, truncated, info

    def close(self) -> None:
        if journal := self.journal:
            self.journal = None
            journal.close()
            self.recording.finish_journals()

    def _checked(self, observation: Any, reward: float) -> np.ndarray:
        source = self.recording.source
        if not (np.abs(seen := source.columns_of(observation)) <= FLOAT32_MOST).all():
            fault = "an observation with NaN or infinity, or too large for float32"
        elif not abs(reward) <= FLOAT32_MOST:
            fault = f"a reward of {reward:g}, which float32 cannot hold"
        else:
            return seen
        raise ValueError(f"{self.real.name} gave {fault}. Correct the env.")


def play(
    player: Any, name: str, env: Taped, seed: int | None, deterministic: bool = False
) -> Iterator[tuple[float, bool]]:
    """Takes a step for each item, which is its reward and whether it ended an episode. By default
    a trained policy samples its actions, since a model learns from their variety."""
    begins, memory = True, None
    while env.left:
        if begins:
            (seen, _), seed = env.reset(seed=seed), None
        starts = np.array([begins])
        batch = map_observation(lambda part: np.array(part)[None], seen)
        actions, memory = player.predict(batch, memory, starts, deterministic)
        seen, reward, *ends, _ = env.step(_as_action(actions, env.action_space, name))
        yield reward, (begins := any(ends))


def _as_action(actions: np.ndarray, space: Any, name: str) -> Any:
    """From a batch of one."""
    try:
        inputs.actions_in(space, actions, (1,))
    except ValueError as error:
        raise ValueError(f"The policy {name!r} gave a bad action. {error}") from None
    if isinstance(space, spaces.Discrete):
        return int(actions[0])
    action = actions[0].clip(space.low, space.high) if isinstance(space, spaces.Box) else actions[0]
    return np.asarray(action, space.dtype)


def _learn(env: Taped, seed: int, env_seed: int) -> None:
    """SB3's PPO with its defaults, on normalised observations and rewards."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    from marionette_env.agents.flat_view import PolicyActions

    actions = PolicyActions(env.action_space)
    acting: gym.Env = TransformAction(env, lambda own: actions.for_env(own[None])[0], actions.space)
    if isinstance(space := env.action_space, spaces.Box) and space.dtype.kind == "f":
        acting = RescaleAction(env, np.float32(-1), np.float32(1))  # PPO's noise begins at 1
    envs = VecNormalize(DummyVecEnv([lambda: FlattenObservation(acting)]))
    learner = PPO("MlpPolicy", envs, seed=seed, device="cpu")
    envs.seed(env_seed)
    learner.learn(env.left, callback=lambda *_: env.left > 0)
