"""Long random play, audited frame by frame for consequences that fail to last."""

from collections import Counter
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import Watcher
from marionette_env.progress import progress_bar
from marionette_env.rules import Rule, horizontal, random_draws
from marionette_env.state.trees import where_rows
from marionette_env.state.world_state import NO_MOVE, WorldState
from marionette_env.tasks import Task, Verdict, resolve_task
from marionette_env.tasks.crests import CRESTS
from marionette_env.worlds.folder import load_world
from marionette_env.worlds.world import OPPONENT, PLAYER, World

EPISODE_FRAMES = 600
STREAM = 2


class Auditor(Watcher):
    """Counts, for each promise, how often it was put to the test and how often it was broken."""

    def __init__(self, world: World) -> None:
        self.moves = world.moves
        self.frames = 0
        self.tested: Counter[str] = Counter()
        self.violations: Counter[str] = Counter()
        self.previous: WorldState | None = None

    def start(self, state: WorldState, mask: Tensor) -> None:
        state = replace(state, memory={}, canvas={})
        self.previous = state if self.previous is None else where_rows(mask, state, self.previous)

    def frame(self, state: WorldState, commands: Tensor, rewards: Tensor, plays: Tensor) -> None:
        assert self.previous is not None
        now, before, moves = state.ledger, self.previous.ledger, self.moves
        falls = (now.move == moves.death_move) | (moves.death_move == NO_MOVE)
        starts, entry = now.phase == 0, moves.entry(now.move)
        cost, drinks = moves.stamina_cost[entry] * starts, (moves.heals[entry] > 0) & starts
        promises = {
            "the dead stay dead": (before.health <= 0, (now.health <= 0) & falls),
            "spent potions stay spent": (
                drinks | (before.potions < moves.max_potions),
                (now.potions == before.potions - drinks.long()) & (now.potions >= 0),
            ),
            "broken parts stay broken": (before.broken, now.broken),
            "no move starts without its stamina": (cost > 0, before.stamina >= cost),
        }
        if "gate_open" in now.facts:
            has_all, is_open = now.facts["crest_taken"].sum(1) == CRESTS, now.facts["gate_open"]
            promises["the gate is shut under five crests"] = (~has_all, ~is_open)
            promises["the gate opens at five"] = (has_all & ~before.facts["gate_open"], is_open)
            promises["the gate stays open"] = (before.facts["gate_open"], is_open)
        for name, (applies, kept) in promises.items():
            self.tested[name] += int(applies[plays].sum())
            self.violations[name] += int((applies & ~kept)[plays].sum())
        self.frames += int(plays.sum())
        self.previous = replace(state, memory={}, canvas={})


@dataclass(frozen=True)
class HeldOpen(Task):
    """``task`` without its endings, so that play goes on after a death or an escape.

    Random play seldom kills or collects, so in half of the episodes it gets a head start: a worn
    monster, or crests that lie close by.
    """

    task: Task

    def rules(self, world: World) -> tuple[Rule, ...]:
        return self.task.rules(world)

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        facts, helped = self.task.initial_facts(state, world), _helped(state)
        if "crest_xz" in facts:
            home = horizontal(state.roots[:, PLAYER, None])
            nearer = torch.where(helped, 0.15, 1.0)[:, None, None]
            facts["crest_xz"] = home + (facts["crest_xz"] - home) * nearer
        return facts

    def judge(self, state: WorldState, previous: WorldState, world: World) -> Verdict:
        verdict = self.task.judge(state, previous, world)
        return replace(verdict, terminated=state.frame >= EPISODE_FRAMES)


def measure_persistence(
    settings: Settings, rows: int, frames: int, first_seed: int
) -> dict[str, Any]:
    """At least ``frames`` frames of ``settings.task`` under random commands."""
    task = resolve_task(settings.task, load_world(settings.world))
    simulation = Simulation(rows, replace(settings, task=HeldOpen(task)))
    auditor, generator = (
        Auditor(simulation.skeleton_engine.world),
        torch.Generator().manual_seed(first_seed),
    )
    with (
        simulation.watched_by(auditor),
        progress_bar(total=frames, desc="persistence", unit="frame") as bar,
    ):
        while auditor.frames < frames:
            before = auditor.frames
            simulation.reset(None if before else range(first_seed, first_seed + rows))
            _wear_down(simulation)
            while not simulation.state.ended.all():
                commands = torch.randint(
                    len(simulation.world.commands), (rows,), generator=generator
                )
                simulation.advance(commands.to(simulation.device))
                bar.update(min(auditor.frames, frames) - bar.n)
            if auditor.frames - before < rows * EPISODE_FRAMES / 2:  # most rows diverged
                break
    promises = {
        name: {"tested": tested, "violations": auditor.violations[name]}
        for name, tested in auditor.tested.items()
    }
    return {"frames": auditor.frames, "promises": promises}


def _helped(state: WorldState) -> Tensor:
    return random_draws(state, STREAM)[:, 0] < 0.5


def _wear_down(simulation: Simulation) -> None:
    snapshot = simulation.get_state()
    ledger, helped = snapshot.state.ledger, _helped(snapshot.state)
    ledger.health[helped, OPPONENT] *= 0.1
    ledger.part_damage[helped] = 0.95 * simulation.world.moves.part_durability
    simulation.set_state(snapshot)
