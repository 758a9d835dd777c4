"""Records the steps of any Gymnasium env."""

import inspect
import math
import os
from collections.abc import Callable, Mapping
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces
from tqdm import tqdm

from marionette_env import writing
from marionette_env.agents.flat_players import make_flat_player
from marionette_env.agents.seeds import Use, first_row_seed
from marionette_env.checks import whole_number
from marionette_env.envs import inputs
from marionette_env.flat import FlatRecording, Transitions
from marionette_env.flat.source import Source
from marionette_env.isolation import isolated
from marionette_env.progress import progress_bar

MAX_STEPS = 10**9
PART_STEPS = 20_000
LEARNER_ENVS = 4
SURE_TRUNCATIONS = 3  # at one step, before it is taken for a time limit


class _Tape:
    """Takes whole episodes until it has ``steps``, and writes them in parts."""

    def __init__(self, recording: FlatRecording, steps: int, bar: tqdm) -> None:
        self.recording, self.left, self.bar = recording, steps, bar
        self.rows: list[tuple] = []
        self.longest, self.truncated_at = 0, list[int]()  # lengths of episodes

    def add(self, episode: list[tuple]) -> None:
        self.rows += [(*step, step is episode[-1]) for step in episode]
        self.longest = max(self.longest, len(episode))
        episode.clear()
        if len(self.rows) >= PART_STEPS:
            self.write()

    def write(self) -> None:
        if not self.rows:
            return
        seen, actions, rewards, following, terminated, ends = map(
            np.array, zip(*self.rows, strict=True)
        )
        source, self.rows = self.recording.source, []
        part = Transitions(
            observations=torch.tensor(seen),
            actions=inputs.actions_in(source.action.space(), actions, (len(actions),)),
            rewards=torch.tensor(rewards, dtype=torch.float32),
            next_observations=torch.tensor(following),
            has_next=torch.ones(len(seen), dtype=torch.bool),
            terminated=torch.tensor(terminated),
            ends=torch.tensor(ends),
        )
        self.recording.add(part)

    def finish(self) -> None:
        self.write()
        # An env may truncate its own episodes, and then the model must do so too.
        if len(self.truncated_at) >= SURE_TRUNCATIONS and set(self.truncated_at) == {self.longest}:
            self.recording.set_time_limit(self.longest)


class _Taped(gym.Wrapper):
    """It sits inside any autoreset, so that no step spans two episodes."""

    def __init__(self, env: gym.Env, tape: _Tape) -> None:
        super().__init__(env)
        self.tape, self.episode = tape, list[tuple]()

    def reset(self, **arguments: Any) -> Any:
        self.tape.add(self.episode)
        seen, info = self.env.reset(**arguments)
        self.seen = self._checked(seen, 0.0)
        return seen, info

    def step(self, action: Any) -> Any:
        taken = np.array(action)
        seen, reward, terminated, truncated, info = self.env.step(action)
        reward = np.asarray(reward, float).item()
        before, self.seen = self.seen, self._checked(seen, reward)
        if self.tape.left > 0:
            self.episode.append((before, taken, reward, self.seen, bool(terminated)))
            self.tape.left -= 1
            self.tape.bar.update()
            if truncated:
                self.tape.truncated_at.append(len(self.episode))
        return seen, reward, terminated, truncated, info

    def close(self) -> None:
        self.tape.add(self.episode)
        super().close()

    def _checked(self, observation: Any, reward: Any) -> np.ndarray:
        seen, source = np.array(observation, np.float32), self.tape.recording.source
        if seen.shape != source.observation.shape:
            fault = f"an observation of shape {seen.shape}, unlike its observation space"
        elif not np.isfinite(seen).all():
            fault = "an observation with NaN or infinity"
        elif not math.isfinite(reward):
            fault = "a reward of NaN or infinity"
        else:
            return seen
        raise ValueError(f"{source.env_id} gave {fault}. Correct the env. Earlier steps are kept.")


@isolated
def record_env(
    folder: str | os.PathLike[str],
    env: str,
    steps: int,
    players: Mapping[str, float] | None = None,
    seed: int = 0,
    append: bool = False,
) -> FlatRecording:
    """Record exactly ``steps`` of the registered ``env``. ``players`` gives each one's share."""
    folder = Path(folder)
    whole_number("steps", steps, 1, MAX_STEPS)
    source, players = Source.of_env(env), players or {"random": 1.0}
    first = first_row_seed(Use.RECORDING, seed)
    made = {n: make_flat_player(n, source, first, "ppo") for n in players if n != "ppo"}
    marks = np.round(np.cumsum([0, *players.values()]) / sum(players.values()) * steps)
    with writing.locked(folder), progress_bar(None, "record", total=steps, unit="step") as bar:
        recording = FlatRecording.create(folder, source, append)
        for name, count in zip(players, np.diff(marks).astype(int).tolist(), strict=True):
            # From the parts so far, so that an appended recording gets other episodes.
            own = int(np.random.SeedSequence([first, len(recording.paths)]).generate_state(1)[0])
            with ExitStack() as closing, torch.random.fork_rng(devices=[]):
                tape = _Tape(recording, count, bar)
                closing.callback(tape.finish)
                make = partial(_taped_env, tape, closing)
                torch.manual_seed(own)
                if name == "ppo":
                    learn_in_env(make, count, own)
                else:
                    player = (
                        make_flat_player(name, source, own, "") if name == "random" else made[name]
                    )
                    _record_player(player, name, make(), own)
    return recording


def _taped_env(tape: _Tape, closing: ExitStack) -> _Taped:
    return closing.enter_context(_Taped(tape.recording.source.make(), tape))


def _record_player(player: Any, name: str, env: _Taped, seed: int) -> None:
    """A trained policy samples its actions, since a model learns from their variety."""
    space, begins, memory = env.action_space, True, None
    takes = inspect.signature(player.predict).parameters
    seen, _ = env.reset(seed=seed)
    while env.tape.left > 0:
        offered = {"state": memory, "episode_start": np.array([begins]), "deterministic": False}
        result = player.predict(seen[None], **{k: v for k, v in offered.items() if k in takes})
        action, memory = result if isinstance(result, tuple) else (result, None)
        seen, _, terminated, truncated, _ = env.step(_as_action(action, space, name))
        if begins := terminated or truncated:
            seen, _ = env.reset()


def _as_action(given: Any, space: Any, name: str) -> Any:
    array = np.asarray(given)
    array = array.astype(int) if array.dtype == bool else array
    array = array.reshape(space.shape) if array.size == math.prod(space.shape) else array
    try:
        action = inputs.actions_in(space, array, ()).numpy()[0, ...]
    except ValueError as error:
        raise ValueError(f"The policy {name!r} gave a bad action. {error}") from None
    if isinstance(space, spaces.Discrete):
        return int(action)
    return np.asarray(action.clip(space.low, space.high), space.dtype)


def learn_in_env(make: Callable[[], gym.Env], steps: int, seed: int) -> Any:
    """SB3's PPO with its defaults, trained on normalised observations and rewards."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import DummyVecEnv, VecNormalize

    from marionette_env.agents.flat_learner import check_actions

    envs = VecNormalize(DummyVecEnv([make] * LEARNER_ENVS))
    check_actions(envs.action_space)
    return PPO("MlpPolicy", envs, n_steps=2048 // LEARNER_ENVS, seed=seed, device="cpu").learn(
        steps
    )
