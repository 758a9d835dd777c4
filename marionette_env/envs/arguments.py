"""Built-in tasks and rules as plain data, which JSON can hold and an env can be made from."""

import inspect
import json
import os
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from gymnasium.vector import AutoresetMode

from marionette_env.rules.registry import RULES
from marionette_env.tasks import TASKS


def plain_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The env's ``arguments``. What has no plain form, such as a user's task, stays as it is."""
    plain = {
        name: os.fspath(value) if isinstance(value, os.PathLike) else value
        for name, value in arguments.items()
    }
    if isinstance(mode := plain.get("autoreset_mode"), AutoresetMode):
        plain["autoreset_mode"] = mode.value
    if "task" in plain:
        plain["task"] = _plain("task", plain["task"], TASKS)
    if isinstance(rules := plain.get("rules"), list | tuple):
        plain["rules"] = type(rules)(_plain("rule", rule, RULES) for rule in rules)
    return plain


def is_plain(arguments: Mapping[str, Any]) -> bool:
    """Whether the task and every rule are tables, which can name only built-in ones."""
    rules = arguments.get("rules")
    return isinstance(rules, list) and all(
        isinstance(e, dict) for e in (arguments.get("task"), *rules)
    )


def _plain(kind: str, given: Any, known: Mapping[str, Any]) -> Any:
    name = next((name for name, make in known.items() if type(given) is make), None)
    if name is not None and type(given).__module__.startswith("marionette_env."):
        with suppress(AttributeError, KeyError):  # a function is among its arguments
            kept = getattr(given, "given", vars(given))
            own = {key: kept[key] for key in inspect.signature(type(given)).parameters}
            return {kind: name} | json.loads(json.dumps(own, default=lambda each: each.tolist()))
    return given
