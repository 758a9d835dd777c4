import copy
import json
import pickle
import shutil
import sys
from dataclasses import replace

import flat_envs
import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from helpers import fit_flat, make, make_vec, play
from pretend_gpu import pretend_gpu
from stable_baselines3 import SAC
from stable_baselines3.common.env_checker import check_env as check_for_sb3

from marionette_env import Snapshot, make_sb3_env
from marionette_env.agents.evaluation import evaluate
from marionette_env.agents.planner import Planner
from marionette_env.flat import FlatRecording, load_flat_world
from marionette_env.wrappers import ApplyRule, SeparationCap

PUSHES = np.random.default_rng(0).uniform(-1, 1, (40, 3, 1)).astype(np.float32)


@pytest.fixture(scope="module")
def pendulum(tmp_path_factory):
    return fit_flat(tmp_path_factory.mktemp("pendulum"), "Pendulum-v1", 10)


@pytest.fixture(scope="module")
def stepper(tmp_path_factory):
    return fit_flat(tmp_path_factory.mktemp("stepper"), "flat_envs:Stepper-v0", 250)


def placed(env, observations):
    env.reset(seed=0)
    snapshot = env.get_state()
    snapshot.state.observation[:] = torch.tensor(observations)
    env.set_state(snapshot)
    return env


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("name", ["slider", "pendulum", "stepper"])
def test_it_has_the_source_envs_spaces_and_time_limit_and_passes_both_checkers(
    request, name, dynamics
):
    env = make(world=request.getfixturevalue(name), dynamics=dynamics)
    source = gym.make(env.unwrapped.world.source.env_id)
    assert (env.observation_space, env.action_space) == (
        source.observation_space,
        source.action_space,
    )
    assert env.spec.max_episode_steps == source.spec.max_episode_steps
    check_env(env.unwrapped)
    check_for_sb3(env)


def test_the_game_is_the_source_env_itself(slider):
    ours, true = make(world=slider, dynamics="game"), gym.make("Slider-v0")
    for seed in (5, None):
        np.testing.assert_array_equal(ours.reset(seed=seed)[0], true.reset(seed=seed)[0])
        for push in PUSHES[:, 0]:
            np.testing.assert_equal(ours.step(push)[:4], expected := true.step(push)[:4])
            if any(expected[2:]):
                break
    for saving in (ours.unwrapped.get_state, lambda: copy.deepcopy(ours)):
        with pytest.raises(ValueError, match="Slider-v0 cannot be saved"):
            saving()


def test_it_learns_motion_reward_and_death_and_no_death_from_the_time_limit(slider):
    env = placed(make_vec(3, world=slider), [[0.0, 5], [0.95, 5], [0.0, flat_envs.LIMIT - 1]])
    seen, rewards, terminated, truncated, _ = env.step(np.float32([[1], [1], [-1]]))
    np.testing.assert_allclose(seen, [[0.2, 6], [1.15, 6], [-0.2, flat_envs.LIMIT]], atol=0.03)
    np.testing.assert_allclose(rewards, [0.7, 0.35, 0.3], atol=0.1)
    assert (terminated.tolist(), truncated.any()) == ([False, True, False], False)
    single = make(world=slider)
    single.reset(seed=0)
    flags = [single.step(np.float32([0]))[2:4] for _ in range(flat_envs.LIMIT)]
    assert flags == [(False, False)] * (flat_envs.LIMIT - 1) + [(False, True)]


def test_snapshots_copies_and_rollouts_are_exact_and_envs_are_independent(slider, tmp_path):
    env = make_vec(3, world=slider)
    env.reset(seed=0)
    env.get_state().save(tmp_path / "saved")
    twin, snapshot = pickle.loads(pickle.dumps(env)), Snapshot.load(tmp_path / "saved")
    expected = play(env, PUSHES)
    np.testing.assert_array_equal(play(twin, PUSHES), expected)
    env.set_state(snapshot)
    np.testing.assert_array_equal(play(env, PUSHES), expected)
    futures = env.rollout(snapshot, PUSHES[:2].swapaxes(0, 1)[:, None])
    np.testing.assert_allclose(futures.observations[:, 0], expected[1], atol=1e-5)
    alone = make_vec(1, world=slider)
    alone.reset(seed=2)
    np.testing.assert_allclose(play(alone, PUSHES[:, 2:]), expected[:, 2:], atol=1e-4)
    with pytest.raises(ValueError, match="The snapshot is of world"):
        make_vec(3, dynamics="game").set_state(snapshot)


