"""What all exporters share: the choice of episodes, and a folder that appears only when whole."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from os import PathLike
from pathlib import Path

from tqdm import tqdm

from marionette_env import storage
from marionette_env.checks import whole_number
from marionette_env.data import Episode, Recording
from marionette_env.worlds.world import PLAYER, World

Source = Recording | str | PathLike[str]


@dataclass
class ExportReport:
    out: str
    episodes: int = 0
    frames: int = 0  # at 20 a second
    joint_error_m: float | None = None  # BVH alone: the greatest distance from the recording
    dataset_id: str | None = None  # Minari alone
    warnings: list[str] = field(default_factory=list)


def open_recording(source: Source) -> Recording:
    recording = source if isinstance(source, Recording) else Recording(source)
    if not len(recording):
        raise ValueError(f"{recording.folder} holds no episodes. Record some first.")
    return recording


def chosen_episodes(
    recording: Recording, indices: Sequence[int] | None
) -> Iterator[tuple[int, Episode]]:
    """Those at ``indices``, or all, read one at a time."""
    wanted = range(len(recording)) if indices is None else indices
    checked = {whole_number("An episode", index, 0, len(recording) - 1): 0 for index in wanted}
    if not checked:
        raise ValueError("The list of episodes is empty. Name some, or leave it out for all.")
    for index in tqdm(checked, "export", unit="episode", leave=False, delay=1):
        yield index, recording[index]


def warn_if_overruled(episode: Episode, world: World, report: ExportReport) -> None:
    player = world.bodies[PLAYER].name
    takeovers = {"autopilot", f"force_moves_{player}", f"script_path_{player}"}
    warning = (
        f"The autopilot or a script played {player}, so the stored commands did not steer it. For "
        "true actions, record with a player or with --commands."
    )
    if takeovers & set(episode.info.get("rules") or ()) and warning not in report.warnings:
        report.warnings.append(warning)


@contextmanager
def new_folder(out: Path) -> Iterator[Path]:
    """Yield a scratch folder, whose content moves to ``out`` if the block finishes."""
    if storage.holds_files(out):
        raise ValueError(f"{out} is not empty. Choose another place, or delete it first.")
    out = out.resolve()
    out.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
        yield Path(scratch)
        out.mkdir(exist_ok=True)
        for path in Path(scratch).iterdir():
            shutil.move(path, out)
