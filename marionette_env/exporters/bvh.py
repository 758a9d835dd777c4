"""Writes episodes as BVH: a folder for each, with one file for each body. Metres, Y up."""

import re
import warnings
from collections.abc import Container, Sequence
from os import PathLike
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from marionette_env.data.importers.rigs import distinct_names, plain_name
from marionette_env.exporters import common
from marionette_env.exporters.joint_rotations import Animation, solve_rotations
from marionette_env.isolation import isolated
from marionette_env.state.bodies import FRAMES_PER_SECOND, Body
from marionette_env.writing import new_folder

ORDER = "ZXY"


@isolated
def export_bvh(
    source: common.Source,
    out: str | PathLike[str],
    episodes: Sequence[int] | None = None,
    rotations_only: bool = False,
) -> common.ExportReport:
    """Joints whose bones change length get position channels, unless ``rotations_only``."""
    recording, report = common.open_recording(source), common.ExportReport(str(out))
    world, skeleton = recording.world, recording.world.skeleton
    rest = skeleton.offsets(world.starts.pose[0]).double().numpy()
    file_names = distinct_names(plain_name(body.name) for body in world.bodies)
    with new_folder(Path(out)) as folder:
        for index, episode in common.chosen_episodes(recording, episodes):
            (take := folder / f"episode-{index:05d}").mkdir()
            points = skeleton.world_points(episode.frames).double().numpy()
            headings = episode.frames.headings.double().numpy().T
            for body, own, heading, name in zip(
                world.bodies, skeleton.point_slices, headings, file_names, strict=True
            ):
                names, parents = list(body.points), _with_attachment(body, rest[own])
                animation = solve_rotations(points[:, own], heading, rest[own], parents, True)
                if rotations_only:
                    names, parents, at = _with_pivots(names, parents, animation.positions)
                    placed = points[:, own][:, at]
                    animation = solve_rotations(placed, heading, rest[own][at], parents, False)
                _write(take / f"{name}.bvh", names, parents, animation)
                report.joint_error_m = max(report.joint_error_m or 0, animation.error)
            report.episodes, report.frames = report.episodes + 1, report.frames + len(episode)
    return report


def _with_attachment(body: Body, rest: np.ndarray) -> list[int]:
    """The parents of all points: a weapon is a chain from the joint that is nearest at rest."""
    count = len(body.joints)
    if len(rest) == count:
        return list(body.parents)
    holder = int(np.linalg.norm(rest[:count] - rest[count], axis=-1).argmin())
    return [*body.parents, holder, *range(count, len(rest) - 1)]


def _with_pivots(
    names: list[str], parents: list[int], sliding: Container[int]
) -> tuple[list[str], list[int], list[int]]:
    """A bone that swings apart from its siblings gets a joint of its own, in its parent's place.

    Returns the new names and parents, and for each the old joint whose place it has.
    """
    joints: list[tuple[str, int, int]] = []
    numbers = {-1: -1}
    for joint, parent in enumerate(parents):
        above = numbers[parent]
        if joint in sliding and parents.count(parent) > 1:
            joints.append((f"{names[joint]}_pivot", above, parent))
            above = len(joints) - 1
        numbers[joint] = len(joints)
        joints.append((names[joint], above, joint))
    new_names, new_parents, places = zip(*joints, strict=True)
    return list(new_names), list(new_parents), list(places)


def _write(path: Path, names: Sequence[str], parents: list[int], animation: Animation) -> None:
    names = distinct_names(re.sub(r"[\s{}]", "_", name) or "joint" for name in names)
    lines, columns = ["HIERARCHY"], []
    waiting: list[tuple[int | None, str]] = [(0, "")]  # None closes a joint
    while waiting:
        joint, indent = waiting.pop()
        if joint is None:
            lines.append(f"{indent}}}")
            continue
        channels = [f"{axis}rotation" for axis in ORDER]
        if joint in animation.positions:
            channels = [f"{axis}position" for axis in "XYZ"] + channels
            columns.append(animation.positions[joint])
        # Some readers add the offset to position channels, and others replace it.
        offset = np.zeros(3) if joint in animation.positions else animation.offsets[joint]
        columns.append(_angles(animation.rotations[:, joint]))
        lines += [
            f"{indent}{'JOINT' if joint else 'ROOT'} {names[joint]}",
            f"{indent}{{",
            f"{indent}\tOFFSET {' '.join(f'{each:.6f}' for each in offset)}",
            f"{indent}\tCHANNELS {len(channels)} {' '.join(channels)}",
        ]
        children = [child for child, parent in enumerate(parents) if parent == joint]
        if not children:
            lines += [f"{indent}\t{line}" for line in ("End Site", "{", "\tOFFSET 0 0 0", "}")]
        waiting += [(None, indent), *((child, f"{indent}\t") for child in reversed(children))]
    values = np.hstack(columns)
    lines += ["MOTION", f"Frames: {len(values)}", f"Frame Time: {1 / FRAMES_PER_SECOND:.6f}"]
    with path.open("w", encoding="utf-8") as file:
        file.write("\n".join(lines) + "\n")
        np.savetxt(file, values, "%.6f")


def _angles(rotations: np.ndarray) -> np.ndarray:
    """Degrees ``(frames, 3)``, with no jumps of a whole turn for a reader to interpolate across."""
    with warnings.catch_warnings(action="ignore"):  # at a gimbal lock, any answer will do
        angles = Rotation.from_matrix(rotations).as_euler(ORDER, degrees=True)
    return np.unwrap(angles, axis=0, period=360)
