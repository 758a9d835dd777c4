"""The two stages in which the bundled model, the game and a model of your own differ."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import torch
from torch import Tensor

from marionette_env.state import noise
from marionette_env.state.world_state import Ledger, WorldState
from marionette_env.worlds.world import World


@dataclass
class Choice:
    """The move that each body would start. The agent's action replaces that of the last body."""

    moves: Tensor  # int64 (envs, bodies): indices into each body's moves
    notes: Any = None  # whatever ``choose`` has worked out that ``move`` needs again


@dataclass
class Motion:
    """The next frame, before it is placed in the world and repaired. Metres and radians."""

    offsets: Tensor  # (envs, points, 3) from each root, in the body's frame; root slots are unused
    travel: Tensor  # (envs, bodies, 2): each root's xz step, in the world
    altitude: Tensor  # (envs, bodies): each root's height above the ground where it arrives
    turns: Tensor  # (envs, bodies)
    memory: dict[str, Tensor] = field(default_factory=dict)  # laid out as ``initial_memory``
    ledger: Ledger | None = None  # for a model that predicts health or stamina itself


class Dynamics(Protocol):
    """Batched over envs, in plain torch. All that it must remember is in ``state.memory``.

    If it also has ``prepare(world)``, the env calls that once and uses the result in its place.
    That is where to move weights to ``world.device``.
    """

    def initial_memory(self, rows: int) -> dict[str, Tensor]:
        """``state.memory`` for ``rows`` episodes that have just begun, each ``(envs, ...)``."""

    def choose(self, state: WorldState, draws: Tensor, temperature: float) -> Choice:
        """Sample the moves with ``draws`` ``(envs, bodies)``, which are uniform in [0, 1)."""

    def move(self, state: WorldState, ledger: Ledger, choice: Choice) -> Motion:
        """The frame after ``state``, in which the bodies are at ``ledger.move`` and ``.phase``."""


def sample_moves(
    logits: Sequence[Tensor], draws: Tensor, temperature: float, world: World
) -> Tensor:
    """Moves ``(envs, bodies)`` from each body's ``logits`` ``(envs, moves)``.

    Staggers and deaths are never drawn, since only the ledger starts those. Logits with a NaN give
    the move -1, which the env refuses.
    """
    found, needed = (
        [tuple(own.shape) for own in logits],
        [(len(draws), len(b.moves)) for b in world.bodies],
    )
    if found != needed:
        raise ValueError(f"sample_moves needs logits of shapes {needed}, by body; got {found}.")
    faulty = torch.stack([~(own < torch.inf).all(1) for own in logits], 1)
    return draw_moves(logits, draws, temperature, world).masked_fill(faulty, -1)


def draw_moves(logits: Sequence[Tensor], draws: Tensor, temperature: float, world: World) -> Tensor:
    """``sample_moves``, with no checks."""
    barred = world.moves.is_reaction.split([len(body.moves) for body in world.bodies])
    chances = [
        noise.tempered(own.masked_fill(mask, -torch.inf), temperature)
        for own, mask in zip(logits, barred, strict=True)
    ]
    return torch.stack(list(map(noise.pick, chances, draws.unbind(1))), 1)
