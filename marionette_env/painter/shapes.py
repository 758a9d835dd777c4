"""The fitted solids around the bones, and the sun that casts their shadows."""

from dataclasses import dataclass

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from marionette_env.bridge.buffers import Scene
from marionette_env.bridge.camera import Camera
from marionette_env.bridge.cones import pack_cones
from marionette_env.bridge.control import GUIDES, VARIANTS, Bridge
from marionette_env.bridge.shadows import seen_from_sun, sun_axes
from marionette_env.state.geometry import facing, with_height
from marionette_env.state.props import Props
from marionette_env.state.world_state import WorldState

# How fast each kind of parameter learns, against the networks' weights.
RADIUS_GAIN, SHADOW_GAIN, SUN_GAIN = 4.0, 0.3, 3.0


@dataclass
class Subject:
    """What a batch of pictures shows."""

    bridge: Bridge
    state: WorldState
    camera: Camera
    props: Props | None

    def control(self, size: int) -> Tensor:
        return self.bridge.draw(self.state, (size, size), self.props, camera=self.camera)


class Shapes(nn.Module):
    """One cone for each of the bridge's tubes. With all parameters at zero, they are those tubes,
    under a sun that stands overhead."""

    def __init__(self, bones: int, looks: int) -> None:
        super().__init__()
        self.log_radii = nn.Parameter(torch.zeros(bones, VARIANTS, 2))
        self.shifts = nn.Parameter(torch.zeros(bones, 2, GUIDES))  # of each end, toward its guides
        self.shadow_growth = nn.Parameter(torch.zeros(bones, 1))  # a bone may cast none
        # A part that turns with the camera, and one that is fixed in the world.
        self.sun = nn.Parameter(torch.zeros(looks, 2, 2))

    def forward(self, subject: Subject) -> tuple[Scene, Tensor]:
        """Also gives each cone's skin ``(rows, K)``: the bones' variants come first, then props."""
        bridge, state, camera = subject.bridge, subject.state, subject.camera
        points = camera.to_view(bridge.world.skeleton.world_points(state))
        ends = points[:, bridge.ends]
        pulls = points[:, bridge.guides][:, :, None] - ends[:, :, :, None]
        ends = ends + (self.shifts[..., None] * pulls).sum(3)
        bones = len(bridge.ends)
        skins = VARIANTS * torch.arange(bones, device=state.device) + bridge.variants(state)
        scales = (RADIUS_GAIN * with_usual(self.log_radii)).exp().flatten(0, 1)
        radii = bridge.radii * F.embedding(skins, scales)
        cones = pack_cones(ends, radii)
        casting = pack_cones(ends, radii + SHADOW_GAIN * self.shadow_growth)
        left = facing(state.headings[:, bridge.body] - camera.yaw[:, None]).flip(-1)
        sides = with_height(left, 0 * left[..., 0])
        if subject.props is not None:
            pieces, names = bridge.props.place(subject.props, state, camera)
            cones, casting = torch.cat([cones, pieces], 1), torch.cat([casting, pieces], 1)
            sides = F.pad(sides, (0, 0, 0, names.shape[1]))
            skins = torch.cat([skins, VARIANTS * bones + names], 1)
        axes = sun_axes(self.to_sun(state.look, camera))
        return Scene(cones, sides, seen_from_sun(casting, axes), axes), skins

    def to_sun(self, look: Tensor, camera: Camera) -> Tensor:
        """In view space, ``(rows, 3)`` with y = 1."""
        turning, fixed = (SUN_GAIN * F.embedding(look, self.sun.flatten(1))).chunk(2, 1)
        far = camera.position + with_height(fixed, 0 * camera.yaw + 1)
        return camera.to_view(far[:, None])[:, 0] + with_height(turning, 0 * camera.yaw)


def with_usual(table: Tensor) -> Tensor:
    """``table`` ``(bones, VARIANTS, ...)`` holds the usual variant, and how the others differ."""
    return torch.cat([table[:, :1], table[:, :1] + table[:, 1:]], 1)
