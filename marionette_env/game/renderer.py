"""The game's own pictures: what ``dynamics="game"`` shows, and what the painter learns."""

import math

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from marionette_env.bridge.camera import Camera, follow_camera
from marionette_env.bridge.cones import CONE_SIZE, pack_cones
from marionette_env.bridge.ground import stand_of
from marionette_env.bridge.props import PIECE_NAMES, PropShapes
from marionette_env.bridge.raster import rasterise
from marionette_env.bridge.shadows import seen_from_sun, sun_axes
from marionette_env.game import shader, shading_passes
from marionette_env.game.dynamics import check_is_arena
from marionette_env.game.flesh import FLESH, Anchor, Flesh
from marionette_env.game.looks import LOOKS, SIGNALS, Look, rgb
from marionette_env.game.shading_passes import SAMPLES, Frames, Scenery
from marionette_env.kernels.jit import runs_on
from marionette_env.state.props import Props
from marionette_env.state.world_state import WorldState
from marionette_env.worlds.world import OPPONENT, World

NOISE_CELLS = 128
NOISE_BLURS = (3.0, 0.9)  # cells, for the rolling layer and the grain
PROP_GLOW = {"pickup": 0.6, "sealed_lintel": 0.5, "open_lintel": 0.7}


class GameRenderer:
    def __init__(self, world: World) -> None:
        def constant(values: object) -> Tensor:
            return torch.tensor(values, dtype=torch.float32, device=world.device)

        check_is_arena(world)
        self.world, self.props = world, PropShapes(world)
        looks = [LOOKS[name] for name in world.manifest.looks]
        flesh = [piece for body in world.bodies for piece in FLESH[body.name]]
        self.anchors = constant(
            [
                _weights(world, index, anchor)
                for index, body in enumerate(world.bodies)
                for piece in FLESH[body.name]
                for anchor in (piece.start, piece.end)
            ]
        )
        # Indexed by look, rage and broken horns.
        self.skins = constant(
            [
                [[[_skin(p, look, r, b) for p in flesh] for b in (0, 1)] for r in (0, 1)]
                for look in looks
            ]
        )
        self.casters = constant([i for i, piece in enumerate(flesh) if piece.shadow]).long()
        pieces = [
            Flesh("", "", (0, 0), n, gloss=0.3, glow=PROP_GLOW.get(n, 0)) for n in PIECE_NAMES
        ]
        self.prop_materials = constant([_skin(piece, looks[0], 0, 0)[2:] for piece in pieces])
        self.airs = constant([_air(look) for look in looks])
        self.sun_axes = sun_axes(constant([look.sun_direction for look in looks]))
        self.noise = F.pad(constant(_noise()), (0, 2, 0, 2), mode="circular")

    def draw(
        self,
        state: WorldState,
        size: tuple[int, int],
        props: Props | None = None,
        use_kernel: bool = True,
    ) -> Tensor:
        """uint8 ``(rows, height, width, 3)``, without the bars."""
        return _shade(*self._rasterise(state, size, props, use_kernel), use_kernel)

    def draw_with_mask(
        self, state: WorldState, size: tuple[int, int], props: Props | None = None
    ) -> tuple[Tensor, Tensor]:
        """The picture, and a mask of the pixels that are at least half body or weapon."""
        scenery, frames = self._rasterise(state, size, props, True)
        on_body = (frames.cone >= 0) & (frames.cone < self.skins.shape[-2])
        return _shade(scenery, frames, True), F.avg_pool2d(on_body.float(), SAMPLES) >= 0.5

    def _rasterise(
        self, state: WorldState, size: tuple[int, int], props: Props | None, use_kernel: bool
    ) -> tuple[Scenery, Frames]:
        world, camera = self.world, follow_camera(state, self.world)
        solids, casters = self._solids(state, camera, props)
        fine = (SAMPLES * size[0], SAMPLES * size[1])
        cones = solids[..., :CONE_SIZE]
        surface = rasterise(world.terrain, state.terrain, camera, cones, fine, use_kernel)
        across, up = camera.ray_slopes(*fine)
        axes, bank = self.sun_axes[state.look], world.terrain
        turns = -across.atan() / math.tau
        return Scenery(self.noise, bank.slopes, bank.period, across, turns), Frames(
            air=self.airs[state.look],
            stand=stand_of(state.terrain, camera),
            sun_axes=axes.flatten(1),
            up=up,
            solids=solids,
            casters=seen_from_sun(casters, axes),
            depth=surface.depth,
            cone=surface.cone,
        )

    def _solids(
        self, state: WorldState, camera: Camera, props: Props | None
    ) -> tuple[Tensor, Tensor]:
        """All cones with their materials, and those of them that cast shadows."""
        ledger = state.ledger
        ends = self.anchors @ camera.to_view(self.world.skeleton.world_points(state))
        skins = self.skins[
            state.look, ledger.enraged[:, OPPONENT].long(), ledger.broken[:, 0].long()
        ]
        solids = torch.cat(
            [pack_cones(ends.unflatten(1, (-1, 2)), skins[..., :2]), skins[..., 2:]], -1
        )
        casters = solids[:, self.casters]
        if props is None:
            return solids, casters
        cones, names = self.props.place(props, state, camera)
        pieces = torch.cat([cones, self.prop_materials[names]], -1)
        return torch.cat([solids, pieces], 1), torch.cat([casters, pieces], 1)


