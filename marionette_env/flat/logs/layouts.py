"""Turns each known layout of arrays into a ``Log``."""

import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace

import numpy as np

from marionette_env.flat.logs.files import ArrayFile
from marionette_env.flat.logs.log import Log, Rows, before

Arrays = dict[str, np.ndarray]

NAMES = {
    "observations": ("observations", "obs", "observation"),
    "actions": ("actions", "acts", "action"),
    "rewards": ("rewards", "rews", "reward"),
    "next_observations": ("next_observations", "next_obs", "next_observation"),
    "final_observations": ("final_observations", "final_obs", "final_observation"),
    "terminals": ("terminals", "terminated", "terminations", "terminal"),
    "timeouts": ("timeouts", "truncated", "truncations", "timeout"),
    "dones": ("dones", "done"),
    "episode_terminals": ("episode_terminals",),
    "episode_starts": ("episode_starts",),
}
FLAGS = ("terminals", "timeouts", "dones", "episode_terminals", "episode_starts")
HARMLESS = ("info", "metadata", "version", "discrete_action", "create_mask", "episode_returns")


def read_log(file: ArrayFile) -> Log:
    if "episode_0" in file:
        raise ValueError("it is part of a Minari dataset, which `import minari` reads")
    if any(re.fullmatch(r"observations_0(_0)?", key) for key in file):
        return _of_d3rlpy_episodes(file)
    if "indices" in file and "acts" in file:
        return _of_imitation(file)
    return _of_rows(file)


def is_sb3_buffer(file: ArrayFile) -> bool:
    has_keys = {"observations", "actions", "rewards", "dones", "timeouts"} <= set(file)
    return has_keys and file["rewards"].ndim == 2


def _of_rows(file: ArrayFile) -> Log:
    """One row for each step, or for each step of each env: D4RL, SB3, d3rlpy 1 and their like."""
    keys = _keys(file)
    file.check_fits(keys.values())
    arrays = {name: file[key] for name, key in keys.items()}
    arrays, envs = _checked(arrays, keys)
    none = np.zeros(len(arrays["rewards"]), bool)
    timeouts = arrays.get("timeouts", none)
    terminals = arrays.get("terminals", arrays.get("dones", none) & ~timeouts)
    if "terminals" in arrays:
        timeouts = timeouts | (arrays.get("dones", none) & ~terminals)
    if "episode_starts" in arrays:
        ends = np.roll(arrays["episode_starts"], -envs)
        # Stable Baselines records whole episodes, and SB3's buffer stops anywhere.
        ends[-envs:] = keys["observations"] == "obs"
        if arrays.keys() & {"terminals", "dones"}:
            timeouts = timeouts | (ends & ~terminals)
        else:
            terminals = ends & ~timeouts
    if {"final_observations", "next_observations"} <= arrays.keys():
        final, ended = arrays.pop("final_observations"), terminals | timeouts
        arrays["next_observations"][ended] = final[ended]
    log = _one_stream(arrays, terminals, timeouts)
    if "episode_terminals" in arrays:
        log = _as_d3rlpy_reads(log, arrays["episode_terminals"])
    has_timeouts = not arrays.keys().isdisjoint({"timeouts", "episode_terminals"})
    lists_episodes = "episode_starts" in arrays and keys["observations"] == "obs"
    return replace(log, envs=envs, has_timeouts=has_timeouts, lists_episodes=lists_episodes)


def _one_stream(
    arrays: Mapping[str, np.ndarray], terminals: np.ndarray, timeouts: np.ndarray
) -> Log:
    actions, following = Rows.of(arrays["actions"]), arrays.get("next_observations")
    return Log(
        observations=Rows(arrays["observations"], actions.index),
        actions=actions,
        rewards=arrays["rewards"],
        next_observations=None if following is None else Rows(following, actions.index),
        has_next=np.ones(len(actions), bool),
        terminals=terminals,
        timeouts=timeouts,
        cuts=actions.index == len(actions) - 1,
    )


