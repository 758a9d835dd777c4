import copy

import numpy as np
import pytest
import torch
from helpers import make, make_vec, play, random_actions
from hypothesis import given, settings
from hypothesis import strategies as st

import marionette_env
from marionette_env.agents import runs
from marionette_env.agents.evaluation import evaluate
from marionette_env.data import Recording
from marionette_env.worlds.folder import load_world
from marionette_env.worlds.splits import in_split

NAMES = ["state", "distance", "health", "monster_move", "strikes_in", "time_left"]
TINY_RUN = ["--steps", 64, "--num-envs", 4, "--episodes", 2, "--dynamics", "game"]


@settings(max_examples=6)
@given(st.lists(st.sampled_from(NAMES), min_size=1, unique=True), st.booleans())
def test_chosen_fields_are_those_of_the_whole_observation_in_the_order_given(names, fused):
    whole, some = (make_vec(2, dynamics="game", fused=fused, fields=f) for f in ("all", names))
    for env in (whole, some):
        env.reset(seed=1)
    expected, found = (play(env, random_actions(2, 2)) for env in (whole, some))
    assert list(some.observation_fields) == names
    assert some.single_observation_space.contains(found[-1, 0])
    parts = [expected[..., whole.observation_fields[name]] for name in names]
    np.testing.assert_array_equal(found, np.concatenate(parts, -1))


def test_the_pose_fields_say_nothing_of_moves_or_timers():
    envs = [make_vec(3, dynamics="game", fields=fields) for fields in ("pose", "extras")]
    for env, changes in zip(envs, (False, True), strict=True):
        seen, _ = env.reset(seed=0)
        snapshot = env.get_state()
        snapshot.state.ledger.move[:] = torch.tensor([8, 10])
        snapshot.state.ledger.phase[:], snapshot.state.frame[:] = 3, 500
        assert (env.set_state(snapshot) != seen).any() == changes
    assert {"state", "other_offset", "ground", "health"} <= envs[0].observation_fields.keys()
    assert "state" not in envs[1].observation_fields


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"fields": "health"}, "list of field names"),
        ({"fields": []}, "at least one"),
        ({"fields": ["helth"]}, "Did you mean 'health'"),
        ({"fields": ["health", "health"]}, "twice"),
        ({"split": "tset"}, "Did you mean 'test'"),
    ],
)
def test_bad_fields_and_splits_are_explained(arguments, message):
    with pytest.raises(ValueError, match=message):
        make(dynamics="game", **arguments)


def test_a_baseline_gets_the_fields_that_it_reads_unless_they_are_withheld():
    assert evaluate("scripted", episodes=4, world="lair", dynamics="game").success_rate > 0
    with pytest.raises(ValueError, match="strikes_in"):
        evaluate("scripted", episodes=4, dynamics="game", fields="pose")


def test_the_test_split_shares_no_terrain_or_start_with_the_train_split(world):
    test = in_split(world, "test")
    assert len(test.starts.roots.unique(dim=0)) >= 1024
    assert torch.cdist(test.heights.flatten(1), world.heights.flatten(1)).min() > 1
    assert torch.cdist(test.starts.roots.flatten(1), world.starts.roots.flatten(1)).min() > 0.1
    assert torch.equal(in_split(load_world("lair"), "test").heights, test.heights)
    assert torch.equal(load_world("lair").heights, world.heights)
    assert test.hash == world.hash


def test_every_interface_plays_the_test_split():
    arguments = {"dynamics": "game", "split": "test", "fields": "pose", "device": "cpu"}
    first = make(**arguments).reset(seed=3)[0]
    np.testing.assert_array_equal(make_vec(2, **arguments).reset(seed=3)[0][0], first)
    np.testing.assert_array_equal(
        marionette_env.make_sb3_env(2, seed=3, **arguments).reset()[0], first
    )
    assert (make(**arguments | {"split": "train"}).reset(seed=3)[0] != first).any()


def test_a_snapshot_and_a_copy_keep_their_split(tmp_path):
    env = make_vec(2, dynamics="game", split="test")
    env.reset(seed=0)
    env.get_state().save(tmp_path / "saved")
    with pytest.raises(ValueError, match="split='test'"):
        make_vec(2, dynamics="game").set_state(marionette_env.Snapshot.load(tmp_path / "saved"))
    twin, actions = copy.deepcopy(env), random_actions(3, 2)
    np.testing.assert_array_equal(play(twin, actions), play(env, actions))


def test_a_recording_of_the_test_split_cannot_be_tested_on_it(cli, tmp_path, world):
    cli("record", "--out", tmp_path, "--episodes", 1, "--split", "test", "--players", "idle")
    recording = Recording(tmp_path)
    assert torch.equal(recording.world.heights, in_split(world, "test").heights)
    with pytest.raises(ValueError, match="would test nothing"):
        make(world=recording.world, dynamics="game", split="test")


def test_an_imported_world_has_no_test_split(duets):
    with pytest.raises(ValueError, match="report --recordings"):
        make(world=duets / "world", split="test")


def test_a_run_keeps_its_fields_and_is_scored_on_either_split(cli, tmp_path):
    trained = cli("train", "--out", tmp_path, "--fields", "pose", "--score-split=test", *TINY_RUN)
    run = runs.read_run(tmp_path)
    assert (run.env.fields, run.env.split, run.ppo.ignored_fields) == ("pose", "train", ())
    words = ["evaluate", tmp_path, "--dynamics", "game", "--episodes", 2]
    on_test, on_train = cli(*words, "--split", "test"), cli(*words)
    assert on_test["mean_separation"] == trained["game"]["mean_separation"]
    assert on_test["mean_separation"] != on_train["mean_separation"]
    assert "fields" in cli("train", "--out", tmp_path, "--fields", "all", "--steps", 128)
