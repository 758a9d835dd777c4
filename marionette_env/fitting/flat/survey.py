"""What a fit finds out before it trains: the model's layout, and what the data can support."""

import torch
from torch import Tensor

from marionette_env.fitting.flat import kinds
from marionette_env.fitting.flat.config import FlatFitConfig
from marionette_env.fitting.flat.probes import Probes
from marionette_env.flat.layout import Layout, Variable
from marionette_env.flat.source import Source
from marionette_env.flat.survey import FEW_EXCEPTIONS, ActionUse, Survey, effective_count
from marionette_env.flat.transitions import Transitions

LEAST_TIMED = 5  # episodes; with fewer, any slow drift would pass for an effect of the step count


@torch.no_grad()
def take_survey(
    data: Transitions, fitted: Tensor, source: Source, config: FlatFitConfig
) -> tuple[Layout, Survey]:
    """``fitted`` are the steps that are not held out."""
    layout = Layout(
        variables=kinds.find_variables(data, source, config.kinds),
        actions=kinds.action_variables(data, source),
        deadline=kinds.find_deadline(data),
        terminates=bool(data.terminated[fitted].any()),
        sees_last=bool(data.has_next.all()),
    )
    inputs = None if config.inputs == "auto" else _named(config.inputs, source, layout.variables)
    probes = Probes(data, fitted, layout, config.probe_steps)
    useful = probes.useful_history()
    history = (useful.steps if useful else 0) if config.history == "auto" else config.history
    exceptions = probes.exceptions(history)
    if inputs is None:  # where actions follow the state, their effects hide in it
        inputs = probes.outside_inputs(history) if min(exceptions) > FEW_EXCEPTIONS else set()
    episodes = int(data.ends.sum())
    found = {
        "history": history,
        "time_scale": probes.time_scale
        if episodes >= LEAST_TIMED and probes.time_helps(history)
        else None,
        "variables": tuple(
            each.model_copy(update={"is_input": at in inputs and not each.is_exact})
            for at, each in enumerate(layout.variables)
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
        for each, own, share in zip(layout.actions, taken, exceptions, strict=True)
    ]
    survey = Survey(
        steps=len(data),
        episodes=episodes,
        mean_return=data.mean_return(source.max_episode_steps),
        reward_events=effective_count(data.rewards),
        actions=tuple(uses),
        useful_history=useful,
    )
    return layout.model_copy(update=found), survey


def _named(
    names: tuple[int | str, ...], source: Source, variables: tuple[Variable, ...]
) -> set[int]:
    columns = {at for name in names for at in source.column_indices(name, "An input's number")}
    return {at for at, each in enumerate(variables) if columns & set(each.columns)}
