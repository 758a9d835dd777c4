"""A free run: the model gets an episode's first rows, and then only actions and outside inputs."""

import csv
import os
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from marionette_env import writing
from marionette_env.checks import whole_number
from marionette_env.engine.settings import Settings
from marionette_env.flat import FlatRecording, FlatWorld, Transitions, is_flat, load_flat_world
from marionette_env.isolation import isolated
from marionette_env.metrics.flat import expecting_engine, recorded_state
from marionette_env.progress import progress_bar
from marionette_env.state.trees import take_rows
from marionette_env.tables import as_csv_text
from marionette_env.wording import counted

EPISODES_AT_ONCE = 4096

Folder = str | os.PathLike[str]


@dataclass
class FreeRun:
    """Each array has a row for each step, with the observation after it."""

    columns: list[str]
    recorded: np.ndarray  # (steps, columns); NaN where a log lacks an episode's last observation
    predicted: np.ndarray
    is_given: np.ndarray  # bool (steps,): the warm-up, in which ``predicted`` is ``recorded``
    warm_up: int  # observations of each episode that the model was given
    # By column, but for outside inputs: the root mean square error after the warm-up, and that of
    # holding the last given value. An angle's error goes the shorter way around.
    errors: dict[str, float]
    holding_errors: dict[str, float]
    diverged: int  # episodes in which a prediction left all bounds, and was held instead
    fitted_share: float  # of the steps: those that the model was fitted to


@isolated
def predict(
    world: Folder, recordings: Folder, out: Folder | None = None, warm_up: int | None = None
) -> FreeRun:
    """Run the model of an env or a log through each recorded episode, with no noise.

    ``warm_up`` is how many of an episode's first observations it is given: by default, as many as
    it reads. ``out`` is a CSV file to write.
    """
    if not is_flat(world):
        raise ValueError(
            f"{world} is no model of an env or a log. Give a folder that `marionette fit dynamics` "
            "made from one. For a world of bodies, use `marionette report --recordings`."
        )
    opened = load_flat_world(world)
    data = FlatRecording(recordings).steps_for(opened.source, needs_reward=False)
    if out:
        _check_replaceable(Path(out))
    needed = opened.model.layout.history + 1
    warm_up = needed if warm_up is None else whole_number("warm_up", warm_up, 1, 2**31)
    if warm_up < needed and opened.source.log:
        warnings.warn(
            f"The model reads {needed} rows, so it predicts worse from fewer.", stacklevel=2
        )
    if (longest := int(data.times.max()) + 1) < warm_up:
        raise ValueError(
            f"The longest episode in {recordings} has {counted(longest, 'step')}, so a warm-up of "
            f"{warm_up:,} rows leaves nothing to predict. Lower --warm-up."
        )
    run = free_run(opened, data, warm_up)
    if out:
        _write(Path(out), run, data)
    return run


def free_run(world: FlatWorld, data: Transitions, warm_up: int) -> FreeRun:
    engine = expecting_engine(Settings(world=world, device="cpu")).replaying(data)
    predicted, held = data.next_observations.clone(), data.next_observations.clone()
    times, diverged = data.times, torch.zeros_like(data.ends)
    is_given = times < warm_up - 1
    with progress_bar(None, "predict", total=int((~is_given).sum())) as bar:
        for rows in (times == warm_up - 1).nonzero()[:, 0].split(EPISODES_AT_ONCE):
            state, first = recorded_state(engine, data, rows), data.observations[rows]
            while len(rows):
                state, outcome = engine.step(state, data.actions[rows])
                predicted[rows], held[rows], diverged[rows] = (
                    state.observation,
                    first,
                    outcome.diverged,
                )
                bar.update(len(rows))
                state = replace(state, ended=state.ended & False)  # the recording says when it ends
                if not (goes_on := ~data.ends[rows]).all():
                    rows, state, first = take_rows((rows, state, first), goes_on)
                rows = rows + 1
    counts = ~is_given & data.has_next
    return FreeRun(
        columns=world.columns,
        recorded=data.next_observations.where(data.has_next[:, None], torch.nan).numpy(),
        predicted=predicted.numpy(),
        is_given=is_given.numpy(),
        warm_up=warm_up,
        errors=dict(_errors(world, predicted[counts], data.next_observations[counts])),
        holding_errors=dict(_errors(world, held[counts], data.next_observations[counts])),
        diverged=len(data.episodes[diverged].unique()),
        fitted_share=world.fitted_share(data),
    )


def _errors(world: FlatWorld, guesses: Tensor, true: Tensor) -> Iterator[tuple[str, float]]:
    for variable in world.model.layout.variables:
        for at in () if variable.is_input else variable.columns:
            misses = (guesses[:, at] - true[:, at]).double()
            if variable.period and not variable.is_circle:
                misses -= variable.period * (misses / variable.period).round()
            yield world.columns[at], float(misses.square().mean().sqrt())


def _check_replaceable(path: Path) -> None:
    """An earlier prediction may be replaced, but never the user's log."""
    if path.is_file():
        with path.open("rb") as file:
            if not re.match(rb"episode_?,step_?,warm_up_?,", file.read(64)):
                raise ValueError(f"{path} exists, and is no prediction. Choose another --out.")


def _write(path: Path, run: FreeRun, data: Transitions) -> None:
    names = [as_csv_text(name + suffix) for name in run.columns for suffix in ("", "_predicted")]
    own = {
        "episode": data.episodes,
        "step": data.times + 1,
        "warm_up": torch.tensor(run.is_given).int(),
    }
    with (
        writing.atomic_path(path) as partial,
        partial.open("w", encoding="utf-8", newline="") as file,
    ):
        writer = csv.writer(file)
        writer.writerow([*(f"{name}_" if name in names else name for name in own), *names])
        counters = zip(*(each.tolist() for each in own.values()), strict=True)
        for first, *both in zip(counters, run.recorded, run.predicted, strict=True):
            pairs = np.stack(both, 1).ravel()
            writer.writerow([*first, *np.where(np.isnan(pairs), "", pairs.astype(str))])
