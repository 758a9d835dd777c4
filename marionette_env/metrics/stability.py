"""Long free rollouts under random commands: does the model stay whole, and act like the game?"""

from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.envs.watcher import FrameWatcher
from marionette_env.progress import progress_bar
from marionette_env.rules import DEFAULT_RULES, Rule
from marionette_env.state.geometry import separation
from marionette_env.state.world_state import NO_MOVE, WorldState
from marionette_env.tasks import Task, Verdict
from marionette_env.worlds.folder import load_world
from marionette_env.worlds.world import OPPONENT, World

NEAR_RANGE = 5.0  # metres
SITUATIONS = ("near_calm", "far_calm", "near_enraged", "far_enraged")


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


@dataclass
class Statistics:
    diverged: int
    bone_error: Tensor  # (bodies,): mean share of a bone's length
    joint_speed: Tensor  # (bodies,): mean metres per frame, in the body's frame
    started: Tensor  # (situations, moves): how often the monster chose each move


class _Tally:
    """A frame hook."""

    def __init__(self, world: World, start: WorldState) -> None:
        self.world, self.previous, self.frames = world, start, 0
        self.bone_error, self.joint_speed = torch.zeros(2, len(world.bodies), dtype=torch.float64)
        self.started = torch.zeros(len(SITUATIONS), len(world.bodies[OPPONENT].moves))

    def __call__(self, state: WorldState, commands: Tensor, rewards: Tensor, plays: Tensor) -> None:
        skeleton, before, moves = self.world.skeleton, self.previous, self.world.moves
        speeds = (state.pose - before.pose)[plays].norm(dim=-1)
        for index, body in enumerate(self.world.bodies):
            self.bone_error[index] += float(
                self.world.bone_error(state.pose[plays], body.name).sum()
            )
            self.joint_speed[index] += float(
                speeds[:, skeleton.groups[body.name]][:, 1:].mean(1).sum()
            )
        self.frames += int(plays.sum())

        chosen = (state.ledger.phase == 0) & ~moves.is_reaction[moves.entry(state.ledger.move)]
        rows = chosen[:, OPPONENT] & plays
        distance = separation(before.roots)
        situation = (distance >= NEAR_RANGE) + 2 * before.ledger.enraged[:, OPPONENT]
        cells = (situation[rows].cpu(), state.ledger.move[rows, OPPONENT].cpu())
        self.started.index_put_(cells, torch.ones(len(cells[0])), accumulate=True)
        self.previous = state


def endless_play(settings: Settings, rows: int, first_seed: int) -> Simulation:
    """Episodes that have just begun, in which nobody dies and no clock runs."""
    simulation = Simulation(
        rows, replace(settings, task=Endless(), rules=(NobodyDies(), *DEFAULT_RULES))
    )
    simulation.reset(range(first_seed, first_seed + rows))
    return simulation


def roll_out(settings: Settings, rows: int, frames: int, first_seed: int) -> Statistics:
    simulation = endless_play(settings, rows, first_seed)
    tally = _Tally(simulation.world, simulation.state)
    simulation.watch(FrameWatcher(tally))
    generator = torch.Generator().manual_seed(first_seed)
    steps = range(-(-frames // settings.frame_skip))
    for _ in progress_bar(steps, f"rollouts, {simulation.engine.identity[1]}", unit="step"):
        commands = torch.randint(len(simulation.world.commands), (rows,), generator=generator)
        simulation.advance(commands.to(simulation.device))
    diverged = int(simulation.state.ended.sum())
    return Statistics(
        diverged, tally.bone_error / tally.frames, tally.joint_speed / tally.frames, tally.started
    )


def measure_stability(
    settings: Settings, rows: int, frames: int, first_seed: int
) -> dict[str, Any]:
    model, game = (
        roll_out(replace(settings, dynamics=name), rows, frames, first_seed)
        for name in (settings.dynamics, "game")
    )
    distances = total_variation(model.started, game.started)
    bodies = load_world(settings.world).bodies
    return {
        "rollouts": rows,
        "frames": frames,
        "diverged": model.diverged,
        "move_mix_distance": dict(zip(SITUATIONS, map(measured, distances), strict=True)),
    } | {
        body.name: {
            "bone_error": measured(model.bone_error[index]),
            "joint_speed_ratio": measured(model.joint_speed[index] / game.joint_speed[index]),
        }
        for index, body in enumerate(bodies)
    }


def measured(mean: Tensor) -> float | None:
    """None where there were no samples, as when a short rollout never met a situation."""
    return None if mean.isnan() else float(mean)


def total_variation(counts: Tensor, other_counts: Tensor) -> Tensor:
    """Between the distributions along the last axis. NaN where either has no samples."""
    first, second = (each / each.sum(-1, keepdim=True) for each in (counts, other_counts))
    return (first - second).abs().sum(-1) / 2
