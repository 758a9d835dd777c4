"""Reads a Minari dataset, and what it says of its env."""

import json
import warnings
from dataclasses import replace
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np

from marionette_env import storage
from marionette_env.flat.logs import layouts
from marionette_env.flat.logs.files import INSTALL, check_memory
from marionette_env.flat.logs.log import Log
from marionette_env.flat.real_env import RealEnv
from marionette_env.flat.source import Source, code_named_in
from marionette_env.flat.spaces import StoredSpace


def find_dataset(dataset: str) -> Path:
    """The folder of its data. ``dataset`` is an id or a path."""
    try:
        from minari.storage import get_dataset_path
    except ImportError:
        raise ValueError(f"Importing a Minari dataset needs Minari. {INSTALL}") from None
    places = [Path(dataset), Path(dataset) / "data", get_dataset_path() / dataset / "data"]
    if not (folder := next((p for p in places if (p / "metadata.json").is_file()), None)):
        raise ValueError(
            f"No Minari dataset {dataset!r} on this machine. Give its folder, or fetch it with "
            "`minari download`."
        )
    return folder


def open_dataset(folder: Path) -> tuple[Any, dict[str, Any]]:
    """Also gives its env's spec, as plain data."""
    import minari

    metadata = json.loads(storage.read_text(folder / "metadata.json"))
    # Without them Minari would make the env, and so import whatever the file names.
    if not {"observation_space", "action_space"} <= set(metadata):
        raise ValueError("its metadata.json has no observation_space or action_space")
    try:
        return minari.MinariDataset(folder), json.loads(metadata.get("env_spec") or "{}")
    except ImportError:
        extra = "hdf5" if metadata.get("data_format") == "hdf5" else "arrow"
        needed = {"hdf5": "h5py", "arrow": "pyarrow"}[extra]
        raise ValueError(
            f'its format needs {needed}. Install that with: pip install "minari[{extra}]"'
        ) from None
    except (AssertionError, KeyError, TypeError) as error:
        raise ValueError(f"Minari cannot open it ({error!r})") from None


def read_log(data: Any, space: StoredSpace) -> Log:
    """``space`` is that of its observations."""
    check_memory(data.total_steps * space.size * np.dtype(getattr(space, "dtype", float)).itemsize)
    small: dict[str, list[np.ndarray]] = {
        name: [] for name in ("actions", "rewards", "terminations", "truncations")
    }

    def observations() -> Any:
        for episode in data.iterate_episodes():
            try:
                columns = space.flatten(episode.observations, (len(episode) + 1,))
            except ValueError:
                raise ValueError(
                    f"episode {episode.id} does not have {len(episode) + 1} observations of its "
                    f"space for its {len(episode)} steps"
                ) from None
            if len(episode):
                for name, pieces in small.items():
                    pieces.append(np.asarray(getattr(episode, name)))
                yield columns

    seen = layouts.joined("observations", observations(), data.total_steps + data.total_episodes)
    if not small["rewards"]:
        raise ValueError("it has no steps")
    lengths = np.array([*map(len, small["rewards"])])
    actions, rewards, terminals, timeouts = map(np.concatenate, small.values())
    arrays = {"observations": seen, "actions": actions, "rewards": rewards}
    terminals, timeouts = terminals.astype(bool).ravel(), timeouts.astype(bool).ravel()
    log = layouts.of_episodes(arrays, lengths, terminals[lengths.cumsum() - 1], has_final=True)
    # Gymnasium's two flags are exact, unless a converter filled both from one ``done``.
    tells_endings = bool((terminals != timeouts).any())
    return replace(
        log, terminals=terminals, timeouts=log.timeouts | timeouts, tells_endings=tells_endings
    )


def named_env(dataset: str, spec: dict[str, Any], allow_import: bool) -> RealEnv | None:
    """By its id alone, since the spec's entry point would import code."""
    if not spec:
        return None
    try:
        if spec["id"] not in gym.registry or spec.get("additional_wrappers"):
            raise ValueError(f"Its env, {spec['id']}, is not registered here or had wrappers.")
        own, given = gym.spec(spec["id"]), spec.get("kwargs", {})
        usual = own.kwargs | {"render_mode": given.get("render_mode")}
        changed = {k: v for k, v in given.items() if k not in usual or usual[k] != v}
        if (named := code_named_in(changed)) and not allow_import:
            raise ValueError(
                f"Its env's arguments name code to import: {', '.join(sorted(named))}. Importing "
                "runs that code. If you trust it, add --allow-import."
            )
        if (limit := spec.get("max_episode_steps")) and limit != own.max_episode_steps:
            changed["max_episode_steps"] = limit
        return RealEnv(spec["id"], changed)
    except ValueError as error:
        warnings.warn(f"{dataset} gets no real env; --env names one. {error}", stacklevel=2)
        return None


def check_same_actions(data: Any, source: Source) -> None:
    ours, theirs = data.action_space, source.action.space()
    bounds = ((getattr(ours, key, 0), getattr(theirs, key, 0)) for key in ("low", "high"))
    if not all(np.allclose(*both) for both in bounds):
        raise ValueError(
            f"its actions are in {ours!s:.120}, but {source.env_id} takes {theirs!s:.120}. If a "
            "wrapper rescaled them, register the env with that wrapper, and give it as --env"
        )
