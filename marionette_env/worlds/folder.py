"""Reading and writing world folders."""

import os
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

import torch
from torch import Tensor

from marionette_env import storage, writing
from marionette_env.checks import Record, one_of
from marionette_env.isolation import isolated
from marionette_env.migrations import FIRST_PAINTER
from marionette_env.state.trees import named_tensors, pop_branch
from marionette_env.worlds.world import CODEBOOKS, Manifest, Starts, TrainingData, World

BUNDLED = {name: Path(__file__).parent / name for name in ("arena", "lair")}
MANIFEST_FILE = "world.json"
FLAT_WORLD_FILE = "flat-world.json"
STAGE_FILE = "stage.safetensors"
WEIGHTS_FILE = "dynamics.safetensors"
PAINTER_FOLDER = "painter"
WRITTEN_ORDER = ("sha256", "model", "manifest")  # of the keys in the manifest's file
BUNDLED_PAINTERS = BUNDLED | {FIRST_PAINTER: Path(__file__).parent / "painters" / FIRST_PAINTER}


class _Index(Record):
    manifest: Manifest
    model: dict[str, Any] | None
    sha256: dict[str, str]
    borrows: Literal["arena"] | None = None  # whose stage and painter it uses, if it has none
    fitted_to: TrainingData | None = None


def save_world(world: World, folder: str | os.PathLike[str], borrows: str | None = None) -> None:
    """Write all but the painter. The manifest goes last, so a folder that has one is whole.

    A world that ``borrows`` from "arena" uses its painter. It also uses its terrain and starting
    states, if they are identical to its own.
    """
    stage = {"heights": world.heights, **named_tensors(world.starts)}
    files = {STAGE_FILE: stage | named_tensors(world.codebooks, CODEBOOKS)}
    if world.model_config is not None:
        files[WEIGHTS_FILE] = world.weights
    with writing.staged(Path(folder), MANIFEST_FILE) as staged:
        for name, tensors in files.items():
            storage.write_tensors(staged / name, "world", tensors)
        index: dict[str, Any] = {
            "sha256": {name: storage.file_hash(staged / name) for name in files},
            "model": world.model_config,
            "manifest": world.manifest.model_dump(mode="json", exclude_defaults=True),
        }
        if world.fitted_to:
            index["fitted_to"] = world.fitted_to.model_dump()
        if borrows:
            index["borrows"] = one_of("borrows", borrows, ("arena",))
            if storage.file_hash(staged / STAGE_FILE) == storage.file_hash(
                BUNDLED[borrows] / STAGE_FILE
            ):
                (staged / STAGE_FILE).unlink()
        storage.write_json(staged / MANIFEST_FILE, "world", index)


@isolated
def load_world(source: "str | os.PathLike[str] | World") -> World:
    """A bundled world by name, or the world in a folder. Envs share it, so treat it as constant."""
    if isinstance(source, World):
        return source
    if not isinstance(source, str | os.PathLike):
        raise ValueError(f"world must be 'arena', 'lair' or a world folder's path, got {source!r}.")
    folder = BUNDLED.get(str(source), Path(source).expanduser())
    if (folder / FLAT_WORLD_FILE).is_file():
        raise ValueError(
            f"{source} is a flat world, with no bodies, terrain or pictures, and this needs those. "
            "Flat worlds work with train, evaluate, report, scorecard and bench."
        )
    if not (folder / MANIFEST_FILE).is_file():
        raise ValueError(
            f"No world at {str(source)!r}: there is no {folder / MANIFEST_FILE}. Use 'arena', "
            "'lair', or a folder written by `marionette fit dynamics`."
        )
    files = [folder / name for name in (MANIFEST_FILE, STAGE_FILE, WEIGHTS_FILE, PAINTER_FOLDER)]
    return _read(folder.resolve(), storage.stamps(files))


def find_painter(source: str | os.PathLike[str]) -> Path:
    """The folder of a painter, from that folder, its name, or the name or folder of its world."""
    folder = BUNDLED_PAINTERS.get(str(source), Path(source).expanduser())
    if (folder / MANIFEST_FILE).is_file():
        return load_world(folder).require_painter()
    if not (folder / "config.json").is_file() and not (folder / "anchors.safetensors").is_file():
        raise ValueError(
            f"No painter at {str(source)!r}. Use 'arena', {FIRST_PAINTER!r}, a folder written by "
            "`marionette fit painter`, or module:name."
        )
    return folder.resolve()


def has_bundled_painter(world: "str | os.PathLike[str] | World") -> bool:
    """Whether ``world`` is the installed arena, whose painter an upgrade can replace."""
    own = BUNDLED["arena"].resolve()
    if isinstance(world, World):
        return world.painter_folder == own / PAINTER_FOLDER
    return lasting_name(str(world)) in ("arena", str(own))


def lasting_name(source: str) -> str:
    """A name for the world or painter that holds from any working directory."""
    return source if source in BUNDLED_PAINTERS else str(Path(source).expanduser().resolve())


@lru_cache(maxsize=4)
def _read(folder: Path, file_stamps: object) -> World:
    """``file_stamps`` only keys the cache, so that a changed folder is read again."""
    path = folder / MANIFEST_FILE
    content = storage.read_json(path, "world")
    index = _Index.parse(content, f"{path} is damaged")
    # The order of keys numbers the actions and enters the hash. These show if a tool changed it.
    if tuple(key for key in content if key in WRITTEN_ORDER) != WRITTEN_ORDER:
        raise ValueError(
            f"{path} was saved with its keys sorted or in another order, and their order numbers "
            "the actions. Restore it from a copy, and edit it with a tool that keeps the order."
        )

    def place(name: str) -> Path:
        is_lent = name != WEIGHTS_FILE and not (folder / name).exists()
        return BUNDLED[index.borrows] / name if index.borrows and is_lent else folder / name

    def read_checked(name: str) -> dict[str, Tensor]:
        return storage.read_checked(place(name), "world", index.sha256.get(name), MANIFEST_FILE)

    stage = read_checked(STAGE_FILE)
    weights = {} if index.model is None else read_checked(WEIGHTS_FILE)
    codebooks = pop_branch(stage, CODEBOOKS)
    _check_stage(stage, index.manifest, folder / STAGE_FILE)
    painter = place(PAINTER_FOLDER) if place(PAINTER_FOLDER).is_dir() else None
    heights = stage.pop("heights")
    parts = index.manifest, heights, Starts(**stage), index.model, weights, painter, codebooks
    return World(*parts, fitted_to=index.fitted_to)


def _check_stage(stage: dict[str, Tensor], manifest: Manifest, path: Path) -> None:
    bodies, points = len(manifest.bodies), sum(len(body.points) for body in manifest.bodies)
    starts = stage.get("terrain", torch.empty(0)).numel()
    terrains, cells, *_ = (*stage.get("heights", torch.empty(0)).shape, 0, 0)
    expected = {
        "heights": (terrains, cells, cells),
        "pose": (starts, points, 3),
        "headings": (starts, bodies),
        "roots": (starts, bodies, 3),
        "terrain": (starts,),
    }
    if (
        {name: tuple(tensor.shape) for name, tensor in stage.items()} != expected
        or not all(tensor.numel() and tensor.isfinite().all() for tensor in stage.values())
        or not 0 <= stage["terrain"].min() <= stage["terrain"].max() < terrains
    ):
        raise ValueError(
            f"{path} does not fit {MANIFEST_FILE}, which calls for finite tensors of shapes "
            f"{expected}. Restore the folder from a copy, or fit it again."
        )
