"""SB3's own files: policy zips and ``VecNormalize`` statistics. Both hold pickles."""

import inspect
import json
import os
import pickle
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from importlib.util import find_spec
from io import BufferedIOBase
from pathlib import Path
from typing import Any

from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.save_util import json_to_data
from stable_baselines3.common.vec_env import VecEnv, VecNormalize, unwrap_vec_normalize

from marionette_env import plugins, storage
from marionette_env.agents import features

MAX_POLICY_BYTES = 2**30
DAMAGE = (ValueError, AssertionError, KeyError, RuntimeError, TypeError, zipfile.BadZipFile)
PACKAGES = {"gym": "gym shimmy", "shimmy": "shimmy", "sb3_contrib": "sb3-contrib"}
# What only training needs. Schedules are code, which another Python could not even load.
ONLY_TO_PLAY: dict[str, Any] = {
    "learning_rate": 0.0,
    "lr_schedule": None,
    "clip_range": 0.0,
    "clip_range_vf": None,
    "delta_std": 0.0,
    "buffer_size": 1,
    "replay_buffer_class": None,
    "replay_buffer_kwargs": {},
    "n_envs": 1,
    "seed": None,  # or else SB3 would seed the caller's generators
}


def save(model: BaseAlgorithm, file: BufferedIOBase) -> None:
    """With the source of our own layers, so that SB3 alone can load it."""
    arguments, policy_class = model.policy_kwargs, model.policy_class
    carried = _CarriedClass(arguments["features_extractor_class"])
    model.policy_kwargs = arguments | {"features_extractor_class": carried}
    if policy_class.__module__ == features.__name__:
        vars(model)["policy_class"] = _CarriedClass(policy_class)
    try:
        model.save(file)
    finally:
        model.policy_kwargs, model.policy_class = arguments, policy_class


class _CarriedClass:
    """Unpickles as a class from its module's source. Bytecode, as cloudpickle would store it, runs
    in only one version of Python."""

    def __init__(self, kind: type) -> None:
        self.name, self.module = kind.__name__, import_module(kind.__module__)

    def __reduce__(self) -> tuple[Any, ...]:
        given = {
            "source": inspect.getsource(self.module),
            "scope": {"__name__": self.module.__name__},
        }
        return eval, (f"exec(source, scope) or scope[{self.name!r}]", given)

    def __repr__(self) -> str:
        return self.name


def load_to_play(path: Path) -> BaseAlgorithm:
    """The zip of any algorithm of SB3 or sb3-contrib, on the CPU."""
    with explained(path):
        with zipfile.ZipFile(path) as archive:
            stored = json.loads(archive.read("data"))
        policy = json_to_data(json.dumps({"policy_class": stored["policy_class"]}))
        algorithm = _algorithm_of(policy["policy_class"])
        return algorithm.load(path, device="cpu", custom_objects=ONLY_TO_PLAY)


def _algorithm_of(policy: type) -> type[BaseAlgorithm]:
    """One that can hold ``policy``. A zip does not name its own, and any will do for playing."""
    packages = [
        import_module(name) for name in ("stable_baselines3", "sb3_contrib") if find_spec(name)
    ]
    exported = [getattr(package, name) for package in packages for name in package.__all__]
    by_policy = {
        alias: each
        for each in sorted(exported, key=lambda each: each.__name__ in ("PPO", "TD3"))
        for alias in getattr(each, "policy_aliases", {}).values()
    }
    for base in policy.__mro__:
        if base in by_policy:
            return by_policy[base]
    raise ValueError(f"{policy.__name__} extends no policy of SB3 or sb3-contrib")


@contextmanager
def explained(path: Path) -> Iterator[None]:
    """Around the loading of a zip."""
    storage.check_size(path, MAX_POLICY_BYTES)
    plugins.search_working_directory()  # for a class of the user's that the zip names
    try:
        yield
    except ImportError as error:
        package = PACKAGES.get((error.name or "shimmy").partition(".")[0])
        remedy = "Install it, or run this in the folder that holds it."
        remedy = f"Install it with: pip install {package}" if package else remedy
        raise ValueError(f"{path} needs a module that is missing ({error}). {remedy}") from None
    except DAMAGE as error:
        raise ValueError(
            f"{path} is damaged or is no SB3 policy ({error}). Save it again, or train it again."
        ) from None


def load_statistics(source: VecEnv | str | os.PathLike[str]) -> VecNormalize:
    """From an env, or from the pickle of ``VecNormalize.save``."""
    if not isinstance(source, str | os.PathLike):
        if (inner := unwrap_vec_normalize(source)) is None:
            raise ValueError(
                f"{type(source).__name__} has no VecNormalize in it. Give the env that the policy "
                "was trained in, or the path of its saved statistics."
            )
        return inner
    storage.check_size(path := Path(source), MAX_POLICY_BYTES)
    try:
        found = pickle.loads(path.read_bytes())
    except Exception as error:
        found = error
    if not isinstance(found, VecNormalize):
        raise ValueError(f"{path} holds no statistics. Give the file of VecNormalize.save().")
    return found
