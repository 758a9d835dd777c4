import shutil
from functools import partial

import pytest
import torch
from helpers import MONSTER, make_vec, random_actions
from parity import assert_kernels_equal_torch

from marionette_env.agents.datasets import make_dataset
from marionette_env.cli.main import main
from marionette_env.data import Recording, fingerprints
from marionette_env.dynamics.features import (
    AIMING_ANGLES,
    SIGHT_OF_OTHER,
    motion_sizes,
    second_body_channels,
)
from marionette_env.fitting import TrainingClips
from marionette_env.fitting.dynamics import usual_preset
from marionette_env.fitting.mirror import Mirror
from marionette_env.fitting.sparing import with_second_body_of
from marionette_env.state.geometry import horizontal
from marionette_env.worlds.folder import load_world


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    folder = tmp_path_factory.mktemp("datasets") / "arena-5"
    assert make_dataset(folder, "arena", 5).frames == 6000
    return folder


@pytest.fixture(scope="module")
def scarce_world(dataset):
    out = dataset.parent / "world"
    assert main([*map(str, ["fit", "dynamics", dataset, "--out", out, "--steps", 100])]) == 0
    return out


def test_the_datasets_are_the_published_ones(cli, dataset, tmp_path):
    for world, out in {"arena": dataset, "lair": tmp_path / "lair"}.items():
        assert cli("dataset", world, "--minutes", 5, "--out", out)["differing_episodes"] == 0


def test_another_recording_is_not_taken_for_a_dataset_and_is_left_alone(cli, dataset, tmp_path):
    changed = shutil.copytree(dataset, tmp_path / "changed")
    Recording(changed).paths[-1].unlink()
    assert "is not the dataset arena-5" in cli("dataset", "arena", "--minutes", 5, "--out", changed)
    assert "is not the dataset lair-5" in cli("dataset", "lair", "--minutes", 5, "--out", dataset)
    assert len(Recording(changed)) == len(Recording(dataset)) - 1


@pytest.mark.parametrize("change", ["add", "delete", "replace", "cut"])
def test_no_change_of_episodes_passes_for_rounding(dataset, tmp_path, monkeypatch, change):
    monkeypatch.setattr(fingerprints, "MOST_DIFFERING", 0.1)  # one episode, as a larger set allows
    changed = Recording(shutil.copytree(dataset, tmp_path / "changed"))
    last = changed[number := len(changed) - 1]
    last.frames.pose *= 1.1
    changed.add(number, last)
    assert make_dataset(changed.folder).differing_episodes == 1
    changed.add(number, last := Recording(dataset)[number])
    if change == "delete":
        changed.paths[-1].unlink()
    elif change == "cut":
        changed.add(number, changed.read(number, 0, 5))
    else:
        last.frames.seed += 1
        changed.add(number + (change == "add"), last)
    with pytest.raises(ValueError, match="added, deleted, replaced or cut"):
        make_dataset(changed.folder)


def test_a_mirrored_episode_lies_on_the_mirrored_ground_and_mirrors_back(recording):
    mirror, frames = Mirror(recording.world), recording[0].frames
    mirrored = mirror.of(frames)
    torch.testing.assert_close(
        mirror.world.terrain.height(mirrored.terrain, horizontal(mirrored.roots)),
        recording.world.terrain.height(frames.terrain, horizontal(frames.roots)),
        atol=1e-3,
        rtol=0,
    )
    assert not torch.equal(mirrored.pose, frames.pose)
    assert torch.equal(mirror.of(mirrored).pose, frames.pose)
    names = recording.world.bodies[MONSTER].move_names
    assert mirror.twins[names.index("turn_left")] == names.index("turn_right")


def test_mixed_clips_keep_each_bodys_own_motion_and_sight(dataset):
    source = TrainingClips(dataset)
    first, second = source.sample(8, 4), source.sample(8, 4)
    mixed = with_second_body_of(second, first, second_body_channels(source.world))
    motion, sight = motion_sizes(source.world)[MONSTER], list(SIGHT_OF_OTHER)
    assert torch.equal(mixed.features.motion[..., :motion], first.features.motion[..., :motion])
    assert torch.equal(mixed.features.motion[..., motion:], second.features.motion[..., motion:])
    assert torch.equal(mixed.features.situation[..., sight], first.features.situation[..., sight])
    assert torch.equal(mixed.move, torch.stack([first.move[..., 0], second.move[..., 1]], -1))

    bearing, camera = (mixed.features.situation[..., at] * torch.pi for at in AIMING_ANGLES)
    close = partial(torch.testing.assert_close, atol=0.01, rtol=0)
    close(bearing.sin(), first.features.situation[..., SIGHT_OF_OTHER[2]])
    close(camera, second.features.view[..., 1])


@pytest.mark.parametrize("change", ["sees_other=false", "range_trim=0", "sees_velocity=true"])
def test_a_little_data_is_fitted_with_changed_settings(cli, dataset, tmp_path, change):
    cli("fit", "dynamics", dataset, "--out", tmp_path, "--steps", 2, "--set", change)
    config = load_world(tmp_path).model_config
    assert config["gives_uncertainty"]
    assert not config["sees_other"] or not config["range_trim"] or config["sees_velocity"]


def test_a_little_data_gives_a_model_whose_uncertainty_rises_on_strange_states(scarce_world):
    assert load_world(scarce_world).model_config["gives_uncertainty"]
    assert "uncertainty" in assert_kernels_equal_torch(4, 4, world=scarce_world)
    env, actions = make_vec(16, world=scarce_world, frame_skip=1), random_actions(1, 16)[0]
    env.reset(seed=0)
    snapshot = env.get_state()
    usual = env.step(actions)[-1]["uncertainty"]
    snapshot.state.pose += 0.5 * torch.randn(88, 3, generator=torch.Generator().manual_seed(0))
    env.set_state(snapshot)
    strange = env.step(actions)[-1]["uncertainty"]
    assert strange.mean() > 1.5 * usual.mean()
    assert strange.min() > usual.max()


@pytest.mark.parametrize(("minutes", "preset"), [(14, "scarce"), (15, "modest"), (480, None)])
def test_the_default_preset_follows_the_amount_of_data(dataset, tmp_path, minutes, preset):
    recording = Recording(dataset)
    recording.frame_counts = lambda: [1200 * minutes]
    assert usual_preset([recording], tmp_path) == preset
