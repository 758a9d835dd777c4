"""From recordings to a flat world's folder."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from marionette_env.checks import whole_number
from marionette_env.engine import memory
from marionette_env.fitting import loop
from marionette_env.fitting.dynamics import FIT_FOLDER, check_out
from marionette_env.fitting.flat import pooling
from marionette_env.fitting.flat.config import FlatFitConfig
from marionette_env.fitting.flat.job import FlatJob
from marionette_env.fitting.flat.splitting import split_again, split_steps
from marionette_env.fitting.flat.survey import take_survey
from marionette_env.fitting.flat.warm_start import kept_layout
from marionette_env.fitting.process_group import ALONE, CPU, ProcessGroup
from marionette_env.flat.layout import Layout
from marionette_env.flat.recording import FlatRecording
from marionette_env.flat.source import Source
from marionette_env.flat.survey import Survey
from marionette_env.flat.world import FlatWorld
from marionette_env.isolation import isolated

LEAST_TRANSITIONS = 100
DATA_COPIES = 1.25  # in memory, at the peak


@isolated
def fit_flat_world(
    recordings: Sequence[FlatRecording],
    out: Path,
    config: FlatFitConfig,
    budget: loop.Budget,
    seed: int = 0,
    group: ProcessGroup = ALONE,
    should_stop: Callable[[], bool] = lambda: False,
    earlier: FlatWorld | None = None,
) -> loop.Progress:
    """Write a world to ``out``, with the recordings' env. Calling again resumes.

    The weights begin as those of ``earlier``.
    """
    whole_number("seed", seed, 0, 2**32 - 1)
    begun = loop.stored_identity(out / FIT_FOLDER)
    recordings = pooling.in_order(recordings, begun.get("recordings", []))
    source = pooling.common_source(recordings)
    if earlier:
        _check_start(earlier, source, config)
    size = sum(path.stat().st_size for each in recordings for path in each.paths)
    memory.check_total(DATA_COPIES * size, CPU, "This fit", "Use fewer recordings.")
    weights = config.members * config.layers * config.width * (config.width + config.batch_size)
    memory.check_total(12 * weights, group.device, "This fit", "Lower width or batch_size.")
    data = pooling.pooled_steps(recordings, source)
    if len(data) < LEAST_TRANSITIONS:
        raise ValueError(
            f"A fit needs {LEAST_TRANSITIONS} steps, and has {len(data)}. Record more."
        )
    if budget.steps is None:
        steps = math.ceil(config.max_passes * len(data) / config.batch_size)
        budget = replace(budget, steps=max(steps, config.least_steps))
    with group.writing(out):
        check_out(out)
        if begun.get("preset", {}).keys() >= {"judge_width"} and "layout" not in begun:
            raise ValueError(
                f"{out} has the model of release 0.2.0, which still plays but is no longer fitted. "
                "Choose another --out."
            )
        more = {"start_from": earlier.hash} if earlier else {}
        if "start_from" in begun:  # so that leaving the flag out is refused too
            more.setdefault("start_from", "")
        identity = loop.identify(out / FIT_FOLDER, config, seed, recordings, **more)
        split = split_again(data, earlier.samples.uses) if earlier else split_steps(data)
        if begun:  # on another machine, a close call could go the other way
            layout, survey = Layout.parse(begun["layout"], out), Survey.parse(begun["survey"], out)
        else:
            layout, survey = take_survey(data, split.fitted, source, config)
            layout = kept_layout(layout, earlier)
        identity |= {"layout": layout.model_dump(), "survey": survey.model_dump()}
        job = FlatJob(data, split, (layout, survey), source, out, config, seed, group, earlier)
        return loop.run(job, out / FIT_FOLDER, identity, budget, should_stop)


def _check_start(earlier: FlatWorld, source: Source, config: FlatFitConfig) -> None:
    if not earlier.samples.uses:
        raise ValueError(
            "The world in --start-from was fitted by an earlier release, which did not note the "
            "steps that it held out. Fit without --start-from."
        )
    own = earlier.source
    if own.env_id and source.env_id and own.env_id != source.env_id:
        raise ValueError(
            f"--start-from is a model of {own.env_id}, but the recordings are of {source.env_id}. "
            "Give a world of the same env, or leave the flag out."
        )
    if own.log and source.log and (difference := own.log.difference(source.log)):
        raise ValueError(f"The world in --start-from has {difference}. Leave the flag out.")
    source.check_spaces(own.observation.space(), own.action.space(), "The world in --start-from")
    for name, size in earlier.sizes:
        if getattr(config, name) != size:
            raise ValueError(
                f"A refit keeps the sizes of --start-from, where {name} is {size}. Do not set it."
            )
