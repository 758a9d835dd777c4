from dataclasses import dataclass, replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.vector import AutoresetMode
from helpers import TOLERANCE, Staggered, make_vec, play, random_actions, same_tensors
from torch.utils._python_dispatch import TorchDispatchMode

from marionette_env import MarionetteEnv
from marionette_env.engine import inputs
from marionette_env.rules import Rule


def assert_same_info(ours, stock):
    assert ours.keys() == stock.keys()
    for name, values in stock.items():
        if isinstance(values, dict):
            assert_same_info(ours[name], values)
        elif values.dtype == object:
            assert [row is None for row in ours[name]] == [row is None for row in values]
            done = stock[f"_{name}"]
            np.testing.assert_allclose(
                *map(np.stack, (ours[name][done], values[done])), atol=TOLERANCE
            )
        else:
            np.testing.assert_allclose(ours[name], values, atol=TOLERANCE)


@pytest.mark.parametrize("mode", list(AutoresetMode))
def test_the_batch_matches_gymnasiums_loop_over_single_envs(dynamics, mode):
    settings = {"dynamics": dynamics, "task": Staggered(), "max_episode_steps": 5}
    ours = make_vec(4, autoreset_mode=mode, **settings)
    stock = make_vec(
        4, vectorization_mode="sync", vector_kwargs={"autoreset_mode": mode}, **settings
    )
    assert isinstance(ours, MarionetteEnv)
    assert ours.metadata["autoreset_mode"] is mode
    np.testing.assert_allclose(ours.reset(seed=5)[0], stock.reset(seed=5)[0], atol=TOLERANCE)
    endings = np.zeros(2)
    for actions in random_actions(16, 4):
        mine, theirs = ours.step(actions), stock.step(actions)
        for got, expected in zip(mine[:4], theirs[:4], strict=True):
            assert got.dtype == expected.dtype
            np.testing.assert_allclose(got, expected, atol=TOLERANCE)
        assert_same_info(mine[4], theirs[4])
        endings += mine[2].sum(), mine[3].sum()
        if mode is AutoresetMode.DISABLED and (done := mine[2] | mine[3]).any():
            resets = [env.reset(options={"reset_mask": done.copy()})[0] for env in (ours, stock)]
            np.testing.assert_allclose(*resets, atol=TOLERANCE)
    assert endings.all()


def test_the_three_modes_play_the_same_episodes():
    def episodes(mode):
        env, found = make_vec(3, autoreset_mode=mode, task=Staggered()), [[], [], []]
        env.reset(seed=0)
        for _ in range(30):
            observations, _, done, _, info = env.step(np.full(3, 2))
            for row in np.flatnonzero(done):
                found[row].append(info.get("final_obs", observations)[row])
            if mode == "disabled" and done.any():
                env.reset(options={"reset_mask": done})
        return np.array([row[:4] for row in found])

    np.testing.assert_array_equal(episodes("same_step"), episodes("disabled"))
    np.testing.assert_array_equal(episodes("next_step"), episodes("disabled"))


def test_stepping_an_ended_row_without_autoreset_is_refused():
    env = make_vec(2, autoreset_mode="disabled", max_episode_steps=1)
    env.reset(seed=0), env.step([0, 0])
    with pytest.raises(gym.error.ResetNeeded, match="reset_mask"):
        env.step([0, 0])


def test_a_partial_reset_leaves_other_rows_and_the_options_alone(dynamics):
    env, control, actions = (
        make_vec(3, dynamics=dynamics),
        make_vec(3, dynamics=dynamics),
        random_actions(20, 3),
    )
    for each in (env, control):
        each.reset(seed=0), play(each, actions[:10])
    options = {"reset_mask": np.array([False, True, False])}
    env.reset(seed=10, options=options)
    assert options["reset_mask"].tolist() == [False, True, False]
    assert same_tensors(env.get_state([0, 2]).state, control.get_state([0, 2]).state)
    after = play(env, actions[10:])
    np.testing.assert_array_equal(after[:, ::2], play(control, actions[10:])[:, ::2])
    control.reset(seed=10)
    np.testing.assert_array_equal(after[:, 1], play(control, actions[10:])[:, 1])


