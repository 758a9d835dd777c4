"""A folder of transitions, in numbered parts."""

import hashlib
import os
import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path
from typing import Any

import torch

from marionette_env import storage, writing
from marionette_env.data.recording import FLAT_RECORDING_FILE
from marionette_env.flat import journal
from marionette_env.flat.source import Source
from marionette_env.flat.transitions import TORCH_TYPES, Transitions, row_formats
from marionette_env.isolation import isolated

PART_BYTES = 2**21
PART_SUFFIX = ".safetensors"


def is_flat_recording(folder: str | os.PathLike[str]) -> bool:
    return (Path(folder) / FLAT_RECORDING_FILE).is_file()


def _write_source(folder: Path, source: Source) -> None:
    storage.write_json(folder / FLAT_RECORDING_FILE, "transitions", source.model_dump(mode="json"))


@dataclass
class Totals:
    steps: int = 0
    episodes: int = 0
    terminations: int = 0
    reward: float = 0.0


@isolated
class FlatRecording:
    """``source`` describes the env, and ``transitions`` has every step, in memory.

    Where an import returned it, ``notes`` says how the log was read.
    """

    notes: Sequence[str] = ()

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder, path = Path(folder), Path(folder) / FLAT_RECORDING_FILE
        if not path.is_file():
            raise ValueError(
                f"No recording of a Gymnasium env at {folder}: it has no {path.name}. Make one "
                "with `marionette record --env`, `import csv` or `import transitions`."
            )
        self.source = Source.parse(storage.read_json(path, "transitions"), f"{path} is damaged")

    def __fspath__(self) -> str:
        return str(self.folder)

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
        """For an env that ends its own episodes."""
        if steps != self.source.max_episode_steps:
            self.source = self.source.with_limit(steps)
            _write_source(self.folder, self.source)

    def check_source(self, source: Source, needs_reward: bool = True) -> None:
        own = self.source
        if own.env_id and source.env_id and own.env_id != source.env_id:
            raise ValueError(
                f"{self.folder} is of {own.env_id}, and not of {source.env_id}. Keep each env's "
                "data apart."
            )
        if own.log and source.log and (difference := own.log.difference(source.log)):
            raise ValueError(f"{self.folder} has {difference}. Import it as the other data was.")
        if needs_reward and source.has_reward and not own.has_reward:
            raise ValueError(
                f"{self.folder} has no reward, and the other data has one. Import it with --reward."
            )
        if not (own.log and source.log):  # whose actions are checked as they are read
            source.check_spaces(own.observation.space(), own.action.space(), str(self.folder))
        if own.env_id and source.env_id and own.env_arguments != source.env_arguments:
            warnings.warn(
                f"{self.folder} is of {own.env_id} with the arguments {own.env_arguments}, and "
                f"not {source.env_arguments}. A model cannot tell the two apart.",
                stacklevel=2,
            )

    @property
    def paths(self) -> list[Path]:
        """Each part's file. A journal stands for a part that was never finished."""
        journals = [p for p in self._numbered(journal.SUFFIX) if journal.length(p, self.source)]
        by_number = {path.stem: path for path in (*journals, *self._numbered(PART_SUFFIX))}
        return [by_number[number] for number in sorted(by_number)]

    @property
    def part_steps(self) -> int:
        """As many as a recorder puts into a part."""
        return max(PART_BYTES // journal.row_type(self.source).itemsize, 1)

    def step_count(self) -> int:
        return sum(map(self._length, self.paths))

    def add(self, transitions: Transitions, number: int | None = None) -> None:
        """As the next part, or that of ``number``. An interruption leaves all of it or none."""
        number = self._next_number() if number is None else number
        storage.write_tensors(self._path(number, PART_SUFFIX), "transitions", vars(transitions))
        vars(self).pop("transitions", None)

    def new_journal(self) -> journal.Journal:
        """For the next part. Only one who has locked the folder may write it."""
        self.finish_journals()
        return journal.Journal(self._path(self._next_number(), journal.SUFFIX), self.source)

    def finish_journals(self) -> None:
        """Turn each into a part. At every moment, one of the two holds its steps."""
        for path in self._numbered(journal.SUFFIX):
            if path in self.paths:
                self.add(journal.read(path, self.source), int(path.stem))
            path.unlink()

    def parts(self) -> Iterator[Transitions]:
        """One at a time. An episode may go on in the next, unless its recorder was stopped."""
        if not self.paths:
            raise ValueError(f"{self.folder} holds no steps. Record some with --append.")
        for part, after in pairwise(chain(map(self._read, self.paths), [None])):
            assert part is not None
            if after is None or not part.next_observations[-1].equal(after.observations[0]):
                part.ends[-1] = True
            yield part

    @cached_property
    def transitions(self) -> Transitions:
        return read_transitions([self], self.source)

    def steps_for(self, source: Source, needs_reward: bool = True) -> Transitions:
        """``transitions``, for a model of ``source``."""
        self.check_source(source, needs_reward)
        return read_transitions([self], source)

    def totals(self) -> Totals:
        found = Totals()
        for part in self.parts():
            found.steps += len(part)
            found.episodes += int(part.ends.sum())
            found.terminations += int(part.terminated.sum())
            found.reward += float(part.rewards.double().sum())
        return found

    def fingerprint(self) -> Sequence[Any]:
        """Tells a resumed fit whether it has the same data."""
        hashes = "".join(map(storage.file_hash, self.paths))
        return [hashlib.sha256(hashes.encode()).hexdigest()]

    def _next_number(self) -> int:
        return int(paths[-1].stem) + 1 if (paths := self.paths) else 0

    def _path(self, number: int, suffix: str) -> Path:
        return self.folder / "parts" / f"{number:08d}{suffix}"

    def _numbered(self, suffix: str) -> list[Path]:
        return [path for path in self.folder.glob(f"parts/*{suffix}") if path.stem.isdecimal()]

    def _length(self, path: Path) -> int:
        if path.suffix == journal.SUFFIX:
            return journal.length(path, self.source)
        with storage.open_tensors(path, "transitions") as (file, _):
            return file.get_tensor("rewards").numel()

    def _read(self, path: Path) -> Transitions:
        try:
            if path.suffix == journal.SUFFIX:
                part = journal.read(path, self.source)
            else:
                part = Transitions(**storage.read_tensors(path, "transitions")[0])
            fault = part.fault(self.source)
        except TypeError:
            fault = "it has other tensors"
        if fault:
            raise ValueError(f"{path} is damaged: {fault}. Delete that part, or record again.")
        return part


def _in_space(part: Transitions, recording: FlatRecording, source: Source) -> Transitions:
    """Two logs of one machine may show other values of an action, and so have other spaces."""
    if not (source.log and recording.source.log) or source.action == recording.source.action:
        return part
    actions = part.actions.reshape(len(part), -1).float()
    for (name, low, high, is_choice), own in zip(source.action_columns, actions.T, strict=True):
        if is_choice and len(others := own[own != own.round().clamp(low, high)]):
            raise ValueError(
                f"{recording.folder} has the value {others[0]:g} of {name!r}, but the model knows "
                f"only the whole numbers from {low:g} to {high:g}. Fit it to a log that has it."
            )
    dtype, shape = row_formats(source)["actions"]
    return replace(part, actions=actions.reshape(len(part), *shape).to(TORCH_TYPES[dtype]))


def read_transitions(recordings: Sequence[FlatRecording], source: Source) -> Transitions:
    """All their steps, in order. Beside the result, it holds only a part or two in memory."""
    total, filled = sum(each.step_count() for each in recordings), 0
    columns: dict[str, torch.Tensor] = {}
    for part in (_in_space(part, each, source) for each in recordings for part in each.parts()):
        if filled + len(part) > total:
            raise ValueError("A recording grew while it was read. Wait until `record` has ended.")
        for name, values in vars(part).items():
            if name not in columns:
                columns[name] = values.new_empty(total, *values.shape[1:])
            columns[name][filled : filled + len(part)] = values
        filled += len(part)
    return Transitions(**columns)
