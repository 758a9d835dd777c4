import copy

import numpy as np
import pytest
import torch
from helpers import TOLERANCE, Staggered, make, play, random_actions
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy
from stable_baselines3.common.monitor import Monitor
from stable_baselines3.common.vec_env import DummyVecEnv, SubprocVecEnv

from marionette_env import make_sb3_env
from marionette_env.tasks import Hunt


def test_it_matches_dummy_vec_env_field_by_field():
    settings = {"task": Staggered(), "max_episode_steps": 5}
    ours, stock = make_sb3_env(4, **settings), DummyVecEnv([lambda: Monitor(make(**settings))] * 4)
    ours.seed(3), stock.seed(3)
    np.testing.assert_allclose(ours.reset(), stock.reset(), atol=TOLERANCE)
    truncations = []
    for actions in random_actions(14, 4):
        mine, theirs = ours.step(actions), stock.step(actions)
        for got, expected in zip(mine[:3], theirs[:3], strict=True):
            assert got.dtype == expected.dtype
            np.testing.assert_allclose(got, expected, atol=TOLERANCE)
        assert len({id(info) for info in mine[3]}) == 4
        for row in np.flatnonzero(mine[2]):
            got, expected = mine[3][row], theirs[3][row]
            assert got.keys() == expected.keys()
            for key in "rl":
                assert got["episode"][key] == pytest.approx(expected["episode"][key], abs=1e-4)
            for key in got.keys() - {"episode"}:
                np.testing.assert_allclose(got[key], expected[key], atol=TOLERANCE)
            truncations.append(got["TimeLimit.truncated"])
    assert set(truncations) == {True, False}


@pytest.mark.parametrize(
    ("settings", "last_reward"), [({"max_episode_steps": 2}, 5), ({"task": Hunt(8)}, -4)]
)
def test_ppo_bootstraps_on_truncations_only(settings, last_reward):
    model = PPO(
        "MlpPolicy", make_sb3_env(2, **settings), n_steps=4, batch_size=8, gamma=0.5, seed=0
    )
    model.policy.predict_values = lambda observations: torch.full((len(observations), 1), 10.0)
    model.train = lambda: None
    model.learn(8)
    assert model.rollout_buffer.rewards[:, 0].tolist() == [0, last_reward] * 2


def test_attributes_and_methods_follow_the_vec_env_contract():
    env = make_sb3_env(3, seed=0, task=Hunt(8))
    env.reset()
    assert env.get_attr("render_mode", 1) == [None]
    assert env.has_attr("action_masks")
    assert not env.has_attr("nothing")
    assert np.stack(env.env_method("action_masks", indices=[0, 2])).shape == (2, 17)
    assert env.metadata["render_fps"] == 5
    assert evaluate_policy(PPO("MlpPolicy", env, n_steps=64), env, 3) == (-4, 0)


def test_a_copy_continues_identically():
    env = make_sb3_env(3, seed=0, task=Staggered())
    env.reset(), play(env, random_actions(3, 3))
    twin = copy.deepcopy(env)
    np.testing.assert_array_equal(*(play(each, random_actions(9, 3)) for each in (env, twin)))


@pytest.mark.filterwarnings("error:.*render")
@pytest.mark.parametrize(
    "build",
    [
        make,
        lambda: make_vec_env("Marionette-v0", 2),
        lambda: make_vec_env("marionette_env:Marionette-v0", 2, vec_env_cls=SubprocVecEnv),
        lambda: make_vec_env(
            "marionette_env:Marionette-v0",
            1,
            vec_env_cls=SubprocVecEnv,
            vec_env_kwargs={"start_method": "spawn"},
        ),
    ],
    ids=["gym.make", "dummy", "forkserver", "spawn"],
)
def test_stock_ppo_learns_as_it_is(build):
    model = PPO("MlpPolicy", build(), n_steps=16, batch_size=16)
    before = model.policy.parameters_to_vector()
    after = model.learn(32).policy.parameters_to_vector()
    model.env.close()
    assert np.isfinite(after).all()
    assert (after != before).any()
