import copy
import subprocess
import sys
import warnings

import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from helpers import Staggered, make, make_vec, play, random_actions, same_tensors
from stable_baselines3 import PPO
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from marionette_env import Snapshot, make_sb3_env
from marionette_env.engine import rendering
from marionette_env.tasks import Hunt, PropKind, Props
from marionette_env.worlds.folder import save_world

PIXEL_MODES = ["rgb", "control", "state+rgb"]


def assert_alike(images, others):
    """Batches of other sizes round differently, by a few of 255 levels at most pixels."""
    gaps = np.abs(np.asarray(images, dtype=int) - others)
    assert gaps.mean() < 0.5
    assert (gaps > 8).mean() < 0.005


@pytest.mark.parametrize("obs_mode", PIXEL_MODES)
def test_both_checkers_pass_without_warnings(obs_mode, dynamics):
    make(obs_mode=obs_mode)  # libraries may warn as they load
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(make(obs_mode=obs_mode, dynamics=dynamics).unwrapped)
        sb3_check_env(make(obs_mode=obs_mode, dynamics=dynamics))


def test_painting_never_loads_the_game_and_control_never_loads_diffusers():
    script = """
import sys, gymnasium as gym, marionette_env
gym.make("Marionette-v0", obs_mode="control").reset()
assert "diffusers" not in sys.modules
gym.make("Marionette-v0", obs_mode="rgb").reset()
print([name for name in sys.modules if name.startswith("marionette_env.game")])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_pixels_change_no_state():
    both, plain = make_vec(2, obs_mode="state+rgb"), make_vec(2)
    both.reset(seed=0), plain.reset(seed=0)
    for actions in random_actions(5, 2):
        observations = both.step(actions)[0]
        np.testing.assert_array_equal(observations["state"], plain.step(actions)[0])
    assert observations in both.observation_space


@pytest.mark.parametrize("obs_mode", ["rgb", "control"])
def test_final_observations_are_the_true_last_ones_in_every_face(obs_mode):
    settings = {"obs_mode": obs_mode, "task": Staggered()}
    same, off = (make_vec(3, autoreset_mode=mode, **settings) for mode in ("same_step", "disabled"))
    sb3, single = make_sb3_env(3, seed=0, **settings), make(**settings)
    same.reset(seed=0), off.reset(seed=0), sb3.reset(), single.reset(seed=1)
    endings = 0
    for actions in random_actions(7, 3):
        last, _, done, _, _ = off.step(actions)
        first, *_, info = same.step(actions)
        from_sb3, *_, infos = sb3.step(actions)
        assert_alike(single.step(actions[1])[0], last[1])
        for row in np.flatnonzero(done):
            np.testing.assert_array_equal(info["final_obs"][row], last[row])
            np.testing.assert_array_equal(infos[row]["terminal_observation"], last[row])
            assert (first[row] != last[row]).any()
            endings += 1
        np.testing.assert_array_equal(first, off.reset(options={"reset_mask": done})[0])
        np.testing.assert_array_equal(first, from_sb3)
        if done[1]:
            assert_alike(single.reset()[0], first[1])
    assert endings >= 3


def test_a_partial_reset_repaints_only_its_rows():
    env, fresh = make_vec(3, obs_mode="rgb"), make(obs_mode="rgb")
    env.reset(seed=0)
    before = play(env, random_actions(3, 3))[-1]
    after = env.reset(seed=20, options={"reset_mask": np.array([False, True, False])})[0]
    np.testing.assert_array_equal(after[::2], before[::2])
    np.testing.assert_array_equal(after[1], fresh.reset(seed=21)[0])


def test_snapshots_and_copies_repaint_exactly(tmp_path):
    env, actions = make_vec(2, obs_mode="rgb"), random_actions(8, 2)
    env.reset(seed=0)
    seen = play(env, actions[:4])[-1]
    env.get_state().save(tmp_path / "saved")
    twin, future = copy.deepcopy(env), play(env, actions[4:])
    np.testing.assert_array_equal(env.set_state(Snapshot.load(tmp_path / "saved")), seen)
    for each in (env, twin):
        np.testing.assert_array_equal(play(each, actions[4:]), future)


def test_edits_and_snapshots_from_other_modes_are_painted_afresh():
    state, rgb = make().unwrapped, make(obs_mode="rgb").unwrapped
    observation = state.reset(seed=4, options={"look": "dunes"})[0]
    np.testing.assert_array_equal(
        rgb.set_state(state.get_state()), rgb.reset(seed=4, options={"look": "dunes"})[0]
    )
    edited = rgb.get_state()
    np.testing.assert_array_equal(state.set_state(edited), observation)
    edited.state.look[:] = rgb.looks.index("tundra")
    np.testing.assert_array_equal(
        rgb.set_state(edited), rgb.reset(seed=4, options={"look": "tundra"})[0]
    )


def test_chunks_do_not_change_the_picture(monkeypatch):
    def pictures():
        env = make_vec(6, obs_mode="rgb")
        env.reset(seed=0)
        return play(env, random_actions(4, 6))

    whole = pictures()
    monkeypatch.setitem(rendering.PIXELS_AT_ONCE, "painted", 1)
    assert_alike(pictures(), whole)


@pytest.mark.parametrize("obs_mode", ["state", *PIXEL_MODES])
def test_rendering_works_in_every_mode_and_changes_nothing(obs_mode, dynamics):
    env = make_vec(2, obs_mode=obs_mode, dynamics=dynamics, render_mode="rgb_array")
    env.reset(seed=0)
    observations, before = env.step([1, 2])[0], env.get_state()
    frames = env.render()
    assert isinstance(frames, tuple)
    assert [(frame.shape, frame.dtype) for frame in frames] == [((64, 64, 3), np.uint8)] * 2
    if obs_mode in ("rgb", "control"):
        np.testing.assert_array_equal(frames, observations)
    assert env.render_rows([1], "game", 96).shape == (1, 96, 96, 3)
    assert same_tensors(before.state, env.get_state().state)


def test_looks_are_drawn_at_reset_or_chosen():
    def looks(env, **options):
        env.reset(seed=0, options=options)
        return [env.looks[look] for look in env.get_state().state.look]

    with pytest.raises(ValueError, match="For a list, use reset"):
        make_vec(2, look=["dunes", "embers"])
    assert set(looks(make_vec(40))) == set(make_vec(1).looks)
    assert looks(make_vec(2, look="embers")) == ["embers"] * 2
    assert looks(make_vec(2, look="embers"), look=["dunes", None]) == ["dunes", "embers"]
    with pytest.raises(ValueError, match="Did you mean 'meadow'"):
        looks(make_vec(2), look="medow")


class WithGate(Hunt):
    def props(self, state, world):
        return Props(
            torch.full((state.rows, 1), PropKind.GATE_SHUT),
            state.roots[:, :1, ::2],
            state.headings[:, 1:],
        )


@pytest.mark.parametrize("obs_mode", ["rgb", "control"])
def test_a_tasks_props_are_drawn(obs_mode, dynamics):
    plain, gated = (
        make(obs_mode=obs_mode, dynamics=dynamics, task=task).reset(seed=0)[0]
        for task in (Hunt(), WithGate())
    )
    assert (np.abs(plain.astype(int) - gated).max(-1) > 40).sum() > 30


@pytest.mark.parametrize(
    ("obs_mode", "policy"),
    [("rgb", "CnnPolicy"), ("control", "CnnPolicy"), ("state+rgb", "MultiInputPolicy")],
)
@pytest.mark.parametrize("batched", [False, True])
def test_stock_pixel_policies_learn_as_they_are(obs_mode, policy, batched):
    settings = {"obs_mode": obs_mode, "max_episode_steps": 3}
    model = PPO(
        policy,
        make_sb3_env(2, **settings) if batched else make(**settings),
        n_steps=4,
        batch_size=4,
        n_epochs=1,
    )
    before = model.policy.parameters_to_vector()
    assert (model.learn(4).policy.parameters_to_vector() != before).any()


def test_torch_output_of_a_dict():
    env = make_vec(
        2,
        obs_mode="state+rgb",
        dynamics="game",
        output="torch",
        autoreset_mode="same_step",
        image_size=24,
    )
    env.reset(seed=0)
    observations, *_, info = env.step([0, 0])
    assert observations["rgb"].dtype == torch.uint8
    assert info["final_obs"]["rgb"].shape == (2, 24, 24, 3)


def test_a_world_without_a_painter_says_how_to_fit_one_and_still_renders(world, tmp_path):
    save_world(world, tmp_path)
    with pytest.raises(ValueError, match="marionette fit painter"):
        make(world=tmp_path, obs_mode="rgb")
    env = make(world=tmp_path, render_mode="rgb_array")
    env.reset(seed=0)
    np.testing.assert_array_equal(env.render(), make(obs_mode="control").reset(seed=0)[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"obs_mode": "rgb", "image_size": 96}, "paints 64 or 128 pixels"),
        ({"obs_mode": "rgb", "image_size": 128, "painter": "arena-v1"}, "paints 64 pixels"),
        ({"obs_mode": "control", "image_size": 4096}, "over the limit"),
        ({"denoising_steps": -1}, "denoising_steps must be"),
        ({"excluded_looks": "embers"}, "must be a list"),
        ({"excluded_looks": ["ember"]}, "Did you mean 'embers'"),
        ({"excluded_looks": ["meadow", "dunes", "tundra", "embers"]}, "at least one"),
    ],
)
def test_bad_pixel_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        make_vec(64, **settings)


def test_an_excluded_look_is_never_drawn_but_can_be_asked_for():
    env = make_vec(64, excluded_looks=["dunes"])
    env.reset(seed=0)
    assert set(env.simulation.state.look.tolist()) == {0, 2, 3}
    env.reset(options={"look": "dunes"})
    assert set(env.simulation.state.look.tolist()) == {1}
