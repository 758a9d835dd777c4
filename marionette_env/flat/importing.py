"""Makes flat recordings from logged transitions: files with D4RL's keys, and Minari datasets."""

import json
import os
import warnings
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import gymnasium as gym
import numpy as np
import torch
from gymnasium import spaces

from marionette_env import storage, writing
from marionette_env.data.importers.npz import MAX_ARRAY_BYTES, NpzFile
from marionette_env.data.recording import FLAT_RECORDING_FILE
from marionette_env.flat.recording import FlatRecording
from marionette_env.flat.source import Source, StoredDiscrete
from marionette_env.flat.transitions import Transitions
from marionette_env.isolation import isolated
from marionette_env.state.rows import take_rows

NEEDED = ("observations", "actions", "rewards", "terminals")
OPTIONAL = ("timeouts", "next_observations")
INSTALL = 'Install it with: pip install "marionette-env[minari]"'
PART_BYTES = 2**28
SUSPECT_OUTSIDE, SUSPECT_ENDS = 0.01, 0.75  # shares of the steps
Arrays = dict[str, np.ndarray]


@isolated
def import_transitions(
    path: str | os.PathLike[str], out: str | os.PathLike[str], env: str | None = None
) -> FlatRecording:
    """From an .npz or HDF5 file. ``env`` is the id of the env that it was logged in."""
    path, out = Path(path), Path(out)
    writing.check_empty(out)
    if not path.is_file():
        raise ValueError(f"{path} is no file. Give an .npz or HDF5 file with D4RL's keys.")
    known = Source.of_env(env) if env else None
    with _named(path):
        arrays = _checked(_read_npz(path) if path.suffix.lower() == ".npz" else _read_hdf5(path))
        source = known or _inferred_source(arrays)
        if "timeouts" not in arrays:
            limit = known.max_episode_steps if known else None
            arrays["timeouts"] = _inferred_timeouts(arrays, limit)
        # A log that has only `done` sets both at the time limit.
        arrays["terminals"] &= ~arrays["timeouts"]
        transitions = _as_transitions(arrays, source)
    return _write(out, source, transitions)


@isolated
def import_minari(
    dataset: str, out: str | os.PathLike[str], env: str | None = None
) -> FlatRecording:
    """``dataset`` is the id of a local one, or its folder. ``env`` replaces its own env."""
    out = Path(out)
    writing.check_empty(out)
    data, metadata = _open_minari(dataset)
    own = data.observation_space, data.action_space
    Source.of(dataset, *own, None)
    known = Source.of_env(env) if env else _named_env(dataset, metadata)
    with _named(dataset):
        episodes = [_minari_arrays(episode) for episode in data.iterate_episodes() if len(episode)]
        if not episodes:
            raise ValueError("it has no steps")
        arrays = _checked({key: np.concatenate([e[key] for e in episodes]) for key in episodes[0]})
        source = Source.of(dataset, *own, _longest_truncated(arrays))
        if known:
            source.check_spaces(known.observation.space(), known.action.space(), str(known.env_id))
            if (action := known.action.space()) != own[1]:
                warnings.warn(
                    f"{dataset} has the action space {own[1]}, but {known.env_id} has {action}. "
                    "If a wrapper rescaled the actions, register the env with that wrapper.",
                    stacklevel=2,
                )
        transitions = _as_transitions(arrays, known or source)
    return _write(out, known or source, transitions)


@contextmanager
def _named(source: object) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        cause = str(error).rstrip(".")
        raise ValueError(
            f"Cannot import {source}: {cause}. Correct it, and import again."
        ) from None


def _read_npz(path: Path) -> Arrays:
    file = NpzFile(path)
    return {key: file[key] for key in _keys(file)}


def _read_hdf5(path: Path) -> Arrays:
    try:
        import h5py
    except ImportError:
        raise ValueError(f"reading HDF5 needs h5py. {INSTALL}") from None
    arrays = {}
    try:
        with h5py.File(path, "r") as file:
            for key in _keys(file):
                if not isinstance(file[key], h5py.Dataset):
                    raise ValueError(f"key {key!r} is a group, and a flat world needs one array")
                if file[key].nbytes > MAX_ARRAY_BYTES:
                    raise ValueError(f"key {key!r} is over the limit of 4 GiB; split the file")
                arrays[key] = np.asarray(file[key])
    except OSError:
        raise ValueError("it is cut short, or is neither HDF5 nor named .npz") from None
    return arrays


def _keys(file: Mapping) -> list[str]:
    if missing := [key for key in NEEDED if key not in file]:
        if "episode_0" in file:
            raise ValueError("it is part of a Minari dataset, which `import minari` reads")
        raise ValueError(f"it has no key {missing[0]!r}, but only {', '.join(file):.200}")
    ignored = [key for key in file if not key.startswith((*NEEDED, *OPTIONAL, "info", "metadata"))]
    if ignored and (absent := [key for key in OPTIONAL if key not in file]):
        warnings.warn(
            f"These keys are ignored: {', '.join(ignored):.200}. If one of them holds "
            f"{' or '.join(absent)}, rename it, and import again.",
            stacklevel=2,
        )
    return [key for key in (*NEEDED, *OPTIONAL) if key in file]


