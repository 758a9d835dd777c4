"""Rules by name."""

import inspect
import tomllib
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from marionette_env import plugins
from marionette_env.checks import one_of
from marionette_env.rules.base import FunctionRule, Rule, RuleFunction
from marionette_env.rules.body_collision import BodyCollisionRule
from marionette_env.rules.bone_lengths import BoneLengthsRule
from marionette_env.rules.control import AutopilotRule, ForceMovesRule, ScriptPathRule
from marionette_env.rules.limits import ArenaBoundsRule, SeparationCapRule
from marionette_env.rules.terrain_collider import TerrainColliderRule
from marionette_env.rules.trigger import TriggerRule

RuleSpec = str | Mapping[str, Any] | Rule | RuleFunction
"""A name; "name:key=value,..."; ``{"rule": name, key: value, ...}``; a rule; a function;
or "module:name"."""

Known = Mapping[str, Callable[..., Rule]]

RULES: dict[str, Callable[..., Rule]] = {
    "body_collision": BodyCollisionRule,
    "terrain_collider": TerrainColliderRule,
    "separation_cap": SeparationCapRule,
    "bone_lengths": BoneLengthsRule,
    "arena_bounds": ArenaBoundsRule,
    "trigger": TriggerRule,
    "force_moves": ForceMovesRule,
    "script_path": ScriptPathRule,
    "autopilot": AutopilotRule,
}
DEFAULT_RULES = ("body_collision", "terrain_collider")
MAX_RULES = 256
NO_ARGUMENTS = "Write module:name alone. For arguments, name a function that makes the rule."


def register_rule(name: str, make: Callable[..., Rule]) -> None:
    """Let ``rules=`` and presets name a rule of your own, in this process."""
    if getattr(RULES.get(name), "__module__", "").startswith("marionette_env."):
        raise ValueError(f"{name!r} is a built-in rule. Register yours under another name.")
    RULES[name] = make


def resolve_rules(rules: Iterable[RuleSpec], known: Known = RULES) -> tuple[Rule, ...]:
    """Rule objects in running order. A later rule replaces an earlier one of the same name."""
    if isinstance(rules, str | Mapping) or not isinstance(rules, Iterable):
        raise ValueError(
            f"rules must be a tuple of names or Rule objects, got {rules!r:.80}. "
            f"Write rules={DEFAULT_RULES[:1]} for one rule, or rules=() for none."
        )
    by_name: dict[str, Rule] = {}
    for made in (make_rule(spec, known) for spec in rules):
        joined = made.beside(by_name)
        by_name[joined.name] = joined
    unique = by_name.values()
    if len(unique) > MAX_RULES:
        raise ValueError(f"An env takes {MAX_RULES} rules, got {len(unique):,}. Merge some.")
    # The collider goes last, since any other rule may move a body into the ground.
    return tuple(sorted(unique, key=lambda rule: isinstance(rule, TerrainColliderRule)))


def imports_code(spec: object) -> bool:
    """Whether ``spec`` is a "module:name". A known rule's name is never taken for a module."""
    return plugins.names_code(spec) and str(spec).partition(":")[0] not in RULES


def make_rule(spec: RuleSpec, known: Known = RULES) -> Rule:
    if isinstance(spec, str) and imports_code(spec):
        return _imported(spec)
    if isinstance(spec, Rule):
        return spec
    if isinstance(spec, type):
        raise ValueError(f"Got the class {spec.__name__}. Give an object: {spec.__name__}().")
    if callable(spec):
        return FunctionRule(spec)
    arguments = dict(spec) if isinstance(spec, Mapping) else _from_text(spec)
    if "rule" not in arguments:
        raise ValueError(f"{spec!r:.80} names no rule. Add a key like rule = 'separation_cap'.")
    if imports_code(arguments["rule"]):
        raise ValueError(f"Cannot make the rule {spec!r:.80}. {NO_ARGUMENTS}")
    name = one_of("rule", arguments.pop("rule"), known)
    signature = inspect.signature(known[name])
    try:
        signature.bind(**arguments)
    except TypeError as error:
        for key in arguments:
            one_of(f"argument of {name}", key, signature.parameters)
        raise ValueError(
            f"Rule {name!r} is {error}. Give it as a table, or name:key=value."
        ) from None
    return known[name](**arguments)


def _imported(name: str) -> Rule:
    """A function with parameters is the rule itself. One without any makes it."""
    found = plugins.find("rule", name)
    if not (inspect.isroutine(found) and inspect.signature(found).parameters):
        found = plugins.build("rule", name, found)
    if not (isinstance(found, Rule) or callable(found)):
        raise ValueError(
            f"The rule {name!r} is of type {type(found).__name__}. Name a Rule, or a function "
            "(state, previous, world) -> state."
        )
    return make_rule(found)


def _from_text(text: object) -> dict[str, Any]:
    if not isinstance(text, str) or ":" not in text:
        return {"rule": text}
    name, _, arguments = text.partition(":")
    if name not in RULES and imports_code(text.rpartition(":")[0]):
        raise ValueError(f"Cannot make the rule {text!r:.80}. {NO_ARGUMENTS}")
    try:
        return tomllib.loads(f"arguments = {{{arguments}}}")["arguments"] | {"rule": name}
    except (tomllib.TOMLDecodeError, RecursionError):
        raise ValueError(
            f"Cannot read the rule {text!r:.80}. Write its arguments as in TOML, with text in "
            "quotes, like separation_cap:max_distance=5."
        ) from None
