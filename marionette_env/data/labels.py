"""Semantic labels, computed from the state and the ledger."""

from torch import Tensor

from marionette_env.state.geometry import separation
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

COMBAT_RANGE = 10.0  # metres
LOW_SHARE = 0.3


def label_frames(frames: WorldState, world: World) -> dict[str, Tensor]:
    """Bool ``(rows, bodies)`` by name."""
    ledger, moves = frames.ledger, world.moves
    entry, alive = moves.entry(ledger.move), ledger.health > 0
    gap = separation(frames.roots)[:, None]
    strikes = moves.strikes[entry]
    part_broken = alive & False
    for part, (owner, _) in enumerate(moves.parts):
        part_broken[:, owner] |= ledger.broken[:, part]
    return {
        "in_combat": (gap < COMBAT_RANGE) & alive & alive.flip(1) & (len(world.bodies) == 2),
        "attacking": strikes,
        "telegraphing": strikes & (ledger.phase < moves.active[entry, 0]),
        "invulnerable": moves.within(moves.invulnerable, ledger),
        "guarding": moves.guards[entry],
        "healing": moves.heals[entry] > 0,
        "staggered": moves.is_reaction[entry] & alive,
        "enraged": ledger.enraged,
        "part_broken": part_broken,
        "low_health": ledger.health < LOW_SHARE * moves.max_health,
        "low_stamina": ledger.stamina < LOW_SHARE * moves.max_stamina,
        "dead": ~alive,
    }
