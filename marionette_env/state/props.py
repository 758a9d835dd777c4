"""Things that a task places in the world."""

from dataclasses import dataclass
from enum import IntEnum

from torch import Tensor

MAX_PROPS = 64


class PropKind(IntEnum):
    """What a prop looks like."""

    NONE = 0  # an empty slot
    PICKUP = 1  # a crest, or anything else to collect
    GATE_SHUT = 2  # a gate that is shut
    GATE_OPEN = 3  # the same gate, open


@dataclass
class Props:
    """A fixed number of slots per env. An empty slot has the kind ``NONE``."""

    kind: Tensor  # int64 (envs, slots)
    xz: Tensor  # (envs, slots, 2), world; a prop stands on the ground there
    heading: Tensor  # (envs, slots); a gate is passed through along it


def check_props(props: Props, rows: int) -> None:
    shape = props.kind.shape
    fits = len(shape) == 2 and shape[0] == rows and shape[1] <= MAX_PROPS
    if not fits or props.heading.shape != shape or props.xz.shape != (*shape, 2):
        raise ValueError(
            f"A task's props need kind and heading of shape ({rows}, slots) and xz of shape "
            f"({rows}, slots, 2), with at most {MAX_PROPS} slots. Got {tuple(shape)}, "
            f"{tuple(props.heading.shape)} and {tuple(props.xz.shape)}."
        )
