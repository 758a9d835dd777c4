import re

import minari
import numpy as np
import pytest
import torch
from captures import joints_of
from helpers import Staggered, make

from marionette_env.data import Recording
from marionette_env.data.importers.bvh_file import read_bvh
from marionette_env.exporters import export_minari
from marionette_env.tasks import Hunt
from marionette_env.wrappers import RecordEpisodes


@pytest.fixture(autouse=True)
def minari_home(tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "datasets"))


def play(env, actions):
    seen, rewards = [env.reset(seed=3)[0]], []
    for action in actions:
        observation, reward, *_ = env.step(action)
        seen.append(observation)
        rewards.append(reward)
    env.close()
    return np.stack(seen), np.array(rewards)


@pytest.mark.parametrize(
    "settings",
    [
        {"frame_skip": 3},
        {"task": "crests", "rules": ()},
        {"obs_mode": "control"},
        {"obs_mode": "rgb"},
        {"obs_mode": "rgb", "dynamics": "game"},
    ],
    ids=str,
)
def test_minari_loads_what_the_env_gave_and_recovers_that_env(cli, tmp_path, settings):
    actions, mode = np.random.default_rng(0).integers(17, size=6), settings.get("obs_mode", "state")
    seen, rewards = play(RecordEpisodes(make(**settings), tmp_path / "my run"), actions)
    cli("export", "minari", tmp_path / "my run", "--obs-mode", mode)
    dataset = minari.load_dataset("marionette/my_run-v0")
    (episode,) = dataset
    np.testing.assert_allclose(episode.observations, seen, atol=1e-4 if mode == "state" else 2)
    np.testing.assert_allclose(episode.rewards, rewards, atol=1e-5)
    assert episode.actions.tolist() == actions.tolist()
    assert episode.truncations.tolist() == [False] * 5 + [True]
    assert not episode.terminations.any()
    assert dataset.observation_space.contains(episode.observations[0])
    np.testing.assert_array_equal(play(dataset.recover_environment(), actions)[0], seen)
    assert list(minari.list_local_datasets()) == ["marionette/my_run-v0"]
    assert "not empty" in cli("export", "minari", tmp_path / "my run")


def test_a_dataset_ends_at_the_death_and_keeps_every_reward(cli, recording, tmp_path):
    cli("export", "minari", recording.folder, "--out", tmp_path / "datasets", "--id", "hunts-v2")
    dataset = minari.load_dataset("hunts-v2")
    assert len(dataset) == len(recording)
    for exported, recorded in zip(dataset, recording, strict=True):
        deaths = (recorded.frames.ledger.health <= 0).any(1).nonzero()
        assert len(exported) == -(-int(deaths[0] if len(deaths) else 1200) // 4)
        assert exported.rewards.sum() == pytest.approx(float(recorded.rewards.sum()), abs=1e-4)
        assert exported.terminations.nonzero()[0].tolist() == [len(exported) - 1]


def test_a_given_task_works_out_the_rewards_anew(recording):
    won = next(index for index, episode in enumerate(recording) if episode.info["success"])
    report = export_minari(recording, episodes=[won], dataset_id="a-v0", task=Hunt(win_reward=105))
    gain = minari.load_dataset("a-v0")[0].rewards.sum() - float(recording[won].rewards.sum())
    assert gain == pytest.approx(100, abs=1e-3)
    recovered = minari.load_dataset("a-v0").recover_environment()
    assert (recovered.unwrapped.simulation.skeleton_engine.task.win_reward, report.warnings) == (
        105,
        [],
    )
    report = export_minari(recording, episodes=[won], dataset_id="b-v0", task=Staggered())
    assert "cannot recover its env" in report.warnings[0]


def test_imported_takes_become_episodes_of_the_worlds_task(cli, duets, duet_world):
    cli("export", "minari", duets / "held-out", "--id", "duets-v0", "--world", duet_world)
    dataset = minari.load_dataset("duets-v0")
    assert [(len(each), each.terminations[-1]) for each in dataset] == [(400, True), (19, False)]
    assert dataset[0].rewards.sum() > 1
    assert dataset.recover_environment().observation_space == dataset.observation_space


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["minari", "--id", "../up-v0"], "no Minari id"),
        (["minari", "--task", "crests"], "rules of its own"),
        (["bvh", "--episodes", 0, 10], "from 0 to 9"),
    ],
)
def test_a_bad_export_is_explained_and_leaves_no_file(cli, recording, tmp_path, words, message):
    assert message in cli("export", words[0], recording.folder, "--out", tmp_path / "o", *words[1:])
    assert not [path for path in tmp_path.rglob("*") if path.is_file()]


