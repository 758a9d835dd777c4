"""Wrappers that install a rule in the engine below them.

The rule then acts inside every frame, and replaces any rule of its kind that the env had.
"""

from collections.abc import Callable
from contextlib import ExitStack
from typing import Any, ClassVar

from marionette_env import rules
from marionette_env.envs.simulation import Simulation
from marionette_env.rules.trigger import Condition, Effect
from marionette_env.wrappers.base import EngineWrapper


class RuleWrapper(EngineWrapper):
    rule_type: ClassVar[Callable[..., rules.Rule]]

    def attach(self, simulation: Simulation, closing: ExitStack, **arguments: Any) -> None:
        simulation.install_rule(type(self).rule_type(**arguments))


class TerrainCollider(RuleWrapper):
    """No joint goes under the ground, and no body climbs ground steeper than ``max_slope``."""

    rule_type = rules.TerrainColliderRule

    def __init__(self, env: Any, max_slope: float = rule_type.max_slope) -> None:
        super().__init__(env, max_slope=max_slope)


class BodyCollision(RuleWrapper):
    """The bodies do not pass through each other."""

    rule_type = rules.BodyCollisionRule

    def __init__(self, env: Any) -> None:
        super().__init__(env)


class SeparationCap(RuleWrapper):
    """The roots are never more than ``max_distance`` metres apart along the ground."""

    rule_type = rules.SeparationCapRule

    def __init__(self, env: Any, max_distance: float = rule_type.max_distance) -> None:
        super().__init__(env, max_distance=max_distance)


class BoneLengths(RuleWrapper):
    """Every bone has the length that it has in the rig."""

    rule_type = rules.BoneLengthsRule

    def __init__(self, env: Any) -> None:
        super().__init__(env)


class ArenaBounds(RuleWrapper):
    """The roots stay within ``radius`` metres of ``centre``, by default the middle of the start."""

    rule_type = rules.ArenaBoundsRule

    def __init__(
        self, env: Any, radius: float = rule_type.radius, centre: tuple[float, float] | None = None
    ) -> None:
        super().__init__(env, radius=radius, centre=centre)


class Trigger(RuleWrapper):
    """When a condition holds, sets a lasting fact or applies an effect. See ``TriggerRule``."""

    rule_type = rules.TriggerRule

    def __init__(
        self,
        env: Any,
        when: Condition,
        fact: str | None = None,
        effect: Effect | None = None,
        once: bool = True,
    ) -> None:
        super().__init__(env, when=when, fact=fact, effect=effect, once=once)


class ForceMoves(RuleWrapper):
    """In every episode, ``body`` takes ``moves`` in turn. See ``ForceMovesRule``."""

    rule_type = rules.ForceMovesRule

    def __init__(self, env: Any, body: str, moves: Any, repeat: bool = False) -> None:
        super().__init__(env, body=body, moves=moves, repeat=repeat)


class ScriptPath(RuleWrapper):
    """In every episode, the root of ``body`` follows ``path``. See ``ScriptPathRule``."""

    rule_type = rules.ScriptPathRule

    def __init__(
        self, env: Any, body: str, path: Any, relative: bool = True, face_travel: bool = False
    ) -> None:
        super().__init__(env, body=body, path=path, relative=relative, face_travel=face_travel)


class Autopilot(RuleWrapper):
    """ActionGPT plays the hunter, and actions are ignored."""

    rule_type = rules.AutopilotRule

    def __init__(self, env: Any) -> None:
        super().__init__(env)


class ApplyRule(EngineWrapper):
    """Installs your own ``Rule``, or a function ``(state, previous, world) -> state``."""

    def __init__(self, env: Any, rule: rules.RuleSpec) -> None:
        super().__init__(env, rule=rule)

    def attach(self, simulation: Simulation, closing: ExitStack, **arguments: Any) -> None:
        simulation.install_rule(arguments["rule"])
