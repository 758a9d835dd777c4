"""Runs an env's rules in order, and measures what each one changed."""

from collections.abc import Iterable

import torch
from torch import Tensor

from marionette_env.rules import checked
from marionette_env.rules.base import Rule, with_facts
from marionette_env.rules.control import ForceMovesRule
from marionette_env.rules.limits import Limit
from marionette_env.rules.registry import RuleSpec, resolve_rules
from marionette_env.rules.terrain_collider import TerrainColliderRule, lift
from marionette_env.state.rows import where_rows
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import PLAYER, World

Corrections = dict[str, Tensor]
"""By rule, ``(rows,)``: the farthest that it moved any point, in metres. NaN if it made a NaN."""


class RuleChain:
    def __init__(self, rules: Iterable[RuleSpec], world: World) -> None:
        self.world = world
        self.rules = resolve_rules([rule.prepare(world) for rule in resolve_rules(rules)])
        self.limits = [rule for rule in self.rules if isinstance(rule, Limit)]
        self.forcings = [rule for rule in self.rules if isinstance(rule, ForceMovesRule)]
        self.colliders = [rule for rule in self.rules if isinstance(rule, TerrainColliderRule)]
        self.unchecked = [rule.name for rule in self.rules if rule.runs_user_code]

    def check(self, example: WorldState, has_action_gpt: bool) -> None:
        """Raise ValueError if a rule cannot run on states laid out like ``example``."""
        for rule in self.rules:
            rule.check(example, self.world)
            for key, values in rule.info(example).items():
                if getattr(values, "shape", None) != (example.rows,):
                    raise ValueError(
                        f"The info {key!r} of rule {rule.name!r} must be a tensor (rows,)."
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
            own = rule.initial_facts(state, self.world)
            if shared := facts.keys() & checked.check_initial_facts(rule.name, own, state).keys():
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
        state = self._lift(state) if self.colliders else state
        # Again, for the facts that depend on where the bodies stand.
        others = [rule for rule in self.rules if not isinstance(rule, Limit)]
        return with_facts(state, self.initial_facts(state, others))

    def steer(self, wanted: Tensor, proposed: Tensor, state: WorldState) -> Tensor:
        for forcing in self.forcings:
            wanted = forcing.steer(wanted, proposed, state)
        return wanted

    def apply(self, state: WorldState, previous: WorldState) -> tuple[WorldState, Corrections]:
        world = self.world
        corrections: Corrections = {}

        def note(rule: Rule, before: WorldState, after: WorldState) -> WorldState:
            moved = self._farthest_move(before, after)
            if rule.runs_user_code:
                at_fault = checked.sound_rows(before, world) & ~checked.sound_rows(after, world)
                after = where_rows(at_fault, before, after)
                moved = torch.where(at_fault, torch.nan, moved.nan_to_num(0, 0))
            corrections[rule.name] = corrections.get(rule.name, 0) + moved
            return after

        for rule in self.rules:
            state = note(rule, state, self._run(rule, state, previous))
        for limit in self.limits:
            state = note(limit, state, limit.hold(state, previous, world))
        for collider in self.colliders if self.limits else ():
            state = note(collider, state, self._lift(state))
        return state, corrections

    def refuse_nan(self, corrections: Corrections, running: Tensor) -> None:
        """Raise if a user's rule made a NaN in a ``running`` row. It waits for the device."""
        for name in self.unchecked:
            if (rows := corrections[name].isnan() & running).any():
                raise ValueError(
                    f"Rule {name!r} returned NaN or infinity in row {int(rows.nonzero()[0])}, or "
                    "a move, phase, terrain or look out of range. The step was not taken. Look in "
                    "the rule for a division by zero or the like."
                )

    def _run(self, rule: Rule, state: WorldState, previous: WorldState) -> WorldState:
        if not rule.runs_user_code:
            return rule.apply(state, previous, self.world)
        given = checked.editable_copy(state), checked.editable_copy(previous)
        return checked.check_result(rule.name, rule.apply(*given, self.world), state)

    def _lift(self, state: WorldState) -> WorldState:
        return lift(state, self.world)

    def _farthest_move(self, before: WorldState, after: WorldState) -> Tensor:
        if after.pose is before.pose and after.headings is before.headings:
            return (after.roots - before.roots).norm(dim=-1).amax(1)
        points = self.world.skeleton.world_points
        return (points(after) - points(before)).norm(dim=-1).amax(1)