def test_episodes_of_different_envs_are_not_mixed(cli, tmp_path):
    for frame_skip in (2, 4):
        play(RecordEpisodes(make(frame_skip=frame_skip), tmp_path / "mixed"), [0])
    assert "frame_skip 4, and the first has 2" in cli("export", "minari", tmp_path / "mixed")


@pytest.mark.parametrize("flags", [[], ["--rotations-only"]])
def test_bvh_holds_the_recorded_points(cli, recording, tmp_path, flags):
    report = cli(
        "export", "bvh", recording.folder, "--out", tmp_path / "o", "--episodes", 1, *flags
    )
    world, errors = recording.world, []
    points = world.skeleton.world_points(recording[1].frames).numpy()
    for body, own in zip(world.bodies, world.skeleton.point_slices, strict=True):
        capture = read_bvh(tmp_path / "o/episode-00001" / f"{body.name}.bvh")
        names = [joint.name for joint in capture.joints]
        read = capture.points[:, [names.index(name) for name in body.points]]
        errors.append(np.linalg.norm(read - points[:, own], axis=-1)[:, 1:])
        assert (max(len(joint.channels) for joint in capture.joints[1:]) == 3) == bool(flags)
    assert np.hstack(errors).max() == pytest.approx(report["joint_error_m"], abs=1e-4)
    assert np.hstack(errors).mean() < 0.02 if flags else report["joint_error_m"] <= 1e-3


def test_bvh_of_rigid_bones_needs_rotations_alone_and_imports_again(cli, duets, tmp_path):
    cli("export", "bvh", duets, "--out", tmp_path / "bvh", "--episodes", 0)
    assert (tmp_path / "bvh/episode-00000/lead.bvh").read_text().count("Xposition") == 1
    cli("import", "bvh", tmp_path / "bvh", "--out", tmp_path / "again")
    again = joints_of(Recording(tmp_path / "again"))
    np.testing.assert_allclose(again, joints_of(Recording(duets)), atol=1e-3)


def test_arrays_import_again_as_the_same_episode(cli, recording, tmp_path):
    cli("export", "arrays", recording.folder, "--out", tmp_path / "arrays", "--episodes", 2)
    report = cli("import", "arrays", tmp_path / "arrays", "--out", tmp_path / "again")
    assert (report["task"], report["warnings"], report["cut"]) == ("hunt", [], {})
    again = Recording(tmp_path / "again")
    ours, theirs = recording[2], again[0]
    torch.testing.assert_close(theirs.frames.pose, ours.frames.pose, atol=1e-3, rtol=0)
    torch.testing.assert_close(theirs.frames.ledger.health, ours.frames.ledger.health)
    torch.testing.assert_close(
        again.world.heights[0], recording.world.heights[ours.frames.terrain[0]].float()
    )
    assert [again.world.bodies[0].move_names[token] for token in theirs.tokens[:, 0]] == [
        recording.world.bodies[0].move_names[token] for token in ours.tokens[:, 0]
    ]
    with np.load(tmp_path / "arrays/episode-00002.npz") as file:
        assert file["state"].shape == (len(ours), 276)


@pytest.mark.parametrize(("flags", "warnings"), [([], 1), (["random"], 0)])
def test_actions_that_did_not_steer_get_a_warning(cli, duet_world, tmp_path, flags, warnings):
    film = ["--world", duet_world, "--seconds", 1, "--size", 32, "--out", tmp_path / "film.gif"]
    cli("rollout", *flags, *film, "--record", tmp_path / "rollout")
    report = cli("export", "arrays", tmp_path / "rollout", "--out", tmp_path / "out")
    assert sum("did not steer" in each for each in report["warnings"]) == warnings


def test_joints_with_position_channels_have_no_offset_for_a_reader_to_add(cli, recording, tmp_path):
    cli("export", "bvh", recording.folder, "--out", tmp_path, "--episodes", 0)
    text = (tmp_path / "episode-00000/monster.bvh").read_text()
    offsets = re.findall(r"OFFSET (.*)\n\s*CHANNELS 6", text)
    assert len(offsets) > 1
    assert set(offsets) == {"0.000000 0.000000 0.000000"}
