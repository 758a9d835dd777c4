"""The shapes of props."""

from typing import NamedTuple

import torch
from torch import Tensor

from marionette_env.bridge.camera import Camera
from marionette_env.bridge.cones import pack_cones
from marionette_env.state.geometry import rotate, with_height
from marionette_env.state.props import PropKind, Props
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import World

Point = tuple[float, float, float]


class Piece(NamedTuple):
    """One cone, in metres from where its prop stands."""

    name: str
    start: Point
    end: Point
    radii: tuple[float, float]


def _frame(lintel: str) -> list[Piece]:
    posts = [Piece("post", (x, -1.5, 0), (x, 3.0, 0), (0.36, 0.26)) for x in (1.6, -1.6)]
    return [*posts, Piece(lintel, (-2.0, 3.1, 0), (2.0, 3.1, 0), (0.26, 0.26))]


SHAPES = {
    PropKind.NONE: [],
    PropKind.PICKUP: [Piece("pickup", (0, 0.85, 0), (0, y, 0), (0.3, 0.04)) for y in (0.2, 1.5)],
    PropKind.GATE_SHUT: [
        *_frame("sealed_lintel"),
        *(Piece("bar", (x, -1.5, 0), (x, 3.0, 0), (0.11, 0.11)) for x in (-0.8, 0, 0.8)),
    ],
    PropKind.GATE_OPEN: _frame("open_lintel"),
}
PIECE_NAMES = ("pickup", "post", "sealed_lintel", "open_lintel", "bar")


class PropShapes:
    def __init__(self, world: World) -> None:
        self.terrain = world.terrain
        most, hidden = max(map(len, SHAPES.values())), Piece("bar", (0, 0, 0), (0, 0, 0), (0, 0))
        padded = [SHAPES[kind] + [hidden] * (most - len(SHAPES[kind])) for kind in PropKind]
        self.ends, self.radii, self.pieces = (
            torch.tensor(
                [[read(piece) for piece in pieces] for pieces in padded], device=world.device
            )
            for read in (
                lambda p: (p.start, p.end),
                lambda p: p.radii,
                lambda p: PIECE_NAMES.index(p.name),
            )
        )

    def place(self, props: Props, state: WorldState, camera: Camera) -> tuple[Tensor, Tensor]:
        """Cones ``(rows, K, 8)``, and the index ``(rows, K)`` of each in ``PIECE_NAMES``."""
        base = with_height(props.xz, self.terrain.height(state.terrain, props.xz))
        ends = (
            rotate(self.ends[props.kind], props.heading[..., None, None]) + base[:, :, None, None]
        )
        ends = camera.to_view(ends.flatten(1, 3)).unflatten(1, (-1, 2))
        return pack_cones(ends, self.radii[props.kind].flatten(1, 2)), self.pieces[
            props.kind
        ].flatten(1)