def test_a_row_does_not_depend_on_the_size_of_the_batch_or_its_place(dynamics):
    large, small, actions = (
        make_vec(40, dynamics=dynamics),
        make_vec(1, dynamics=dynamics),
        random_actions(12, 40),
    )
    large.reset(seed=100), small.reset(seed=[133])
    np.testing.assert_allclose(
        play(large, actions)[:, 33:34], play(small, actions[:, 33:34]), atol=TOLERANCE
    )


@pytest.mark.parametrize("output", ["numpy", "torch"])
def test_outputs_and_inputs_share_no_memory_with_the_env(output):
    def arrays(result):
        for item in result.values() if isinstance(result, dict) else result:
            if isinstance(item, dict):
                yield from arrays(item)
            elif item.dtype != object:
                yield item

    settings = {"output": output, "autoreset_mode": "same_step", "task": Staggered()}
    env, control = make_vec(3, **settings), make_vec(3, **settings)
    env.reset(seed=0)[0][:] = 0
    control.reset(seed=0)
    kept = []
    for actions in random_actions(8, 3):
        expected = list(arrays(control.step(actions.copy())))
        kept.append((expected, [np.array(each.tolist()) for each in expected]))
        results = list(arrays(env.step(actions)))
        for got, wanted in zip(results, expected, strict=True):
            np.testing.assert_array_equal(got.tolist(), wanted.tolist())
        for array in (*results, actions, *env.joints().values(), env.action_masks()):
            array[:] = 1
        env.get_state().state.roots[:] = 0
    for outputs, copies in kept:
        assert all(np.array_equal(a.tolist(), b) for a, b in zip(outputs, copies, strict=True))


def test_torch_output_is_dense_and_safe_to_train_on():
    env = make_vec(3, output="torch", autoreset_mode="same_step")
    env.reset(seed=0)
    observations, *_, info = env.step(torch.tensor([0, 1, 2]))
    assert info["final_obs"].shape == observations.shape
    assert not info["_final_obs"].any()
    assert not observations.requires_grad
    layer = torch.nn.Linear(observations.shape[1], 1)
    layer(observations).sum().backward()
    assert layer.weight.grad.abs().sum() > 0


@pytest.mark.parametrize(
    "actions", [[0, 1], [[0], [1], [2]], 1, [0, 1, 17], [0, np.nan, 1], [0, [1], 2]]
)
def test_bad_actions_leave_every_row_as_it_was(actions):
    env = make_vec(3)
    env.reset(seed=0)
    before = env.get_state()
    with pytest.raises(ValueError, match=r"(An action|Actions) must"):
        env.step(actions)
    assert same_tensors(before.state, env.get_state().state)


def test_actions_on_an_accelerator_are_flagged_instead():
    commands, bad = inputs.flagged_commands(torch.tensor([3, 17, -1, torch.nan, 1.5]), 17)
    assert commands.tolist() == [3, 0, 0, 0, 0]
    assert bad.tolist() == [False, True, True, True, True]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"seed": [1, 2]}, "2 seeds for 3 envs"),
        ({"options": {"reset_mask": np.array([1, 0, 0])}}, "bool array"),
        ({"options": {"resetmask": None}}, "Did you mean 'reset_mask'"),
    ],
)
def test_bad_resets_are_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        make_vec(3).reset(**arguments)


@pytest.mark.parametrize("rows", [0, 10**9, 2.5])
def test_a_bad_batch_size_is_refused(rows):
    with pytest.raises(ValueError, match="num_envs must be"):
        MarionetteEnv(rows)


@dataclass
class Spoil(Rule):
    """Ruins the first episode of the row with seed 1, at its sixth frame."""

    value: float

    def apply(self, state, previous, world):
        spoilt = (state.seed == 1) & (state.frame == 6) & (state.episode == 0)
        return replace(state, pose=torch.where(spoilt[:, None, None], self.value, state.pose))