def test_the_guard_charges_for_uncertainty_and_no_reported_return_includes_it(slider):
    def step(**settings):
        return placed(make_vec(2, world=slider, **settings), [[0.0, 5], [0.0, 500]]).step(
            PUSHES[0, :2]
        )

    (_, plain, *_), (_, guarded, *_, info) = step(), step(guard={"penalty": 2})
    assert info["uncertainty"][0] < 1 < info["uncertainty"][1]
    assert info["guard_penalty"][0] == 0 < info["guard_penalty"][1]
    np.testing.assert_allclose(guarded + info["guard_penalty"], plain, atol=1e-4)

    far = placed(make_vec(1, world=slider), [[0.0, 500]]).get_state()
    venv = make_sb3_env(1, world=slider, guard={"horizon": 1})
    venv.reset()
    venv.set_state(far)
    _, (reward,), _, (info,) = venv.step(PUSHES[0, :1])
    assert info["episode"]["r"] == pytest.approx(reward + info["guard_penalty"], abs=1e-4)
    assert info["episode"]["r"] > reward
    assert evaluate("random", world=slider, guard=True) == evaluate("random", world=slider)


def test_an_angle_stays_on_its_circle_and_the_default_rules_keep_the_box(pendulum):
    assert load_flat_world(pendulum).circles == ((0, 1),)
    for rules, holds in (({}, True), ({"rules": ()}, False)):
        env = placed(make_vec(3, world=pendulum, **rules), [[0.0, -1, 9]] * 3)
        seen = play(env, PUSHES[:3])
        assert np.allclose(np.hypot(seen[..., 0], seen[..., 1]), 1, atol=1e-5)
        assert (np.abs(seen[..., 2]) <= 8).all() == holds


def test_known_bounds_terminations_and_rewards_take_the_learned_ones_place(slider):
    def step(**settings):
        return placed(make_vec(2, world=slider, **settings), [[0.0, 5], [0.95, 5]]).step([[1], [1]])

    seen, _, terminated, _, info = step(rules=["bounds:index=0,high=0.9"])
    assert (seen[1, 0], terminated.any()) == (np.float32(0.9), False)
    assert info["correction_bounds"] == pytest.approx([0, 0.25], abs=0.03)
    rule = {"rule": "terminate_outside", "index": 0, "low": 0.5}
    assert step(rules=[rule])[2].tolist() == [True, False]
    assert step(rules=[rule | {"keep_learned": True}])[2].all()
    assert step(rules=[rule, rule | {"index": 1, "low": -99}])[2].tolist() == [True, False]
    assert (step(rules=["bounds:index=0,high=0.1", "bounds:index=1,high=99"])[0][:, 0] < 0.11).all()
    seen, rewards, *_ = step(task="flat_envs:position_reward")
    np.testing.assert_array_equal(rewards, seen[:, 0])
    env = ApplyRule(make(world=slider), flat_envs.at_the_centre)
    env.reset(seed=0)
    assert env.step([1])[0][0] == 0


@pytest.mark.parametrize(
    ("settings", "action", "message"),
    [
        ({"obs_mode": "rgb"}, [0], "obs_mode='rgb' does not apply"),
        ({"split": "test"}, [0], "split='test' does not apply"),
        ({"task": "hunt"}, [0], "known reward"),
        ({"task": lambda a, b, c: 1.0}, [0], r"tensor of shape \(1,\)"),
        ({"task": lambda a, b, c: a[:, 0] / 0}, [0], "NaN or infinity"),
        ({"rules": ["separation_cap"]}, [0], "Choose from: bounds"),
        ({"rules": ["bounds:index=2"]}, [0], "from -2 to 1"),
        ({"rules": ["bounds:low=1,high=0"]}, [0], "low at most high"),
        ({"rules": [lambda s, p, w: None]}, [0], "must return the state"),
        ({"rules": [lambda s, p, w: replace(s, observation=s.observation / 0)]}, [0], "NaN"),
        ({"guard": {"penality": 1}}, [0], "Did you mean 'penalty'"),
        ({}, [np.nan], "NaN"),
        ({}, [0, 0], r"shape \(1,\)"),
    ],
)
def test_bad_arguments_are_explained(slider, settings, action, message):
    def step():
        env = make(world=slider, **settings)
        env.reset(seed=0)
        env.step(action)

    with pytest.raises(ValueError, match=message):
        step()


def test_what_is_for_one_kind_of_world_says_so_in_the_other(cli, slider, tmp_path):
    env = make(world=slider)
    env.reset(seed=0)
    for call in (env.unwrapped.joints, env.unwrapped.render_rows, lambda: SeparationCap(env)):
        with pytest.raises(ValueError, match="flat world"):
            call()
    with pytest.raises(ValueError, match="guard is for flat worlds"):
        make(guard=True)
    assert "is a flat world" in cli("rollout", "random", "--world", slider)
    steps = slider.parent / "steps"
    assert "Gymnasium env" in cli("fit", "painter", steps, "--out", tmp_path / "out")


