import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from diffusers import EDMEulerScheduler
from helpers import make, make_vec, play, random_actions

from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.fitting.footage import Footage
from marionette_env.metrics import frechet, painting
from marionette_env.painter.folder import load_painter
from marionette_env.painter.network import PainterNetwork
from marionette_env.painter.sampler import DiffusionPainter
from marionette_env.painter.textured import TexturedNetwork
from marionette_env.scorecard import against_game
from marionette_env.scorecard.protocol import QUICK
from marionette_env.scorecard.report_rows import report_tables
from marionette_env.state import noise
from marionette_env.worlds.folder import BUNDLED, find_painter


@pytest.fixture(scope="module")
def simulation():
    return Simulation(1, Settings(device="cpu"))


def test_the_bundled_painters_are_in_diffusers_format(world):
    for kind, name in ((TexturedNetwork, "arena"), (PainterNetwork, "arena-v1")):
        folder = find_painter(name)
        assert kind.from_pretrained(folder, low_cpu_mem_usage=False).image_size == 64
        assert EDMEulerScheduler.from_pretrained(folder).config.sigma_max == 80
        assert sum(path.stat().st_size for path in folder.iterdir()) < 8e6


@pytest.mark.parametrize("size", [64, 128])
def test_the_bundled_painter_follows_the_game(simulation, recording, size):
    rng, chosen = np.random.default_rng(0), ("painter", "mean_image")
    figures = painting.measure_fidelity(
        simulation.skeleton_engine.renderer, recording, 3, rng, size, chosen
    )
    assert figures["painter"]["psnr"] > 34 > 25 > figures["mean_image"]["psnr"]
    assert figures["painter"]["body_psnr"] > 26
    assert figures["mean_image"]["ground_detail"] < 0.7 < figures["painter"]["ground_detail"] < 1.2


def test_the_first_painter_follows_the_game(recording):
    renderer = Simulation(1, Settings(device="cpu", painter="arena-v1")).engine.renderer
    figures = painting.measure_fidelity(renderer, recording, 8, np.random.default_rng(0))
    assert figures["painter"]["psnr"] > max(26, figures["mean_image"]["psnr"] + 5)
    assert figures["painter"]["body_psnr"] > figures["mean_image"]["body_psnr"] + 7
    assert figures.keys() == {"painter", "without_previous", "mean_image"}


def test_the_shader_gives_on_a_gpu_what_it_gives_on_a_cpu(world, recording):
    footage = Footage([recording], 16, world.device)
    subject = footage.shoot(*footage.script(np.random.default_rng(1), 6, 2), 0, 16).subject
    network = load_painter(world.painter_folder).network
    _, skins, buffers = network.buffers_of(subject, 16)
    shade = partial(network.shader, buffers, skins, subject.state.look)
    torch.testing.assert_close(shade(dense=True), shade(), atol=1e-4, rtol=0)


def test_a_painter_is_refused_for_other_bodies(world):
    monster, hunter = world.bodies
    monster = monster.model_copy(update={"root_in_body": True})  # which draws one more bone
    other = replace(world, manifest=world.manifest.model_copy(update={"bodies": (monster, hunter)}))
    with pytest.raises(ValueError, match="other looks or bodies"):
        DiffusionPainter(other)


@pytest.mark.parametrize(
    "settings",
    [{"frame_skip": 1}, {"frame_skip": 3}, {"denoising_steps": 3}, {"denoising_steps": 0}],
)
def test_it_paints_once_per_step_at_any_skip_and_with_more_steps(settings):
    env, calls = make_vec(4, obs_mode="rgb", **settings), []
    env.reset(seed=0)
    env.simulation.skeleton_engine.renderer.painter.network.register_forward_hook(
        lambda *_: calls.append(1)
    )
    painted = play(env, random_actions(6, 4))[-1]
    assert len(calls) == 6 * settings.get("denoising_steps", 1)
    assert np.mean((painted / 255 - env.render_rows(view="game") / 255) ** 2) < 10**-2.4


def test_a_control_painter_has_no_draft_and_so_takes_one_step():
    pictures = [
        make_vec(2, obs_mode="rgb", painter="arena-v1", denoising_steps=steps).reset(seed=0)[0]
        for steps in (0, 1)
    ]
    np.testing.assert_array_equal(*pictures)


def test_the_previous_frame_and_each_rows_noise_reach_the_network():
    env, inputs = make_vec(3, obs_mode="rgb"), []
    env.simulation.skeleton_engine.renderer.painter.network.register_forward_pre_hook(
        lambda _, given: inputs.append(given)
    )
    first = env.reset(seed=[5, 5, 6])[0]
    env.step([0, 0, 0])
    (noise_0, _, before), (noise_1, _, after) = inputs
    assert torch.equal(noise_0[0], noise_0[1])
    assert not torch.equal(noise_0[0], noise_0[2])
    assert not torch.equal(noise_0, noise_1)
    assert not before.previous.any()
    np.testing.assert_allclose(after.previous[:, 8:], first[:, 8:] / 127.5 - 1, atol=1e-6)