def _checked(arrays: Arrays) -> Arrays:
    """With one row for each step, and flags as bool."""
    for key, values in arrays.items():
        if values.dtype.kind not in "biuf" or not values.ndim or not values.size:
            raise ValueError(f"{key} must hold numbers, with one row for each step")
        if len(values) != (steps := len(arrays["observations"])):
            raise ValueError(f"{key} has {len(values):,} rows, but observations has {steps:,}")
        if not (is_finite := np.isfinite(values).reshape(steps, -1).all(1)).all():
            raise ValueError(f"{key} has NaN or infinity in row {is_finite.argmin()}")
        if key.endswith("observations"):
            arrays[key] = values = values[:, None] if values.ndim == 1 else values
            if values.ndim != 2 or values.shape != arrays["observations"].shape:
                raise ValueError(f"{key} has shape {values.shape}, and must be (steps, size)")
        elif key != "actions":
            if values.size != steps:
                raise ValueError(f"{key} has shape {values.shape}, and must be ({steps},)")
            if key != "rewards" and not np.isin(values, (0, 1)).all():
                raise ValueError(f"{key} must hold only 0 and 1, or False and True")
            arrays[key] = values.reshape(steps).astype(float if key == "rewards" else bool)
    return arrays


def _inferred_source(arrays: Arrays) -> Source:
    seen, actions = arrays["observations"], arrays["actions"]
    observation = spaces.Box(-np.inf, np.inf, seen.shape[1:], np.float32)
    action: spaces.Space
    if actions.dtype.kind in "biu" and actions.size == len(actions):
        start = min(int(actions.min()), 0)
        action = spaces.Discrete(int(actions.max()) - start + 1, start=start)
    else:
        actions = (actions[:, None] if actions.ndim == 1 else actions).astype(np.float32)
        action = spaces.Box(actions.min(0), actions.max(0))
    return Source.of("it", observation, action, _longest_truncated(arrays))


def _longest_truncated(arrays: Arrays) -> int | None:
    """The time limit, as far as the data shows one. The last episode may only be cut short."""
    timeouts = arrays.get("timeouts", arrays["terminals"] & False)
    last = np.flatnonzero(arrays["terminals"] | timeouts)
    lengths = np.diff(last, prepend=-1)
    return int(lengths.max()) if timeouts[:-1].any() else None


def _inferred_timeouts(arrays: Arrays, limit: int | None) -> np.ndarray:
    ends, timeouts = arrays["terminals"] | _jumps(arrays), arrays["terminals"] & False
    if limit:
        last = np.append(np.flatnonzero(ends[:-1]), len(ends) - 1)
        for first, final in zip(np.append(0, last[:-1] + 1), last, strict=True):
            timeouts[first + limit - 1 : final + 1 : limit] = True
        how = f"An episode that reaches the env's {limit:,} steps counts as truncated."
    else:
        how = "Every entry of terminals is learned as a termination. If some are time limits, add "
        how += "timeouts, or give --env."
    if "next_observations" not in arrays:
        how += " Any other reset cannot be seen, and would be learned as a step."
    warnings.warn(f"The file has no timeouts. {how}", stacklevel=2)
    return timeouts


def _jumps(arrays: Arrays) -> np.ndarray:
    """The steps that the next row does not go on from."""
    jumps = np.zeros(len(arrays["rewards"]), bool)
    if "next_observations" in arrays:
        jumps[:-1] = ~np.isclose(arrays["next_observations"][:-1], arrays["observations"][1:]).all(
            1
        )
    return jumps


def _as_transitions(arrays: Arrays, source: Source) -> Transitions:
    seen, terminated = arrays["observations"], arrays["terminals"]
    ends = terminated | arrays["timeouts"] | _jumps(arrays)
    ends[-1] = True
    following = arrays.get("next_observations", np.roll(seen, -1, 0))
    has_next = ~ends | ("next_observations" in arrays)
    if "next_observations" in arrays:
        # Under autoreset, many logs hold the next episode's start in place of the last observation.
        has_next[:-1] &= ~(ends[:-1] & (following[:-1] == seen[1:]).all(1))
    kept = has_next | terminated
    ends[:-1] |= ~kept[1:]
    found = Transitions(
        observations=torch.tensor(seen.astype(np.float32)),
        actions=_actions(arrays["actions"], source),
        rewards=torch.tensor(arrays["rewards"].astype(np.float32)),
        next_observations=torch.tensor(np.where(has_next[:, None], following, seen).astype("f4")),
        has_next=torch.tensor(has_next),
        terminated=torch.tensor(terminated),
        ends=torch.tensor(ends),
    )
    if fault := found.fault(source):
        raise ValueError(fault + (f" for {source.env_id}; check --env" if source.env_id else ""))
    if not has_next.any():
        raise ValueError("no step has the observation after it; add next_observations")
    _warn_if_suspect(found, source)
    return take_rows(found, torch.tensor(kept))