def _keys(file: ArrayFile) -> dict[str, str]:
    """The file's key for each of ``NAMES`` that it has."""
    keys = {name: key for name, known in NAMES.items() for key in known[::-1] if key in file}
    missing = [name for name in ("observations", "actions", "rewards") if name not in keys]
    if missing := missing + ["terminals"] * keys.keys().isdisjoint(set(FLAGS) - {"timeouts"}):
        raise ValueError(f"it has no key {missing[0]!r}, but only {', '.join(file):.200}")
    ignored = [key for key in file if key not in keys.values() and not key.startswith(HARMLESS)]
    if ignored and (absent := [n for n in ("timeouts", "next_observations") if n not in keys]):
        warnings.warn(
            f"These keys are ignored: {', '.join(ignored):.200}. If one of them holds "
            f"{' or '.join(absent)}, rename it, and import again.",
            stacklevel=2,
        )
    return keys


def _checked(arrays: Arrays, keys: Mapping[str, str]) -> tuple[Arrays, int]:
    """With one row for each step, and flags as bool. Also the size of any second leading axis."""
    seen, rewards = arrays["observations"], arrays["rewards"]
    has_envs = rewards.ndim > 1 and seen.shape[:2] == rewards.shape[:2]
    lead = seen.shape[: 2 if has_envs else 1]
    steps, checked = int(np.prod(lead)), {}
    shape: tuple[int, ...]
    for name, values in arrays.items():
        key, own = keys[name], values.shape[len(lead) :]
        if not values.ndim or not values.size:
            raise ValueError(f"{key} must hold numbers, with one row for each step")
        if len(values) != len(seen):
            raise ValueError(
                f"{key} has {len(values):,} rows, but {keys['observations']} has {len(seen):,}"
            )
        if name.endswith("observations"):
            wanted = "(steps, size), or (steps, envs, size) beside rewards of (steps, envs)"
            fits, shape = len(own) <= 1 and values.size == seen.size, (steps, -1)
        elif name == "actions":
            wanted, fits = f"{lead} followed by an action's", values.size % steps == 0
            shape = (steps, *(own if values.shape[: len(lead)] == lead else values.shape[1:]))
            fits &= values.size == np.prod(shape)
        else:
            wanted, fits, shape = str(lead), values.size == steps, (steps,)
        if not fits:
            raise ValueError(f"{key} has shape {values.shape}, and must be {wanted}")
        if name in FLAGS and not np.isin(values, (0, 1)).all():
            raise ValueError(f"{key} must hold only 0 and 1, or False and True")
        checked[name] = (values.astype(bool) if name in FLAGS else values).reshape(shape)
    return checked, steps // len(seen)


def _as_d3rlpy_reads(log: Log, ends: np.ndarray) -> Log:
    """Only ``episode_terminals`` splits episodes, and ``terminals`` counts only where it does."""
    read = replace(log, terminals=log.terminals & ends, timeouts=ends & ~log.terminals)
    steps = before(ends) & ~ends
    is_flagged_twice = (before(read.terminals) == log.terminals)[steps].all()
    if not is_flagged_twice or log.rewards[ends].any() or not log.rewards[steps].any():
        return read
    # The last rows have no reward, so they are no steps, and only show the final observation.
    read = replace(
        read.with_next_rows(), terminals=before(read.terminals), timeouts=before(read.timeouts)
    )
    return read.counting(ends, "Read {} as a final observation alone.").without(ends)


