"""Makes a flat recording from a machine's log."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import torch
from gymnasium import spaces

from marionette_env import storage, writing
from marionette_env.checks import whole_number
from marionette_env.flat.csv_logs.cells import is_switch
from marionette_env.flat.csv_logs.options import MAX_FILE_BYTES, Notes, Options, check_size
from marionette_env.flat.csv_logs.reading import Rows, read_rows
from marionette_env.flat.csv_logs.resampling import Steps, natural_step, resample
from marionette_env.flat.importing import named, write_recording
from marionette_env.flat.recording import FlatRecording
from marionette_env.flat.source import USUAL_TIME_LIMIT, MachineLog, Source
from marionette_env.flat.transitions import Transitions
from marionette_env.isolation import isolated
from marionette_env.wording import significant

MOST_CHOICES = 16  # of an action with only whole numbers, past which it counts as continuous
SHORT = 10  # steps
MOST_BLUR = 0.1  # the mean distance of such an action from its mean over a step

Table: TypeAlias = str | os.PathLike[str] | pd.DataFrame
Columns = str | int | Sequence[str | int]


@isolated
def import_csv(
    files: Table | Sequence[Table],
    out: str | os.PathLike[str],
    *,
    observations: Columns,
    actions: Columns,
    inputs: Columns = (),
    reward: str | int | None = None,
    time: Columns | None = None,
    step: float | None = None,
    max_gap: float | None = None,
    episode_steps: int = USUAL_TIME_LIMIT,
    delimiter: str | None = None,
    encoding: str | None = None,
    decimal: str | None = None,
    missing: str | float | Sequence[str | float] = (),
    time_format: str | None = None,
    time_unit: str | None = None,
) -> FlatRecording:
    """From text files, Parquet files or DataFrames. The arguments are the flags of
    ``marionette import csv``, and a column is a name or a number from 0.

    A DataFrame's index of times is used unless ``time`` names a column.
    """
    lists = {"observations": observations, "actions": actions, "inputs": inputs}
    lists |= {"reward": reward, "time": time, "missing": missing}  # type: ignore[dict-item]
    given: dict[str, Any] = {name: _listed(each) for name, each in lists.items()}
    given |= {"step": step, "max_gap": max_gap, "delimiter": delimiter, "decimal": decimal}
    given |= {"time_format": time_format, "time_unit": time_unit, "encoding": encoding}
    options, notes = Options.parse(given, "Cannot import the log"), Notes()
    whole_number("episode_steps", episode_steps, 1, 2**31)
    writing.check_empty(out := Path(out))

    read: dict[str, Rows] = {}
    for label, source in _labelled(files).items():
        with named(label):
            own = read_rows(source, options, notes)
            if any(map(own.equals, read.values())):
                notes.add("Left out {} with the same rows as another.", noun="file")
                continue
            read[label] = own
            rows = sum(len(each.times) for each in read.values())
            check_size(rows, len(options.values), "Import fewer files at once.")
    _refuse_words_among_measurements(read)
    names, step = _names(read, options, notes), _step(read, options, notes)
    resampled = []
    for label in [*read]:
        with named(label):
            own = read.pop(label)
            resampled.append(resample(own, step if own.is_timed else 1, names, options, notes))  # type: ignore[arg-type]
    if not (resampled := [each for each in resampled if len(each.is_last)]):
        raise ValueError(
            " ".join(["Cannot import the log: it has no whole step.", *notes.lines()])
            + " Check --step, --time-unit and --max-gap."
        )

    lengths = np.concatenate([np.diff(np.flatnonzero(x.is_last), prepend=-1) for x in resampled])
    if len(lengths) > SHORT and lengths[lengths <= SHORT].sum() > lengths.sum() / 2:
        notes.add(
            f"Most steps are in episodes of under {SHORT} steps, which show a model little. If "
            "the rows do follow one another, raise --max-gap or --step."
        )
    (low, high), whole = _action_limits(resampled, names, options, notes)
    log = MachineLog(
        observations=tuple(names[: options.observed]),
        actions=tuple(names[at] for at in options.acted),
        inputs=tuple(range(len(options.observations), options.observed)),
        whole_actions=whole,
        has_reward=bool(options.reward),
        step_seconds=step,
    )
    source = Source.of_log(log, low, high, episode_steps)
    total = sum(len(each.is_last) for each in resampled)
    return write_recording(
        out,
        source,
        total,
        lambda size: _parts(resampled, options, source.action.space(), size),
        notes.lines(),
    )


def _listed(given: Any) -> list[Any]:
    if given is None:
        return []
    return np.ravel(np.array(given, object)).tolist()


def _labelled(files: Table | Sequence[Table]) -> dict[str, Path | pd.DataFrame]:
    """By what an error calls each."""
    listed = [files] if isinstance(files, str | os.PathLike | pd.DataFrame) else [*files]
    found: dict[str, Path | pd.DataFrame] = {}
    for at, each in enumerate(listed):
        if isinstance(each, pd.DataFrame):
            found[f"DataFrame {at}" if len(listed) > 1 else "the DataFrame"] = each
            continue
        if not isinstance(each, str | os.PathLike):
            raise TypeError(f"files must be paths or DataFrames, got {type(files).__name__}.")
        if (path := Path(each)).is_dir():
            raise ValueError(f"{path} is a folder. Give its files, as in {path / '*.csv'}.")
        storage.check_size(path, MAX_FILE_BYTES)
        found[str(path)] = path
    if not found:
        raise ValueError("files is empty. Give at least one file or DataFrame.")
    return found


def _refuse_words_among_measurements(read: dict[str, Rows]) -> None:
    """A sensor that says "off" for a whole chunk or file looks like a switch there."""
    for label, own in read.items():
        for column, fault in own.words.items():
            if not all(is_switch(each.columns[column]) for each in read.values()):
                with named(label):
                    raise ValueError(fault)


def _names(read: dict[str, Rows], options: Options, notes: Notes) -> list[str]:
    """A column that was chosen by number has its name in the first file that gives one."""
    names, others = [], dict[str, str]()
    for at, choice in enumerate(options.values):
        first, *rest = [*dict.fromkeys(filter(None, (r.names[at] for r in read.values())))] or [""]
        names.append(first or f"column_{choice}")
        others |= dict.fromkeys(rest, first)
    if others:
        pairs = "; ".join(f"{other!r} as {first!r}" for other, first in others.items())
        notes.add(f"The files name their columns differently. Took {pairs}.".replace("{}", "{ }"))
    uses = Counter(names)
    return [f"{n}#{c}" if uses[n] > 1 else n for n, c in zip(names, options.values, strict=True)]


def _step(read: dict[str, Rows], options: Options, notes: Notes) -> float | None:
    """In seconds, if they are known."""
    if not (timed := [each for each in read.values() if each.is_timed]):
        notes.add("With no --time, each row is one step, and a gap in time cannot be seen.")
        return options.step
    if not (natural := max(natural_step(each, options) for each in timed)):
        raise ValueError("Cannot import the log: its time never changes. Check --time.")
    if options.step and options.step < 0.9 * natural:
        notes.add(
            f"Some observations come only every {significant(natural)} s, so those between are "
            "made up, and a model of them looks better than it is. Leave out --step."
        )
    return options.step or natural


def _action_limits(
    files: list[Steps], names: list[str], options: Options, notes: Notes
) -> tuple[np.ndarray, tuple[int, ...]]:
    """``(2, actions)``, and those of only whole numbers, which get their values mid-step."""
    limits, whole = [], list[int]()
    for number, at in enumerate(options.acted):
        means = np.concatenate([each.columns[at][~each.is_last] for each in files])
        middles: list[Any] = [each.middles[number] for each in files]
        if all(each is not None for each in middles):
            own = np.concatenate([m[~f.is_last] for m, f in zip(middles, files, strict=True)])
            if np.ptp(own) < MOST_CHOICES and np.abs(own - means).mean() <= MOST_BLUR:
                means, whole = own, [*whole, number]
                for each, values in zip(files, middles, strict=True):
                    each.columns[at] = values
            elif np.ptp(own) < MOST_CHOICES:
                notes.add(f"{names[at]!r} often changes within a step, so the action is its mean.")
        limits.append((means.min(), means.max()))
    return np.array(limits).T, tuple(whole)


def _parts(
    files: list[Steps], options: Options, space: spaces.Space, size: int
) -> Iterator[Transitions]:
    for steps in files:
        all_rows = np.flatnonzero(~steps.is_last)
        for rows in np.split(all_rows, range(size, len(all_rows), size)):
            now, following = (
                torch.from_numpy(np.stack([each[own] for each in steps.columns], 1))
                for own in (rows, rows + 1)
            )
            actions = now[:, options.acted].reshape(len(rows), *space.shape or ())
            never = torch.zeros(len(rows), dtype=torch.bool)
            yield Transitions(
                observations=now[:, : options.observed],
                actions=actions if isinstance(space, spaces.Box) else actions.long(),
                rewards=now[:, options.acted.stop :].sum(1),
                next_observations=following[:, : options.observed],
                has_next=~never,
                terminated=never,
                ends=torch.from_numpy(steps.is_last[rows + 1]),
            )
