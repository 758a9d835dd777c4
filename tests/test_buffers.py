"""The bridge's buffers, against geometry that is worked out by hand."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from marionette_env.bridge.buffers import FEATURES, GROUND, SHADOW, SKY, SOLID, Scene, draw_buffers
from marionette_env.bridge.camera import Camera
from marionette_env.bridge.shadows import seen_from_sun, sun_axes
from marionette_env.terrain.bank import TerrainBank

SIZE = 64


def buffers_of(heights, camera, cones, sun, use_kernel):
    axes, sides = sun_axes(torch.tensor([sun])), torch.eye(3)[0].expand(1, cones.shape[1], 3)
    scene = Scene(cones, sides, seen_from_sun(cones, axes), axes)
    terrain = torch.zeros(1, dtype=torch.long)
    return draw_buffers(TerrainBank(heights, 1.3), terrain, camera, scene, SIZE, use_kernel)


@pytest.mark.parametrize("use_kernel", [True, False])
def test_a_post_on_flat_ground(use_kernel):
    camera = Camera(torch.tensor([[10.0, 2, 20]]), torch.zeros(1), torch.tensor([-0.15]))
    post = torch.tensor([[[0, -1.5, 6, 0, 0, 6, 0.3, 0.3]]])
    found = buffers_of(torch.zeros(1, 4, 4), camera, post, (1.0, 1.0, 0.0), use_kernel)
    across, up = camera.ray_slopes(SIZE, SIZE)
    x, y, z = across * found.depth, up[..., None] * found.depth, found.depth
    ground, solid = found.kind == GROUND, found.kind == SOLID
    assert (found.kind[0, 0] == SKY).all()

    # The view's x runs against the world's.
    torch.testing.assert_close(found.place[ground], torch.stack([10 - x, 20 + z], -1)[ground])
    side = solid & (y > -1.5) & (y < 0)
    outward = torch.stack([x, 0 * x, z - 6], -1)[side] / 0.3
    torch.testing.assert_close(found.features[side][:, :3], outward, atol=1e-3, rtol=0)
    along = found.place[side][:, 1]
    torch.testing.assert_close(along, 1 / 6 + 2 / 3 * (y[side] + 1.5) / 1.5, atol=1e-3, rtol=0)

    # Under a sun at 45 degrees to the right, the axis casts the ground from x = -2 to -0.5.
    beside = ground & (x > -2) & (x < -0.5)
    shadow = (1 - ((z - 6).abs() - 0.3) / 0.25).clamp_min(0)
    assert shadow[beside].max() > 1
    torch.testing.assert_close(found.features[beside][:, SHADOW], shadow[beside], atol=1e-3, rtol=0)
    assert not found.features[ground & (x > 0.5)][:, SHADOW].any()
    assert torch.equal(found.caster >= 0, found.features[..., SHADOW] > 0)


@settings(max_examples=6)
@given(st.integers(0, 2**31))
def test_the_kernel_fills_the_buffers_as_torch_does(seed):
    generator = torch.Generator().manual_seed(seed)
    heights = 0.4 * torch.randn(1, 9, 9, generator=generator)
    ends = torch.randn(1, 8, 2, 3, generator=generator) + torch.tensor([0, -1, 6])
    cones = torch.cat([ends.flatten(2), 0.05 + 0.3 * torch.rand(1, 8, 2, generator=generator)], -1)
    yaw = 6 * torch.rand(1, generator=generator)
    camera = Camera(torch.tensor([[-7.3, 2.2, 40.1]]), yaw, torch.tensor([-0.15]))
    fast, plain = (buffers_of(heights, camera, cones, (0.4, 1, -0.3), k) for k in (True, False))
    assert fast.features.shape[-1] == len(FEATURES)
    gaps = torch.cat([fast.features - plain.features, fast.place - plain.place], -1).abs()
    # A ray that grazes a surface may meet it in one and not in the other.
    assert ((gaps.amax(-1) > 0.02) | (fast.caster != plain.caster)).float().mean() < 0.005
