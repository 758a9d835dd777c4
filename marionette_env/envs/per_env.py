"""Lets a batch answer as a list of single envs would, for Gymnasium's ``call`` and SB3's."""

from collections.abc import Sequence
from dataclasses import fields
from operator import itemgetter
from typing import Any

import numpy as np

from marionette_env.engine.settings import Settings
from marionette_env.envs.face import map_observation

TAKE_ROWS = ("set_state", "edit", "render_rows")
ACT_ON_ALL = ("force_moves", "script_path", "set_temperature")
GIVE_ROWS = ("action_masks", "get_state", "set_state", "edit", "ground_height", "render")
KEEP_THE_AXIS = ("joints",)  # as the single env does
FIXED = {*(each.name for each in fields(Settings)), "max_episode_steps"}
ADDED = (
    "_added_attributes"  # by name and row: those that a caller has set, and the batch never reads
)


def read(owner: Any, name: str, rows: Sequence[int]) -> list[Any]:
    value = getattr(owner, name)
    added = vars(owner).get(ADDED, {}).get(name, {})
    return [added.get(row, value) for row in rows]


def write(owner: Any, name: str, values: dict[int, Any], count: int) -> None:
    """``values`` is by row. An attribute that ``owner`` came with takes one value for all rows."""
    if name in FIXED and not hasattr(owner, name):
        remedy = "Call set_temperature()" if name == "temperature" else "Make another env"
        raise ValueError(f"{name!r} is an argument of the env, and no attribute. {remedy}.")
    first: Any = next(iter(values.values()), None)
    added = vars(owner).setdefault(ADDED, {})
    if len(values) == count and all(
        each is first or np.array_equal(each, first) for each in values.values()
    ):
        if name in added or not hasattr(owner, name):
            added[name] = {}
        setattr(owner, name, first)
    elif name in added or not hasattr(owner, name):
        added[name] = added.get(name, {}) | values
        vars(owner).setdefault(name, None)
    else:
        raise ValueError(f"The batch has one value of {name!r}. Set the same one for all indices.")


def call(
    owner: Any, name: str, rows: Sequence[int], count: int, *arguments: Any, **named: Any
) -> list[Any]:
    """Call a method once for the batch, and give each of ``rows`` its part of the result."""
    if name in ("reset", "step"):
        raise ValueError(f"Envs are stepped together. Call {name}() on the batch.")
    if name in ACT_ON_ALL and len(set(rows)) < count:
        raise ValueError(f"{name}() acts on the whole batch. Call it with indices=None.")
    if name in TAKE_ROWS and (name != "render_rows" or not arguments) and "rows" not in named:
        named["rows"] = list(rows)
        if name == "render_rows":
            return list(getattr(owner, name)(**named)[:, None])
    result = getattr(owner, name)(*arguments, **named)
    if result is None or name not in (*GIVE_ROWS, *KEEP_THE_AXIS):
        return [result for _ in rows]
    if name == "render":  # whose tuple has a picture for each env, and is no observation's parts
        return [result[row] for row in rows]
    places = [[row] if name in KEEP_THE_AXIS else row for row in rows]
    return [map_observation(itemgetter(place), result) for place in places]
