"""Imports WildWorld, as its publisher describes it. No sample of the corpus has been tried."""

import json
import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np
from numpy.lib.npyio import NpzFile

from marionette_env import storage
from marionette_env.data.importers import rigs
from marionette_env.data.importers.npz import open_npz, read_array
from marionette_env.data.importers.pictures import OVERSAMPLING, video_pictures
from marionette_env.data.importers.pipeline import import_takes
from marionette_env.data.importers.take import ImportOptions, ImportReport, Lens, Take, Track
from marionette_env.data.importers.wildworld_table import read_table
from marionette_env.wording import counted

FPS = 30.0
EDGES_FILE, TABLE_FILE, SKELETON_FILE, VIDEO_FILE = (
    "skeleton_edges.json",
    "state.csv",
    "skeleton.npz",
    "rgb.mp4",
)
FULL = 100.0  # health and stamina are kept in per cent, since their maximum differs between takes
AT_THE_ROOT, FAR = 0.01, 1e4  # metres
KEY = re.compile(r"([mnw])(\d+)_(-?\d+)")  # kind, slot, type


def import_wildworld(
    source: str | PathLike[str],
    out: str | PathLike[str],
    options: ImportOptions | None = None,
    monster: int | None = None,
    edges: str | PathLike[str] | None = None,
) -> ImportReport:
    """``source`` is the corpus, one of its parts, or one take. A world has one rig for each body,
    so only takes with the type ``monster`` are imported: by default, the commonest."""
    source, options, report = Path(source), options or ImportOptions(), ImportReport()
    patterns = [
        f"{depth}{name}" for depth in ("", "*/", "*/*/") for name in (TABLE_FILE, SKELETON_FILE)
    ]
    folders = sorted({path.parent for pattern in patterns for path in source.glob(pattern)})
    if not folders:
        raise ValueError(f"There is no {TABLE_FILE} in {source} or up to two folders below it.")
    types = {folder: _monster_types(folder) for folder in folders}
    counts = Counter(kind for each in types.values() for kind in each or ())
    if monster is not None and monster not in counts:
        raise ValueError(f"No take has the monster type {monster}. Choose from: {sorted(counts)}.")
    if monster is None and counts:
        monster = counts.most_common(1)[0][0]
    chosen = [
        f for f, found in types.items() if found is None or monster is None or monster in found
    ]
    if len(chosen) < len(folders):
        report.warnings.append(
            f"{counted(len(folders) - len(chosen), 'take is', 'takes are')} left out, for lack of "
            f"monster type {monster}. "
            f"--monster chooses among these types, with their takes: {dict(counts.most_common())}."
        )
    report.inferred |= {"up": "y", "scale": 1.0, "monster_type": monster}
    reader = _Reader(_read_edges(source, edges), monster, options)
    names = rigs.distinct_names(folder.resolve().name for folder in chosen)
    loaders = {n: partial(reader.load, f) for n, f in zip(names, chosen, strict=True)}
    return import_takes(loaders, Path(out), options, report)


def _monster_types(folder: Path) -> set[int] | None:
    with suppress(ValueError, OSError):  # it is reported when the take is loaded
        keys = filter(None, map(KEY.fullmatch, open_npz(folder / SKELETON_FILE)))
        return {int(key[3]) for key in keys if key[1] == "m"}
    return None


def _read_edges(source: Path, given: str | PathLike[str] | None) -> dict[str, Any]:
    near = [folder / EDGES_FILE for folder in (source, *list(source.resolve().parents)[:2])]
    path = Path(given) if given else next((each for each in near if each.is_file()), None)
    if path is None:
        raise ValueError(f"There is no {EDGES_FILE} in or above {source}. Give it with --edges.")
    text = storage.read_text(path)
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is damaged ({error}). Download it again.") from None
    if not isinstance(content, dict):
        raise ValueError(f"{path} should map names such as 'npc' to edges. Download it again.")
    return content


