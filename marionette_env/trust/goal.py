"""Whether a log ever shows the state that a user's reward asks for.

The guard keeps a policy near the data. So a goal far outside it gives a policy that looks sound,
and never gets there.
"""

import torch
from torch import Tensor

from marionette_env.engine.settings import Settings
from marionette_env.flat import FlatWorld
from marionette_env.flat.known_reward import KnownReward
from marionette_env.state.trees import take_rows
from marionette_env.trust.findings import Finding, goal_findings

STEPS, MOST_COLUMNS = 16, 128
POINTS, REACH = 701, 3.0  # values that are tried, up to so many of a column's ranges past each end
MARGIN = 0.02  # of a column's range, and of what the reward gains


def check_goal(world: FlatWorld, settings: Settings) -> list[Finding]:
    """Each column in turn is moved through its range and beyond, in some recorded steps. The one
    that raises the reward most must do so inside that range."""
    if settings.task is None or not world.source.log:
        return []
    reward, steps = KnownReward(settings.task, world.source), world.samples.logged_steps
    recorded = reward(*steps)
    steps = take_rows(steps, torch.arange(STEPS).repeat(POINTS))
    shares, (low, high) = torch.linspace(-REACH, 1 + REACH, POINTS), world.model.observed_range
    usual = reward(*steps).mean()

    def gains(column: int) -> Tensor:
        values = low[column].lerp(high[column], shares).repeat_interleave(STEPS)
        seen, actions, following = (each.clone() for each in steps)
        seen[:, column] += values - following[:, column]
        following[:, column] = values
        means = reward(seen, actions, following).view(POINTS, STEPS).mean(1)
        return (means - usual).nan_to_num(-torch.inf, -torch.inf)

    variables = [v for v in world.model.layout.variables if not (v.is_input or v.period)]
    by_column = {
        v.columns[0]: gains(v.columns[0]) for v in variables[:MOST_COLUMNS] if len(v.columns) == 1
    }
    is_inside, outside = (shares - 0.5).abs() <= 0.5 + MARGIN, None
    # A reward that rises without end, such as for speed, names no goal.
    peaked = {at: own for at, own in by_column.items() if own[1:-1].max() >= own.max()}
    if peaked:
        column = max(peaked, key=lambda at: float(peaked[at].max()))
        best = peaked[column].max()
        if best > 0 and peaked[column][is_inside].max() < (1 - MARGIN) * best:
            goal = low[column].lerp(high[column], shares[_peak(peaked[column], shares)])
            outside = world.columns[column], float(goal), float(low[column]), float(high[column])
    return goal_findings(outside, is_constant=bool(recorded.min() == recorded.max()))


def _peak(gains: Tensor, shares: Tensor) -> int:
    """Of those that are about as high as any, the nearest to the data."""
    slack = 1e-5 * gains.max().abs()
    distances = (shares - 0.5).abs().where(gains >= gains.max() - slack, torch.inf)
    return int(distances.argmin())
