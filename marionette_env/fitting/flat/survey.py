"""What a fit finds out before it trains: the model's layout, and what the data can support."""

from typing import NamedTuple

import torch
from torch import Tensor

from marionette_env.fitting.flat import kinds
from marionette_env.fitting.flat.config import FlatFitConfig
from marionette_env.fitting.flat.probes import Probes
from marionette_env.flat.layout import Layout
from marionette_env.flat.source import Source
from marionette_env.flat.survey import FEW_EXCEPTIONS, ActionUse, Survey, effective_count
from marionette_env.flat.transitions import Transitions
from marionette_env.flat.world import FlatWorld

LEAST_TIMED = 5  # episodes; with fewer, any slow drift would pass for an effect of the step count


class _Answers(NamedTuple):
    """Of the probes, or of the preset where it says."""

    history: int
    time_scale: int | None
    inputs: set[int]  # columns
    exceptions: list[float]
    useful_history: tuple[int, str, float] | None


@torch.no_grad()
def take_survey(
    data: Transitions,
    fitted: Tensor,
    source: Source,
    config: FlatFitConfig,
    answered: FlatWorld | None = None,
) -> tuple[Layout, Survey]:
    """``fitted`` are the steps that are not held out. The probes take most of the time, and are
    left out if a world of nearly the same data has ``answered`` their questions."""
    layout = Layout(
        variables=kinds.find_variables(data, source, config.kinds),
        actions=kinds.action_variables(data, source),
        deadline=kinds.find_deadline(data),
        terminates=bool(data.terminated[fitted].any()),
        sees_last=bool(data.has_next.all()),
    )
    answers = _recalled(answered) if answered else _probed(data, fitted, source, layout, config)
    found = {
        "history": answers.history,
        "time_scale": answers.time_scale,
        "variables": tuple(
            each.model_copy(
                update={"is_input": bool(answers.inputs & {*each.columns}) and not each.is_exact}
            )
            for each in layout.variables
        ),
    }
    taken = data.actions.reshape(len(data), -1).T
    uses = [
        ActionUse(
            low=float(own.min()),
            high=float(own.max()),
            missing=tuple(sorted(set(each.levels) - set(own.unique().tolist())))
            if each.levels
            else (),
            exceptions=share,
        )
        for each, own, share in zip(layout.actions, taken, answers.exceptions, strict=True)
    ]
    survey = Survey(
        steps=len(data),
        episodes=int(data.ends.sum()),
        mean_return=_mean_return(data, source),
        reward_events=effective_count(data.rewards),
        actions=tuple(uses),
        useful_history=answers.useful_history,
    )
    return layout.model_copy(update=found), survey


def _mean_return(data: Transitions, source: Source) -> float:
    limit = source.max_episode_steps
    return float(data.rewards.double().mean()) * limit if source.log else data.mean_return(limit)


def _probed(
    data: Transitions, fitted: Tensor, source: Source, layout: Layout, config: FlatFitConfig
) -> _Answers:
    inputs = input_columns(config, source)
    probes = Probes(data, fitted, layout, config)
    useful = probes.useful_history()
    history = (useful.steps if useful else 0) if config.history == "auto" else config.history
    exceptions = probes.exceptions(history)
    # Where actions follow the state, their effects hide in it.
    if config.inputs == "auto" and not source.log and min(exceptions) > FEW_EXCEPTIONS:
        inputs = {layout.variables[at].columns[0] for at in probes.outside_inputs(history)}
    # A log begins at no special moment.
    is_timed = not source.log and data.ends.sum() >= LEAST_TIMED and probes.time_helps(history)
    return _Answers(history, probes.time_scale if is_timed else None, inputs, exceptions, useful)


def _recalled(world: FlatWorld) -> _Answers:
    assert world.layout is not None
    assert world.survey is not None
    return _Answers(
        world.layout.history,
        world.layout.time_scale,
        {each.columns[0] for each in world.layout.variables if each.is_input},
        [each.exceptions for each in world.survey.actions],
        world.survey.useful_history,
    )


def input_columns(config: FlatFitConfig, source: Source) -> set[int]:
    """Those that the preset names, or else those that a log was imported with."""
    imported = source.log.inputs if source.log else ()
    names = imported if config.inputs == "auto" else config.inputs
    return {at for name in names for at in source.column_indices(name, "An input's number")}
