"""Checks a log's numbers, by themselves and against the env's spaces."""

import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np
from gymnasium import spaces

from marionette_env.flat.logs.log import Log, Rows
from marionette_env.flat.rounding import FLOAT32_MOST, Rounding
from marionette_env.flat.source import Source
from marionette_env.flat.spaces import Column

TOLERANCE = 1e-3  # of a bound's distance from the other, for numbers that were rounded
# Shares of the observations outside their space. Some envs do leave it now and then.
SUSPECT_OUTSIDE, REFUSED_OUTSIDE = 0.01, 0.1


def with_finite_numbers(log: Log) -> Log:
    """Refuses any other, but for a next observation that its writer left out."""
    columns = {"observations": log.observations, "actions": log.actions}
    for key, rows in (columns | {"rewards": Rows.of(log.rewards)}).items():
        _refuse_unless(rows.each(_fits), key, log)
    if (following := log.next_observations) is None:
        return log
    fits = following.each(_fits)
    _refuse_unless(fits | log.flagged | following.each(_is_all_nan), "next_observations", log)
    return replace(log, has_next=log.has_next & fits)


def without_placeholders(log: Log) -> Log:
    """Some programs write zeros for the observation after a termination. ``log`` is in order."""
    if log.next_observations is None or log.terminals.sum() < 2:
        return log
    finals = log.next_observations.picked(log.terminals)
    following = log.next_rows.picked(log.terminals & ~log.cuts)
    if finals.each(_has_numbers).any() or not following.each(_has_numbers).all():
        return log
    return replace(log, has_next=log.has_next & ~log.terminals)


def _has_numbers(values: np.ndarray) -> np.ndarray:
    return np.count_nonzero(values, axis=1) > 0


def _fits(values: np.ndarray) -> np.ndarray:
    return (np.abs(values.reshape(len(values), -1)) <= FLOAT32_MOST).all(1)


def _is_all_nan(values: np.ndarray) -> np.ndarray:
    return np.isnan(values).all(1)


def _refuse_unless(is_fine: np.ndarray, key: str, log: Log) -> None:
    if not is_fine.all():
        row = log.row_name(is_fine.argmin())
        raise ValueError(f"{key} has NaN or infinity in {row}, or a number too large for float32")


def check_rounding(log: Log) -> None:
    assert log.next_observations is not None
    seen, following = (r.picked(log.has_next) for r in (log.observations, log.next_observations))
    rounding = Rounding(seen.table.shape[1])
    for chunk in seen.chunks():
        rounding.add(seen[chunk], following[chunk])
    if fault := rounding.fault():
        raise ValueError(fault)


def inferred_spaces(log: Log) -> tuple[spaces.Box, spaces.Space]:
    observation = spaces.Box(-np.inf, np.inf, log.observations.table.shape[1:], np.float32)
    actions = log.actions[:]
    if actions.dtype.kind in "biu" and actions.size == len(actions):
        start = min(int(actions.min()), 0)
        return observation, spaces.Discrete(int(actions.max()) - start + 1, start=start)
    actions = actions[:, None] if actions.ndim == 1 else actions
    return observation, spaces.Box(
        *(x.astype(np.float32) for x in (actions.min(0), actions.max(0)))
    )


def unscaled(log: Log, source: Source) -> Log:
    """SB3's replay buffers hold a Box's actions scaled to -1 and 1."""
    space, table = source.action.space(), log.actions.table
    if not isinstance(space, spaces.Box) or not space.is_bounded() or table.dtype.kind != "f":
        return log
    is_unit = (space.low == -1).all() and (space.high == 1).all()
    if is_unit or table[0].size != space.low.size or not 0.95 < np.abs(table).max() <= 1:
        return log
    table = space.low + (table.reshape(-1, *space.shape) + 1) / 2 * (space.high - space.low)
    return replace(log, actions=Rows(table, log.actions.index)).noting(
        f"Mapped the actions from -1 and 1, as SB3's buffer holds them, to {space!s:.120}."
    )


def check_against(log: Log, source: Source) -> None:
    """That the log is in the units of ``source``."""
    seen, action = source.observation.space(), source.action.space()
    env = f" for {source.env_id}; check --env" if source.env_id else ""
    for key, rows, shape in (
        ("observations", log.observations, (source.observation_size,)),
        ("actions", log.actions, source.action.value_shape),
    ):
        if rows.table[0].size != np.prod(shape):
            wanted = (len(rows.table), *shape)
            raise ValueError(f"{key} has shape {rows.table.shape}, and {wanted} is needed{env}")
    if (outside := log.actions.each(_outside_of(source.action_columns))).any():
        raise ValueError(
            f"actions has one outside {action!s:.120} in {log.row_name(outside.argmax())}, and "
            f"{outside.mean():.3g} of its rows are. If the env clips its actions, clip them too. "
            "If a wrapper rescaled them, register the env with that wrapper, and give it as --env"
        )
    share = log.observations.each(_outside_of(source.columns)).mean()
    text = f"{share:.0%} of the observations are outside {seen!s:.120}"
    if share > REFUSED_OUTSIDE:
        raise ValueError(
            f"{text}, so a policy would meet other numbers in the real env. Log them as the env "
            "gives them, not normalised, or give an --env with the space that they do lie in"
        )
    if share > SUSPECT_OUTSIDE:
        warnings.warn(f"{text}. The model's rule `bounds` keeps its own inside.", stacklevel=2)


def _outside_of(columns: Sequence[Column]) -> Callable[[np.ndarray], np.ndarray]:
    """Says of each row whether it is."""
    _, low, high, is_choice = map(np.array, zip(*columns, strict=True))
    slack = TOLERANCE * np.where(np.isfinite(high - low), high - low, 1) * ~is_choice

    def is_outside(values: np.ndarray) -> np.ndarray:
        values = values.reshape(len(values), -1)
        is_between = (values[:, is_choice] % 1 != 0).any(1)
        return ((values < low - slack) | (values > high + slack)).any(1) | is_between

    return is_outside
