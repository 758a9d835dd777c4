"""Free rollouts, in which nobody dies and no clock runs, so that only a divergence ends one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace

import torch
from torch import Tensor

from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.envs.simulation import Simulation
from marionette_env.rules import DEFAULT_RULES, Rule, RuleSpec
from marionette_env.state.world_state import NO_MOVE, WorldState
from marionette_env.tasks import Task, Verdict
from marionette_env.worlds.world import World


class NobodyDies(Rule):
    """Restores health at every frame. Rows with an odd seed are held where the monster rages."""

    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        moves = world.moves
        rages = (state.seed % 2 == 1)[:, None] & (moves.rage_health > 0)
        health = torch.where(rages, 0.99 * moves.rage_health, moves.max_health)
        # One blow can take all of a body's health, as the lair's enraged slam does. It staggers.
        falls = (state.ledger.move == moves.death_move) & (moves.stagger_move != NO_MOVE)
        move = torch.where(falls, moves.stagger_move, state.ledger.move)
        return replace(state, ledger=replace(state.ledger, health=health, move=move))


class Endless(Task):
    def judge(self, state: WorldState, previous: WorldState, world: World) -> Verdict:
        never = torch.zeros_like(state.ended)
        return Verdict(never.float(), never, never)


def endless(settings: Settings, rules: Sequence[RuleSpec]) -> Settings:
    """With ``rules`` in place of its own, and a step of one frame."""
    return replace(settings, task=Endless(), rules=(NobodyDies(), *rules), frame_skip=1)


def endless_play(
    settings: Settings, rows: int, first_seed: int, rules: Sequence[RuleSpec] = DEFAULT_RULES
) -> Simulation:
    """Episodes that have just begun."""
    simulation = Simulation(rows, endless(settings, rules))
    simulation.reset(range(first_seed, first_seed + rows))
    return simulation


def roll_out(
    engine: SkeletonEngine, state: WorldState, actions: Iterable[Tensor], held_frames: int = 1
) -> Iterator[WorldState]:
    """``state``, and then each frame while each of ``actions`` ``(rows,)`` is held in turn.

    ``engine`` has ``endless`` settings. A rollout that diverges has ``ended``, and stands still.
    """
    yield state
    for action in actions:
        for _ in range(held_frames):
            state, _ = engine.step(state, action.to(state.device))
            yield state
