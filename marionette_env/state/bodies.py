"""What a world's bodies are and what they can do: the data in a world's manifest.

Lengths are in metres, and times in frames. A window ``(first, last)`` includes both phases.
"""

from itertools import pairwise
from typing import Annotated, Self

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, model_validator

from marionette_env.checks import Record, one_of

FRAMES_PER_SECOND = 20
MAX_JOINTS = 1024
MAX_MOVES = 4096
FOREVER = 2**40

Window = tuple[NonNegativeInt, NonNegativeInt]


class Capsule(Record):
    """A segment between two named points of one body, with a thickness."""

    start: str
    end: str
    radius: PositiveFloat
    damage_scale: NonNegativeFloat = 1.0  # of hits taken here
    part: str | None = None  # the breakable part that hits here wear down


class Footprint(Record):
    """The ground that a body keeps to itself: a capsule along its forward axis."""

    back: float = 0.0
    front: float = 0.0
    radius: PositiveFloat = 0.3
    mass: PositiveFloat = 1.0


class Attachment(Record):
    """Points that move with a body without being joints of it, such as a weapon's."""

    name: str
    points: tuple[str, ...]


class Move(Record):
    """One move. With no ``duration`` it is held: the body is free at every frame."""

    name: str  # as ``force_moves`` takes it
    duration: Annotated[int, Field(ge=0, le=FOREVER)] = 0  # in frames
    stamina_cost: NonNegativeFloat = 0.0  # paid as it starts
    recovers_stamina: bool = False  # whether stamina returns during it
    active: Window | None = None  # a strike hits within it; a potion heals at its first phase
    strike: Capsule | None = None  # the volume that hits
    damage: NonNegativeFloat = 0.0  # the health that a hit takes
    weakened_by: str | None = None  # damage is halved once this part is broken
    invulnerable: Window | None = None  # the first and last phase in which nothing can hit it
    guards: bool = False  # whether it blocks attacks from the front
    heals: NonNegativeFloat = 0.0  # a move that heals spends a potion
    combo_next: str | None = None  # what repeating the action gives as this move ends
    # For a move with no duration, the frames after which it restarts.
    repeats_after: Annotated[int, Field(ge=0, le=FOREVER)] = 0
    # Read by the bundled game's monster alone.
    clip: str | None = None  # the move whose animation it plays, and whose range it is chosen at
    timing: tuple[tuple[int, float], ...] = ()  # (phase, the clip's frame), with lines between
    follow_up: NonNegativeFloat | None = None  # scales the chance of an attack straight after it
    # Until it is active, it closes in at this speed, in metres a frame, to this distance.
    pursuit: tuple[NonNegativeFloat, NonNegativeFloat] | None = None

    @model_validator(mode="after")
    def _check_timing(self) -> Self:
        if any(a >= b for a, b in pairwise([0, *(phase for phase, _ in self.timing)])):
            raise ValueError(f"The timing of {self.name} needs phases that rise from 1 on.")
        return self


class Part(Record):
    name: str
    durability: PositiveFloat  # damage that breaks it
    break_move: str | None = None
    joints: tuple[str, ...] = ()  # the bones that end at these are drawn as broken


class Vitals(Record):
    """A body's health and stamina, and how it reacts to damage."""

    health: PositiveFloat = 100.0  # at the start, and at most
    stamina: PositiveFloat = 100.0  # at the start, and at most
    stamina_recovery: NonNegativeFloat = 0.0  # per frame
    potions: Annotated[int, Field(ge=0, le=1000)] = 0  # at the start
    poise: NonNegativeFloat = 0.0  # damage that adds up to a stagger
    enrage_below: Annotated[float, Field(ge=0, le=1)] = 0.0  # share of full health
    rage_damage_scale: NonNegativeFloat = 1.0  # multiplies its damage while it is enraged
    stagger_move: str | None = None  # the move that a stagger starts
    death_move: str | None = None  # the move that its death starts


class Body(Record):
    """A rig with its moves. Joint 0 is the root; move 0 is what it does when it can do no other."""

    name: str  # such as "hunter"
    # The names of its joints.
    joints: Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_JOINTS)]
    parents: tuple[int, ...]  # the index of each joint's parent, and -1 for the root
    # All that it can do. The ledger refers to a move by its index here.
    moves: Annotated[tuple[Move, ...], Field(min_length=1, max_length=MAX_MOVES)]
    attachment: Attachment | None = None  # such as its weapon
    footprint: Footprint = Footprint()  # the ground that no other body may enter
    capsules: tuple[Capsule, ...] = ()  # where it can be hit
    parts: tuple[Part, ...] = ()  # those that can be broken
    vitals: Vitals = Vitals()  # its health and stamina
    root_in_body: bool = False  # the root is a joint such as the hips, and no point on the ground
    girth: PositiveFloat | None = None  # the radius that it is drawn by, if not its footprint's

    @property
    def points(self) -> tuple[str, ...]:
        return self.joints + (self.attachment.points if self.attachment else ())

    @property
    def move_names(self) -> tuple[str, ...]:
        """The name of each of ``moves``."""
        return tuple(move.name for move in self.moves)

    @property
    def reactions(self) -> set[str]:
        """Moves that only the ledger starts."""
        names = (self.vitals.stagger_move, self.vitals.death_move)
        return {name for name in (*names, *(part.break_move for part in self.parts)) if name}

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        ordered = all(0 <= parent < joint for joint, parent in enumerate(self.parents) if joint)
        if len(self.parents) != len(self.joints) or self.parents[0] != -1 or not ordered:
            raise ValueError("parents must give -1 for the root, then an earlier joint for each.")
        capsules = [*self.capsules, *(move.strike for move in self.moves if move.strike)]
        for capsule in capsules:
            one_of("point", capsule.start, self.points)
            one_of("point", capsule.end, self.points)
        for name in (joint for part in self.parts for joint in part.joints):
            one_of("joint", name, self.joints)
        for name in filter(None, [*self.reactions, *(move.combo_next for move in self.moves)]):
            one_of("move", name, self.move_names)
        parts = [capsule.part for capsule in capsules] + [move.weakened_by for move in self.moves]
        for name in filter(None, parts):
            one_of("part", name, [part.name for part in self.parts])
        return self
