import math

import numpy as np
import pytest
import torch
from helpers import make_vec, random_actions
from hypothesis import given
from hypothesis import strategies as st

from marionette_env.state import geometry, noise
from marionette_env.terrain import hills
from marionette_env.terrain.bank import TerrainBank

seeds = st.integers(0, 2**31)


def decode_rotation(six):
    first = six[:, :3] / np.linalg.norm(six[:, :3], axis=1, keepdims=True)
    second = six[:, 3:] - first * (first * six[:, 3:]).sum(1, keepdims=True)
    second /= np.linalg.norm(second, axis=1, keepdims=True)
    return np.stack([first, second, np.cross(first, second)], -1)


def test_the_first_276_numbers_decode_to_the_joints_as_in_the_paper(dynamics):
    env = make_vec(4, dynamics=dynamics, frame_skip=1)
    env.reset(seed=0)
    roots = {name: points[:, 0] for name, points in env.joints().items()}
    for actions in np.repeat(random_actions(15, 4), 4, axis=0):
        state, joints = env.step(actions)[0], env.joints()
        placed = {}
        for name, step, end, six in (("monster", 0, 162, 264), ("hunter", 162, 264, 270)):
            local = state[:, step:end].reshape(4, -1, 3)
            turned = np.einsum("rij,rpj->rpi", decode_rotation(state[:, six : six + 6]), local)
            roots[name] = roots[name] + turned[:, 0]
            placed[name] = (
                np.concatenate([0 * turned[:, :1], turned[:, 1:]], 1) + roots[name][:, None]
            )
        placed["hunter"], placed["weapon"] = placed["hunter"][:, :32], placed["hunter"][:, 32:]
        assert {name: p.shape[1] for name, p in joints.items()} == {
            "monster": 54,
            "hunter": 32,
            "weapon": 2,
        }
        for name, points in joints.items():
            np.testing.assert_allclose(placed[name], points, atol=1e-3)


def test_a_positive_turn_goes_left():
    forward = torch.tensor([0.0, 0, 1])
    turned = geometry.rotate(forward, torch.tensor(math.pi / 2))
    torch.testing.assert_close(turned, torch.tensor([1.0, 0, 0]))


@given(st.floats(-3.14, 3.14))
def test_headings_survive_the_6d_form(heading):
    six = geometry.heading_to_6d(torch.tensor(heading))
    assert float(geometry.heading_from_6d(six)) == pytest.approx(heading, abs=1e-5)


@given(seeds, st.sampled_from(["general", "point", "parallel"]))
def test_segment_gap_is_the_least_distance(seed, kind):
    a, b, c, d = torch.randn(4, 3, generator=torch.Generator().manual_seed(seed))
    d = {"general": d, "point": c, "parallel": c + 0.7 * (b - a)}[kind]
    along = torch.linspace(0, 1, 400)[:, None]
    brute = torch.cdist(torch.lerp(a, b, along).double(), torch.lerp(c, d, along).double()).min()
    assert float(geometry.segment_gap(a, b, c, d).norm()) == pytest.approx(float(brute), abs=0.01)


def test_noise_is_uniform_and_differs_with_every_counter():
    seed, zero = torch.arange(20_000), torch.zeros(20_000, dtype=torch.long)
    draws = torch.cat(
        [
            noise.uniform(seed, zero, zero, 1, 2),
            noise.uniform(seed + 1, zero, zero, 1),
            noise.uniform(seed + 2**32, zero, zero, 1),
            noise.uniform(seed, zero + 1, zero, 1),
            noise.uniform(seed, zero, zero + 1, 1),
            noise.uniform(seed, zero, zero, 2),
        ],
        1,
    )
    assert (torch.histc(draws, 10, 0, 1) / draws.numel() - 0.1).abs().max() < 0.005
    assert (draws.T.corrcoef() - torch.eye(7)).abs().max() < 0.03


def test_pick_follows_the_weights_and_never_takes_a_zero():
    weights = torch.tensor([0.0, 1, 0, 3, 0]).expand(4000, -1)
    picks = noise.pick(weights, torch.arange(4000) / 4000)
    assert picks.bincount(minlength=5).tolist() == [0, 1000, 0, 3000, 0]


@given(seeds)
def test_terrain_is_bilinear_and_repeats(seed):
    rng = np.random.default_rng(seed)
    heights, xz = rng.normal(size=(3, 6, 6)), rng.uniform(-20, 20, (3, 9, 2))
    found = TerrainBank(torch.tensor(heights), 0.5).height(
        torch.arange(3), torch.tensor(xz).float()
    )
    (x, z), (u, v) = (np.moveaxis(part, -1, 0) for part in np.divmod(xz / 0.5, 1))
    expected = sum(
        heights[np.arange(3)[:, None], (z.astype(int) + j) % 6, (x.astype(int) + i) % 6]
        * (u if i else 1 - u)
        * (v if j else 1 - v)
        for i in (0, 1)
        for j in (0, 1)
    )
    np.testing.assert_allclose(found, expected, atol=1e-4)


def test_hills_are_seeded_and_mostly_gentle_with_some_cliffs():
    fields = hills.generate_hills(5, 4).float()
    assert torch.equal(fields, hills.generate_hills(5, 4).float())
    assert not torch.equal(fields, hills.generate_hills(6, 4).float())
    slope = torch.hypot(*((fields - fields.roll(1, axis)) / hills.CELL_SIZE for axis in (1, 2)))
    steep = (slope > 1).float().mean((1, 2))
    assert ((steep > 0.002) & (steep < 0.03)).all()
