"""The one loader of trained and written policies, for every kind of world.

It takes a run folder, any SB3 or sb3-contrib zip, a "module:name", an object with ``predict``, or
a function, and gives an object that plays a batch as the policy was trained to.
"""

import inspect
import math
import os
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium import spaces

from marionette_env import plugins
from marionette_env.agents.seeds import Stream, generator
from marionette_env.agents.stacking import Stack
from marionette_env.engine.inputs import as_array
from marionette_env.envs.face import first_part, row_of
from marionette_env.flat.spaces import same_layout

FIELD_NAMES = "marionette_fields"  # an attribute of a model: the observation's fields, in order
VIEW = "marionette_view"  # likewise: its ``flat_view.StoredView``, as JSON
OFFERED = ("state", "episode_start", "deterministic", "action_masks")  # to a predict() that asks
# For a policy with no distribution of its own: the deviation of its noise, as a share of a Box's
# range, or how often it takes a random one of a Discrete.
EXPLORATION = 0.1
Shape = tuple[int, ...]


@dataclass
class Loaded:
    name: str
    model: Any  # with predict(), or a function from one observation to an action
    statistics: Any = None  # a VecNormalize

    @property
    def is_ours(self) -> bool:
        """Whether Marionette trained it, so that it holds its own statistics."""
        extractor = getattr(getattr(self.model, "policy", None), "features_extractor_class", type)
        return extractor.__module__.startswith("marionette_env.")


def split_name(name: str) -> tuple[str, str | None]:
    """A policy's path, and that of its statistics, from "POLICY.zip+STATISTICS"."""
    policy, plus, statistics = name.partition(".zip+")
    return (f"{policy}.zip", statistics) if plus and not Path(name).exists() else (name, None)


def is_loadable(name: str) -> bool:
    return Path(split_name(name)[0]).exists() or plugins.names_code(name)


def load(given: Any, vec_normalize: Any = None) -> Loaded:
    """``vec_normalize`` is the ``VecNormalize`` that it was trained under, or its file."""
    name, path = getattr(given, "__name__", type(given).__name__), None
    if isinstance(given, str):
        name, statistics = split_name(given)
        path = Path(name)
        vec_normalize = statistics if vec_normalize is None else vec_normalize
        given = load_policy(path) if path.exists() else _imported(name)
    if inspect.isclass(given) or not (hasattr(given, "predict") or callable(given)):
        raise ValueError(
            f"The policy {name!r} is of type {type(given).__name__}. Give an object with SB3's "
            "predict(), or a function from an observation to an action."
        )
    if vec_normalize is None and hasattr(given, "get_vec_normalize_env"):
        vec_normalize = given.get_vec_normalize_env()
    loaded = Loaded(name, for_its_env(given))
    if vec_normalize is not None:
        from marionette_env.agents.sb3_files import load_statistics

        loaded.statistics = load_statistics(vec_normalize)
    elif path and path.exists() and not loaded.is_ours:
        warnings.warn(
            f"{name} is shown raw observations. If it was trained under VecNormalize, give its "
            f"statistics too: {name}+vecnormalize.pkl",
            stacklevel=2,
        )
    return loaded


def load_policy(run: str | os.PathLike[str]) -> Any:
    """The policy of a run folder or an SB3 zip, as an object with SB3's ``predict``.

    That of a flat world takes the real env's observations, gives its actions, and keeps the
    history that it needs. Pass it ``episode_start=True`` after a reset. SB3 unpickles part of the
    file, so load only what you trust.
    """
    from marionette_env.agents import runs, sb3_files  # they load SB3, unlike a function

    return for_its_env(sb3_files.load_to_play(runs.policy_path(Path(run))))


def for_its_env(model: Any) -> Any:
    """A flat world's PPO may read features, and is then given what makes them."""
    if not hasattr(model, VIEW):
        return model
    from marionette_env.agents.flat_view import ViewedPolicy

    return ViewedPolicy(model)


def _imported(name: str) -> Any:
    found = plugins.find("policy", name)
    takes_observations = inspect.isroutine(found) and inspect.signature(found).parameters
    return found if takes_observations else plugins.build("policy", name, found)