def _of_d3rlpy_episodes(file: ArrayFile) -> Log:
    """d3rlpy 2: each episode has its own arrays, without the observation after its last step."""
    if "observations_0_0" in file:
        raise ValueError("its observations are tuples, and a flat world needs one array")
    count = sum(re.fullmatch(r"observations_\d+", key) is not None for key in file)
    names = ("observations", "actions", "rewards", "terminated")
    keys = [f"{name}_{number}" for number in range(count) for name in names]
    if missing := [key for key in keys if key not in file]:
        raise ValueError(f"it has no key {missing[0]!r}")
    file.check_fits(keys)
    lengths = [file[f"rewards_{number}"].size for number in range(count)]

    def episodes(name: str) -> Iterator[np.ndarray]:
        for number, length in enumerate(lengths):
            if len(piece := np.atleast_1d(file[f"{name}_{number}"])) != length:
                raise ValueError(
                    f"{name}_{number} has {len(piece):,} rows, but rewards_{number} has {length:,}"
                )
            yield piece

    arrays = {name: joined(name, episodes(name), sum(lengths)) for name in names[:3]}
    terminated = np.array([file[f"terminated_{number}"].any() for number in range(count)])
    return of_episodes(arrays, np.array(lengths), terminated)


def _of_imitation(file: ArrayFile) -> Log:
    """Episodes end to end, each with one more observation than steps."""
    keys = {"observations": "obs", "actions": "acts", "rewards": "rews"}
    if missing := [key for key in (*keys.values(), "terminal") if key not in file]:
        raise ValueError(f"it has no key {missing[0]!r}, but only {', '.join(file):.200}")
    file.check_fits(keys.values())
    arrays, terminated = {name: file[key] for name, key in keys.items()}, file["terminal"].ravel()
    steps = len(np.atleast_1d(arrays["actions"]))
    lengths = np.diff(file["indices"].ravel().astype(int), prepend=0, append=steps)
    if (lengths < 1).any() or len(terminated) != len(lengths):
        raise ValueError(
            "indices must rise and lie within acts, and terminal needs one entry for each episode"
        )
    log = of_episodes(arrays, lengths, terminated.astype(bool), has_final=True)
    return replace(log, has_timeouts=False)  # it marks every finished episode as terminal


def of_episodes(
    arrays: Arrays, lengths: np.ndarray, terminated: np.ndarray, has_final: bool = False
) -> Log:
    """From episodes end to end. With ``has_final``, each has one more observation than steps."""
    seen, steps = arrays["observations"], int(lengths.sum())
    if seen.ndim not in (1, 2) or len(seen) != steps + has_final * len(lengths):
        raise ValueError(
            f"observations has shape {seen.shape}, and must be "
            f"({steps + has_final * len(lengths)}, size)"
        )
    stand_in = {"observations": np.broadcast_to(0, steps)}
    arrays = _checked(arrays | stand_in, {name: name for name in arrays})[0]
    ends, terminals = np.zeros((2, steps), bool)
    last = np.cumsum(lengths[lengths > 0]) - 1
    ends[last], terminals[last] = True, terminated[lengths > 0]
    log = _one_stream(
        arrays | {"observations": seen.reshape(len(seen), -1)}, terminals, ends & ~terminals
    )
    log = replace(log, lists_episodes=True)
    if not has_final:
        return log
    index = log.actions.index + np.repeat(np.arange(len(lengths), dtype=np.int32), lengths)
    table = log.observations.table
    return replace(log, observations=Rows(table, index), next_observations=Rows(table, index + 1))


def joined(name: str, pieces: Iterable[np.ndarray], most: int) -> np.ndarray:
    """As ``np.concatenate`` of at ``most`` so many rows, but it holds only one piece at a time."""
    whole, filled = np.empty(0), 0
    for number, piece in enumerate(map(np.atleast_1d, pieces)):
        if not number:
            whole = np.empty((most, *piece.shape[1:]), piece.dtype)
        if piece.shape[1:] != whole.shape[1:] or filled + len(piece) > most:
            raise ValueError(f"{name} of episode {number} has shape {piece.shape}, unlike the rest")
        whole = whole.astype(np.result_type(whole, piece), copy=False)
        whole[filled : filled + len(piece)] = piece
        filled += len(piece)
    return whole[:filled]
