"""Wrappers that install a rule in the engine below them.

The rule then acts inside every frame, and replaces any rule of its kind that the env had.
"""

from typing import Any

import gymnasium as gym
from gymnasium.vector import VectorEnv, VectorWrapper

from marionette_env.envs.face import Face
from marionette_env.rules import BodyCollisionRule, Rule, TerrainColliderRule


class VectorRuleWrapper(VectorWrapper):
    """What a rule wrapper is when it is given a vector env."""

    def __init__(self, env: VectorEnv, rule: Rule) -> None:
        super().__init__(env)
        _install(rule, env)


class RuleWrapper(gym.Wrapper):
    """A subclass says how to ``make_rule`` from its constructor's arguments."""

    @staticmethod
    def make_rule(*args: Any, **kwargs: Any) -> Rule:
        raise NotImplementedError

    def __new__(cls, env: Any = None, *args: Any, **kwargs: Any) -> Any:
        if isinstance(env, VectorEnv):
            return VectorRuleWrapper(env, cls.make_rule(*args, **kwargs))
        return super().__new__(cls)

    def __init__(self, env: Any, **arguments: Any) -> None:
        _install(self.make_rule(**arguments), env)
        super().__init__(env)


class TerrainCollider(RuleWrapper, gym.utils.RecordConstructorArgs):
    """No joint goes under the ground, and no body climbs ground steeper than ``max_slope``."""

    make_rule = staticmethod(TerrainColliderRule)

    def __init__(self, env: Any, max_slope: float = TerrainColliderRule.max_slope) -> None:
        gym.utils.RecordConstructorArgs.__init__(self, max_slope=max_slope)
        RuleWrapper.__init__(self, env, max_slope=max_slope)


class BodyCollision(RuleWrapper, gym.utils.RecordConstructorArgs):
    """The bodies do not pass through each other."""

    make_rule = staticmethod(BodyCollisionRule)

    def __init__(self, env: Any) -> None:
        gym.utils.RecordConstructorArgs.__init__(self)
        RuleWrapper.__init__(self, env)


def _install(rule: Rule, env: Any) -> None:
    face = getattr(env, "unwrapped", None)
    if not isinstance(face, Face) or not isinstance(env, gym.Env | VectorEnv):
        raise ValueError(
            f"A rule wrapper needs an env from gym.make or gym.make_vec of 'Marionette-v0', got "
            f"{type(env).__name__}. For SB3, pass it to make_sb3_env(wrappers=[...])."
        )
    face.simulation.install_rule(rule)
