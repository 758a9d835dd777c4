"""Imports plain arrays, from Python or .npz files. See docs/reference/import-formats.md."""

from collections.abc import Mapping, Sequence
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.npyio import NpzFile

from marionette_env.checks import unknown_name
from marionette_env.data.importers import conventions, rigs
from marionette_env.data.importers.npz import open_npz, read_array
from marionette_env.data.importers.pipeline import import_takes
from marionette_env.data.importers.take import (
    FPS_RANGE,
    ImportOptions,
    ImportReport,
    Lens,
    Take,
    Track,
)
from marionette_env.data.importers.vocabulary import NUMBER_PREFIX
from marionette_env.wording import percent

VITALS = ("health", "stamina")
PER_FRAME = ("joints", "tokens", "headings", "weapon", "vitals", *VITALS)
BODY_KEYS = (*PER_FRAME, "parents", "joint_names", "token_names", "max_health", "max_stamina")
CAMERA_KEYS = ("camera_position", "camera_rotation", "camera_intrinsics")
TAKE_KEYS = ("fps", "frames", "heights", "cell_size", "origin", *CAMERA_KEYS)
EXPORTED_KEYS = ("state", "commands", "rewards")  # what `export arrays` adds for other readers
MAX_BODY_SIZE = 25.0  # metres from the root
MAX_CELLS = 8192

Arrays = Mapping[str, Any]


def import_arrays(
    source: str | PathLike[str] | Arrays | Sequence[Arrays],
    out: str | PathLike[str],
    options: ImportOptions | None = None,
) -> ImportReport:
    """``source`` is one take's arrays by key, a list of such, an .npz file or a folder of them."""
    options, report = options or ImportOptions(), ImportReport()
    takes: dict[str, Any]
    if isinstance(source, str | PathLike):
        path = Path(source)
        files = [path] if path.is_file() else sorted(path.glob("[!.]*.npz"))
        takes = {file.stem: file for file in files}
    else:
        given = [source] if isinstance(source, Mapping) else source
        takes = {str(number): take for number, take in enumerate(given)}
    if not takes:
        raise ValueError(f"There are no .npz files or takes in {source!s:.200}. Check the source.")
    report.inferred |= {"up": options.up or "y", "scale": options.scale or 1.0}
    loaders = {name: partial(_load, name, take, options, report) for name, take in takes.items()}
    return import_takes(loaders, Path(out), options, report)


def _load(name: str, source: Path | Arrays, options: ImportOptions, report: ImportReport) -> Take:
    where = str(source) if isinstance(source, Path) else f"Take {name}"
    try:
        if not isinstance(source, Path | Mapping):
            raise ValueError(f"expected a dict of arrays, got {type(source).__name__}")
        reader = _Reader(open_npz(source) if isinstance(source, Path) else source, options)
        take = reader.take()
    except ValueError as error:
        raise ValueError(f"{where}: {str(error).removesuffix('.')}.") from None
    report.warnings += [f"{where}: {warning}" for warning in reader.warnings]
    return take


