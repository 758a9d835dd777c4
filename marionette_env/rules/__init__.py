"""Closed-form rules: the gate, the repairs, and the ledger."""

from marionette_env.rules.base import Rule, shift_roots
from marionette_env.rules.body_collision import BodyCollisionRule
from marionette_env.rules.registry import DEFAULT_RULES, resolve_rules
from marionette_env.rules.terrain_collider import TerrainColliderRule

__all__ = [
    "DEFAULT_RULES",
    "BodyCollisionRule",
    "Rule",
    "TerrainColliderRule",
    "resolve_rules",
    "shift_roots",
]
