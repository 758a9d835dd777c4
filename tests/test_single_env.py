import copy
import pickle
import subprocess
import sys
import warnings
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from helpers import make, make_vec, random_actions
from stable_baselines3.common.env_checker import check_env as sb3_check_env

from marionette_env.tasks import Hunt


def test_both_checkers_pass_without_warnings(dynamics):
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        check_env(make(dynamics=dynamics).unwrapped)
        sb3_check_env(make(dynamics=dynamics))


def test_imports_stay_light_and_the_learned_path_never_loads_the_game():
    script = """
import sys, gymnasium as gym, marionette_env
assert "torch" not in sys.modules
env = gym.make("Marionette-v0"); env.reset(seed=0); env.step(1)
unwanted = ("marionette_env.game", "diffusers", "stable_baselines3")
print([name for name in sys.modules if name.startswith(unwanted)])
"""
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"


def test_fields_tile_the_observation():
    env = make().unwrapped
    fields = list(env.observation_fields.values())
    assert fields[0] == slice(0, 276)
    assert [field.start for field in fields[1:]] == [field.stop for field in fields[:-1]]
    assert fields[-1].stop == env.observation_space.shape[0]
    assert {"idle", "forward", "back", "light_attack"} < set(env.commands)


def test_one_seed_gives_the_same_start_in_the_model_and_the_game():
    model, game = make(), make(dynamics="game")
    np.testing.assert_array_equal(model.reset(seed=2**40)[0], game.reset(seed=np.int64(2**40))[0])
    assert not np.array_equal(model.reset(seed=1)[0], model.reset(seed=2)[0])


def test_the_clock_is_observed_and_terminates():
    env = make(task=Hunt(time_limit_frames=10))
    assert env.spec.max_episode_steps is None
    env.reset(seed=0)
    steps = [env.step(0) for _ in range(3)]
    clock = env.unwrapped.observation_fields["time_left"]
    assert [step[0][clock].item() for step in steps] == pytest.approx([0.6, 0.2, 0])
    assert steps[-1][1:4] == (-4, True, False)
    assert steps[-1][4]["is_success"] is False
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)


@pytest.mark.parametrize("action", [-1, 17, 1.5, np.nan, np.inf, [1, 2], "idle", None, True, 2**70])
def test_a_bad_action_is_refused_and_changes_nothing(action):
    env, control = make().unwrapped, make().unwrapped
    env.reset(seed=0), control.reset(seed=0)
    with pytest.raises(ValueError, match=r"(An action|Actions) must"):
        env.step(action)
    np.testing.assert_array_equal(env.step(np.array(3))[0], control.step(torch.tensor(3))[0])


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dynamics": "lerned"}, "Did you mean 'learned'"),
        ({"frameskip": 2}, "Did you mean 'frame_skip'"),
        ({"frame_skip": 0}, "frame_skip must be"),
        ({"obs_mode": "pixels"}, "Unknown obs_mode"),
        ({"task": "fish"}, "Unknown task"),
        ({"rules": ("gravity",)}, "Unknown rule"),
        ({"rules": "terrain_collider"}, "must be a tuple"),
        ({"world": "nowhere"}, "No world at"),
        ({"device": "cuda:99"}, "Use device='cpu'"),
        ({"device": "gpu"}, "Unknown device"),
        ({"num_envs": 8}, "make_vec"),
    ],
)
def test_bad_settings_are_named(settings, message):
    with pytest.raises(ValueError, match=message):
        make(**settings)


def test_bad_resets_are_named():
    env = make().unwrapped
    with pytest.raises(gym.error.ResetNeeded):
        env.step(0)
    with pytest.raises(ValueError, match="Unknown reset option 'level'"):
        env.reset(options={"level": 1})
    with pytest.raises(ValueError, match="seed must be"):
        env.reset(seed=-1)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda env: pickle.loads(pickle.dumps(env))])
def test_a_copy_mid_episode_continues_identically(dynamics, duplicate):
    env, actions = make(dynamics=dynamics), random_actions(30, 1)[:, 0]
    env.reset(seed=3)
    for action in actions[:10]:
        env.step(action)
    twin = duplicate(env)
    for action in actions[10:]:
        assert gym.utils.env_checker.data_equivalence(
            env.step(action), twin.step(action), exact=True
        )
    np.testing.assert_array_equal(env.reset()[0], twin.reset()[0])


def test_a_pickle_is_small_and_continues_in_a_new_process():
    env = make()
    env.reset(seed=3), env.step(5)
    saved = pickle.dumps(env)
    assert len(saved) < 200_000
    script = (
        "import pickle, sys, torch; torch.set_num_threads(1);"
        "print(pickle.load(sys.stdin.buffer).step(2)[0].tobytes().hex())"
    )
    printed = subprocess.check_output([sys.executable, "-c", script], input=saved)
    assert printed.decode().strip() == env.step(2)[0].tobytes().hex()


def test_the_global_generators_are_left_alone():
    before = torch.get_rng_state(), np.random.get_state()[1].copy()
    env = make()
    env.reset(), env.step(1)
    assert torch.equal(before[0], torch.get_rng_state())
    np.testing.assert_array_equal(before[1], np.random.get_state()[1])


def test_masks_say_which_commands_would_be_obeyed():
    probe, env = make_vec(17, dynamics="game", frame_skip=1), make(dynamics="game", frame_skip=1)
    moves = env.unwrapped.world.bodies[1].move_names
    starts = [env.unwrapped.world.manifest.commands[name][:5] for name in probe.commands]
    env.reset(seed=1)
    refused = 0
    for action in np.repeat(random_actions(60, 1)[:, 0], 4):
        mask, before = env.unwrapped.action_masks(), env.unwrapped.get_state()
        probe.set_state(before)
        probe.step(np.arange(17))
        after = probe.get_state().state.ledger
        for command in range(1, 17):
            move = env.unwrapped.world.bodies[1].moves[after.move[command, 1]]
            began = after.phase[command, 1] == 0 or move.duration == 0
            obeyed = began and moves[after.move[command, 1]].startswith(starts[command])
            assert mask[command] == obeyed
            refused += not obeyed
        if env.step(action)[2]:
            break
    assert refused > 100


def test_the_docs_list_every_field_of_the_observation():
    env, page = (
        make().unwrapped,
        (Path(__file__).parent.parent / "docs/reference/observation.md").read_text(),
    )
    assert f"of {env.observation_space.shape[0]} numbers" in page
    assert [name for name in env.observation_fields if f"`{name}`" not in page] == []