class _Reader:
    """Its errors name the key at fault."""

    def __init__(self, arrays: Arrays, options: ImportOptions) -> None:
        self.arrays, self.options, self.warnings = dict[str, Any](), options, list[str]()
        for key in arrays:
            body, _, own = str(key).rpartition("/")
            if own in BODY_KEYS or key in TAKE_KEYS:
                self.arrays[key] = (
                    read_array(arrays, key) if isinstance(arrays, NpzFile) else arrays[key]
                )
            elif key not in EXPORTED_KEYS:
                known = BODY_KEYS if body else (*BODY_KEYS, *TAKE_KEYS)
                self.warnings.append(
                    unknown_name("key", own, known).partition(" Choose")[0] + " It is ignored."
                )
        self.rotation = conventions.to_y_up(options.up or "y")
        self.frames: int | None = None
        if "joints" in self.arrays and np.ndim(self.arrays["joints"]) == 4:
            self._split_bodies()

    def take(self) -> Take:
        prefixes = [
            key.removesuffix("joints") for key in self.arrays if key.rpartition("/")[2] == "joints"
        ]
        if not 1 <= len(prefixes) <= 2:
            raise ValueError(
                "it needs the key 'joints', or for two bodies 'NAME/joints' twice, "
                f"and has {len(prefixes)}"
            )
        for key in self.arrays:
            own = key.rpartition("/")[2]
            if key not in TAKE_KEYS and key.removesuffix(own) not in prefixes:
                raise ValueError(
                    f"key {key!r} belongs to no body; name it like {prefixes[-1] + own!r}"
                )
        take = Take([self._track(prefix) for prefix in prefixes], self._fps())
        if "frames" in self.arrays and self.options.image_size:
            take.pictures = pictures = self._get("frames", (self.frames, None, None, 3), "u")
            if pictures.dtype != np.uint8:
                raise ValueError(f"key 'frames' must be uint8, got {pictures.dtype}")
            take.lens = self._lens(pictures.shape[2], pictures.shape[1])
        if "heights" in self.arrays:
            self._add_terrain(take)
        return take

    def _split_bodies(self) -> None:
        """Arrays ``(frames, bodies, ...)``, for bodies with one rig."""
        count = np.shape(self.arrays["joints"])[1]
        if count not in (1, 2):
            raise ValueError(
                f"key 'joints' has {count} bodies on its second axis; a take has one or two"
            )
        for key in [key for key in BODY_KEYS if key in self.arrays]:
            values = np.asarray(self.arrays.pop(key))
            if key in PER_FRAME and values.shape[1:2] != (count,):
                raise ValueError(
                    f"key {key!r} needs an axis of {count} bodies after the frames, as 'joints' has"
                )
            for index, name in enumerate(("other", "player") if count == 2 else ("body",)):
                self.arrays[f"{name}/{key}"] = values[:, index] if key in PER_FRAME else values

    def _get(self, key: str, shape: tuple[int | None, ...], kinds: str = "fiu") -> np.ndarray:
        if key not in self.arrays:
            raise ValueError(f"key {key!r} is missing")
        try:
            values = np.asarray(self.arrays[key])
        except (ValueError, TypeError, RuntimeError):
            raise ValueError(f"key {key!r} is no array of one shape on the CPU") from None
        fits = values.ndim == len(shape) and all(
            a in (None, b) for a, b in zip(shape, values.shape, strict=False)
        )
        if not fits or not values.size:
            wanted = ", ".join("any" if size is None else str(size) for size in shape)
            raise ValueError(f"key {key!r} must have the shape ({wanted}), got {values.shape}")
        if values.dtype.kind not in kinds:
            wanted = (
                "numbers"
                if "f" in kinds
                else "text"
                if kinds == "US"
                else "whole numbers, as from .astype(int)"
            )
            raise ValueError(f"key {key!r} must hold {wanted}, got {values.dtype}")
        return values

    def _positive(self, key: str) -> float:
        if not 0 < (value := float(self._get(key, ()))) < np.inf:
            raise ValueError(f"key {key!r} must be above 0, got {value}")
        return value

    def _points(self, key: str, *shape: int | None) -> np.ndarray:
        with np.errstate(invalid="ignore"):
            return self._get(key, (*shape, 3)) @ self.rotation.T * (self.options.scale or 1)

    def _fps(self) -> float:
        if self.options.fps or "fps" not in self.arrays:
            if not self.options.fps:
                self.warnings.append("It has no key 'fps', so 20 is assumed. --fps sets another.")
            return self.options.fps or 20.0
        if not FPS_RANGE[0] <= (fps := self._positive("fps")) <= FPS_RANGE[1]:
            raise ValueError(
                f"key 'fps' must be from {FPS_RANGE[0]} to {FPS_RANGE[1]}, got {fps:g}"
            )
        return fps

    def _track(self, prefix: str) -> Track:
        joints = self._points(f"{prefix}joints", self.frames, None)
        self.frames, count = joints.shape[:2]
        order, parents = _tree(self._get(f"{prefix}parents", (count,), "iu"), f"{prefix}parents")
        names = [f"joint_{joint}" for joint in range(count)]
        if f"{prefix}joint_names" in self.arrays:
            names = _as_text(self._get(f"{prefix}joint_names", (count,), "US")).tolist()
        self._check_axes(joints, names, f"{prefix}joints")
        ordered = rigs.distinct_names(names[joint] for joint in order)
        track = Track(prefix.removesuffix("/") or "body", joints[:, order], parents, ordered)
        if f"{prefix}weapon" in self.arrays:
            track.columns["weapon"] = self._points(f"{prefix}weapon", self.frames, None)
        if f"{prefix}tokens" in self.arrays:
            track.columns["tokens"], track.numbered = self._labels(prefix)
        if f"{prefix}vitals" in self.arrays:
            both = self._get(f"{prefix}vitals", (self.frames, 2)).astype(float)
            track.columns |= dict(zip(VITALS, both.T, strict=True))
        for name in ("headings", *VITALS):
            if prefix + name in self.arrays:
                track.columns[name] = self._get(prefix + name, (self.frames,)).astype(float)
        for name in track.columns.keys() & VITALS:
            seen = track.columns[name][np.isfinite(track.columns[name])].max(initial=0) or 1.0
            key = f"{prefix}max_{name}"
            track.full[name] = self._positive(key) if key in self.arrays else float(seen)
        return track

    def _check_axes(self, joints: np.ndarray, names: list[str], key: str) -> None:
        if not len(whole := joints[np.isfinite(joints).all((1, 2))]):
            return
        if (size := np.median(np.abs(whole - whole[:, :1]).max((1, 2)))) > MAX_BODY_SIZE:
            raise ValueError(
                f"key {key!r} reaches {size:.0f} m from its root; give --scale METRES_PER_UNIT"
            )
        # Over hills, the lowest joint shows no floor.
        can_guess = self.options.up is None and "heights" not in self.arrays
        if can_guess and conventions.guess_up(whole, names) == "z":
            raise ValueError(f"key {key!r} looks Z-up; give --up z, or --up y if it is not")

    def _labels(self, prefix: str) -> tuple[np.ndarray, tuple[str, ...] | None]:
        tokens = self._get(f"{prefix}tokens", (self.frames,), "iuUS")
        if tokens.dtype.kind in "US":
            return _as_text(tokens), None
        if f"{prefix}token_names" not in self.arrays:
            return np.char.add(NUMBER_PREFIX, tokens.astype(str)), ()
        names = _as_text(self._get(f"{prefix}token_names", (None,), "US"))
        if not 0 <= tokens.min() <= tokens.max() < len(names):
            raise ValueError(
                f"key {prefix + 'tokens'!r} must be from 0 to {len(names) - 1}, "
                "to match 'token_names'"
            )
        return names[tokens], tuple(names.tolist())

    def _lens(self, width: int, height: int) -> Lens | None:
        if not self.arrays.keys() & CAMERA_KEYS:
            self.warnings.append(
                "Its frames have no camera, so they are taken as the follow camera's."
            )
            return None
        from scipy.spatial.transform import Rotation

        position = self._points("camera_position", self.frames)
        rotation = self._get("camera_rotation", (self.frames, 4))
        is_fixed = np.ndim(self.arrays.get("camera_intrinsics", 0)) == 1
        pixels = self._get("camera_intrinsics", (4,) if is_fixed else (self.frames, 4))
        for key, values in zip(CAMERA_KEYS, (position, rotation, pixels), strict=True):
            if not np.isfinite(values).all():
                raise ValueError(f"key {key!r} holds NaN")
        turned = (Rotation.from_matrix(self.rotation) * Rotation.from_quat(rotation)).as_quat()
        return Lens(position, turned, np.broadcast_to(pixels / ([width, height] * 2), turned.shape))

    def _add_terrain(self, take: Take) -> None:
        scale, heights = self.options.scale or 1, self._get("heights", (None, None))
        if self.options.up not in (None, "y"):
            raise ValueError("key 'heights' needs Y-up arrays; turn them before the import")
        if (
            not np.isfinite(heights).all()
            or not 2 <= min(heights.shape) <= max(heights.shape) <= MAX_CELLS
        ):
            raise ValueError(
                f"key 'heights' must be finite, with 2 to {MAX_CELLS:,} cells to a side"
            )
        take.heights = (heights * scale).astype(np.float32)
        take.cell_size = self._positive("cell_size") * scale
        x, z = self._get("origin", (2,)) * scale if "origin" in self.arrays else (0, 0)
        placed = [each for t in take.tracks for each in (t.joints, t.columns.get("weapon"))]
        for points in (*placed, take.lens.position if take.lens else None):
            if points is not None:
                points -= (x, 0, z)
        cells = np.concatenate([track.joints[:, 0, ::-2] for track in take.tracks]) / take.cell_size
        outside = ((cells < -0.5) | (cells > np.subtract(heights.shape, 0.5))).any(1)
        if outside.any() and not _repeats_smoothly(take.heights):
            self.warnings.append(
                f"The bodies are off the height map in {percent(outside.mean())} of their frames, "
                "where its ground is repeated. Check 'origin' and 'cell_size', or give a larger "
                "map."
            )


def _repeats_smoothly(heights: np.ndarray) -> bool:
    return len(heights) == len(heights.T) and all(
        np.abs(each[0] - each[-1]).max() <= np.abs(np.diff(each, axis=0)).max()
        for each in (heights, heights.T)
    )


def _tree(parents: np.ndarray, key: str) -> tuple[list[int], tuple[int, ...]]:
    """The root's parent is -1, or itself."""
    links = list(enumerate(parents.tolist()))
    roots = [joint for joint, parent in links if parent in (-1, joint)]
    try:
        if len(roots) != 1:
            raise ValueError(f"one joint must have the parent -1, and {len(roots)} do")
        edges = [link for link in links if link[0] != roots[0]]
        order, ordered = rigs.tree_from_edges(edges, len(links), roots[0])
        if [order[parent] for parent in ordered[1:]] != parents[order[1:]].tolist():
            raise ValueError("some joints are their own ancestors")
    except ValueError as error:
        raise ValueError(f"key {key!r}: {error}") from None
    return order, ordered


def _as_text(names: np.ndarray) -> np.ndarray:
    """Bytes, as HDF5 gives them, are UTF-8."""
    return np.char.decode(names) if names.dtype.kind == "S" else names
