"""What ``marionette fit`` does: from folders and the name of a preset to a world's folder."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from marionette_env.configs import load_preset, preset_names
from marionette_env.data import Recording
from marionette_env.engine.devices import resolve_device
from marionette_env.fitting import dynamics, flat
from marionette_env.fitting.loop import CURVES_FOLDER, Budget, Progress
from marionette_env.fitting.process_group import ProcessGroup, launched_group
from marionette_env.flat.recording import FlatRecording, is_flat_recording
from marionette_env.flat.world import FlatWorld, is_flat, load_flat_world
from marionette_env.isolation import isolated
from marionette_env.trust import check_world

Folder = str | os.PathLike[str]
USUAL_BUDGET = Budget()


@dataclass(frozen=True)
class FitResult:
    """How far a fit has come, including before it was resumed."""

    steps: int
    seconds: float
    curves: Path  # the folder for TensorBoard
    is_leader: bool  # under a launcher, only the process that wrote the world is
    real_steps: int | None = None  # 0 for a Gymnasium env, which a fit never steps; or else None
    # For a Gymnasium env, unless the fit was stopped: the trust check, as ``report_model`` has it.
    trust: dict[str, Any] | None = None


@isolated
def fit_dynamics(
    recordings: Folder | Sequence[Folder],
    out: Folder,
    *,
    preset: str | None = None,
    changes: Sequence[str] = (),
    budget: Budget = USUAL_BUDGET,
    seed: int = 0,
    device: str = "auto",
    should_stop: Callable[[], bool] = lambda: False,
    inputs: Sequence[str | int] | None = None,
    kinds: Mapping[str, str] | None = None,
    start_from: Folder | None = None,
) -> FitResult:
    """Fit a model to recordings, of bodies or of a Gymnasium env, and write a world to ``out``.

    ``preset`` is a name or a TOML file, and by default the one that suits the recordings.
    ``changes`` are those of ``--set``, such as "pose.width=64". Once ``should_stop()`` is true,
    the fit is saved and returns. Calling again resumes it.

    For a Gymnasium env, ``inputs`` names the columns that no action changes, and ``kinds`` corrects
    the kinds of columns. Both are otherwise found from the data. ``start_from`` is a world of
    the same env, which gives the first weights.
    """
    folders, out = _paths(recordings), Path(out)
    group = launched_group(resolve_device(device))
    how = _checked(budget), seed, group, should_stop
    if any(map(is_flat_recording, folders)):
        named = [inputs] if isinstance(inputs, str) else inputs
        earlier = None if start_from is None else _earlier_world(Path(start_from), out)
        sizes = earlier.sizes.model_dump() if earlier else {}
        recorded = [*map(FlatRecording, folders)]
        base = "log" if all(each.source.log for each in recorded) else None
        flat_config = load_preset(
            "flat", preset, flat.FlatFitConfig, changes, base, inputs=named, kinds=kinds, **sizes
        )
        progress = flat.fit_flat_world(recorded, out, flat_config, *how, earlier)
        trust = check_world(load_flat_world(out)) if group.leads and not should_stop() else None
        result = _result(progress, out / dynamics.FIT_FOLDER, group)
        return replace(result, real_steps=0, trust=trust)
    if any(each is not None for each in (inputs, kinds, start_from)):
        raise ValueError(
            "--inputs, --kinds and --start-from are for recordings of an env. Leave them out here."
        )
    opened = [*map(Recording, folders)]
    base = None if preset in preset_names("dynamics") else dynamics.usual_preset(opened, out)
    config = load_preset("dynamics", preset, dynamics.FitConfig, changes, base)
    progress = dynamics.fit_world(opened, out, config, *how)
    return _result(progress, out / dynamics.FIT_FOLDER, group)


@isolated
def fit_painter(
    recordings: Folder | Sequence[Folder],
    out: Folder,
    *,
    start_from: Folder | None = None,
    preset: str | None = None,
    changes: Sequence[str] = (),
    budget: Budget = USUAL_BUDGET,
    seed: int = 0,
    device: str = "auto",
    should_stop: Callable[[], bool] = lambda: False,
) -> FitResult:
    """Fit a painter to recordings, and add it to the world in ``out``.

    A new ``out`` gets the bundled dynamics. ``start_from`` names the painter, or its world, that
    gives the first weights. The other arguments are those of ``fit_dynamics``.
    """
    from marionette_env.fitting import painter  # it loads diffusers and the game

    opened, out = [*map(Recording, _paths(recordings))], Path(out)
    painter.refuse_control_painter(out, preset, start_from)
    config = load_preset("painter", preset, painter.PainterConfig, changes)
    group = launched_group(resolve_device(device))
    progress = painter.add_painter(
        opened, out, config, _checked(budget), seed, group, should_stop, start_from
    )
    return _result(progress, out / painter.FIT_FOLDER, group)


@isolated
def fit_perception(
    recordings: Folder | Sequence[Folder],
    out: Folder,
    *,
    painter: Folder | None = None,
    preset: str | None = None,
    changes: Sequence[str] = (),
    budget: Budget = USUAL_BUDGET,
    seed: int = 0,
    device: str = "auto",
    should_stop: Callable[[], bool] = lambda: False,
) -> FitResult:
    """Fit a network that reads the state from frames, and write it to the folder or world ``out``.

    The recordings' states are painted by ``painter``, which is by default that of the world in
    ``out``, or else the arena's. The other arguments are those of ``fit_dynamics``.
    """
    from marionette_env.fitting import perception  # it loads SB3

    opened, out = [*map(Recording, _paths(recordings))], Path(out)
    config = load_preset("perception", preset, perception.PerceptionConfig, changes)
    group = ProcessGroup(resolve_device(device))
    progress = perception.fit_network(
        opened, out, painter, config, _checked(budget), seed, group.device, should_stop
    )
    return _result(progress, out / perception.FIT_FOLDER, group)


def _earlier_world(folder: Path, out: Path) -> FlatWorld:
    if not is_flat(folder):
        raise ValueError(
            f"{folder} is no model of a Gymnasium env. Give --start-from the folder of one, such "
            "as RUN/world for a run of `marionette learn`."
        )
    if folder.resolve() == out.resolve():
        raise ValueError(
            f"A fit cannot replace {folder}, which it starts from. Choose another --out."
        )
    return load_flat_world(folder)


def _checked(budget: Budget) -> Budget:
    if not isinstance(budget, Budget):
        raise TypeError(
            f"budget must be like Budget(minutes=2) or Budget(steps=100), got {budget!r}."
        )
    return budget


def _paths(recordings: Folder | Sequence[Folder]) -> list[Path]:
    if isinstance(recordings, str | os.PathLike):
        return [Path(recordings)]
    if not recordings:
        raise ValueError("recordings is empty. Give the folder of at least one recording.")
    return [Path(each) for each in recordings]


def _result(progress: Progress, fit_folder: Path, group: ProcessGroup) -> FitResult:
    return FitResult(progress.steps, progress.seconds, fit_folder / CURVES_FOLDER, group.leads)
