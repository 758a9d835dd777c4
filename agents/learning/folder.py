"""Opens the folder of a run of ``marionette learn``, and counts its real steps."""

import itertools
import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from marionette_env import writing
from marionette_env.agents import run_settings, runs
from marionette_env.agents.learning.config import LearnConfig
from marionette_env.agents.runs import LearnRun
from marionette_env.configs import load_preset, merged, with_changes
from marionette_env.engine.settings import Settings
from marionette_env.flat import FlatRecording
from marionette_env.flat.source import Source

COUNT_FILE = "real-steps.txt"


def unused_folder(env_name: str) -> Path:
    stem = re.sub(r"\W+", "-", env_name).lower()
    folders = (Path("runs", f"{stem}-{number}") for number in itertools.count(1))
    return next(each for each in folders if not each.exists())


def stored_run(folder: Path) -> LearnRun | None:
    if not writing.holds_files(folder):
        return None
    if not (runs.is_run(folder) and isinstance(run := runs.read_any_run(folder), LearnRun)):
        raise ValueError(
            f"{folder} holds files that are not a run of `marionette learn`. Choose another --out."
        )
    return run


def choose_config(
    stored: LearnRun | None, preset: str | None, changes: Sequence[str], model: dict[str, Any]
) -> LearnConfig:
    """A run's own unless one is named. ``model`` has keys of that table."""
    if stored and preset is None:
        own = stored.learn.model_dump()
        return LearnConfig.parse(with_changes(merged(own, {"model": model}), changes), "--set")
    return load_preset("learn", preset, LearnConfig, changes, model=model)


def storable(settings: Settings) -> tuple[Settings, tuple[str, ...]]:
    """Without the settings that are Python objects, and the names of those."""
    unnamed = []
    for name in ("task", "rules"):
        try:
            run_settings.from_stored({name: getattr(settings, name)})
        except ValueError:
            unnamed.append(name)
    usual = {name: getattr(Settings, name) for name in unnamed}
    return run_settings.from_stored(replace(settings, **usual)), tuple(unnamed)


def fingerprints(recordings: Sequence[FlatRecording]) -> dict[str, str]:
    return {str(each.folder.absolute()): each.fingerprint()[0] for each in recordings}


def resumed(folder: Path, stored: LearnRun | None, wanted: LearnRun) -> LearnRun:
    """``stored``, if it is the same run. One that has learned nothing yet may still be changed."""
    if not stored:
        return wanted
    if not stored.probed_steps:
        return wanted.model_copy(update={"curve": stored.curve, "seconds": stored.seconds})
    runs.require_unnamed(stored, folder, wanted.unnamed)
    before, now = (_identity(each) for each in (stored, wanted))
    for name, value in before.items():
        if value != now[name]:
            raise ValueError(
                f"{folder} holds a run with {name} {value!r:.80}, not {now[name]!r:.80}. Resume it "
                "with its own settings. To change them and keep its real steps, choose another "
                f"--out, and add --start-from {folder / runs.RECORDING_FOLDER}."
            )
    return stored


def _identity(run: LearnRun) -> Mapping[str, Any]:
    own = {name: getattr(run.env, name) for name in ("task", "rules")}
    own |= dict.fromkeys(run.unnamed, "a Python object")
    own |= {f"model.{name}": value for name, value in run.learn.model} | dict(run.learn)
    return own | {"seed": run.seed}


def check_env(folder: Path, source: Source) -> None:
    """That it is the one whose steps ``folder`` holds."""
    place = folder / runs.RECORDING_FOLDER
    if not (writing.holds_files(place) and (recording := FlatRecording(place)).paths):
        return
    before, now = (
        f"{each.env_id or 'an unregistered env'} {each.env_arguments or ''}".strip()
        for each in (recording.source, source)
    )
    if (recording.source.env_id, recording.source.env_arguments) != (
        source.env_id,
        source.env_arguments,
    ):
        raise ValueError(
            f"{folder} holds a run in {before}, not {now}. Resume it with its own env and "
            "arguments, or choose another --out."
        )
    recording.check_source(source)


class StepCount:
    """Counts a step on disk before it is taken, so that one which never returns counts too."""

    def __init__(self, folder: Path, recorded: int) -> None:
        self._file = os.open(folder / COUNT_FILE, os.O_RDWR | os.O_CREAT, 0o666)
        text = os.read(self._file, 32).strip()
        self.steps = max(recorded, int(text) if text.isdigit() else 0)

    def add(self) -> None:
        os.lseek(self._file, 0, os.SEEK_SET)
        os.write(self._file, b"%d" % (self.steps + 1))
        self.steps += 1

    def close(self) -> None:
        os.close(self._file)