def test_a_diverged_row_ends_as_a_loss_and_the_others_go_on():
    env = make_vec(3, rules=(Spoil(1e6), "terrain_collider"))
    control = make_vec(3, rules=("terrain_collider",), frame_skip=1)
    env.reset(seed=0), control.reset(seed=0)
    frames = play(control, np.ones((8, 3), dtype=int))
    env.step([1, 1, 1])
    observations, rewards, terminated, _, info = env.step([1, 1, 1])
    assert terminated.tolist() == info["diverged"].tolist() == [False, True, False]
    assert (rewards[1], info["is_success"][1]) == (-4, False)
    np.testing.assert_array_equal(observations, frames[[7, 4, 7], [0, 1, 2]])
    assert np.isfinite(play(env, random_actions(4, 3))).all()


@pytest.mark.parametrize("value", [float("nan"), 1e30])
@pytest.mark.parametrize("settings", [{}, {"precision": "float32"}, {"fused": False}], ids=str)
def test_networks_that_break_down_end_their_row_alone(settings, value):
    env, control = make_vec(3, **settings), make_vec(3, **settings)
    for each in (env, control):
        each.reset(seed=0)
        before = each.step([1, 1, 1])[0]
    env.simulation.state.memory["pose_cache"][1] = value
    env.simulation.state.repair[1] = value
    observations, rewards, terminated, _, info = env.step([1, 1, 1])
    assert terminated.tolist() == info["diverged"].tolist() == [False, True, False]
    assert rewards[1] == -4
    np.testing.assert_array_equal(observations[1], before[1])
    np.testing.assert_array_equal(observations[::2], control.step([1, 1, 1])[0][::2])
    assert np.isfinite(play(env, random_actions(4, 3))).all()


def test_a_step_that_raises_leaves_the_episode_as_it_was():
    class Fails(Rule):
        def apply(self, state, previous, world):
            if state.frame[0] == 15:
                raise RuntimeError("a user's bug")
            return state

    env = make_vec(1, rules=(Fails(),))
    env.reset(seed=0), play(env, random_actions(3, 1))
    before = env.get_state()
    with pytest.raises(RuntimeError):
        env.step([0])
    assert same_tensors(before.state, env.get_state().state)


def test_constant_and_random_play_stay_in_bounds():
    env = make_vec(34)
    env.reset(seed=0)
    for actions in random_actions(320, 34):
        actions[:17] = np.arange(17)
        observations, *_, info = env.step(actions)
        assert observations in env.observation_space
        assert not info["diverged"].any()


def test_the_ood_score_rises_for_a_pose_that_the_model_never_saw():
    env = make_vec(2, frame_skip=1)
    env.reset(seed=[0, 0])
    snapshot = env.get_state()
    snapshot.state.pose[1] *= 3
    env.set_state(snapshot)
    usual, strange = env.step([0, 0])[4]["ood_score"]
    assert usual < 2 < strange


def test_stock_statistics_survive_a_partial_reset():
    env = gym.wrappers.vector.RecordEpisodeStatistics(make_vec(2, autoreset_mode="disabled"))
    env.reset(seed=0), env.step([0, 0])
    env.reset(options={"reset_mask": np.array([True, False])})
    assert env.episode_lengths.tolist() == [0, 1]


class CountOperations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, operation, types, args=(), kwargs=None):
        self.count += 1
        return operation(*args, **(kwargs or {}))


def test_a_step_does_not_loop_over_rows(dynamics):
    def operations(rows):
        env = make_vec(rows, dynamics=dynamics, max_episode_steps=1, autoreset_mode="same_step")
        env.reset(seed=0)
        with CountOperations() as counter:
            env.step(np.zeros(rows, dtype=int))
        return counter.count

    assert operations(64) == operations(4)


@pytest.mark.parametrize("mode", ["NextStep", "SameStep"])
def test_a_rules_info_may_have_a_key_only_now_and_then(mode):
    class Late(Rule):
        name = "late"

        def apply(self, state, previous, world):
            return state

        def info(self, state):
            return {"late": state.frame.float()} if (state.frame > 4).any() else {}

    env = make_vec(2, max_episode_steps=2, rules=[Late()], autoreset_mode=mode)
    env.reset(seed=0)
    infos = [env.step(np.zeros(2, int))[-1] for _ in range(4)]
    last = infos[1] if mode == "NextStep" else infos[1]["final_info"]
    assert last["late"].tolist() == [8, 8]
    assert not np.any(infos[2].get("late", 0))
