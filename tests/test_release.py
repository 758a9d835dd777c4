"""What release 0.1.0 stored still opens and replays. ``release/pin.py`` wrote the files."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from release import episodes
from release.episodes import assert_as_released

from marionette_env import Snapshot, migrations
from marionette_env.agents import runs
from marionette_env.data import Recording
from marionette_env.worlds.folder import find_painter

RELEASE = Path(__file__).parent / "release" / "2bb0a5d"


@pytest.mark.parametrize("case", episodes.CASES)
def test_a_seed_gives_the_released_episodes(case):
    assert_as_released(episodes.play(**episodes.CASES[case]), RELEASE, case)


@pytest.mark.parametrize("case", ["learned-crests", "game-separation_cap"])
def test_plain_torch_gives_them_too(case):
    assert_as_released(episodes.play(**episodes.CASES[case], fused=False), RELEASE, case)


def test_stored_worlds_play_and_paint_as_they_did():
    played = episodes.play(world=RELEASE / "world", obs_mode="rgb", image_size=16)
    assert_as_released({"observation": played.pop("observation")}, RELEASE, "world", 3)
    assert_as_released(played, RELEASE, "world")
    assert_as_released(episodes.play(world=RELEASE / "duet"), RELEASE, "duet")


@pytest.mark.parametrize("case", ["learned-crests", "game-trigger"])
def test_a_stored_snapshot_goes_on_as_it_did(case):
    env = episodes.make(**episodes.CASES[case])
    env.set_state(Snapshot.load(RELEASE / f"{case}.safetensors"))
    assert_as_released(episodes.go_on(env, 6), RELEASE, f"snapshot-{case}")


@pytest.mark.parametrize("name", ["single", "vector", "sb3"])
def test_a_pickled_env_goes_on_as_it_did(name):
    env = pickle.loads((RELEASE / f"{name}.pickle").read_bytes())
    if name == "sb3":
        played = {"observation": env.step(np.ones(2, int))[0]}
    else:
        played = episodes.go_on(env, 6)
    assert_as_released(played, RELEASE, f"pickle-{name}")


def test_a_pickled_env_keeps_the_painter_that_it_was_made_with():
    def painter_of(env):
        return env.unwrapped.world.painter_folder

    old = pickle.loads((RELEASE / "single.pickle").read_bytes())
    assert painter_of(old) == painter_of(copy.deepcopy(old)) == find_painter("arena-v1")
    assert painter_of(copy.deepcopy(episodes.make())) == find_painter("arena")


def test_a_stored_run_keeps_the_painter_that_it_was_made_with(cli, tmp_path):
    flags = ["--out", tmp_path, "--obs-mode", "rgb", "--episodes", 1, "--set", "num_envs=2"]
    flags += ["rollout_steps=2", "batch_size=4", "env.frame_skip=600"]
    cli("train", *flags, "--steps", 4, "--painter", "arena-v1")
    stored = json.loads((tmp_path / "run.json").read_text())
    del stored["env"]["painter"]  # as it was written when that was the world's own
    (tmp_path / "run.json").write_text(json.dumps(stored))
    assert runs.read_run(tmp_path).env.painter == "arena-v1"
    elsewhere = runs.settings_for(runs.read_run(tmp_path), tmp_path, {"world": "lair"}, False)
    assert elsewhere.painter is None
    assert migrations.painter_of_arm(None, [None, "arena-v1"]) == "arena-v1"
    assert cli("train", *flags, "--steps", 8)["steps"] == 8
    assert runs.read_run(tmp_path).painter_hash == stored["painter_hash"]


def test_a_stored_recording_is_read_and_fitted(cli, tiny_preset, tmp_path):
    recording = Recording(RELEASE / "recording")
    assert [len(episode) for episode in recording] == [33, 33]
    assert recording[0].info["dynamics"] == "game"
    cli(
        "fit",
        "dynamics",
        recording.folder,
        "--out",
        tmp_path,
        "--steps",
        2,
        "--preset",
        tiny_preset,
    )
    assert cli.status == 0


def test_a_stored_run_is_scored_and_resumed(cli, tmp_path):
    run = shutil.copytree(RELEASE / "run", tmp_path / "run")
    assert cli("evaluate", run, "--episodes", 2).keys() >= {"learned", "game"}
    assert "Warning" not in cli.stderr
    assert cli("train", "--out", run, "--steps", 128, "--episodes", 1)["steps"] == 128
    assert "Resuming" in cli.stderr
    assert runs.read_run(run).ppo.hidden_sizes == (8,)


def without_new_keys(found, stored):
    if not isinstance(stored, dict):
        return found
    return {name: without_new_keys(found[name], value) for name, value in stored.items()}


def test_a_stored_comparison_gives_its_results_again(cli, tmp_path):
    folder = shutil.copytree(RELEASE / "comparison", tmp_path / "comparison")
    stored = json.loads((folder / "results.json").read_text())["arms"]["state"]
    found = cli("compare", "--out", folder, "--jobs", 1)["arms"]["state"]
    assert without_new_keys(found, stored) == stored
    assert (folder / "report.html").is_file()


def test_a_run_resumes_with_its_painter_when_its_own_world_is_named(cli, tmp_path):
    flags = ["--out", tmp_path, "--world", "lair", "--episodes", 0, "--set", "num_envs=2"]
    flags += ["rollout_steps=2", "batch_size=4", "env.frame_skip=2.0"]
    cli("train", *flags, "--steps", 4, "--painter", "arena-v1")
    assert cli("train", *flags, "--steps", 8)["steps"] == 8
    assert runs.read_run(tmp_path).env.painter == "arena-v1"
