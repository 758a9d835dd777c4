"""Policies for any Gymnasium env, by name."""

import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces
from gymnasium.vector.utils import batch_space

from marionette_env import plugins
from marionette_env.flat.source import Source


class RandomActions:
    """Uniform ones."""

    def __init__(self, space: spaces.Space, seed: int) -> None:
        self.space, self.rng = space, np.random.default_rng(seed)

    def sample(self, rows: int) -> np.ndarray:
        space: Any = self.space
        if isinstance(space, spaces.Discrete):
            return space.start + self.rng.integers(space.n, size=rows)
        if space.is_bounded() and space.dtype.kind == "f":
            return self.rng.uniform(space.low, space.high, (rows, *space.shape)).astype(space.dtype)
        batch = batch_space(space, rows)
        batch.seed(int(self.rng.integers(2**62)))
        return batch.sample()

    def predict(self, observation: Any, state: Any = None, **_: Any) -> tuple[np.ndarray, None]:
        return self.sample(len(observation)), None


class _Function:
    def __init__(self, function: Callable[[np.ndarray], Any]) -> None:
        self.function = function

    def predict(self, observation: Any, state: Any = None, **_: Any) -> tuple[np.ndarray, None]:
        return np.array([self.function(each) for each in observation]), None


def make_flat_player(name: str, source: Source, seed: int, others: str) -> Any:
    """An object whose ``predict`` takes a batch. An error lists the caller's ``others``."""
    if name == "random":
        return RandomActions(source.action.space(), seed)
    path, plus, statistics = name.partition(".zip+")
    if Path(name).exists() or (plus and Path(f"{path}.zip").exists()):
        from marionette_env.agents import preprocessing, runs  # they load SB3

        policy = runs.load_any_policy(Path(f"{path}.zip" if plus else name))
        source.check_spaces(policy.observation_space, policy.action_space, f"The policy {name}")
        loaded = preprocessing.load_statistics(statistics) if plus else None
        return preprocessing.fitted_to(policy, name, source.observation.shape, loaded)
    if not plugins.names_code(name):
        raise ValueError(
            f"Unknown policy {name!r}. For a Gymnasium env, choose from: random, {others}, a run "
            "folder, an SB3 zip, or module:name."
        )
    found = plugins.find("policy", name)
    if not (inspect.isroutine(found) and inspect.signature(found).parameters):
        found = plugins.build("policy", name, found)
    if not (hasattr(found, "predict") or callable(found)):
        raise ValueError(
            f"The policy {name!r} is of type {type(found).__name__}. Name an object with SB3's "
            "predict(), or a function from an observation to an action."
        )
    return found if hasattr(found, "predict") else _Function(found)