@pytest.mark.parametrize(("precision", "mean", "most"), [("float32", 0.01, 1), ("auto", 1, 24)])
@pytest.mark.parametrize(("size", "steps"), [(64, 2), (128, 1), (64, 0)])
def test_the_kernels_paint_what_diffusers_paints(precision, mean, most, size, steps):
    settings = {"obs_mode": "rgb", "task": "crests", "denoising_steps": steps, "image_size": size}
    tuned = make_vec(5, precision=precision, **settings)
    plain = make_vec(5, precision="float32", fused=False, **settings)
    tuned.reset(seed=0)
    play(tuned, np.ones((3, 5), int))
    snapshot = tuned.get_state()
    snapshot.state.frame += 2  # so that it is painted anew, after its previous frame
    gaps = np.abs(tuned.set_state(snapshot).astype(int) - plain.set_state(snapshot))
    assert gaps.mean() < mean
    assert gaps.max() <= most


def test_normal_noise_is_standard():
    zero = torch.zeros(2, dtype=torch.long)
    draws = noise.normal(torch.arange(2), zero, zero, noise.Purpose.PAINT, 30_000)
    assert [float(draws.mean()), float(draws.std())] == pytest.approx([0, 1], abs=0.02)
    assert (draws.view(6, -1).corrcoef() - torch.eye(6)).abs().max() < 0.04


@pytest.mark.parametrize(
    "name", ["config.json", "diffusion_pytorch_model.safetensors", "anchors.safetensors"]
)
def test_a_damaged_painter_is_named_and_spares_state_mode(tmp_path, name):
    folder = shutil.copytree(BUNDLED["arena"], tmp_path / "world")
    (folder / "painter" / name).write_bytes(b"junk")
    with pytest.raises(ValueError, match=f"{name} is damaged"):
        make(world=folder, obs_mode="rgb")
    assert make(world=folder).reset()[0].ndim == 1


def test_psnr_leaves_out_the_bars_and_flicker_sees_noise():
    truth, on_body = (
        torch.full((1, 64, 64, 3), 100, dtype=torch.uint8),
        torch.zeros(1, 64, 64, dtype=torch.bool),
    )
    on_body[:, 30:40] = True
    first, fidelity = truth + 10, painting.Fidelity()
    first[:, 1:3, 2:27] = 0
    fidelity.add(first, truth, on_body)
    fidelity.add(truth - 5, truth + 5, on_body)
    assert [fidelity.psnr(), fidelity.psnr("body")] == pytest.approx(
        [20 * np.log10(25.5)] * 2, abs=1e-3
    )
    assert fidelity.flicker == pytest.approx(3, abs=1e-3)


def test_the_detail_of_the_ground_leaves_out_its_borders():
    truth = (torch.arange(64) % 2 * 20).to(torch.uint8)[:, None].expand(1, 64, 64, 3)
    on_ground, fidelity = torch.zeros(1, 64, 64, dtype=torch.bool), painting.Fidelity()
    on_ground[:, 30:] = True
    fidelity.add_ground(torch.where(on_ground[..., None], truth // 4, 255), truth, on_ground)
    assert fidelity.ground_detail == 0.25


def test_frechet_distance_of_known_gaussians():
    samples = torch.randn(2, 20_000, 3, generator=torch.Generator().manual_seed(0))
    # Per axis: a shift of 1, squared, and deviations of 1 and 3.
    assert frechet.frechet_distance(samples[0], 3 * samples[1] + 1) == pytest.approx(
        3 * (1 + 4), rel=0.03
    )


def test_the_clip_distance_sees_motion_and_a_worse_painting():
    generator = torch.Generator().manual_seed(0)
    reference, real = torch.randn(2, 300, 8, 6, generator=generator).cumsum(2)
    sets = {
        "real": real,
        "shuffled": real[:, [3, 0, 6, 2, 7, 1, 5, 4]],
        "recorded_pose": real + 1,
        "predicted_pose": real + 2,
    }
    figures = frechet.compare_clips(reference, sets, np.random.default_rng(0))
    assert figures["shuffled"] > 10 * figures["real"]
    assert 2 < figures["ratio_interval"][0] < figures["ratio"] < figures["ratio_interval"][1]


def test_the_report_measures_a_painter_with_any_frame_encoder(simulation, recording, monkeypatch):
    def thumbnails(images):
        return torch.nn.functional.avg_pool2d(images.permute(0, 3, 1, 2) / 255, 16).flatten(1)

    monkeypatch.setattr(frechet, "FrameEncoder", lambda device: thumbnails)
    sizes = QUICK._replace(films=1, painted_clips=2)
    figures = against_game.measure_painter(simulation.settings, recording, sizes, 0)
    assert figures["frechet"]["shuffled"] > 0
    (table,) = report_tables({"painter": figures})
    values = {row.measure: row.values[0] for row in table.rows}
    assert 0.8 <= values["painter: flicker over the game's"] <= 1.2
    assert values["painter at 128x128: PSNR on the bodies"] >= 24
