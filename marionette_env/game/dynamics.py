"""The game's side of the dynamics protocol."""

import torch
from torch import Tensor

from marionette_env.dynamics.protocol import Admit, Motion
from marionette_env.game.behaviour import MonsterBehaviour
from marionette_env.game.hunter import HUNTER
from marionette_env.game.hunter_animation import HunterAnimator
from marionette_env.game.looks import LOOKS
from marionette_env.game.monster import MONSTER
from marionette_env.game.monster_animation import MonsterAnimator
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import OPPONENT, World


def check_is_arena(world: World) -> None:
    """Refuse a world that this game cannot play or draw."""
    found, needed = (
        [(body.points, body.move_names, len(body.parts)) for body in bodies]
        for bodies in (world.bodies, (MONSTER, HUNTER))
    )
    if world.manifest.game is None or found != needed or set(world.manifest.looks) - set(LOOKS):
        raise ValueError(
            "This world has no reference game, only what was learned from its recordings. Use "
            "dynamics='learned'."
        )


class GameDynamics:
    """Scripted behaviour and procedural animation. Left uncommanded, the hunter idles."""

    def __init__(self, world: World, temperature: float = 1.0) -> None:
        check_is_arena(world)
        self.behaviour, self.temperature = MonsterBehaviour(world), temperature
        self.monster, self.hunter = MonsterAnimator(world), HunterAnimator(world)

    def initial_memory(self, rows: int) -> dict[str, Tensor]:
        return self.monster.initial_memory(rows) | self.hunter.initial_memory(rows)

    def advance(self, state: WorldState, draws: Tensor, admit: Admit) -> Motion:
        token = self.behaviour.choose(state, draws[:, OPPONENT], self.temperature)
        ledger = admit(torch.stack([token, torch.zeros_like(token)], 1))
        monster, hunter = self.monster.advance(state, ledger), self.hunter.advance(state, ledger)
        return Motion(
            ledger=ledger,
            offsets=torch.cat([monster.offsets, hunter.offsets], 1),
            travel=torch.stack([monster.travel, hunter.travel], 1),
            altitude=torch.stack([monster.altitude, hunter.altitude], 1),
            turns=torch.stack([monster.turn, hunter.turn], 1),
            memory=monster.memory | hunter.memory,
        )
