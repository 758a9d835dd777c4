"""What release 0.2.0 stored still opens and replays. ``release/pin.py`` wrote the files."""

import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
from helpers import make_vec
from release import episodes, pin
from release.episodes import assert_as_released

from marionette_env import Snapshot, storage
from marionette_env.agents import runs
from marionette_env.flat import FlatRecording, load_flat_world
from marionette_env.scorecard import page
from marionette_env.worlds.folder import load_world

RELEASE = Path(__file__).parent / "release" / "166827a"


@pytest.fixture
def copy(tmp_path, monkeypatch):
    """The working directory, since the run and the pickle name their worlds by relative paths."""
    monkeypatch.chdir(shutil.copytree(RELEASE, tmp_path / "release"))


@pytest.mark.parametrize("case", episodes.LAIR_CASES)
def test_a_seed_gives_the_released_episodes_of_the_lair(case):
    assert_as_released(episodes.play(**episodes.LAIR_CASES[case]), RELEASE, case)


@pytest.mark.parametrize("case", episodes.FLAT_SETTINGS)
@pytest.mark.parametrize("name", episodes.FLAT_ENVS)
def test_a_seed_gives_the_released_episodes_of_a_flat_world(name, case):
    settings = episodes.FLAT_SETTINGS[case]
    played = episodes.play(episodes.go_on_flat, world=RELEASE / name, **settings)
    assert_as_released(played, RELEASE, f"{name}-{case}")


def test_a_flat_snapshot_and_a_pickled_flat_env_go_on_as_they_did(copy):
    restored = episodes.make(world="pendulum")
    restored.set_state(Snapshot.load("pendulum.safetensors"))
    for env in (restored, pickle.loads(Path("pendulum.pickle").read_bytes())):
        assert_as_released(episodes.go_on_flat(env, 6), RELEASE, "pendulum-resumed")


def test_an_env_that_was_pickled_with_its_flat_world_inside_opens():
    fresh = make_vec(2, world=RELEASE / "cartpole")
    fresh.reset(seed=0)
    env = pickle.loads((RELEASE / "cartpole.pickle").read_bytes())
    np.testing.assert_equal(*(episodes.go_on_flat(each, 6) for each in (env, fresh)))


def test_a_painter_with_textures_paints_as_it_did():
    played = episodes.play(painter=RELEASE / "painter", obs_mode="rgb", image_size=16)
    assert_as_released({"observation": played["observation"]}, RELEASE, "painter", 3)


@pytest.mark.parametrize(("name", "env"), episodes.FLAT_ENVS.items())
def test_a_flat_recording_is_read_whole_and_goes_on_and_its_world_is_never_overwritten(
    copy, cli, name, env
):
    steps = f"{name}-steps"
    stored = storage.read_tensors(Path(steps, "parts/00000000.safetensors"), "transitions")[0]
    np.testing.assert_equal(
        *({key: t.numpy() for key, t in each.items()} for each in (stored, read_whole(steps)))
    )
    before, words = load_flat_world(name).hash, ["fit", "dynamics", steps, "--steps", 1]
    assert "no longer fitted" in cli(*words, *pin.FLAT_FIT, "--out", name)
    assert load_flat_world(name).hash == before
    assert cli(*words, *pin.FLAT_FIT, "probe_steps=1", "--out", "anew")["steps"] == 1
    assert cli("record", "--env", env, "--steps", 10, "--out", steps, "--append")["steps"] == 610


def read_whole(folder):
    return vars(FlatRecording(folder).transitions)


def test_a_flat_run_is_scored_and_resumed(copy, cli):
    assert cli("evaluate", "cartpole-run", "--episodes", 2).keys() >= {"learned", "game"}
    assert "Warning" not in cli.stderr
    assert cli("train", "--out", "cartpole-run", "--steps", 128, "--episodes", 1)["steps"] == 128
    assert "Resuming" in cli.stderr
    assert runs.read_run(Path("cartpole-run")).ppo.hidden_sizes == (8,)


def test_an_unfinished_fit_of_the_arena_resumes_from_its_weights(copy, cli):
    before = load_world("unfinished").weights
    words = [RELEASE.with_name("2bb0a5d") / "recording", "--out", "unfinished", *pin.FIT]
    assert cli("fit", "dynamics", *words, "--steps", 31)["steps"] == 31
    after = load_world("unfinished").weights
    learned = [name for name in before if name.endswith(".weight")]
    moved = max(float((after[name] - before[name]).abs().max()) for name in learned)
    assert 0 < moved < 0.01


def test_a_scorecard_is_read_shown_and_never_overwritten(copy, cli):
    path = Path("scorecard/scorecard.json")
    stored, card = path.read_bytes(), storage.read_json(path, "scorecard")
    assert card["world_hash"] == load_flat_world("cartpole").hash
    page.write_page(Path("page.html"), card)
    assert "CartPole-v1" in Path("page.html").read_text()
    cli("scorecard", "cartpole", "--quick", "--out", "scorecard")
    assert path.read_bytes() == stored
