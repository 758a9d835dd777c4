"""Keeps cleaned takes on disk until all are read, so that an import need not fit in memory."""

import hashlib
from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from marionette_env.data.importers import cleaning
from marionette_env.data.importers.pictures import PictureReader
from marionette_env.data.importers.rigs import bare_name
from marionette_env.data.importers.take import ImportOptions, Take, Track
from marionette_env.wording import counted


@dataclass
class Piece:
    """One episode's arrays. A body's are named like "0.joints"; the pictures' have no prefix."""

    take: str
    path: Path
    frames: int
    source_frame: int
    terrain: Path | None

    def read(self, *names: str) -> list[np.ndarray]:
        with np.load(self.path) as file:
            return [file[name] for name in names]

    def read_body(self, index: int) -> dict[str, np.ndarray]:
        return self.read_all(f"{index}.")

    def read_all(self, prefix: str) -> dict[str, np.ndarray]:
        with np.load(self.path) as file:
            return {n.removeprefix(prefix): file[n] for n in file.files if n.startswith(prefix)}


@dataclass
class StagedTake:
    name: str
    tracks: list[Track]  # without their frames
    pieces: list[Piece]
    fps: float
    floor: float
    cell_size: float | None
    has_pictures: bool
    cut: Counter[str]

    @property
    def layout(self) -> tuple:
        """What all takes of one recording must share."""
        return tuple(
            (
                track.parents,
                tuple(bare_name(name).lower() for name in track.joint_names),
                tuple(sorted((name, each.shape[1:]) for name, each in track.columns.items())),
            )
            for track in self.tracks
        )

    def describe(self) -> str:
        return " and ".join(
            f"{len(track.parents)} joints"
            + (f" with {', '.join(sorted(track.columns))}" if track.columns else "")
            for track in self.tracks
        )


def stage(name: str, take: Take, folder: Path, options: ImportOptions) -> StagedTake:
    """Clean ``take`` into ``folder``, which is new."""
    cut: Counter[str] = Counter()
    if not (spans := list(cleaning.find_spans(take, options.max_speed, cut))):
        causes = ", ".join(f"{cause}: {count:,}" for cause, count in cut.items() if count)
        raise ValueError(
            f"no stretch of it is usable ({causes}). "
            "If its motion is sound, check --scale and --fps"
        )
    folder.mkdir()
    floor, terrain, pieces = cleaning.floor_height(take, spans), None, []
    if take.heights is not None:
        digest = hashlib.sha256(repr(take.heights.shape).encode() + take.heights.tobytes())
        np.save(terrain := folder.parent / f"{digest.hexdigest()}.npy", take.heights)
    wanted = take.pictures is not None and options.image_size > 0
    reader = PictureReader(take, options.image_size) if wanted else None
    for number, span in enumerate(spans):
        arrays = {
            f"{index}.{key}": values
            for index, track in enumerate(take.tracks)
            for key, values in cleaning.resample(track, span, floor).items()
        }
        if reader:
            arrays |= {f"footage.{key}": each for key, each in reader.read(span.nearest).items()}
        np.savez(path := folder / f"{number}.npz", **arrays)  # type: ignore[arg-type]
        pieces.append(Piece(name, path, len(span.places), int(span.nearest[0]), terrain))
    # Encoders drop or repeat a last frame.
    if reader and abs((count := reader.count()) - (frames := len(take.tracks[0].joints))) > 1:
        raise ValueError(f"it has {counted(count, 'picture')} for {counted(frames, 'frame')}")
    tracks = [
        replace(
            track,
            joints=track.joints[:0].copy(),
            columns={key: values[:0].copy() for key, values in track.columns.items()},
        )
        for track in take.tracks
    ]
    cell_size = take.cell_size if terrain else None
    return StagedTake(name, tracks, pieces, take.fps, floor, cell_size, wanted, cut)
