"""Long free rollouts under random commands: does the model stay whole, and act like the game?"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from marionette_env.engine.settings import Settings
from marionette_env.metrics.gauge import Gauge, Readings, measured
from marionette_env.metrics.rollouts import endless_play, roll_out
from marionette_env.progress import progress_bar
from marionette_env.state.trees import take_rows
from marionette_env.worlds.folder import load_world
from marionette_env.worlds.world import OPPONENT, World

NEAR_RANGE = 5.0  # metres
SITUATIONS = ("near_calm", "far_calm", "near_enraged", "far_enraged")


def measure_stability(
    settings: Settings, rows: int, frames: int, first_seed: int
) -> dict[str, Any]:
    world = load_world(settings.world)
    model, game = (
        _random_play(replace(settings, dynamics=name), rows, frames, first_seed)
        for name in (settings.dynamics, "game")
    )
    distances = total_variation(_chosen_moves(model, world), _chosen_moves(game, world))
    ours, true = (take_rows(each.played(), each.played().plays) for each in (model, game))
    speed_ratios = ours.joint_speed.double().mean(0) / true.joint_speed.double().mean(0)
    return {
        "rollouts": rows,
        "frames": frames,
        "diverged": int(model.diverged.sum()),
        "move_mix_distance": dict(zip(SITUATIONS, map(measured, distances), strict=True)),
    } | {
        body.name: {
            "bone_error": measured(ours.bone_error[:, index].double().mean()),
            "joint_speed_ratio": measured(speed_ratios[index]),
        }
        for index, body in enumerate(world.bodies)
    }


def _random_play(settings: Settings, rows: int, frames: int, first_seed: int) -> Readings:
    play, generator = endless_play(settings, rows, first_seed), torch.Generator()
    generator.manual_seed(first_seed)
    steps = range(-(-frames // settings.frame_skip))
    actions = (
        torch.randint(len(play.world.commands), (rows,), generator=generator)
        for _ in progress_bar(steps, f"rollouts, {play.engine.identity[1]}", unit="step")
    )
    states = roll_out(play.skeleton_engine, play.state, actions, settings.frame_skip)
    return Gauge(play.skeleton_engine.world).of_rollouts(states)


def _chosen_moves(readings: Readings, world: World) -> Tensor:
    """``(situation, move)``: how often the monster chose each, by the frame before it began."""
    situations = (readings.separation >= NEAR_RANGE) + 2 * readings.enraged[..., OPPONENT]
    body, played = world.bodies[OPPONENT], readings.played()
    counts = torch.zeros(len(SITUATIONS), len(body.moves))
    for move, name in enumerate(body.move_names):
        if name not in body.reactions:
            begins = played.plays & (played.begun_move[..., OPPONENT] == move)
            counts[:, move] = situations[:-1][begins].bincount(minlength=len(SITUATIONS))
    return counts


def total_variation(counts: Tensor, other_counts: Tensor) -> Tensor:
    """Between the distributions along the last axis. NaN where either has no samples."""
    first, second = (each / each.sum(-1, keepdim=True) for each in (counts, other_counts))
    return (first - second).abs().sum(-1) / 2