class Player:
    """``loaded``, for a batch of an env with these spaces. It has SB3's ``predict``."""

    def __init__(
        self,
        loaded: Loaded,
        observation_space: spaces.Space,
        action_space: spaces.Space,
        action_masks: Callable[[], np.ndarray],
        seed: int,
    ) -> None:
        """``action_masks`` gives bool ``(envs, actions)``."""
        self.name, self.model, self.statistics = loaded.name, loaded.model, loaded.statistics
        self.space: Any = action_space
        self.action_masks, self.rng = action_masks, generator(seed, Stream.POLICY)
        self._check_actions(loaded)
        self.stack = self._stack_for(observation_space.shape)
        self._keywords = (
            _keywords_of(self.model.predict) if hasattr(self.model, "predict") else None
        )

    def predict(
        self,
        observation: Any,
        state: Any = None,
        episode_start: Any = None,
        deterministic: bool = True,
    ) -> tuple[np.ndarray, Any]:
        rows = len(first_part(observation))
        starts = np.zeros(rows, bool) if episode_start is None else episode_start
        observation = self._normalised(observation)
        if self.stack:
            observation = self._normalised(self.stack.add(observation, starts))
        if self._keywords is None:
            result: Any = [self.model(row_of(observation, row)) for row in range(rows)], None
        else:
            if not deterministic and getattr(self.model, "use_sde", False):
                self.model.policy.reset_noise(rows)  # or else it is the same at every step
            offered = {"state": state, "episode_start": starts, "deterministic": deterministic}
            if "action_masks" in self._keywords and not isinstance(self.space, spaces.Box):
                offered["action_masks"] = self.action_masks()
            named = {self._keywords[key]: v for key, v in offered.items() if key in self._keywords}
            result = self.model.predict(observation, **named)
        given, state = result if isinstance(result, tuple) else (result, None)
        actions = self._shaped(given, rows)
        return actions if deterministic else self._varied(actions), state

    def _normalised(self, observation: Any) -> Any:
        """The statistics' shape says whether they were taken before or after the stack."""
        shape = None if isinstance(observation, dict | tuple) else observation.shape[1:]
        fits = self.statistics and self.statistics.observation_space.shape == shape
        return self.statistics.normalize_obs(observation) if fits else observation

    def _shaped(self, given: Any, rows: int) -> np.ndarray:
        shape, actions = (rows, *self.space.shape), as_array(given)
        if actions.dtype.kind not in "biuf" or actions.size != math.prod(shape):
            raise ValueError(
                f"The policy {self.name!r} gave a bad action: {given!r:.80}. It must give one of "
                f"{self.space!s:.120} for each observation, and a function nothing else."
            )
        if isinstance(given, list) and isinstance(given[0], list) and self.space.dtype.kind == "f":
            actions = actions.astype(self.space.dtype)  # Python's numbers have no type to keep
        actions = actions.astype(int) if actions.dtype == bool else actions
        return in_type_of(self.space, actions.reshape(shape))

    def _varied(self, actions: np.ndarray) -> np.ndarray:
        """TD3, DQN and their like have no distribution to sample."""
        policy, space = getattr(self.model, "policy", None), self.space
        if not hasattr(policy, "set_training_mode") or any(
            hasattr(each, "action_dist") for each in (policy, getattr(policy, "actor", None))
        ):
            return actions
        if isinstance(space, spaces.Discrete):
            explores = self.rng.random(len(actions)) < EXPLORATION
            return np.where(explores, self.rng.integers(space.n, size=len(actions)), actions)
        noise = self.rng.normal(0, EXPLORATION * (space.high - space.low), actions.shape)
        return (actions + noise).clip(space.low, space.high).astype(actions.dtype)

    def _check_actions(self, loaded: Loaded) -> None:
        own = getattr(self.model, "action_space", None)
        if not isinstance(own, spaces.Space):
            return
        difference = (
            f"The policy {self.name} acts in {own!s:.120}, but this env in {self.space!s:.120}."
        )
        if not same_layout(own, self.space):
            raise ValueError(f"{difference} Give a policy of this env, or name its own world.")
        if isinstance(own, spaces.Box) and not loaded.is_ours:
            slack = 0.1 * np.abs(own.high - own.low)
            if not np.allclose([own.low, own.high], [self.space.low, self.space.high], 0, slack):
                warnings.warn(f"{difference} Its actions are not rescaled.", stacklevel=2)

    def _stack_for(self, given: Shape | None) -> Stack | None:
        """What SB3's ``VecFrameStack`` did, as far as the policy's input shows."""
        seen = getattr(getattr(self.model, "observation_space", None), "shape", given)
        if self.statistics and self.statistics.observation_space.shape not in (given, seen):
            raise ValueError(
                "The statistics are of observations of shape "
                f"{self.statistics.observation_space.shape}, but this env gives {given}. Give "
                "those that were saved with the policy."
            )
        if seen == given:
            return None
        if seen and given:
            first = (given[2], *given[:2]) if len(given) == 3 else given  # channels first
            if seen[1:] == first[1:] and not seen[0] % first[0]:
                return Stack(seen[0] // first[0])
        raise ValueError(
            f"The policy in {self.name} reads observations of shape {seen}, but this env gives "
            f"{given}. {_remedy(seen or (), given or ())}"
        )


def in_type_of(space: spaces.Space, actions: Any) -> Any:
    """SB3 gives fractions even for a Box of integers, so they are rounded."""
    is_whole = isinstance(space, spaces.Box) and space.dtype.kind in "iu"
    return np.round(actions).astype(space.dtype) if is_whole else actions


def _keywords_of(predict: Callable) -> dict[str, str]:
    """For each of ``OFFERED`` that ``predict`` takes, its name there."""
    parameters = list(inspect.signature(predict).parameters.values())
    keywords = {each.name: each.name for each in parameters if each.name in OFFERED}
    if any(each.kind is each.VAR_KEYWORD for each in parameters):
        keywords |= {name: name for name in OFFERED[:3]}
    for second in parameters[1:2]:  # SB3's place for the state, whatever it is called
        if second.name not in OFFERED and second.kind is second.POSITIONAL_OR_KEYWORD:
            keywords["state"] = second.name
    return keywords


def _remedy(seen: Shape, given: Shape) -> str:
    if len(seen) == len(given) == 3:
        return "Use the image size that it was trained on."
    if seen and given and len(seen) != len(given):
        wanted = "rgb or control" if len(seen) == 3 else "state"
        return f"Give it the observation mode that it was trained on: --obs-mode {wanted}."
    return "Use the world, task and fields that it was trained in."
