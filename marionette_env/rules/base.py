"""What a repair rule is."""

from abc import ABC, abstractmethod
from dataclasses import replace

import torch
from torch import Tensor

from marionette_env.state.geometry import horizontal, with_height
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World


class Rule(ABC):
    """Repairs a batch of states at every frame, before the ledger and the task see them."""

    @property
    def name(self) -> str:
        """An env holds one rule of each name."""
        return type(self).__name__

    def initial_facts(self, state: WorldState, world: World) -> dict[str, Tensor]:
        """What the rule keeps in ``ledger.facts``, each ``(rows, ...)``, as an episode starts."""
        return {}

    @abstractmethod
    def apply(self, state: WorldState, previous: WorldState, world: World) -> WorldState:
        """Return the repaired state, without writing into the tensors of either argument.

        Move a body through ``roots``; the engine then rewrites its root step in ``pose``.
        """


def shift_roots(state: WorldState, shift: Tensor, world: World) -> WorldState:
    """Move bodies by xz ``shift`` ``(rows, bodies, 2)``, keeping their height above the ground."""
    xz = horizontal(state.roots)
    before, after = world.terrain.height(state.terrain, torch.cat([xz, xz + shift], 1)).chunk(2, 1)
    return replace(state, roots=state.roots + with_height(shift, after - before))