def _warn_if_suspect(found: Transitions, source: Source) -> None:
    """Only warns, since some envs leave their own spaces, and some end after one step."""
    for key, stored in {"observations": source.observation, "actions": source.action}.items():
        if isinstance(space := stored.space(), spaces.Box):
            values = getattr(found, key).numpy()
            outside = ~np.isclose(values, values.clip(space.low, space.high), atol=1e-3)
            if (share := outside.reshape(len(values), -1).any(1).mean()) > SUSPECT_OUTSIDE:
                warnings.warn(
                    f"{share:.0%} of the {key} are outside {space!s:.120}. If they were rescaled, "
                    "or come from another env, a policy will fail in the real one.",
                    stacklevel=2,
                )
    if len(found) >= 100 and (share := float(found.ends.float().mean())) > SUSPECT_ENDS:
        warnings.warn(
            f"{share:.0%} of the steps end an episode. Check that the rows are in the order of "
            "play, and that terminals is 1 where an episode terminates.",
            stacklevel=2,
        )


def _actions(actions: np.ndarray, source: Source) -> torch.Tensor:
    shape = (len(actions), *getattr(source.action, "shape", ()))
    actions = actions.reshape(shape) if actions.size == np.prod(shape) else actions
    if not isinstance(source.action, StoredDiscrete):
        return torch.tensor(actions.astype(np.float32))
    if (actions % 1 != 0).any():
        raise ValueError(f"actions has fractions, and the env takes {source.action.space()}")
    return torch.tensor(actions.astype(np.int64))


def _open_minari(dataset: str) -> tuple[Any, dict[str, Any]]:
    try:
        import minari
        from minari.storage import get_dataset_path
    except ImportError:
        raise ValueError(f"Importing a Minari dataset needs Minari. {INSTALL}") from None
    places = [Path(dataset), Path(dataset) / "data", get_dataset_path() / dataset / "data"]
    if not (folder := next((p for p in places if (p / "metadata.json").is_file()), None)):
        raise ValueError(
            f"No Minari dataset {dataset!r} on this machine. Give its folder, or fetch it with "
            "`minari download`."
        )
    storage.check_size(folder / "metadata.json", storage.MAX_TEXT_BYTES)
    with _named(dataset):
        metadata = json.loads((folder / "metadata.json").read_bytes())
        # Without them Minari would make the env, and so import whatever the file names.
        if not {"observation_space", "action_space"} <= set(metadata):
            raise ValueError("its metadata.json has no observation_space or action_space")
        try:
            return minari.MinariDataset(folder), metadata
        except (AssertionError, KeyError, TypeError) as error:
            raise ValueError(f"Minari cannot open it ({error!r})") from None


def _named_env(dataset: str, metadata: dict[str, Any]) -> Source | None:
    """By its id alone, since the spec's entry point would import code."""
    if not (spec := json.loads(metadata.get("env_spec") or "{}")):
        return None
    try:
        if spec["id"] not in gym.registry or spec.get("additional_wrappers"):
            raise ValueError(f"Its env, {spec['id']}, is not registered here or had wrappers.")
        usual = gym.spec(spec["id"]).kwargs | {"render_mode": spec["kwargs"].get("render_mode")}
        changed = {k: v for k, v in spec["kwargs"].items() if k not in usual or usual[k] != v}
        source = Source.of_env(spec["id"], changed)
    except ValueError as error:
        warnings.warn(f"{dataset} gets no real env; --env names one. {error}", stacklevel=2)
        return None
    limit = spec.get("max_episode_steps") or source.max_episode_steps
    return Source.parse(source.model_dump() | {"max_episode_steps": limit}, dataset)


def _minari_arrays(episode: Any) -> Arrays:
    seen, is_last = episode.observations, np.arange(len(episode)) == len(episode) - 1
    if len(seen) != len(episode) + 1:
        raise ValueError(
            f"episode {episode.id} has {len(seen)} observations for {len(episode)} steps"
        )
    return {
        "observations": seen[:-1],
        "next_observations": seen[1:],
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminals": episode.terminations.astype(bool) & ~episode.truncations.astype(bool),
        "timeouts": episode.truncations.astype(bool)
        | (is_last & ~episode.terminations.astype(bool)),
    }


def _write(out: Path, source: Source, transitions: Transitions) -> FlatRecording:
    step_bytes = sum(each[0].nbytes for each in vars(transitions).values())
    firsts = transitions.begins.nonzero()[:, 0]
    parts = (firsts * step_bytes // PART_BYTES)[transitions.episodes]
    with writing.new_folder(out, FLAT_RECORDING_FILE) as folder:
        recording = FlatRecording.create(folder, source)
        for part in parts.unique():
            recording.add(take_rows(transitions, parts == part))
    return FlatRecording(out)
