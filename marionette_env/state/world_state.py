"""Everything that changes over time, as one value for the whole batch."""

from dataclasses import dataclass, field, replace

import torch
from torch import Tensor

from marionette_env.state.trees import pop_branch

NO_MOVE = -1
# A state past these has diverged.
POSE_LIMIT = 50.0  # metres from a root
RANGE_LIMIT = 2000.0  # metres between bodies, and from a root to the ground


@dataclass
class Ledger:
    """Moves, health and the other bookkeeping. Shapes are ``(envs, bodies)`` unless stated."""

    move: Tensor  # int64: each body's move, as an index into its ``moves``
    phase: Tensor  # int64: frames since that move began
    interrupt: Tensor  # int64: the move that replaces it at the next frame, or NO_MOVE
    landed: Tensor  # bool: the current move has hit, and cannot hit again
    health: Tensor  # in points; the body is dead at 0
    stamina: Tensor  # in points
    potions: Tensor  # int64: how many are left
    strain: Tensor  # damage taken since the last stagger
    enraged: Tensor  # bool
    part_damage: Tensor  # (envs, parts): damage taken by each breakable part
    broken: Tensor  # bool (envs, parts)
    facts: dict[str, Tensor] = field(default_factory=dict)  # kept by rules and tasks, (envs, ...)


@dataclass
class WorldState:
    """A batch of worlds at one frame, in metres and radians.

    ``pose`` and ``headings`` are the explicit state. Each body's first point in ``pose`` is its
    root step, and its other points are offsets from the root, all in the body's frame.
    """

    pose: Tensor  # (envs, points, 3)
    headings: Tensor  # (envs, bodies): radians about y; 0 faces +z
    turns: Tensor  # (envs, bodies): the change of heading in this frame
    roots: Tensor  # (envs, bodies, 3), world
    repair: Tensor  # (envs, bodies, 3), world: how far the rules moved each root in this frame
    terrain: Tensor  # int64 (envs,): index into the terrain bank
    look: Tensor  # int64 (envs,): index into the world's looks; only pictures depend on it
    camera_yaw: Tensor  # (envs,): the heading that the action "forward" follows
    seed: Tensor  # int64 (envs,)
    episode: Tensor  # int64 (envs,): resets since the seed was given
    frame: Tensor  # int64 (envs,): frames since the reset
    ended: Tensor  # bool (envs,): the episode is over, and waits for its reset
    ledger: Ledger  # moves, health and facts
    memory: dict[str, Tensor] = field(default_factory=dict)  # the dynamics' own, (envs, ...)
    canvas: dict[str, Tensor] = field(default_factory=dict)  # the painter's context, (envs, ...)

    @property
    def rows(self) -> int:
        """The number of envs."""
        return self.pose.shape[0]

    @property
    def device(self) -> torch.device:
        """Where its tensors are."""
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