@dataclass
class _Reader:
    edges: dict[str, Any]
    monster: int | None
    options: ImportOptions
    # By rig, from its first take: the joint nearest to `pos`, and whether it lies right there.
    nearest: dict[tuple[str, int], tuple[int, bool]] = field(default_factory=dict)

    def load(self, folder: Path) -> Take:
        has_video = self.options.image_size > 0 and (folder / VIDEO_FILE).is_file()
        table = read_table(folder / TABLE_FILE, self.monster, has_video)
        try:
            skeletons = open_npz(folder / SKELETON_FILE)
            tracks = [self._track("hunter", "npc", table, skeletons)]
            if self.monster is not None:
                tracks.insert(0, self._track("monster", "monster", table, skeletons))
            weapon = _gather(skeletons, "w", table["npc.slot"][:, 0], _base_and_tip(tracks[-1]))
        except (ValueError, FileNotFoundError) as error:
            raise ValueError(f"{folder / SKELETON_FILE}: {error}. Download it again.") from None
        if weapon is not None:
            tracks[-1].columns["weapon"] = _carried_on(weapon, tracks[-1].joints[:, :1])
        take = Take(tracks, self.options.fps or FPS)
        if has_video:
            take.lens = _lens(table, folder / VIDEO_FILE)
            take.pictures = video_pictures(
                folder / VIDEO_FILE, 2 * OVERSAMPLING * self.options.image_size
            )
            usable = np.isfinite(np.hstack(list(vars(take.lens).values()))).all(1)
            tracks[-1].joints[~(usable & take.lens.rotation.any(1))] = np.nan
        return take

    def _track(
        self, name: str, kind: str, table: dict[str, np.ndarray], skeletons: NpzFile
    ) -> Track:
        def column(key: str) -> np.ndarray:
            return table[f"{kind}.{key}"][:, 0]

        only, root = self.monster if kind == "monster" else None, table[f"{kind}.pos"][:, None]
        gather = partial(_gather, skeletons, kind[0], column("slot"), only_type=only)
        if (joints := gather(unused_at=root)) is None:
            raise ValueError(f"no key like '{kind[0]}1_0' matches the {name} in {TABLE_FILE}")
        if (rig := (kind, joints.shape[1])) not in self.nearest:
            gaps = np.linalg.norm(gather(unused_at=root + FAR) - root, axis=-1)
            if not len(gaps := gaps[np.isfinite(gaps).all(1)]):
                raise ValueError(f"no frame has both the joints and the pos of the {name}")
            gaps = gaps.mean(0)
            self.nearest[rig] = int(gaps.argmin()), bool(gaps.min() < AT_THE_ROOT)
        nearest, is_root = self.nearest[rig]
        key = "npc" if kind == "npc" else f"em_{self.monster}"
        try:
            pairs = [(int(a), int(b)) for a, b in self.edges[key]]
            order, parents = rigs.tree_from_edges(pairs, joints.shape[1], nearest)
        except (KeyError, TypeError, ValueError) as error:
            cause = "it is missing" if isinstance(error, KeyError) else error
            raise ValueError(f"key {key!r} of {EDGES_FILE} does not fit it: {cause}") from None
        turn = table[f"{kind}.rot"]
        x, y, z, w = np.where(turn.any(1, keepdims=True), turn, np.nan).T  # zeros are no rotation
        bank, motion = column("motion_bank_id"), column("motion_id")
        labels = [
            f"bank{b:.0f}_motion{m:.0f}" if b >= 0 and m >= 0 else "none"
            for b, m in zip(bank, motion, strict=True)
        ]
        columns = {
            "headings": np.arctan2(2 * (x * z + w * y), w * w + z * z - x * x - y * y),  # of its +Z
            "ground": table[f"{kind}.pos"][:, 1],
            "tokens": np.array(labels),
        }
        vitals = {"health": "hp"} | ({"stamina": "sp"} if kind == "npc" else {})
        with np.errstate(divide="ignore", invalid="ignore"):
            columns |= {v: FULL * column(key) / column(f"max_{key}") for v, key in vitals.items()}
        names = tuple(f"joint_{joint}" for joint in order)
        if not is_root:
            names, parents = ("root", *names), (-1, *(parent + 1 for parent in parents))
        joints = np.concatenate([root, joints[:, order[is_root:]]], 1)
        return Track(name, joints, parents, names, columns, dict.fromkeys(vitals, FULL))


def _gather(
    skeletons: NpzFile,
    kind: str,
    slots: np.ndarray,
    pick: Any = None,
    only_type: int | None = None,
    unused_at: np.ndarray | None = None,
) -> np.ndarray | None:
    """Each frame's points, from the key of that frame's slot. ``pick`` chooses some of a key's."""
    gathered = None
    for key in filter(None, map(KEY.fullmatch, skeletons)):
        frames = slots == int(key[2])
        if key[1] != kind or only_type not in (None, int(key[3])) or not frames.any():
            continue
        points = read_array(skeletons, key[0])
        if points.ndim != 3 or points.shape[::2] != (len(slots), 3) or points.dtype.kind != "f":
            raise ValueError(
                f"key {key[0]!r} has the shape {points.shape}, and {TABLE_FILE} calls for "
                f"({len(slots)}, joints, 3)"
            )
        unused = np.isnan(points[frames]).all((0, 2))
        if unused.all():
            continue
        stand_in = points[:, [unused.argmin()]] if unused_at is None else unused_at
        points = np.where(unused[:, None], stand_in, points)
        if not (frames := frames & np.isfinite(points).all((1, 2))).any():
            continue
        points = pick(points, frames) if pick else points
        gathered = np.full(points.shape, np.nan) if gathered is None else gathered
        if gathered.shape != points.shape:
            raise ValueError(f"key {key[0]!r} has other joints than an earlier key of its kind")
        gathered[frames] = points[frames]
    return gathered


def _carried_on(weapon: np.ndarray, root: np.ndarray) -> np.ndarray:
    """Where the weapon alone is missing, it keeps its last offset from its holder's root."""
    offsets = weapon - root
    known = np.isfinite(offsets).all((1, 2))
    last = np.maximum.accumulate(np.where(known, np.arange(len(known)), known.argmax()))
    return root + offsets[last]


def _base_and_tip(holder: Track) -> Any:
    """Weapons differ, so each keeps two points: nearest its holder, and farthest from that."""

    def pick(points: np.ndarray, frames: np.ndarray) -> np.ndarray:
        some = np.flatnonzero(frames)[:: max(frames.sum() // 200, 1)]
        gaps = np.linalg.norm(points[some, :, None] - holder.joints[some, None], axis=-1).min(-1)
        base = np.nan_to_num(gaps).mean(0).argmin()
        tip = np.linalg.norm(points[some] - points[some, base, None], axis=-1).mean(0).argmax()
        return points[:, [base, tip]]

    return pick


def _lens(table: dict[str, np.ndarray], video: Path) -> Lens:
    reader = imageio_ffmpeg.read_frames(str(video.absolute()))
    try:
        size = next(reader)["size"]
    except (OSError, RuntimeError):
        raise ValueError(
            f"{video} is damaged. Download it again, or give --image-size 0."
        ) from None
    finally:
        reader.close()
    return Lens(table["camera.pos"], table["camera.rot"], table["camera.K"] / ([*size] * 2))
