"""Gradients for a textured painter's shapes and sun.

Rays are cast exactly, so a picture does not change smoothly with an outline. Each outline's share
of the gradient is added here instead, by terms whose value is zero.
"""

from dataclasses import replace

import torch
from torch import Tensor

from marionette_env.bridge.buffers import FEATURES, SHADOW, Buffers, Scene, shadow_feature
from marionette_env.bridge.camera import HALF_VIEW, NEAR, Camera
from marionette_env.bridge.cones import START_RADIUS
from marionette_env.bridge.shadows import clearance
from marionette_env.painter.shader import pooled
from marionette_env.painter.shapes import Subject
from marionette_env.painter.textured import TexturedNetwork


def trainable_draft(network: TexturedNetwork, subject: Subject, size: int) -> Tensor:
    """``network.draft``, with gradients for all its parameters."""
    scene, skins, buffers = network.buffers_of(subject, size)
    buffers = _with_moving_shadows(buffers, scene, subject.camera)
    shaded = network.shader(buffers, skins, subject.state.look)
    return pooled(_with_moving_outlines(shaded, buffers, scene.cones, subject.camera))


def _with_moving_shadows(buffers: Buffers, scene: Scene, camera: Camera) -> Buffers:
    size, caster = buffers.depth.shape[1], buffers.caster.flatten()
    index = _among(torch.arange(len(caster), device=caster.device), caster >= 0)
    row, points = index // size**2, _rays(camera, size, index) * buffers.depth.view(-1, 1)[index]
    u, v = (scene.sun_axes.index_select(0, row) * points[:, None]).sum(2).T
    casters = _pick(scene.casters, row, caster[index].clamp_min(0))
    shadow = shadow_feature(clearance(casters.T, u, v)).where(caster[index] >= 0, 0)
    features = buffers.features.flatten().index_add(
        0, index * len(FEATURES) + SHADOW, _moving(shadow)
    )
    return replace(buffers, features=features.view_as(buffers.features))


def _with_moving_outlines(
    shaded: Tensor, buffers: Buffers, cones: Tensor, camera: Camera
) -> Tensor:
    """Where a cone's outline passes between two rays, moving it outward by one ray's width gives
    the outer ray the inner one's colour. Both rays take half of that change."""
    size, cone, depth = shaded.shape[1], buffers.cone, buffers.depth.flatten()
    index = torch.arange(cone.numel(), device=cone.device).view_as(cone)
    above, left = (
        _among(index.narrow(axis, 0, size - 1), cone.diff(dim=axis) != 0) for axis in (1, 2)
    )
    pairs = torch.stack([torch.cat([above, left]), torch.cat([above + size, left + 1])])
    pairs = pairs.gather(0, depth[pairs].argsort(0))  # the nearer ray is the inner one
    (front, back), rays = cone.flatten()[pairs], _rays(camera, size, pairs[1])
    gap = _clearance_on_screen(_pick(cones, pairs[0] // size**2, front.clamp_min(0)), rays)
    gap = gap * (size / (2 * HALF_VIEW))  # in rays
    # Elsewhere the two surfaces cut through one another, and neither has an outline.
    gap = gap.where((front >= 0) & (front != back) & (gap > -0.5) & (gap < 2), 0)
    flat = shaded.flatten(0, 2)
    change = (flat[pairs[1]] - flat[pairs[0]]).detach() * _moving(gap)[:, None] / 2
    return flat.index_add(0, pairs.flatten(), change.repeat(2, 1)).view_as(shaded)


def _among(places: Tensor, wanted: Tensor) -> Tensor:
    """Those that are wanted. On a GPU they all are, since picking some would wait for it."""
    return places[wanted] if places.is_cpu else places.flatten()


def _rays(camera: Camera, size: int, index: Tensor) -> Tensor:
    """``(..., 3)`` with z = 1, from their places ``(...)`` in a flattened batch of images."""
    across, up = camera.ray_slopes(size, size)
    x, y = across[index % size], up.flatten()[index // size]
    return torch.stack([x, y, torch.ones_like(x)], -1)


def _clearance_on_screen(cones: Tensor, rays: Tensor) -> Tensor:
    """As a slope ``(N,)``, from cones ``(N, 8)`` and rays ``(N, 3)``."""
    ends, radii = cones[:, :START_RADIUS].unflatten(1, (2, 3)), cones[:, START_RADIUS:]
    depths = ends[..., 2].clamp_min(NEAR)
    outlines = torch.cat([(ends[..., :2] / depths[..., None]).flatten(1), radii / depths], 1)
    return clearance(outlines.T, rays[:, 0], rays[:, 1])


def _pick(table: Tensor, row: Tensor, index: Tensor) -> Tensor:
    """``table[row, index]``, by a way whose gradients add up in a fixed order."""
    return table.flatten(0, 1).index_select(0, row * table.shape[1] + index)


def _moving(values: Tensor) -> Tensor:
    """Zero, with the gradient of ``values``."""
    return values - values.detach()
