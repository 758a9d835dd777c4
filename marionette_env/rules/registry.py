"""Rules by name, and the order in which they run."""

from collections.abc import Callable, Iterable

from marionette_env.checks import one_of
from marionette_env.rules.base import Rule
from marionette_env.rules.body_collision import BodyCollisionRule
from marionette_env.rules.terrain_collider import TerrainColliderRule

RULES: dict[str, Callable[[], Rule]] = {
    "body_collision": BodyCollisionRule,
    "terrain_collider": TerrainColliderRule,
}
DEFAULT_RULES = ("body_collision", "terrain_collider")


def resolve_rules(rules: Iterable[str | Rule]) -> tuple[Rule, ...]:
    """Rule objects in running order. A later rule replaces an earlier one of the same name."""
    if isinstance(rules, str) or not isinstance(rules, Iterable):
        raise ValueError(
            f"rules must be a tuple of names or Rule objects, got {rules!r}. "
            f"Write rules={DEFAULT_RULES[:1]} for one rule, or rules=() for none."
        )
    made = [r if isinstance(r, Rule) else RULES[one_of("rule", r, RULES)]() for r in rules]
    unique = {rule.name: rule for rule in made}.values()
    # The collider goes last, since any other rule may move a body into the ground.
    return tuple(sorted(unique, key=lambda rule: isinstance(rule, TerrainColliderRule)))
