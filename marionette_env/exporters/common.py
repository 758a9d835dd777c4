"""What all exporters share: their report, and the choice of episodes."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from os import PathLike

from marionette_env.checks import whole_number
from marionette_env.data import Episode, Recording
from marionette_env.progress import progress_bar
from marionette_env.worlds.world import PLAYER, World

Source = Recording | str | PathLike[str]


@dataclass
class ExportReport:
    """What an export wrote."""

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
    for index in progress_bar(checked, "export", unit="episode"):
        yield index, recording[index]


def warn_if_overruled(episode: Episode, world: World, report: ExportReport) -> None:
    player = world.bodies[PLAYER].name
    takeovers = {"autopilot", f"force_moves_{player}", f"script_path_{player}"}
    warning = (
        f"The autopilot or a script played {player}, so the stored actions did not steer it. For "
        "true actions, record with a policy or with --commands."
    )
    if takeovers & set(episode.info.get("rules") or ()) and warning not in report.warnings:
        report.warnings.append(warning)
