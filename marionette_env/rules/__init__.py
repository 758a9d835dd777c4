"""Closed-form rules: the move filter, the repairs, and the ledger."""

from marionette_env.rules.base import FunctionRule, Rule, random_draws, shift_roots, with_facts
from marionette_env.rules.body_collision import BodyCollisionRule
from marionette_env.rules.bone_lengths import BoneLengthsRule
from marionette_env.rules.control import AutopilotRule, ForceMovesRule, ScriptPathRule
from marionette_env.rules.limits import ArenaBoundsRule, SeparationCapRule
from marionette_env.rules.registry import DEFAULT_RULES, RuleSpec, register_rule, resolve_rules
from marionette_env.rules.terrain_collider import TerrainColliderRule
from marionette_env.rules.trigger import TriggerRule
from marionette_env.state.geometry import facing, horizontal, rotate
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import OPPONENT, PLAYER, World

__all__ = [
    "DEFAULT_RULES",
    "OPPONENT",
    "PLAYER",
    "ArenaBoundsRule",
    "AutopilotRule",
    "BodyCollisionRule",
    "BoneLengthsRule",
    "ForceMovesRule",
    "FunctionRule",
    "Rule",
    "RuleSpec",
    "ScriptPathRule",
    "SeparationCapRule",
    "TerrainColliderRule",
    "TriggerRule",
    "World",
    "WorldState",
    "facing",
    "horizontal",
    "random_draws",
    "register_rule",
    "resolve_rules",
    "rotate",
    "shift_roots",
    "with_facts",
]
