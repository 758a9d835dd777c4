"""The engine with kernels in place of torch, stage by stage. Other rules run between them."""

from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch

from marionette_env.dynamics.learned import LearnedDynamics
from marionette_env.dynamics.protocol import Admit
from marionette_env.envs.engine import Engine
from marionette_env.fused import records, rules, settling
from marionette_env.fused.networks import FusedNetworks, fits_kernels
from marionette_env.rules import BodyCollisionRule, Rule, RuleSpec, TerrainColliderRule
from marionette_env.rules.chain import RuleChain
from marionette_env.state.world_state import WorldState
from marionette_env.threads import over_rows
from marionette_env.worlds.world import World

RULE = np.dtype([("kind", "i8"), ("max_slope", "f8")], align=True)
HUNT = np.dtype(
    [
        ("time_limit_frames", "i8"),
        *((f"{kind}_reward", "f4") for kind in ("damage", "health", "win")),
    ],
    align=True,
)
NO_RULES, NO_HUNT, NO_COMMANDS = np.empty(0, RULE), np.empty(0, HUNT), np.empty(0, np.int64)


def rule_record(rule: Rule) -> tuple[int, float] | None:
    """None for a rule with no kernel. A subclass has none, since it may act otherwise."""
    if type(rule) is TerrainColliderRule:
        return rules.TERRAIN_COLLIDER, rule.max_slope
    return (rules.BODY_COLLISION, 0.0) if type(rule) is BodyCollisionRule else None


class FusedChain(RuleChain):
    def __init__(self, specs: Iterable[RuleSpec], world: World, tables: records.Tables) -> None:
        super().__init__(specs, world)
        self.tables, found = tables, [rule_record(rule) for rule in self.rules]
        self.records = None if None in found else np.array(found, RULE)  # if all have kernels

    def _run(self, rule: Rule, state: WorldState, previous: WorldState) -> WorldState:
        record = rule_record(rule)
        return (
            self._repair(record, state, previous) if record else super()._run(rule, state, previous)
        )

    def _lift(self, state: WorldState) -> WorldState:
        return self._repair((rules.LIFT, 0.0), state, state)

    def _repair(
        self, record: tuple[int, float], state: WorldState, previous: WorldState
    ) -> WorldState:
        after = records.pack(state)
        before = records.pack(previous) if record[0] == rules.TERRAIN_COLLIDER else after
        rule = np.array([record], RULE)
        over_rows(partial(rules.repair_rows, self.tables, rule, before, after), state.rows)
        return replace(state, roots=torch.from_numpy(after.bodies["roots"].copy()))


class FusedEngine(Engine):
    """For the CPU. Networks in bfloat16, or of sizes that no kernel takes, stay in torch."""

    chain: FusedChain

    def __init__(
        self,
        world: World,
        dynamics: str,
        rules: Iterable[RuleSpec],
        temperature: float,
        precision: str,
    ) -> None:
        self.tables = records.tabulate(world)
        super().__init__(world, dynamics, rules, temperature, precision)
        self.mover: Any = None
        if not isinstance(self.dynamics, LearnedDynamics):
            from marionette_env.game.fused_dynamics import FusedGame

            self.mover = FusedGame(self.dynamics, self.tables)  # type: ignore[arg-type]
        elif precision != "bfloat16" and fits_kernels(self.dynamics.model.config):
            self.mover = FusedNetworks(self.dynamics, self.tables, precision == "int8")
        self.in_kernels = self.mover is not None

    def make_chain(self, rules: Iterable[RuleSpec]) -> FusedChain:
        return FusedChain(rules, self.world, self.tables)

    def _placed(self, state: WorldState, admit: Admit) -> WorldState:
        if self.mover is None:
            return super()._placed(state, admit)
        # The caches are written in place, as the torch path does; the small entries are not.
        memory = {
            name: entry.contiguous()
            if name.endswith("_cache")
            else entry.clone(memory_format=torch.contiguous_format)
            for name, entry in state.memory.items()
        }
        arrays = self.mover.memory_type(**{name: entry.numpy() for name, entry in memory.items()})
        before = records.pack(state)
        after = records.empty_like(before)
        advance = partial(self.mover.advance, arrays, before, after, NO_COMMANDS)
        over_rows(partial(advance, rules.CHOOSE), state.rows)
        ledger = admit(torch.from_numpy(after.bodies["chosen"].copy()))
        records.pack_ledger(ledger, after)
        over_rows(partial(advance, rules.MOVE), state.rows)
        return records.unpack(after, replace(state, ledger=ledger, memory=memory))

    def _settled(
        self, repaired: WorldState, placed: WorldState, previous: WorldState
    ) -> WorldState:
        after = records.pack(replace(repaired, repair=placed.roots))
        after = after._replace(pose=after.pose.copy())
        score = settling.new_score(0, previous.rows)
        constants = (self.tables, NO_RULES, NO_HUNT, records.pack(previous), after, score)
        over_rows(partial(settling.settle_rows, *constants), previous.rows)
        return records.unpack(after, repaired)