def _shade(scenery: Scenery, frames: Frames, use_kernel: bool) -> Tensor:
    if use_kernel and runs_on(frames.depth.device):
        return shading_passes.shade_in_kernel(scenery, frames)
    return shading_passes.shade_in_torch(scenery, frames)


def _weights(world: World, body: int, anchor: Anchor) -> list[float]:
    weights, first = [0.0] * world.skeleton.point_count, world.skeleton.point_slices[body].start
    for name, weight in ({anchor: 1.0} if isinstance(anchor, str) else anchor).items():
        weights[first + world.bodies[body].points.index(name)] = weight
    return weights


def _skin(piece: Flesh, look: Look, enraged: int, broken: int) -> list[float]:
    """The two radii, and then the material as the shader reads it."""
    radii, colour, band, glow, band_glow = (
        piece.radii,
        piece.colour,
        piece.band,
        piece.glow,
        piece.glow,
    )
    if broken and piece.broken is not None:
        radii, colour = piece.broken, "scar"
    if enraged and piece.rage == "band":
        band, band_glow = "rage", 0.85
    if enraged and piece.rage == "colour":
        colour, glow, band_glow = "rage", 0.85, 0.85
    palette = SIGNALS | look._asdict()
    colours = [rgb(palette[name or colour]) for name in (colour, band, piece.underside)]
    return [*radii, *np.ravel(colours), piece.gloss, glow, band_glow]


def _air(look: Look) -> list[float]:
    colours = [rgb(getattr(look, name)) for name in shader.AIR_COLOURS]
    return [*np.ravel(colours), *_unit(look.sun_direction)]


def _unit(vector: np.typing.ArrayLike) -> np.ndarray:
    return np.asarray(vector) / np.linalg.norm(vector)


def _noise() -> list:
    """Blurred white noise of unit variance that tiles, one layer per blur."""
    frequencies = np.hypot(*np.meshgrid(*[np.fft.fftfreq(NOISE_CELLS)] * 2))
    white = np.random.default_rng(0).normal(size=(len(NOISE_BLURS), NOISE_CELLS, NOISE_CELLS))
    filters = np.exp(-2 * (np.pi * frequencies * np.array(NOISE_BLURS)[:, None, None]) ** 2)
    layers = np.fft.ifft2(np.fft.fft2(white) * filters).real
    return (layers / layers.std((1, 2), keepdims=True)).tolist()
