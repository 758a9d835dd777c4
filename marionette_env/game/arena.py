"""Builds the game's world: its two bodies, a bank of terrains and a pool of starts."""

from dataclasses import replace

import numpy as np
import torch

from marionette_env.game.dynamics import GameDynamics, check_is_arena
from marionette_env.game.hunter import COMMANDS, HUNTER
from marionette_env.game.hunter_animation import HunterAnimator
from marionette_env.game.kinematics import Ground
from marionette_env.game.looks import LOOKS
from marionette_env.game.monster import MONSTER
from marionette_env.game.monster_animation import MonsterAnimator
from marionette_env.state.geometry import facing, with_height, wrap_angle
from marionette_env.state.trees import take_rows
from marionette_env.terrain import hills
from marionette_env.worlds.world import Manifest, Starts, World

BUNDLED_TERRAIN_SEED = 0
TEST_TERRAIN_SEED = 2**62 + 1  # beyond the seeds that reports use
START_DISTANCE = (6.0, 11.0)  # metres


def build_arena(
    terrain_seed: int = BUNDLED_TERRAIN_SEED, terrains: int = 49, starts: int = 1024
) -> World:
    """The game's world, without a fitted model. Another ``terrain_seed`` gives unseen ground."""
    manifest = Manifest(
        bodies=(MONSTER, HUNTER),
        commands=COMMANDS,
        terrain_cell_size=hills.CELL_SIZE,
        looks=tuple(LOOKS),
        game="arena",
    )
    world = World(
        manifest, hills.generate_hills(terrain_seed, terrains), Starts(*[torch.empty(0)] * 4)
    )
    world.starts = _draw_starts(world, np.random.default_rng(terrain_seed), starts)
    return world


def on_new_terrain(world: World, terrain_seed: int) -> World:
    """``world``, model and all, on terrain and starts that it has never seen."""
    check_is_arena(world)
    stage = build_arena(terrain_seed)
    manifest = world.manifest.model_copy(update={"terrain_cell_size": hills.CELL_SIZE})
    return replace(world.as_stored(), manifest=manifest, heights=stage.heights, starts=stage.starts)


def _draw_starts(world: World, rng: np.random.Generator, count: int) -> Starts:
    """Both bodies at rest, the hunter facing the monster, and no joint in the ground."""
    tries = 2 * count + 16

    def uniform(low: float, high: float, *shape: int) -> torch.Tensor:
        return torch.from_numpy(rng.uniform(low, high, (tries, *shape))).float()

    terrain = torch.arange(tries) % len(world.terrain)
    hunter_xz, sight = uniform(0, hills.PERIOD, 2), uniform(-np.pi, np.pi)
    xz = torch.stack([hunter_xz + facing(sight) * uniform(*START_DISTANCE, 1), hunter_xz], 1)
    headings = wrap_angle(torch.stack([sight + np.pi + uniform(-2.0, 2.0), sight], 1))

    game, poses = GameDynamics(world), []
    clear = world.terrain.gradient(terrain, xz).norm(dim=-1).amax(1) < 0.6
    animators: list[MonsterAnimator | HunterAnimator] = [game.monster, game.hunter]
    for body, animator in enumerate(animators):
        ground = Ground(world.terrain, terrain, xz[:, body], headings[:, body])
        poses.append(animator.pose(animator.clips.rest.repeat(tries, 1), ground))
        clear &= (poses[-1][..., 1] >= ground.under(poses[-1]))[:, 1:].all(1)
    roots = with_height(xz, world.terrain.height(terrain, xz))
    candidates = Starts(torch.cat(poses, 1), headings, roots, terrain)
    return take_rows(candidates, clear.nonzero()[:count, 0])
