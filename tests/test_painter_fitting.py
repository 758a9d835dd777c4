import json
import shutil
from dataclasses import replace
from functools import partial

import numpy as np
import pytest
import torch
from helpers import make, same_tensors
from safetensors.torch import load_file
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from marionette_env import storage
from marionette_env.configs import load_preset
from marionette_env.fitting.footage import Footage
from marionette_env.fitting.loop import Budget
from marionette_env.fitting.outlines import trainable_draft
from marionette_env.fitting.painter import add_painter
from marionette_env.fitting.painter_config import PainterConfig
from marionette_env.painter.folder import load_painter
from marionette_env.worlds.folder import load_world

TINY = {"image_size": 16, "block_out_channels": [8, 8], "head_channels": 8}


def logged_psnr(out):
    logs = EventAccumulator(str(out / "fit-painter/tensorboard")).Reload()
    assert logs.Tags()["images"]
    return [event.value for event in logs.Scalars("train/psnr")]


def test_fitting_learns_resumes_and_logs_grids(recording, tmp_path):
    config = load_preset(
        "painter", None, PainterConfig, network=TINY, clips=4, clip_frames=2, learning_rate=0.03
    )
    out, budget, calls = tmp_path / "world", Budget(steps=60), iter(range(99))
    fit = partial(add_painter, [recording], out, config, budget)
    assert fit(should_stop=lambda: next(calls) == 2).steps == 2
    assert fit().steps == 60
    early, late = logged_psnr(out)
    assert late > early + 1
    assert make(world=out, obs_mode="rgb", image_size=16).reset(seed=0)[0].shape == (16, 16, 3)
    shutil.rmtree(out / "fit-painter")
    with pytest.raises(ValueError, match="already has a painter"):
        fit()


def test_a_resumed_fit_equals_an_unbroken_one_to_the_bit(recording, tmp_path):
    config = load_preset("painter", None, PainterConfig, network=TINY, clips=2, clip_frames=3)
    fit = partial(add_painter, [recording], config=config, budget=Budget(steps=24))
    fit(tmp_path / "first", budget=Budget(steps=1), seed=1)
    start, calls = {"start_from": tmp_path / "first"}, iter(range(99))
    fit(tmp_path / "whole", **start)
    assert fit(tmp_path / "resumed", should_stop=lambda: next(calls) == 6, **start).steps == 6
    fit(tmp_path / "resumed", **start)
    folders = [tmp_path / name for name in ("whole", "resumed")]
    assert same_tensors(*(load_file(f / "fit-painter/checkpoint.safetensors") for f in folders))
    assert len({load_world(folder).painter_hash for folder in folders}) == 1


def test_a_fit_goes_on_from_the_painter_that_it_starts_from(cli, recording, tmp_path):
    words = ["fit", "painter", recording.folder, "--out", tmp_path, "--preset", "polish"]
    words += ["--set", "clips=1", "clip_frames=2"]
    cli(*words, "--steps", 1, "--start-from", "arena")
    assert logged_psnr(tmp_path)[-1] > 33
    assert cli(*words, "--steps", 2)["steps"] == 2
    config = json.loads((tmp_path / "painter/config.json").read_text())
    assert config["_class_name"] == "TexturedNetwork"
    assert len({path.stat().st_mode for path in (tmp_path / "painter").iterdir()}) == 1


def test_a_checkpoint_of_0_2_0_is_resumed_unless_it_is_of_a_control_painter(
    cli, recording, tmp_path
):
    words = ["fit", "painter", recording.folder, "--out", tmp_path, "--set", "clips=1"]
    words += [f"network.{key}={value}" for key, value in TINY.items()]
    cli(*words, "--steps", 1)
    path = tmp_path / "fit-painter/checkpoint.safetensors"
    tensors, header = storage.read_tensors(path, "fit")
    tensors["carried/anchors"] = torch.empty(0, 16, 16, 3, dtype=torch.uint8)
    preset = header["identity"]["preset"]
    preset["anchor_dropout"], preset["network"]["pixel_channels"] = 0.02, 20
    storage.write_tensors(path, "fit", tensors, header)
    assert cli(*words, "--steps", 2)["steps"] == 2
    del preset["textures"]
    storage.write_tensors(path, "fit", tensors, header)
    assert "control painter, which cannot be resumed" in cli(*words, "--steps", 3)


@pytest.mark.parametrize("flags", [("--preset", "small"), ("--start-from", "arena-v1")])
def test_a_control_painter_is_not_fitted(cli, recording, tmp_path, flags):
    said = cli("fit", "painter", recording.folder, "--out", tmp_path / "world", *flags)
    assert "control painter, which cannot be fitted" in said
    assert not (tmp_path / "world").exists()


def test_a_painter_of_other_sizes_is_refused_as_a_start(recording, tmp_path):
    config = load_preset("painter", "textured", PainterConfig, network=TINY)
    with pytest.raises(ValueError, match="other sizes or looks"):
        add_painter([recording], tmp_path / "b", config, Budget(steps=1), start_from="arena")
    assert not (tmp_path / "b").exists()


@pytest.mark.parametrize(
    ("name", "part"), [("log_radii", np.s_[:, 0]), ("sun", np.s_[:, 0, 0])], ids=["radii", "sun"]
)
@pytest.mark.parametrize("error", [-0.05, 0.05])
def test_the_gradient_of_an_outline_is_the_slope_of_the_loss(world, recording, name, part, error):
    footage, network = (
        Footage([recording], 64, world.device),
        load_painter(world.painter_folder).network,
    )
    subject = footage.shoot(*footage.script(np.random.default_rng(0), 6, 2), 0, 64).subject
    subject, weight = replace(subject, props=None), getattr(network.shapes, name)
    target, fitted = network.draft(subject, 64)[..., :3], weight.clone()

    def loss(shift, draft):
        weight.data[part] = fitted[part] + shift
        return (draft(subject, 64)[..., :3] - target).square().sum()

    slope = (loss(1.3 * error, network.draft) - loss(0.7 * error, network.draft)) / (0.6 * error)
    plain = loss(error, network.draft)
    weight.requires_grad_()
    (trained := loss(error, partial(trainable_draft, network))).backward()
    assert float(trained.detach()) == pytest.approx(float(plain), rel=1e-4)
    assert 0.5 < weight.grad[part].sum() / slope < 1.5


def test_an_input_that_is_left_out_changes_nothing(world, recording):
    footage, network = (
        Footage([recording], 64, world.device),
        load_painter(world.painter_folder).network,
    )
    subject = footage.shoot(*footage.script(np.random.default_rng(0), 2, 2), 0, 64).subject

    def moves_with_the_ground_texture():
        before = network.draft(subject, 64)
        network.shader.ground.neg_()
        return not torch.equal(before, network.draft(subject, 64))

    assert moves_with_the_ground_texture()
    network.shader.without = ("ground",)
    assert not moves_with_the_ground_texture()
