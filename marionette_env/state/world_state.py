"""Everything that changes over time, as one value indexed by row."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from marionette_env.state.rows import pop_branch

NO_MOVE = -1
# A state past these has diverged.
POSE_LIMIT = 50.0  # metres from a root
RANGE_LIMIT = 2000.0  # metres between bodies, and from a root to the ground


@dataclass
class Ledger:
    """Closed-form bookkeeping. Shapes are ``(rows, bodies)`` unless stated."""

    move: Tensor  # int64: each body's token
    phase: Tensor  # int64: frames since that move began
    interrupt: Tensor  # int64: the token that replaces it at the next frame, or NO_MOVE
    landed: Tensor  # bool: the current move has hit, and cannot hit again
    health: Tensor
    stamina: Tensor
    potions: Tensor  # int64
    strain: Tensor  # damage taken since the last stagger
    enraged: Tensor  # bool
    part_damage: Tensor  # (rows, parts)
    broken: Tensor  # bool (rows, parts)
    facts: dict[str, Tensor] = field(default_factory=dict)  # kept by rules and tasks, (rows, ...)


@dataclass
class WorldState:
    """A batch of worlds at one frame, in metres and radians.

    ``pose`` and ``headings`` are the explicit state. Each body's first point in ``pose`` is its
    root step, and its other points are offsets from the root, all in the body's frame.
    """

    pose: Tensor  # (rows, points, 3)
    headings: Tensor  # (rows, bodies)
    turns: Tensor  # (rows, bodies): the change of heading in this frame
    roots: Tensor  # (rows, bodies, 3), world
    repair: Tensor  # (rows, bodies, 3), world: how far the rules moved each root in this frame
    terrain: Tensor  # int64 (rows,): index into the terrain bank
    look: Tensor  # int64 (rows,): index into the world's looks; only pictures depend on it
    camera_yaw: Tensor  # (rows,): the heading that the command "forward" follows
    seed: Tensor  # int64 (rows,)
    episode: Tensor  # int64 (rows,): resets since the seed was given
    frame: Tensor  # int64 (rows,): frames since the reset
    ended: Tensor  # bool (rows,): the episode is over, and the row stands still until it is reset
    ledger: Ledger
    memory: dict[str, Tensor] = field(default_factory=dict)  # the dynamics' own, (rows, ...)
    canvas: dict[str, Tensor] = field(default_factory=dict)  # the painter's context, (rows, ...)

    @property
    def rows(self) -> int:
        return self.pose.shape[0]

    @property
    def device(self) -> torch.device:
        return self.pose.device

    def without_facts(self) -> "WorldState":
        """So that frames played under different rules can be stacked."""
        return replace(self, ledger=replace(self.ledger, facts={}))

    @classmethod
    def from_tensors(cls, tensors: dict[str, Tensor]) -> "WorldState":
        """The inverse of ``rows.named_tensors``. Raises TypeError if a name is missing or new."""
        remaining = dict(tensors)
        branches = ("ledger.facts.", "memory.", "canvas.")
        facts, memory, canvas = (pop_branch(remaining, prefix) for prefix in branches)
        ledger = Ledger(facts=facts, **pop_branch(remaining, "ledger."))
        return cls(ledger=ledger, memory=memory, canvas=canvas, **remaining)
