"""The control image, against a brute-force ray cast that shares no geometry with the bridge."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import HUNTER, MONSTER, Duel
from hypothesis import given, settings
from hypothesis import strategies as st

from marionette_env.bridge.bars import EMPTY, bar_mask, draw_bars
from marionette_env.bridge.camera import FAR, HALF_VIEW, NEAR, Camera, follow_camera
from marionette_env.bridge.control import Bridge
from marionette_env.bridge.raster import rasterise
from marionette_env.game.renderer import GameRenderer
from marionette_env.state.trees import map_tensors, take_rows
from marionette_env.tasks import PropKind, Props
from marionette_env.terrain.bank import TerrainBank

MARCH = 0.004  # metres of depth between the brute force's samples


def brute_force(heights, cell, position, yaw, shift, cones, size):
    """March each ray, and ask at every sample whether it is under the ground or inside a cone."""
    height, width = size
    pixel = 2 * HALF_VIEW / height
    x, y = np.meshgrid(
        (np.arange(width) + 0.5 - width / 2) * pixel,
        shift + (height / 2 - 0.5 - np.arange(height)) * pixel,
    )
    rays, depths = np.stack([x, y, np.ones_like(x)], -1).reshape(-1, 3), np.arange(NEAR, FAR, MARCH)
    right, ahead = np.array([-np.cos(yaw), 0, np.sin(yaw)]), np.array([np.sin(yaw), 0, np.cos(yaw)])
    in_world = rays @ np.stack([right, [0, 1, 0], ahead])
    found, owner = np.full(len(rays), FAR), np.full(len(rays), -1)
    for number, ray in enumerate(in_world):
        points = position + depths[:, None] * ray
        (i, j), (u, v) = np.divmod(points[:, ::2].T / cell, 1)
        ground = sum(
            heights[(j.astype(int) + b) % len(heights), (i.astype(int) + a) % len(heights)]
            * (u if a else 1 - u)
            * (v if b else 1 - v)
            for a in (0, 1)
            for b in (0, 1)
        )
        found[number] = depths[points[:, 1] <= ground].min(initial=FAR)
    for index, cone in enumerate(cones):
        along = np.linspace(0, 1, 100 + int(400 * np.linalg.norm(cone[3:6] - cone[:3])))
        centres, radii = (
            cone[:3] + along[:, None] * (cone[3:6] - cone[:3]),
            cone[6] + along * (cone[7] - cone[6]),
        )
        some = depths[
            (depths >= (centres[:, 2] - radii).min()) & (depths <= (centres[:, 2] + radii).max())
        ]
        off_ray = (centres**2).sum(1) - (rays @ centres.T) ** 2 / (rays**2).sum(1, keepdims=True)
        for number in np.flatnonzero((off_ray <= radii**2).any(1) & (cone[6] > 0)):
            near = off_ray[number] <= radii**2
            gaps = np.linalg.norm(some[:, None, None] * rays[number] - centres[near], axis=-1)
            if (hit := some[(gaps <= radii[near]).any(1)].min(initial=FAR)) < found[number]:
                found[number], owner[number] = hit, index
    return found.reshape(size), owner.reshape(size)


def check_against_brute_force(bank, terrain, camera, cones, size):
    expected_depth, expected_owner = brute_force(
        bank.heights[terrain[0]].double().numpy(),
        bank.cell_size,
        *(each[0].double().numpy() for each in (camera.position, camera.yaw, camera.shift, cones)),
        size,
    )
    for use_kernel in (True, False):
        surface = rasterise(bank, terrain, camera, cones, size, use_kernel)
        depth, owner = surface.depth[0].numpy(), surface.cone[0].numpy()
        # A march can step over a grazing hit, and cannot order two surfaces within one step.
        assert (np.abs(depth - expected_depth) > 1.5 * MARCH).sum() <= 1
        assert ((owner >= 0) != (expected_owner >= 0)).sum() <= 1
        assert (owner != expected_owner).mean() <= 0.01
    return expected_depth, expected_owner


@settings(max_examples=6)
@given(st.integers(0, 2**31))
def test_occlusion_is_exact_on_rough_ground_with_random_cones(seed):
    generator = torch.Generator().manual_seed(seed)
    bank = TerrainBank(0.6 * torch.randn(1, 9, 9, generator=generator), 1.3)
    ends = torch.randn(1, 8, 2, 3, generator=generator) * torch.tensor([1.0, 1, 2]) + torch.tensor(
        [0, -1, 6]
    )
    cones = torch.cat([ends.flatten(2), 0.05 + 0.4 * torch.rand(1, 8, 2, generator=generator)], -1)
    camera = Camera(
        torch.tensor([[-7.3, 2.2, 40.1]]),
        6 * torch.rand(1, generator=generator),
        torch.tensor([-0.15]),
    )
    check_against_brute_force(bank, torch.tensor([0]), camera, cones, (14, 19))


def test_bones_that_cross_the_near_plane():
    cones = torch.tensor(
        [[
            [0.05, 0.0, -1.0, 0.3, 0.2, 3.0, 0.06, 0.06],  # cut open by the plane
            [-0.2, -0.2, -2.0, -0.1, -0.1, 2.0, 0.05, 0.1],  # enters from the side
            [0.0, 0.0, -3.0, 0.0, 0.0, -0.1, 0.25, 0.25],  # around the camera, short of the plane
        ]]
    )  # fmt: skip
    camera = Camera(torch.tensor([[0.0, 2, 0]]), torch.zeros(1), torch.zeros(1))
    depth, owner = check_against_brute_force(
        TerrainBank(torch.zeros(1, 4, 4), 1.0), torch.tensor([0]), camera, cones, (21, 21)
    )
    assert set(owner.ravel()) == {-1, 0, 1}
    assert (depth == NEAR).any()


def test_a_monster_behind_a_hill(world):
    def monster_pixels(hill):
        heights = torch.zeros_like(world.heights)
        heights[:, 10:13] = hill
        duel = Duel(world, z=9, heights=heights).run(5)
        camera = follow_camera(duel.state, duel.world)
        cones, ids = Bridge(duel.world).scene(duel.state, camera, None)
        _, owner = check_against_brute_force(
            duel.world.terrain, duel.state.terrain, camera, cones, (32, 32)
        )
        return np.isin(ids[0].numpy()[owner[owner >= 0]], range(105, 195)).sum()

    assert monster_pixels(0.0) > monster_pixels(1.9) > monster_pixels(4.0) == 0


@pytest.fixture(scope="module")
def scenes(recording):
    states = map_tensors(
        lambda *parts: torch.cat(parts), *(take_rows(e.frames, [len(e) - 60]) for e in recording)
    )
    states.look = torch.arange(states.rows) % 4
    kinds = (torch.arange(2 * states.rows) % 4).view(-1, 2)
    xz = states.roots[:, :1, ::2] + torch.tensor([[3.0, 0], [0, -3]])
    return states, Props(kinds, xz, torch.ones(states.rows, 2))


@pytest.mark.parametrize("artist", [Bridge, GameRenderer])
def test_the_kernels_give_what_torch_gives(world, scenes, artist):
    states, props = scenes
    quick, plain = (
        artist(world).draw(states, (30, 44), props, kernel).int() for kernel in (True, False)
    )
    assert quick.shape == (states.rows, 30, 44, 3)
    assert ((quick - plain).abs() > 1).float().mean() < 0.002


@pytest.mark.parametrize("artist", [Bridge, GameRenderer])
def test_the_torch_path_assumes_no_cpu(world, scenes, artist):
    states, props = (map_tensors(lambda tensor: tensor.to("meta"), each) for each in scenes)
    assert artist(world.to(torch.device("meta"))).draw(states, (16, 16), props).is_meta


def test_the_channels_are_the_papers(world, scenes):
    red, green, blue = Bridge(world).draw(scenes[0], (96, 96)).int().unbind(-1)
    sky, ground = blue == 0, (green == 0) & (blue > 0)
    assert (red[sky & (red < 128)] == 0).all()
    assert red[ground].min() >= 128
    assert red[green > 0].max() <= 51
    ids = set(green.unique().tolist())
    spans = [{0}, set(range(60, 100)), set(range(105, 195)), set(range(195, 255))]
    assert all(ids & span for span in spans)
    assert ids <= set().union(*spans)
    flat = Duel(world)
    depth = 2.4 / -follow_camera(flat.state, flat.world).ray_slopes(32, 32)[1][0, -8:]
    blue = Bridge(flat.world).draw(flat.state, (32, 32))[0, -8:, 0, 2]
    torch.testing.assert_close(blue.float(), 255 * (1 - depth / FAR), atol=0.51, rtol=0)


def test_every_bone_has_its_own_id(world):
    usual, enraged, broken = Bridge(world).ids.T.tolist()
    assert len(set(usual)) == len(usual) == 52 + 30 + 1
    marks = [
        new
        for variant in (enraged, broken)
        for new, old in zip(variant, usual, strict=True)
        if new != old
    ]
    assert len(set(marks) - set(usual)) == len(marks)


@pytest.mark.parametrize("artist", [Bridge, GameRenderer])
def test_rage_a_broken_part_and_every_prop_show(world, artist):
    duel = Duel(world).run(5)
    state, ledger = duel.state, duel.ledger
    draw = artist(duel.world).draw
    place = torch.tensor([[[3.0, 0]]]), torch.zeros(1, 1)
    images = [draw(state, (64, 64), Props(torch.tensor([[kind]]), *place)) for kind in PropKind]
    assert torch.equal(images[PropKind.NONE], draw(state, (64, 64)))
    for change in ({"enraged": torch.tensor([[True, False]])}, {"broken": ~ledger.broken}):
        images.append(draw(replace(state, ledger=replace(ledger, **change)), (64, 64)))
    differences = [(a != b).any(-1).sum() for i, a in enumerate(images) for b in images[:i]]
    assert min(differences) >= 8


def test_looks_differ_in_the_game_and_not_in_the_control_image(world):
    state = replace(take_rows(Duel(world).state, [0] * 4), look=torch.arange(4))
    control, game = (
        artist(world).draw(state, (32, 32)).float() for artist in (Bridge, GameRenderer)
    )
    assert (control == control[0]).all()
    assert torch.pdist(game.flatten(1), p=1).min() / game[0].numel() > 20


@given(st.floats(0, 1))
def test_a_bar_holds_its_value_to_a_fraction_of_a_pixel(world, share):
    ledger = world.moves.fresh_ledger(1)
    ledger.health[0, MONSTER] *= share
    ledger.health[0, HUNTER] *= 1 - share
    image = draw_bars(torch.zeros(1, 64, 64, 3, dtype=torch.uint8), ledger, world)[0].float()
    assert float((image[1, 30:62, 0] - EMPTY).mean() / (240 - EMPTY)) == pytest.approx(
        share, abs=1e-3
    )
    assert float((image[1, 2:27, 1] - EMPTY).mean() / (230 - EMPTY)) == pytest.approx(
        1 - share, abs=1e-3
    )
    assert torch.equal(image.any(-1), bar_mask(64, 64))
