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
from marionette_env.fitting.flat.splitting import keep_samples, split_steps
from marionette_env.fitting.flat.survey import take_survey
from marionette_env.fitting.process_group import ALONE, CPU, ProcessGroup
from marionette_env.flat.encoding import Encoder
from marionette_env.flat.heads import NetworkSizes
from marionette_env.flat.layout import Layout
from marionette_env.flat.recording import FlatRecording
from marionette_env.flat.survey import Survey
from marionette_env.flat.world import FlatWorld
from marionette_env.isolation import isolated

LEAST_TRANSITIONS = 100
DATA_COPIES = 1.25  # in memory, at the peak
MOST_CIRCLES = 128  # that get a rule


@isolated
def fit_flat_world(
    recordings: Sequence[FlatRecording],
    out: Path,
    config: FlatFitConfig,
    budget: loop.Budget,
    seed: int = 0,
    group: ProcessGroup = ALONE,
    should_stop: Callable[[], bool] = lambda: False,
) -> loop.Progress:
    """Write a world to ``out``, with the recordings' env. Calling again resumes."""
    whole_number("seed", seed, 0, 2**32 - 1)
    begun = loop.stored_identity(out / FIT_FOLDER)
    recordings = pooling.in_order(recordings, begun.get("recordings", []))
    source = pooling.common_source(recordings)
    size = sum(path.stat().st_size for each in recordings for path in each.paths)
    memory.check_total(DATA_COPIES * size, CPU, "This fit", "Use fewer recordings.")
    weights = config.members * config.layers * config.width * (config.width + config.batch_size)
    memory.check_total(12 * weights, group.device, "This fit", "Lower width or batch_size.")
    data = pooling.pooled_steps(recordings)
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
        identity, split = (
            loop.identify(out / FIT_FOLDER, config, seed, recordings),
            split_steps(data),
        )
        if begun:  # on another machine, a close call could go the other way
            layout, survey = Layout.parse(begun["layout"], out), Survey.parse(begun["survey"], out)
        else:
            layout, survey = take_survey(data, split.fitted, source, config)
        identity |= {"layout": layout.model_dump(), "survey": survey.model_dump()}
        circles = [(v.columns[0], v.columns[1]) for v in layout.variables if v.is_circle]
        world = FlatWorld(
            source,
            NetworkSizes(**config.model_dump(include=set(NetworkSizes.model_fields))),
            weights={},
            samples=keep_samples(data, split, Encoder(layout), config.best_share),
            circles=tuple(circles[:MOST_CIRCLES]),
            layout=layout,
            survey=survey,
        )
        job = FlatJob(data, split, world, out, config, seed, group)
        return loop.run(job, out / FIT_FOLDER, identity, budget, should_stop)
