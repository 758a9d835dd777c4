"""A folder of episodes, one file each, beside the world that they were played in."""

import copy
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from marionette_env import storage, writing
from marionette_env.data.episode import FOOTAGE, NO_COMMAND, Episode, frame_layout
from marionette_env.data.labels import label_frames
from marionette_env.data.matching import check_match
from marionette_env.data.tokens import retokenised
from marionette_env.isolation import isolated
from marionette_env.rules.checked import indices_in_range
from marionette_env.state.trees import take_rows
from marionette_env.worlds.folder import MANIFEST_FILE, load_world, save_world
from marionette_env.worlds.world import PLAYER, World

RECORDING_FILE = "recording.json"
FLAT_RECORDING_FILE = "transitions.json"
REMEDY = "Delete that episode, or record again."


@isolated
class Recording:
    """A sequence of episodes that are read only when asked for, so it may exceed memory."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder)
        if (self.folder / FLAT_RECORDING_FILE).is_file():
            raise ValueError(
                f"{self.folder} holds the steps of a Gymnasium env, and this needs a recording of "
                "bodies. Such steps serve `marionette fit dynamics`, with no other kind beside "
                "them, and `marionette report` with a flat --world."
            )
        if not (self.folder / RECORDING_FILE).is_file():
            raise ValueError(
                f"No recording at {self.folder}: it has no {RECORDING_FILE}. Make one with "
                "`marionette record` or `marionette import`."
            )
        storage.read_json(self.folder / RECORDING_FILE, "recording")
        self.world = self._stored_world = load_world(self.folder / "world")
        files = (self.folder / "episodes").glob("*.safetensors")
        self.paths = sorted(path for path in files if path.stem.isdecimal())

    def __fspath__(self) -> str:
        return str(self.folder)

    @classmethod
    def create(cls, folder: Path, world: World, append: bool = False) -> "Recording":
        """A new recording of ``world``, or with ``append``, the one already in ``folder``."""
        world = world.without_model()
        if not writing.holds_files(folder):
            storage.write_json(folder / RECORDING_FILE, "recording", {})
        elif not append:
            raise ValueError(
                f"{folder} is not empty. Choose another folder, or add to it with --append."
            )
        # In this order, several processes can create one recording at once.
        if (folder / RECORDING_FILE).is_file() and not (folder / "world" / MANIFEST_FILE).exists():
            save_world(world, folder / "world")
        recording = cls(folder)
        if recording.world.hash != world.hash:
            raise ValueError(
                f"{folder} was recorded in another world or terrain. Use a new folder."
            )
        return recording

    def seen_from(self, world: World) -> "Recording":
        """This recording with the tokens of ``world``, which must have the same rigs.

        Two imports number their tokens apart. Labels are matched by name, and clusters found anew.
        """
        check_match(self.folder, own := self._stored_world, world)
        seen = copy.copy(self)
        cell_size = {"terrain_cell_size": own.manifest.terrain_cell_size}
        manifest = world.manifest.model_copy(update=cell_size)
        seen.world = replace(own, manifest=manifest, codebooks=world.codebooks)
        if seen.world.hash == own.hash:
            seen.world = own
        return seen

    @property
    def next_number(self) -> int:
        """An episode number above all those in use."""
        return max((int(path.stem) + 1 for path in self.paths), default=0)

    def add(self, number: int, episode: Episode) -> None:
        """Write one finished episode. An interruption leaves either all of its file or none."""
        path = self.folder / "episodes" / f"{number:08d}.safetensors"
        storage.write_tensors(
            path, "episode", episode.to_tensors(self.world.skeleton), episode.info
        )
        self.paths.append(path)

    def append(self, episode: Episode, first: int | None = None) -> None:
        """Write one episode under a free number, from ``first`` on. Others may be appending too."""
        if first is None:
            first = int(self.paths[-1].stem) + 1 if self.paths else 0
        with writing.claim(self.folder / "episodes", "{:08d}.safetensors", first) as path:
            self.add(int(path.stem), episode)

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> Episode:
        return self.read(index)

    def __iter__(self) -> Iterator[Episode]:
        return map(self.read, range(len(self)))

    def fingerprint(self) -> Sequence[Any]:
        """Tells a resumed fit whether it has the same data."""
        return [self.world.hash, len(self), sum(self.frame_counts())]

    def frame_counts(self) -> list[int]:
        """Each episode's length, from the files' headers alone."""
        counts = []
        for path in self.paths:
            with storage.open_tensors(path, "episode") as (file, _):
                counts.append(self._checked_length(file, path))
        return counts

    def has_footage(self, index: int) -> bool:
        with storage.open_tensors(self.paths[index], "episode") as (file, _):
            return f"{FOOTAGE}picture" in file.keys()  # noqa: SIM118 (it is no dict)

    def read(
        self, index: int, start: int = 0, stop: int | None = None, footage: bool = False
    ) -> Episode:
        """Frames ``start`` to ``stop`` of one episode, with imported pictures only if asked."""
        if self.world is self._stored_world:
            return self._read(index, start, stop, footage)
        frames = retokenised(self._read(index).frames, self._stored_world, self.world)
        frames = take_rows(frames, slice(start, stop))
        part = self._read(index, start, stop, footage)
        commands = torch.where(part.commands < 0, part.commands, frames.ledger.move[:, PLAYER])
        return replace(
            part, frames=frames, commands=commands, labels=label_frames(frames, self.world)
        )

    def _checked_length(self, file: Any, path: Path) -> int:
        parts = {name: file.get_slice(name) for name in file.keys()}  # noqa: SIM118
        found = {name: (part.get_dtype(), *part.get_shape()) for name, part in parts.items()}
        frames = found.get("commands", ())[1:2]
        if frames in ((), (0,)):
            raise ValueError(f"{path} has no frames. {REMEDY}")
        layout = frame_layout(self._stored_world)
        for name in sorted(found.keys() | layout.keys()):
            have = found.get(name, ("missing",))
            kind, *shape = layout.get(name, (have[0], *have[2:]))
            if have != (need := (kind, *frames, *shape)):
                raise ValueError(
                    f"{path} does not fit the recording's world: {name} is {have}, and must be "
                    f"{need}, with no missing frames. {REMEDY}"
                )
        return frames[0]

    def _read(
        self, index: int, start: int = 0, stop: int | None = None, footage: bool = False
    ) -> Episode:
        path, world = self.paths[index], self._stored_world
        with storage.open_tensors(path, "episode") as (file, info):
            self._checked_length(file, path)
            stored = file.keys()
            names = [name for name in stored if footage or not name.startswith(FOOTAGE)]
            tensors = {name: file.get_slice(name)[start:stop].clone() for name in names}
        try:
            episode = Episode.from_tensors(tensors, info, world.skeleton)
        except (KeyError, TypeError, RuntimeError) as error:
            raise ValueError(
                f"{path} does not fit the recording's world ({error}). {REMEDY}"
            ) from None
        for name, tensor in tensors.items():
            if not tensor.isfinite().all():
                raise ValueError(f"{path}: {name} has NaN. {REMEDY}")
        known = (episode.commands >= NO_COMMAND) & (episode.commands < len(world.commands))
        if not (known & indices_in_range(episode.frames, world)).all():
            raise ValueError(
                f"{path} names a move, command, terrain or look that its world lacks. {REMEDY}"
            )
        return episode
