"""An env's rules: their order, their stages, and the measure of what each one changed."""

from collections.abc import Callable, Iterable
from functools import partial

import numpy as np
from torch import Tensor

from marionette_env.rules import checked, corrections
from marionette_env.rules.base import Rule, with_facts
from marionette_env.rules.control import ForceMovesRule
from marionette_env.rules.limits import Limit
from marionette_env.rules.registry import RuleSpec, resolve_rules
from marionette_env.rules.terrain_collider import LIFT, TerrainColliderRule, lift
from marionette_env.state.stage import Frame, Offer, Stage, offer
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import PLAYER, World


class RuleChain:
    def __init__(self, rules: Iterable[RuleSpec], world: World) -> None:
        self.world = world
        self.rules = resolve_rules([rule.prepare(world) for rule in resolve_rules(rules)])
        self.limits = [rule for rule in self.rules if isinstance(rule, Limit)]
        self.forcings = [rule for rule in self.rules if isinstance(rule, ForceMovesRule)]
        self.colliders = [rule for rule in self.rules if isinstance(rule, TerrainColliderRule)]
        self.unchecked = [rule.name for rule in self.rules if rule.runs_user_code]

    @property
    def may_release_player(self) -> bool:
        """Whether a script could leave the player's move to the dynamics."""
        return any(rule.body == self.world.bodies[PLAYER].name for rule in self.forcings)

    def check(self, example: WorldState, has_action_gpt: bool) -> None:
        """Raise ValueError if a rule cannot run on states laid out like ``example``."""
        for rule in self.rules:
            rule.check(example, self.world)
            for key, values in rule.info(example).items():
                if getattr(values, "shape", None) != (example.rows,):
                    raise ValueError(
                        f"The info {key!r} of rule {rule.name!r} must be a tensor (envs,)."
                    )
        player = self.world.bodies[PLAYER].name
        if not has_action_gpt and any(
            forcing.leaves_choices and forcing.body == player for forcing in self.forcings
        ):
            raise ValueError(
                f"The game has no ActionGPT to leave the {player} to. Use dynamics='learned'."
            )

    def initial_facts(self, state: WorldState, rules: Iterable[Rule]) -> dict[str, Tensor]:
        facts: dict[str, Tensor] = {}
        for rule in rules:
            own = checked.initial_facts(rule.name, rule, state, self.world)
            if shared := facts.keys() & own.keys():
                raise ValueError(
                    f"Rule {rule.name!r} keeps the fact {min(shared)!r}, as another rule does. "
                    "Rename one of the facts."
                )
            facts |= own
        return facts

    def start(self, state: WorldState) -> WorldState:
        """An episode's first frame, with the rules' facts and within their limits."""
        state = with_facts(state, self.initial_facts(state, self.rules))
        for limit in self.limits:
            state = limit.place(state, self.world)
        if not self.limits:
            return state
        state = lift(state, self.world) if self.colliders else state
        # Again, for the facts that depend on where the bodies stand.
        others = [rule for rule in self.rules if not isinstance(rule, Limit)]
        return with_facts(state, self.initial_facts(state, others))

    def steering_stages(self, example: WorldState) -> list[Stage]:
        def steer(rule: ForceMovesRule, frame: Frame) -> None:
            frame.wanted = rule.steer(frame.wanted, frame.proposed, frame.previous)

        return [
            Stage(
                f"rule {rule.name}: steer",
                partial(steer, rule),
                offer(rule, "steer", example, self.world),
                f"Rule {rule.name!r}",
            )
            for rule in self.forcings
        ]

    def repair_stages(self, example: WorldState) -> list[Stage]:
        """Every rule in turn. Then the limits hold again, and lift what they have moved."""
        stages, world = [], self.world
        for rule in self.rules:
            kernels = offer(rule, "apply", example, world)
            stages += self._measured(rule, "", rule.apply, kernels, example)
        for limit in self.limits:
            kernels = offer(limit, "hold", example, world)
            stages += self._measured(limit, ": hold", limit.hold, kernels, example)
        for collider in self.colliders if self.limits else ():
            stages += self._measured(
                collider, ": lift", lambda state, *_: lift(state, world), lambda: [LIFT], example
            )
        return stages

    def info(self, state: WorldState, corrections: dict[str, Tensor]) -> dict[str, Tensor]:
        info: dict[str, Tensor] = {}
        for rule in self.rules:
            info |= {f"correction_{rule.name}": corrections[rule.name]} | rule.info(state)
        return info

    def refuse_nan(self, totals: dict[str, Tensor]) -> None:
        """Raise if a user's rule has made a NaN. It waits for the device."""
        for name in self.unchecked:
            if (rows := ~np.isfinite(totals[name].numpy(force=True))).any():
                raise ValueError(
                    f"Rule {name!r} returned NaN or infinity in env {rows.argmax()}, or "
                    "a move, phase, terrain or look out of range. The step was not taken. Look in "
                    "the rule for a division by zero or the like."
                )

    def _measured(
        self,
        rule: Rule,
        part: str,
        repair: Callable,
        kernels: Callable[[], Offer],
        example: WorldState,
    ) -> list[Stage]:
        def run(frame: Frame) -> None:
            frame.state = repair(frame.state, frame.previous, self.world)

        stage = Stage(
            f"rule {rule.name}{part}", run, kernels, f"Rule {rule.name!r}", rule.runs_user_code
        )
        audit = [corrections.audit(rule.name, example, self.world)] if rule.runs_user_code else []
        return [corrections.MARK, stage, *audit, corrections.measure(rule.name, self.world)]
