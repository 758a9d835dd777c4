"""The game's side of the dynamics protocol."""

from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marionette_env.checks import one_of
from marionette_env.dynamics.protocol import Choice, Motion
from marionette_env.game.behaviour import MonsterBehaviour
from marionette_env.game.behaviour_kernel import choose_move
from marionette_env.game.hunter import HUNTER
from marionette_env.game.hunter_animation import HunterAnimator
from marionette_env.game.hunter_kernel import move_hunter
from marionette_env.game.looks import LOOKS
from marionette_env.game.monster import MONSTER
from marionette_env.game.monster_animation import MonsterAnimator
from marionette_env.game.monster_kernel import move_monster
from marionette_env.state.stage import Kernel, Offer
from marionette_env.state.world_state import Ledger, WorldState
from marionette_env.worlds.world import OPPONENT, PLAYER, World

BODIES = (MONSTER, HUNTER)
CONTROLS = 64  # more than either body has


def check_is_arena(world: World) -> None:
    """Refuse a world that this game cannot play or draw."""
    found, needed = (
        [
            (b.points, b.move_names[: len(own.moves)], len(b.parts))
            for b, own in zip(bodies, BODIES, strict=False)
        ]
        for bodies in (world.bodies, BODIES)
    )
    if world.manifest.game is None or found != needed or set(world.manifest.looks) - set(LOOKS):
        raise ValueError(
            "This world has no reference game, only what was learned from its recordings. Use "
            "dynamics='learned'."
        )
    if world.bodies[PLAYER].move_names != HUNTER.move_names:
        raise ValueError("The game has no further moves for the hunter. Remove them.")
    for move in world.bodies[OPPONENT].moves:
        one_of(f"clip for the monster's {move.name}:", move.clip or move.name, MONSTER.move_names)


class GameDynamics:
    """Scripted behaviour and procedural animation. Left uncommanded, the hunter idles."""

    def __init__(self, world: World) -> None:
        check_is_arena(world)
        self.behaviour = MonsterBehaviour(world)
        self.monster, self.hunter = MonsterAnimator(world), HunterAnimator(world)

    def initial_memory(self, rows: int) -> dict[str, Tensor]:
        return self.monster.initial_memory(rows) | self.hunter.initial_memory(rows)

    def choose(self, state: WorldState, draws: Tensor, temperature: float) -> Choice:
        token = self.behaviour.choose(state, draws[:, OPPONENT], temperature)
        return Choice(torch.stack([token, torch.zeros_like(token)], 1))

    def move(self, state: WorldState, ledger: Ledger, choice: Choice) -> Motion:
        monster, hunter = self.monster.advance(state, ledger), self.hunter.advance(state, ledger)
        return Motion(
            offsets=torch.cat([monster.offsets, hunter.offsets], 1),
            travel=torch.stack([monster.travel, hunter.travel], 1),
            altitude=torch.stack([monster.altitude, hunter.altitude], 1),
            turns=torch.stack([monster.turn, hunter.turn], 1),
            memory=monster.memory | hunter.memory,
        )

    def cpu_kernels(self, temperature: float, plays_player: bool) -> dict[str, Offer]:
        def with_room(**own: Any) -> Callable[[], dict[str, Any]]:
            size = max(CONTROLS, len(self.behaviour.tokens), len(self.behaviour.follow_up))
            return lambda: own | {"room": np.empty((2, size), np.float32)}

        monster, hunter = self.monster, self.hunter
        overlays = torch.cat([monster.enraged, monster.horns_broken])
        beast = with_room(
            clips=monster.clips.values,
            overlays=overlays,
            gaits=monster.gaits,
            pursuits=monster.pursuits,
        )
        person = with_room(clips=hunter.clips.values, runs=hunter.runs)
        urges = with_room(urges=self.behaviour.tables(), temperature=temperature)
        return {
            "choose": [Kernel(choose_move, urges)],
            "move": [
                Kernel(move_monster, beast, memory=True),
                Kernel(move_hunter, person, memory=True),
            ],
        }
