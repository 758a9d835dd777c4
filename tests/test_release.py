"""What was written for, or stored by, release 0.1.0 still works. ``release/pin.py`` pinned it."""

import copy
import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from release import episodes, surface
from release.episodes import assert_as_released

from marionette_env import Snapshot, migrations
from marionette_env.agents import runs
from marionette_env.data import Recording
from marionette_env.worlds.folder import find_painter

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("release/*/names.json"))
# A default that leaves the choice to the env. The results are the same either way.
WIDENED = {("cuda_graph", "KEYWORD_ONLY", "False"): ["cuda_graph", "KEYWORD_ONLY", "None"]}


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def accepts_old_calls(old, new):
    """Old parameters keep their names, kinds, defaults and places. New ones are optional."""

    def positional(parameters):
        return [name for name, kind, _ in parameters if kind.startswith("POSITIONAL")]

    old = [WIDENED.get(tuple(each), each) for each in old]
    added = [each for each in new if each not in old]
    return (
        all(each in new for each in old)
        and positional(new)[: len(positional(old))] == positional(old)
        and all(default is not None or kind.startswith("VAR") for _, kind, default in added)
    )


def test_every_released_name_takes_its_released_arguments(release):
    released, present = json.loads((release / "names.json").read_text()), surface.names()
    assert not released.keys() - present.keys()
    callables = {name: old for name, old in released.items() if old is not None}
    assert not [
        name for name, old in callables.items() if not accepts_old_calls(old, present[name])
    ]


def test_that_check_catches_a_changed_signature():
    listed = surface.parameters
    old = listed(lambda a, b=1: None)
    assert accepts_old_calls(old, listed(lambda a, b=1, c=2: None))
    for broken in (lambda a: 0, lambda a, b=2: 0, lambda a, c=2, b=1: 0, lambda a, b=1, *, c: 0):
        assert not accepts_old_calls(old, listed(broken))


def test_every_released_flag_takes_its_released_values(release):
    present = surface.flags()
    for flag, (count, default, choices) in json.loads((release / "flags.json").read_text()).items():
        assert present[flag][:2] == [count, default], flag
        assert present[flag][2] is None or set(choices) <= set(present[flag][2]), flag


@pytest.mark.parametrize("case", episodes.CASES)
def test_a_seed_gives_the_released_episodes(release, case):
    assert_as_released(episodes.play(**episodes.CASES[case]), release, case)


@pytest.mark.parametrize("case", ["learned-crests", "game-separation_cap"])
def test_plain_torch_gives_them_too(release, case):
    assert_as_released(episodes.play(**episodes.CASES[case], fused=False), release, case)


def test_stored_worlds_play_and_paint_as_they_did(release):
    played = episodes.play(world=release / "world", obs_mode="rgb", image_size=16)
    assert_as_released({"observation": played.pop("observation")}, release, "world", 3)
    assert_as_released(played, release, "world")
    assert_as_released(episodes.play(world=release / "duet"), release, "duet")


@pytest.mark.parametrize("case", ["learned-crests", "game-trigger"])
def test_a_stored_snapshot_goes_on_as_it_did(release, case):
    env = episodes.make(**episodes.CASES[case])
    env.set_state(Snapshot.load(release / f"{case}.safetensors"))
    assert_as_released(episodes.go_on(env, 6), release, f"snapshot-{case}")


@pytest.mark.parametrize("name", ["single", "vector", "sb3"])
def test_a_pickled_env_goes_on_as_it_did(release, name):
    env = pickle.loads((release / f"{name}.pickle").read_bytes())
    if name == "sb3":
        played = {"observation": env.step(np.ones(2, int))[0]}
    else:
        played = episodes.go_on(env, 6)
    assert_as_released(played, release, f"pickle-{name}")


def test_a_pickled_env_keeps_the_painter_that_it_was_made_with(release):
    def painter_of(env):
        return env.unwrapped.world.painter_folder

    old = pickle.loads((release / "single.pickle").read_bytes())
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
    assert runs.read_run(tmp_path).env.changed(world="elsewhere").painter is None
    assert migrations.painter_of_arm(None, [None, "arena-v1"]) == "arena-v1"
    assert cli("train", *flags, "--steps", 8)["steps"] == 8
    assert runs.read_run(tmp_path).painter_hash == stored["painter_hash"]


def test_a_stored_recording_is_read_and_fitted(release, cli, tiny_preset, tmp_path):
    recording = Recording(release / "recording")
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


def test_a_stored_run_is_scored_and_resumed(release, cli, tmp_path):
    run = shutil.copytree(release / "run", tmp_path / "run")
    assert cli("evaluate", run, "--episodes", 2).keys() >= {"learned", "game"}
    assert "Warning" not in cli.stderr
    assert cli("train", "--out", run, "--steps", 128, "--episodes", 1)["steps"] == 128
    assert "Resuming" in cli.stderr
    assert runs.read_run(run).ppo.hidden_sizes == (8,)


def without_new_keys(found, stored):
    if not isinstance(stored, dict):
        return found
    return {name: without_new_keys(found[name], value) for name, value in stored.items()}


def test_a_stored_comparison_gives_its_results_again(release, cli, tmp_path):
    folder = shutil.copytree(release / "comparison", tmp_path / "comparison")
    stored = json.loads((folder / "results.json").read_text())["arms"]["state"]
    found = cli("compare", "--out", folder, "--jobs", 1)["arms"]["state"]
    assert without_new_keys(found, stored) == stored
    assert (folder / "report.html").is_file()
