"""Settles each frame: damage, guards, healing, stamina, staggers, broken parts, rage and death."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from marionette_env.rules.hits import HitTest
from marionette_env.state.geometry import bearing, wrap_angle
from marionette_env.state.world_state import NO_MOVE, Ledger, WorldState
from marionette_env.worlds.world import World

GUARD_ARC = math.radians(80)  # to either side of the guard's heading
GUARD_DAMAGE_SHARE = 0.25
GUARD_STAMINA_PER_DAMAGE = 1.2
BROKEN_DAMAGE_SCALE = 0.5


class Bookkeeper:
    """Reads only the explicit state and the move table, so the model and the game share it."""

    def __init__(self, world: World) -> None:
        self.moves = world.moves
        bodies = world.bodies
        self.hit_tests = [
            HitTest(world, attacker)
            for attacker, body in enumerate(bodies)
            if len(bodies) == 2 and bodies[1 - attacker].capsules
            if any(move.strike for move in body.moves)
        ]
        parts = [(owner, part.name) for owner, part in self.moves.parts]
        weakened = [
            [(owner, move.weakened_by) == part for part in parts]
            for owner, body in enumerate(bodies)
            for move in body.moves
        ]
        self.weakened_by = torch.tensor(weakened, device=world.device).bool()

    def settle(self, state: WorldState, previous: WorldState) -> Ledger:
        """The ledger after the frame that led from ``previous`` to ``state``."""
        moves, ledger = self.moves, state.ledger
        entry, alive = moves.entry(ledger.move), ledger.health > 0
        landed, damage, part_damage = self._blows(state, previous)

        guard_cost = damage * GUARD_STAMINA_PER_DAMAGE
        guarded = moves.guards[entry] & _faces_other(state) & (ledger.stamina >= guard_cost)
        recovery = moves.stamina_recovery * moves.recovers_stamina[entry]
        stamina = torch.minimum(ledger.stamina - guard_cost * guarded + recovery, moves.max_stamina)

        healing = moves.heals[entry] * (alive & (ledger.phase == moves.active[entry, 0]))
        health = torch.minimum(ledger.health + healing, moves.max_health)
        health = (health - torch.where(guarded, damage * GUARD_DAMAGE_SHARE, damage)).clamp_min(0)

        # A body that is already reeling builds no strain, so it cannot be locked in staggers.
        shaken = (damage > 0) & ~guarded & ~moves.is_reaction[entry]
        strain = ledger.strain + damage * shaken
        staggers = shaken & (strain >= moves.poise)
        broken = ledger.broken | (part_damage >= moves.part_durability)
        return replace(
            ledger,
            interrupt=self._interrupts(ledger, staggers, broken & ~ledger.broken, health <= 0),
            landed=landed,
            health=health,
            stamina=stamina,
            strain=strain * ~staggers,
            enraged=ledger.enraged | (health < moves.rage_health),
            part_damage=part_damage,
            broken=broken,
        )

    def _blows(self, state: WorldState, previous: WorldState) -> tuple[Tensor, Tensor, Tensor]:
        """The new ``landed`` and ``part_damage``, and between them the damage each body takes."""
        moves, ledger = self.moves, state.ledger
        entry, alive = moves.entry(ledger.move), ledger.health > 0
        striking = moves.strikes[entry] & moves.within(moves.active, ledger) & ~ledger.landed
        exposed = alive & ~moves.within(moves.invulnerable, ledger)
        weakened = (self.weakened_by[entry] & ledger.broken[:, None]).any(-1)
        power = moves.damage[entry] * torch.where(ledger.enraged, moves.rage_damage_scale, 1.0)
        power = torch.where(weakened, power * BROKEN_DAMAGE_SCALE, power)

        landed, damage = ledger.landed.clone(), torch.zeros_like(ledger.health)
        part_damage = ledger.part_damage
        for test in self.hit_tests:
            hits = test(state, previous)
            lands = hits.touches & striking[:, test.attacker] & exposed[:, test.victim]
            dealt = power[:, test.attacker] * hits.damage_scale * lands
            landed[:, test.attacker] |= lands
            damage[:, test.victim] = dealt
            part_damage = part_damage + hits.part * dealt[:, None]
        return landed, damage, part_damage

    def _interrupts(self, ledger: Ledger, staggers: Tensor, breaks: Tensor, dead: Tensor) -> Tensor:
        """Death outranks a break, which outranks a stagger."""
        moves = self.moves
        interrupt = torch.where(staggers, moves.stagger_move, ledger.interrupt)
        for part, ((owner, _), move) in enumerate(zip(moves.parts, moves.break_moves, strict=True)):
            if move != NO_MOVE:
                interrupt[:, owner] = torch.where(breaks[:, part], move, interrupt[:, owner])
        falls = torch.where(ledger.move == moves.death_move, NO_MOVE, moves.death_move)
        return torch.where(dead, falls, interrupt)


def _faces_other(state: WorldState) -> Tensor:
    toward_other = bearing(state.roots.flip(1) - state.roots)
    return wrap_angle(toward_other - state.headings).abs() <= GUARD_ARC
