import numpy as np
import pytest
import torch
from helpers import make, make_vec, play, random_actions

from marionette_env import Snapshot
from marionette_env.tasks import Hunt


def test_restoring_replays_exactly_through_resets_and_a_file(dynamics, tmp_path):
    settings = {"dynamics": dynamics, "task": Hunt(time_limit_frames=150)}
    env, actions = make_vec(3, **settings), random_actions(110, 3)
    env.reset(seed=0)
    seen = play(env, actions[:10])[-1]
    env.get_state().save(tmp_path / "saved")
    future = play(env, actions[10:])
    for target in (env, make_vec(3, **settings)):
        np.testing.assert_array_equal(target.set_state(Snapshot.load(tmp_path / "saved")), seen)
        np.testing.assert_array_equal(play(target, actions[10:]), future)


def test_one_row_fans_out_to_chosen_rows_of_another_face():
    single, batch = make().unwrapped, make_vec(4)
    single.reset(seed=9)
    for action in (1, 1, 13):
        single.step(action)
    untouched = batch.reset(seed=0)[0]
    observations = batch.set_state(single.get_state(), rows=[1, 3])
    np.testing.assert_array_equal(observations[::2], untouched[::2])
    stepped = batch.step([0, 5, 0, 5])[0]
    np.testing.assert_allclose(stepped[[1, 3]], [single.step(5)[0]] * 2, atol=1e-4)


def test_an_edit_shows_in_the_returned_observation():
    env = make().unwrapped
    env.reset(seed=0)
    snapshot = env.get_state()
    snapshot.state.ledger.health[0, 0] = 80
    assert env.set_state(snapshot)[env.observation_fields["health"]].tolist() == [0.25, 1]


def test_snapshots_that_do_not_fit_are_refused(tmp_path):
    env, game = make_vec(3), make_vec(3, dynamics="game")
    start = env.reset(seed=0)[0]
    game.reset(seed=0)
    spoilt, reshaped = env.get_state(), env.get_state()
    spoilt.state.roots[2] = torch.nan
    reshaped.state.pose = reshaped.state.pose[:, :5]
    for snapshot, rows, message in [
        (game.get_state(), None, "dynamics='game'"),
        (env.get_state()[:2], None, "has 2 envs"),
        (env.get_state(0), [7], "indices below 3"),
        (spoilt, None, "Env 2"),
        (reshaped, None, "snapshot's pose"),
        ({}, None, "Expected a Snapshot"),
    ]:
        with pytest.raises(ValueError, match=message):
            env.set_state(snapshot, rows=rows)
    np.testing.assert_array_equal(env.set_state(env.get_state()), start)
    (tmp_path / "junk").write_bytes(b"junk")
    with pytest.raises(ValueError, match="is damaged"):
        Snapshot.load(tmp_path / "junk")