def test_ppo_the_planner_and_sac_act_in_it(cli, slider, stepper, tmp_path):
    random = evaluate("random", world=slider, dynamics="game", episodes=20).mean_return
    sizes = ["--steps", 6000, "--num-envs", 16, "--set", "batch_size=128", "critic_steps=500"]
    trained = cli("train", "--world", slider, "--out", tmp_path, "--episodes", 20, *sizes)
    assert trained["game"]["mean_return"] > 24 > random
    assert trained["learned"]["mean_return"] == pytest.approx(
        trained["game"]["mean_return"], rel=0.1
    )
    scored = cli("evaluate", tmp_path, "--dynamics", "game", "--episodes", 20)
    assert scored["mean_return"] == trained["game"]["mean_return"]
    for world in (slider, stepper):
        env = make(world=world, dynamics="game")
        seen, planner = env.reset(seed=3)[0], Planner(env, horizon=3)
        for _ in range(8):
            seen = env.step(planner.predict(seen)[0])[0]
        assert seen[0] == pytest.approx(0.5, abs=0.15)
    agent = SAC("MlpPolicy", make_sb3_env(4, world=slider, guard=True), buffer_size=400).learn(140)
    assert evaluate(agent, world=slider, dynamics="game", episodes=2).mean_steps > 1


def test_report_and_scorecard(cli, slider, tmp_path):
    good = cli("report", "--world", slider)
    assert good["error"][3]["model"] < 0.1 * good["error"][3]["holding"]
    assert good["one_step"]["terminations_found"] > 0
    card = cli("scorecard", slider, "--quick", "--out", tmp_path / "card")
    assert card["obedience"]["value"] > 0.8
    assert abs(card["transfer"]["gap"]["value"]) < 8
    assert "Slider-v0" in (tmp_path / "card" / "scorecard.html").read_text()


def test_a_fit_resumes_to_the_bit_and_needs_no_env(cli, slider, tmp_path):
    data = FlatRecording(slider.parent / "steps").transitions
    names = {"terminals": data.terminated, "timeouts": data.ends & ~data.terminated}
    np.savez(
        tmp_path / "log.npz",
        **names,
        **{k: vars(data)[k] for k in ("observations", "actions", "rewards")},
    )
    cli("import", "transitions", tmp_path / "log.npz", "--out", tmp_path / "steps")
    words = [
        "fit",
        "dynamics",
        tmp_path / "steps",
        "--set",
        "width=16",
        "batch_size=64",
        "probe_steps=1",
        "--out",
    ]
    for out, steps in (("whole", 6), ("parts", 3), ("parts", 6)):
        assert cli(*words, tmp_path / out, "--steps", steps)["steps"] == steps
    assert load_flat_world(tmp_path / "whole").hash == load_flat_world(tmp_path / "parts").hash
    assert "game" not in cli("evaluate", "random", "--world", tmp_path / "whole", "--episodes", 2)
    with pytest.raises(ValueError, match="no real env"):
        make(world=tmp_path / "whole", dynamics="game")


def test_a_stored_module_is_imported_only_when_asked(cli, slider, monkeypatch):
    monkeypatch.delitem(sys.modules, "flat_envs")
    monkeypatch.delitem(gym.registry, "Slider-v0")
    words = ["evaluate", "random", "--world", slider, "--episodes", 1]
    assert "flat_envs:Slider-v0" in cli(*words)
    assert "flat_envs" not in sys.modules
    assert cli(*words, "--allow-import")["game"]["episodes"] == 1


def test_a_damaged_world_is_named(slider, tmp_path):
    folder = shutil.copytree(slider, tmp_path / "world")
    index = json.loads((folder / "flat-world.json").read_text())
    for changes, message in [
        ({"source": index["source"] | {"env_id": "os:Slider-v0"}}, "env_id"),
        ({"sizes": index["sizes"] | {"width": 8}}, "do not fit"),
        ({"sha256": {}}, "checksum"),
    ]:
        (folder / "flat-world.json").write_text(json.dumps(index | changes))
        with pytest.raises(ValueError, match=message):
            make(world=folder)


@pytest.mark.filterwarnings("error:.*CUDA graph")
def test_a_gpu_replays_its_steps_as_a_graph(slider):
    def script(device):
        env = make_vec(3, world=slider, device=device, fused=False, guard={"horizon": 3})
        env.reset(seed=0)
        return play(env, PUSHES[:6])

    expected = script("cpu")
    with pretend_gpu() as gpu:
        np.testing.assert_array_equal(script("meta"), expected)
    assert gpu.graphs_made == 1
