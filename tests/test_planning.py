import gc

import numpy as np
import pytest
import torch
from gymnasium.wrappers import FrameStackObservation
from helpers import Staggered, make, make_vec, random_actions, same_tensors

from marionette_env import make_sb3_env
from marionette_env.agents.planner import Planner
from marionette_env.agents.pretrained import load_pretrained
from marionette_env.envs import rollouts
from marionette_env.game.dynamics import GameDynamics
from marionette_env.rules import DEFAULT_RULES

SMALL = {"candidates": 16, "horizon": 6, "rounds": 1}


def test_a_rollout_is_what_the_env_would_play_and_leaves_it_alone(dynamics, monkeypatch):
    monkeypatch.setitem(rollouts.ROWS_AT_ONCE, "cpu", 6)
    hurt = {"rule": "trigger", "when": "frame > 5", "effect": "hunter.health -= 25"}
    rules = (
        *DEFAULT_RULES,
        hurt,
        {"rule": "force_moves", "body": "hunter", "moves": [[1], [3], [5]]},
    )
    env = make_vec(3, dynamics=dynamics, task=Staggered(), rules=rules, max_episode_steps=3)
    env.reset(seed=0)
    start, plans = env.get_state(), np.random.default_rng(0).integers(17, size=(3, 5, 4))
    futures = env.rollout(start, plans)
    assert same_tensors(start.state, env.get_state().state)
    assert futures.steps.tolist() == [[2] * 5, [3] * 5, [3] * 5]
    assert futures.truncated[:, 0].tolist() == [False, True, True]
    for candidate in range(5):
        env.set_state(start)
        for step in range(4):
            outcome = env.simulation.advance(torch.from_numpy(plans[:, candidate, step]))
            np.testing.assert_array_equal(futures.rewards[:, candidate, step], outcome.reward)
        np.testing.assert_array_equal(futures.observations[:, candidate], env.simulation.observe())


def test_seeds_give_other_futures_to_the_same_commands():
    env = make().unwrapped
    env.reset(seed=0)
    plans, start = np.zeros((12, 12), int), env.get_state()
    own, seeded = (env.rollout(start, plans, seeds).observations[0] for seeds in (None, range(12)))
    assert len(np.unique(own, axis=0)) == 1 < len(np.unique(seeded, axis=0))


@pytest.mark.parametrize(
    ("commands", "seeds", "message"),
    [
        (np.zeros(4, int), None, "must have shape"),
        (np.zeros((3, 4, 4), int), None, "must have shape"),
        (np.full((4, 4), 17), None, "from 0 to 16"),
        (np.zeros((4, 4), int), [1, 2, 3], r"broadcast to \(2, 4\)"),
        (np.broadcast_to(0, (2**20, 2**10)), None, "Split it up"),
    ],
)
def test_a_bad_rollout_is_refused(commands, seeds, message):
    env = make_vec(2)
    env.reset(seed=0)
    with pytest.raises(ValueError, match=message):
        env.rollout(env.get_state(), commands, seeds)


def test_the_planner_cannot_see_the_future(dynamics):
    """Two envs that differ only in the noise to come get the same plans."""
    plans, futures = [], []
    for seed in (111, 222):
        env = make_vec(6, dynamics=dynamics)
        env.reset(seed=0)
        snapshot = env.get_state()
        snapshot.state.seed += seed
        snapshot.state.roots[:, 1] += 0.5 * (
            snapshot.state.roots[:, 0] - snapshot.state.roots[:, 1]
        )
        planner = Planner(env, candidates=24, horizon=12)
        planner.predict(env.set_state(snapshot))
        plans.append(planner.plans)
        futures.append(env.rollout(snapshot, np.zeros((1, 12), int)).observations)
    assert not np.array_equal(*futures)
    assert plans[0].any()
    np.testing.assert_array_equal(*plans)


def test_in_the_game_it_plans_only_in_the_model_which_has_seen_every_frame(monkeypatch):
    env = make_vec(2, dynamics="game", fused=False)
    planner = Planner(env, **SMALL)
    env.reset(seed=0)
    for actions in random_actions(3, 2):
        env.step(actions)
    seen = env.reset(options={"reset_mask": np.array([True, False])})[0]
    assert planner.follower.state.memory["frames_seen"].tolist() == [0, 12]
    monkeypatch.setattr(GameDynamics, "choose", None)
    assert planner.predict(seen)[0].shape == (2,)
    del planner
    gc.collect()
    assert not env.simulation.watchers


@pytest.mark.parametrize("guided", [False, True])
def test_the_planner_gains_on_the_monster(guided):
    venv = make_sb3_env(2, dynamics="game", seed=0, device="cpu")
    planner = Planner(
        venv, candidates=16 if guided else 48, guide=load_pretrained() if guided else None
    )
    seen, total = venv.reset(), 0
    for _ in range(30):
        seen, rewards, *_ = venv.step(planner.predict(seen)[0])
        total += rewards.mean()
    assert total > 1


def test_it_follows_rules_that_are_added_later():
    env = make()
    planner, (seen, _) = Planner(env, **SMALL), env.reset(seed=0)
    bounty = {"when": "hunter.move == guard", "effect": "monster.health -= 5", "once": False}
    env.unwrapped.simulation.install_rule({"rule": "trigger", **bounty})
    for _ in range(8):
        action, _ = planner.predict(seen)
        seen = env.step(action)[0]
    assert env.unwrapped.commands[action] == "guard"


def test_it_copes_with_a_script_for_each_row_and_with_stacked_frames():
    env = make_vec(2)
    env.force_moves("monster", [["slam"], ["bite"]])
    env.reset(seed=0)
    seen = env.step([env.commands.index("heavy_attack"), 0])[0]
    assert Planner(env, **SMALL).predict(seen)[0].shape == (2,)
    stacked = FrameStackObservation(make(), 3)
    planner, (seen, _) = Planner(stacked, **SMALL), stacked.reset(seed=0)
    assert [planner.predict(each)[0].shape for each in (seen, seen[None])] == [(), (1,)]
