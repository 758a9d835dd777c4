"""A folder of transitions, in parts that each hold whole episodes."""

import hashlib
import os
import warnings
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any

from marionette_env import storage, writing
from marionette_env.data.recording import FLAT_RECORDING_FILE
from marionette_env.flat.source import Source
from marionette_env.flat.transitions import Transitions
from marionette_env.isolation import isolated


def is_flat_recording(folder: str | os.PathLike[str]) -> bool:
    return (Path(folder) / FLAT_RECORDING_FILE).is_file()


def _write_source(folder: Path, source: Source) -> None:
    storage.write_json(folder / FLAT_RECORDING_FILE, "transitions", source.model_dump(mode="json"))


@isolated
class FlatRecording:
    """``source`` describes the env, and ``transitions`` has every step, in memory."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder, path = Path(folder), Path(folder) / FLAT_RECORDING_FILE
        if not path.is_file():
            raise ValueError(
                f"No recording of a Gymnasium env at {folder}: it has no {path.name}. Make one "
                "with `marionette record --env`, `import transitions` or `import minari`."
            )
        self.source = Source.parse(storage.read_json(path, "transitions"), f"{path} is damaged")

    @classmethod
    def create(cls, folder: Path, source: Source, append: bool = False) -> "FlatRecording":
        """A new recording, or with ``append``, the one already in ``folder``."""
        has_no_steps = is_flat_recording(folder) and not cls(folder).paths
        if has_no_steps or not writing.holds_files(folder):
            _write_source(folder, source)
        elif not append:
            raise ValueError(
                f"{folder} is not empty. Choose another folder, or add to it with --append."
            )
        recording = cls(folder)
        recording.check_source(source)
        return recording

    def set_time_limit(self, steps: int) -> None:
        """For an env that truncates its own episodes, with no registered limit."""
        self.source = self.source.model_copy(update={"max_episode_steps": steps})
        _write_source(self.folder, self.source)

    def check_source(self, source: Source) -> None:
        own = self.source
        if own.env_id and source.env_id and own.env_id != source.env_id:
            raise ValueError(
                f"{self.folder} is of {own.env_id}, and not of {source.env_id}. Keep each env's "
                "data apart."
            )
        if own.env_id and source.env_id and own.env_arguments != source.env_arguments:
            warnings.warn(
                f"{self.folder} is of {own.env_id} with the arguments {own.env_arguments}, and "
                f"not {source.env_arguments}. A model cannot tell the two apart.",
                stacklevel=2,
            )
        source.check_spaces(own.observation.space(), own.action.space(), str(self.folder))

    @property
    def paths(self) -> list[Path]:
        return sorted(p for p in self.folder.glob("parts/*.safetensors") if p.stem.isdecimal())

    def add(self, transitions: Transitions) -> None:
        """An interruption leaves either all of the part's file or none."""
        with writing.claim(self.folder / "parts", "{:08d}.safetensors", len(self.paths)) as path:
            storage.write_tensors(path, "transitions", vars(transitions))
        vars(self).pop("transitions", None)

    @cached_property
    def transitions(self) -> Transitions:
        if not self.paths:
            raise ValueError(f"{self.folder} holds no steps. Record some with --append.")
        return Transitions.joined([self._read(path) for path in self.paths])

    def fingerprint(self) -> Sequence[Any]:
        """Tells a resumed fit whether it has the same data."""
        hashes = "".join(map(storage.file_hash, self.paths))
        return [hashlib.sha256(hashes.encode()).hexdigest()]

    def _read(self, path: Path) -> Transitions:
        try:
            part = Transitions(**storage.read_tensors(path, "transitions")[0])
            fault = part.fault(self.source)
        except TypeError:
            fault = "it has other tensors"
        if fault:
            raise ValueError(f"{path} is damaged: {fault}. Delete that part, or record again.")
        return part
