import shutil
from functools import partial

import numpy as np
import pytest
import torch
from diffusers import EDMEulerScheduler
from helpers import make, make_vec, play, random_actions, same_tensors
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from marionette_env.configs import load_preset
from marionette_env.engine.settings import Settings
from marionette_env.envs.simulation import Simulation
from marionette_env.fitting.loop import Budget
from marionette_env.fitting.painter import PainterConfig, fit_painter
from marionette_env.metrics import frechet, painting, report, targets
from marionette_env.painter.network import PainterNetwork
from marionette_env.state import noise
from marionette_env.worlds.folder import BUNDLED, load_world

TINY = {"image_size": 16, "block_out_channels": [8, 8], "pixel_channels": 8, "head_channels": 8}


@pytest.fixture(scope="module")
def simulation():
    return Simulation(1, Settings(device="cpu"))


def test_the_bundled_painter_is_in_diffusers_format(world):
    assert (
        PainterNetwork.from_pretrained(
            world.painter_folder, low_cpu_mem_usage=False
        ).config.image_size
        == 64
    )
    assert EDMEulerScheduler.from_pretrained(world.painter_folder).config.sigma_max == 80


def test_the_bundled_painter_follows_the_game_and_needs_its_anchor(simulation, recording):
    figures = painting.measure_fidelity(simulation.vision, recording, 8, np.random.default_rng(0))
    assert figures["painter"]["psnr"] > max(26, figures["mean_image"]["psnr"] + 5)
    assert figures["painter"]["body_psnr"] > figures["mean_image"]["body_psnr"] + 7
    assert figures["without_anchor"]["psnr"] < figures["painter"]["psnr"] - 1


@pytest.mark.parametrize("settings", [{"frame_skip": 1}, {"frame_skip": 3}, {"denoising_steps": 3}])
def test_it_paints_once_per_step_at_any_skip_and_with_more_steps(settings):
    env, calls = make_vec(4, obs_mode="rgb", **settings), []
    env.reset(seed=0)
    env.simulation.vision.painter.network.register_forward_hook(lambda *_: calls.append(1))
    painted = play(env, random_actions(6, 4))[-1]
    assert len(calls) == 6 * settings.get("denoising_steps", 1)
    assert np.mean((painted / 255 - env.render_rows(view="game") / 255) ** 2) < 10**-2.4


def test_the_previous_frame_and_each_rows_noise_reach_the_network():
    env, inputs = make_vec(3, obs_mode="rgb"), []
    env.simulation.vision.painter.network.register_forward_pre_hook(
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
@pytest.mark.parametrize("steps", [1, 2])
def test_the_kernels_paint_what_diffusers_paints(precision, mean, most, steps):
    settings = {"obs_mode": "rgb", "task": "crests", "denoising_steps": steps}
    tuned = make_vec(5, precision=precision, **settings)
    plain = make_vec(5, precision="float32", fused=False, **settings)
    tuned.reset(seed=0)
    play(tuned, np.ones((3, 5), int))
    snapshot = tuned.get_state()
    snapshot.state.frame += 2  # so that it is painted anew, after its previous frame
    gaps = np.abs(tuned.set_state(snapshot).astype(int) - plain.set_state(snapshot))
    assert gaps.mean() < mean
    assert gaps.max() <= most


def test_a_fit_can_start_from_a_fitted_painter(recording, tmp_path):
    config = load_preset("painter", "polish", PainterConfig, clips=1, clip_frames=2)
    fit_painter([recording], tmp_path / "a", config, Budget(steps=1), start_from="arena")
    logs = EventAccumulator(str(tmp_path / "a/fit-painter/tensorboard")).Reload()
    assert logs.Scalars("validation/psnr")[-1].value > 25
    config = load_preset("painter", None, PainterConfig, network=TINY)
    with pytest.raises(ValueError, match="other sizes or looks"):
        fit_painter([recording], tmp_path / "b", config, Budget(steps=1), start_from="arena")
    assert not (tmp_path / "b").exists()


def test_normal_noise_is_standard():
    zero = torch.zeros(2, dtype=torch.long)
    draws = noise.normal(torch.arange(2), zero, zero, noise.Purpose.PAINT, 30_000)
    assert [float(draws.mean()), float(draws.std())] == pytest.approx([0, 1], abs=0.02)
    assert (draws.view(6, -1).corrcoef() - torch.eye(6)).abs().max() < 0.04


def test_fitting_learns_resumes_and_logs_grids(recording, tmp_path):
    config = load_preset(
        "painter", None, PainterConfig, network=TINY, clips=4, clip_frames=2, learning_rate=0.03
    )
    out, budget, calls = tmp_path / "world", Budget(steps=60), iter(range(99))
    assert (
        fit_painter([recording], out, config, budget, should_stop=lambda: next(calls) == 2).steps
        == 2
    )
    assert fit_painter([recording], out, config, budget).steps == 60
    logs = EventAccumulator(str(out / "fit-painter/tensorboard")).Reload()
    early, late = (event.value for event in logs.Scalars("validation/psnr"))
    assert late > early + 1
    assert logs.Tags()["images"]
    assert make(world=out, obs_mode="rgb", image_size=16).reset(seed=0)[0].shape == (16, 16, 3)
    shutil.rmtree(out / "fit-painter")
    with pytest.raises(ValueError, match="already has a painter"):
        fit_painter([recording], out, config, budget)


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
    figures = report.measure_painter(
        simulation.settings, recording, report.QUICK._replace(films=1, painted_clips=2), 0
    )
    assert figures["frechet"]["shuffled"] > 0
    verdicts = {check.measure: check.met for check in targets.painter_checks(figures)}
    assert verdicts["painter: flicker over the game's"]


def test_a_resumed_fit_equals_an_unbroken_one_to_the_bit(recording, tmp_path):
    config = load_preset("painter", None, PainterConfig, network=TINY, clips=2, clip_frames=3)
    fit = partial(fit_painter, [recording], config=config, budget=Budget(steps=14))
    fit(tmp_path / "first", budget=Budget(steps=1), seed=1)
    start, calls = {"start_from": tmp_path / "first"}, iter(range(99))
    fit(tmp_path / "whole", **start)
    assert fit(tmp_path / "resumed", should_stop=lambda: next(calls) == 6, **start).steps == 6
    fit(tmp_path / "resumed", **start)
    paths = (
        tmp_path / name / "fit-painter/checkpoint.safetensors" for name in ("whole", "resumed")
    )
    assert same_tensors(*map(load_file, paths))
    assert (
        load_world(tmp_path / "whole").painter_hash == load_world(tmp_path / "resumed").painter_hash
    )
