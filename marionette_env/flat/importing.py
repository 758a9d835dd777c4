"""Makes flat recordings from logged transitions: files of arrays, and Minari datasets."""

import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from gymnasium import spaces

from marionette_env import writing
from marionette_env.checks import one_of
from marionette_env.data.recording import FLAT_RECORDING_FILE
from marionette_env.flat.logs import continuity, endings, layouts, minari, order, values
from marionette_env.flat.logs.files import open_arrays
from marionette_env.flat.logs.log import Log
from marionette_env.flat.real_env import RealEnv
from marionette_env.flat.recording import FlatRecording
from marionette_env.flat.source import Source
from marionette_env.flat.transitions import Transitions
from marionette_env.isolation import isolated

PARTS = 128  # of a large log, so that the one being written takes little memory beside it


class _Env(NamedTuple):
    source: Source
    time_limit: int | None  # its own


@isolated
def import_transitions(
    path: str | os.PathLike[str],
    out: str | os.PathLike[str],
    env: str | None = None,
    autoreset: str | None = None,
    env_args: Mapping[str, Any] | None = None,
) -> FlatRecording:
    """From an .npz or HDF5 file. ``env`` is the id of the env that it was logged in.

    ``autoreset`` is "next_step", "same_step" or "disabled", for a log that does not show which.
    ``env_args`` are the arguments that ``env`` is made with.
    """
    path, out = Path(path), Path(out)
    _check_arguments(out, autoreset, env, env_args)
    if not path.is_file():
        raise ValueError(f"{path} is no file. Give an .npz or HDF5 file with D4RL's keys.")
    known = _described(RealEnv.named(env, env_args) if env else None)
    with named(path):
        with open_arrays(path) as file:
            log = layouts.read_log(file)
            is_buffer = layouts.is_sb3_buffer(file)
        if is_buffer and autoreset is None:
            order.refuse_hidden_seam(log)
        if is_buffer and known:
            log = values.unscaled(log, known.source)
        log, source = _episodes(log, known, None, autoreset)
    return _write(out, log, source)


@isolated
def import_minari(
    dataset: str,
    out: str | os.PathLike[str],
    env: str | None = None,
    autoreset: str | None = None,
    allow_import: bool = False,
    env_args: Mapping[str, Any] | None = None,
) -> FlatRecording:
    """``dataset`` is the id of a local one, or its folder. ``env`` replaces its own env.

    Its own is left out if its arguments name code to import, unless ``allow_import`` is set.
    """
    _check_arguments(out := Path(out), autoreset, env, env_args)
    folder = minari.find_dataset(dataset)
    with named(dataset):
        data, spec = minari.open_dataset(folder)
    own = data.observation_space, data.action_space
    stated = Source.of(dataset, *own, None)  # which refuses other spaces before anything is read
    known = _described(
        RealEnv.named(env, env_args) if env else minari.named_env(dataset, spec, allow_import)
    )
    if known:
        known.source.check_spaces(*own, dataset)
    with named(dataset):
        if known:
            minari.check_same_actions(data, known.source)
        space = (known.source if known else stated).observation  # for the order of a Dict's keys
        log, source = _episodes(minari.read_log(data, space), known, own, autoreset)
    return _write(out, log, source)


def _check_arguments(out: Path, autoreset: str | None, env: str | None, env_args: object) -> None:
    if env_args and not env:
        raise ValueError("--env-args are the arguments of --env. Give the env's id too.")
    writing.check_empty(out)
    if autoreset is not None:
        one_of("autoreset mode", autoreset, continuity.AUTORESET_MODES)


def _described(env: RealEnv | None) -> _Env | None:
    """It closes ``env``, which has taken no step."""
    if env is None:
        return None
    with closing(env):
        return _Env(env.source(), env.time_limit)


def _episodes(
    log: Log,
    known: _Env | None,
    own: tuple[spaces.Space, spaces.Space] | None,
    autoreset: str | None,
) -> tuple[Log, Source]:
    """The steps to keep, and their env. ``own`` is the spaces that the log states."""
    time_limit = known.time_limit if known else None
    log = values.without_placeholders(order.in_order_of_play(values.with_finite_numbers(log)))
    log = continuity.with_true_ends(log, time_limit, autoreset)
    log, limit = endings.with_true_terminations(log, time_limit, known is not None)
    log = endings.learnable(log)
    if known:
        source = known.source.with_limit(limit)
    else:
        observation, action = own or values.inferred_spaces(log)
        source = Source.of("it", observation, action, limit)
    values.check_against(log, source)
    values.check_rounding(log)
    return log, source


@contextmanager
def named(source: object) -> Iterator[None]:
    """Errors in the block name the file, and have a remedy."""
    try:
        yield
    except ValueError as error:
        cause = str(error).rstrip(".")
        remedy = "" if ". " in cause else " Correct it, and import again."
        raise ValueError(f"Cannot import {source}: {cause}.{remedy}") from None


def _write(out: Path, log: Log, source: Source) -> FlatRecording:
    return write_recording(out, source, len(log), partial(endings.in_parts, log, source), log.notes)


def write_recording(
    out: Path,
    source: Source,
    steps: int,
    in_parts: Callable[[int], Iterable[Transitions]],
    notes: Sequence[str],
) -> FlatRecording:
    """``in_parts`` gives the ``steps``, in parts of at most a given size."""
    with writing.new_folder(out, FLAT_RECORDING_FILE) as folder:
        recording = FlatRecording.create(folder, source)
        size = max(steps // PARTS, recording.part_steps // 8, 1)
        for number, part in enumerate(in_parts(size)):
            recording.add(part, number)
    recording = FlatRecording(out)
    recording.notes = notes
    return recording
