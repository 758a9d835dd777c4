"""Writes episodes as .npz files, under the keys that ``import arrays`` reads."""

from collections.abc import Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from marionette_env.data import Episode
from marionette_env.exporters import common
from marionette_env.isolation import isolated
from marionette_env.state.bodies import FRAMES_PER_SECOND
from marionette_env.worlds.world import World
from marionette_env.writing import new_folder


@isolated
def export_arrays(
    source: common.Source, out: str | PathLike[str], episodes: Sequence[int] | None = None
) -> common.ExportReport:
    """One file for each of ``episodes``, or for all."""
    recording, report = common.open_recording(source), common.ExportReport(str(out))
    with new_folder(Path(out)) as folder:
        for index, episode in common.chosen_episodes(recording, episodes):
            common.warn_if_overruled(episode, recording.world, report)
            np.savez(folder / f"episode-{index:05d}.npz", **_arrays(episode, recording.world))
            report.episodes, report.frames = report.episodes + 1, report.frames + len(episode)
    return report


def _arrays(episode: Episode, world: World) -> dict[str, Any]:
    frames, joints = episode.frames, world.skeleton.joints(episode.frames)
    arrays: dict[str, Any] = {
        "fps": FRAMES_PER_SECOND,
        "state": world.skeleton.explicit_state(frames.pose, frames.headings),
        "commands": episode.commands,
        "rewards": episode.rewards,
    }
    if (heights := world.heights[frames.terrain[0]]).any():
        arrays |= {"heights": heights.float(), "cell_size": world.manifest.terrain_cell_size}
    for index, body in enumerate(world.bodies):
        own = {
            "joints": joints[body.name],
            "parents": body.parents,
            "joint_names": body.joints,
            "headings": frames.headings[:, index],
            "tokens": episode.tokens[:, index],
            "token_names": body.move_names,
        }
        if body.attachment:
            own["weapon"] = joints[body.attachment.name]
        if world.manifest.game or world.manifest.learned_vitals:
            for name in ("health", "stamina"):
                own[name] = getattr(frames.ledger, name)[:, index]
                own[f"max_{name}"] = getattr(body.vitals, name)
        arrays |= {f"{body.name}/{key}": values for key, values in own.items()}
    return {key: np.asarray(values) for key, values in arrays.items()}
