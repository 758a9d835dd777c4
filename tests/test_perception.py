import shutil

import numpy as np
import pytest
import torch
from helpers import make_vec
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN, PPO
from stable_baselines3.common.buffers import RolloutBuffer
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from marionette_env import make_sb3_env, storage
from marionette_env.agents import LabelLoss
from marionette_env.agents.stacking import Stack
from marionette_env.fitting import Budget, fit_perception
from marionette_env.perception import load_perception
from marionette_env.perception.errors import measure_errors
from marionette_env.perception.filming import Film
from marionette_env.perception.reader import PERCEPTION_FILE, perception_path
from marionette_env.perception.replay import FrameReplay
from marionette_env.worlds.folder import BUNDLED

SMALL = {"channels": (8, 8), "width": 16, "batch_size": 16}
TINY_FIT = ["pictures=game", "network.image_size=16", "network.channels=[8,8]", "batch_size=16"]


def small_env(envs=4, **settings):
    settings = {"obs_mode": "control", "image_size": 16, "seed": 0} | settings
    return VecFrameStack(make_sb3_env(envs, **settings), 2)


@pytest.mark.parametrize("world", ["arena", "lair"])
def test_a_bundled_network_reads_the_games_frames(world):
    env = make_vec(
        6, world=world, dynamics="game", obs_mode="state+rgb", fields="all", split="test"
    )
    seen, rng = [env.reset(seed=0)[0]], np.random.default_rng(0)
    seen += [env.step(rng.choice([1, 1, 3, 10, 13], 6))[0] for _ in range(24)]
    frames, states = (np.stack([each[key] for each in seen], 1) for key in ("rgb", "state"))
    read = load_perception(world).read(frames)
    true = {name: torch.from_numpy(states[..., at]) for name, at in env.observation_fields.items()}
    assert (read["distance"] - true["distance"]).abs().mean() < true["distance"].std() / 3
    assert (read["hunter_move"].argmax(-1) == true["hunter_move"].argmax(-1)).float().mean() > 0.8
    assert torch.equal(read["look"][:, -1].argmax(1), env.simulation.state.look)
    assert (read["readable"] > 0.5).float().mean() > 0.97
    shuffled = rng.permuted(frames, axis=2)  # a fault that its fit never showed it
    assert (load_perception(world).read(shuffled)["readable"] < 0.5).float().mean() > 0.9


def test_a_frame_is_read_as_a_policy_would_read_it_whatever_else_is_in_the_batch():
    perception, stack = load_perception(), Stack(3)
    frames = np.random.default_rng(0).integers(256, size=(2, 5, 64, 64, 3), dtype=np.uint8)
    read, network = perception.read(frames), perception.network
    for step in range(5):
        outputs = network(torch.from_numpy(stack.add(frames[:, step], [False] * 2)))
        expected = outputs[:, network.places["look"]].softmax(1)
        for found in (read["look"][:, step], perception.read_newest(frames[:, : step + 1])["look"]):
            torch.testing.assert_close(found, expected, atol=1e-3, rtol=0)
    alone = perception.read(frames[1, :3, :, ::-1][:, :, ::-1])
    torch.testing.assert_close(alone["distance"], read["distance"][1, :3], atol=1e-2, rtol=1e-3)


@pytest.mark.parametrize(
    ("shape", "dtype", "message"),
    [
        ((2, 64, 64, 3), np.float32, "must be uint8"),
        ((64, 64, 3), np.uint8, "steps, 64, 64, 3"),
        ((2, 128, 128, 3), np.uint8, "image_size=64"),
        ((0, 64, 64, 3), np.uint8, "at least one"),
    ],
)
def test_other_frames_are_refused(shape, dtype, message):
    with pytest.raises(ValueError, match=message):
        load_perception().read(np.zeros(shape, dtype))


def test_a_dict_or_episodes_of_unequal_length_are_refused():
    frames = np.zeros((2, 64, 64, 3), np.uint8)
    for given_frames in ({"rgb": frames}, [frames, frames[:1]]):
        with pytest.raises(ValueError, match="one array"):
            load_perception().read(given_frames)


def test_the_report_measures_a_size_that_the_painter_lacks(cli, recording, tmp_path):
    fit_perception(recording, tmp_path, changes=TINY_FIT, budget=Budget(steps=1))
    found = cli("report", "--only", "perception", "--perception", tmp_path, "--quick")["perception"]
    assert list(found) == ["game"]
    assert found["game"]["fields"]["look"]["constant"][0] > 0


def test_a_missing_or_damaged_network_is_named(tmp_path):
    with pytest.raises(ValueError, match="fit perception"):
        load_perception(tmp_path)
    weights, header = storage.read_tensors(perception_path("arena"), "perception")
    header["sizes"]["width"] = 8
    storage.write_tensors(tmp_path / PERCEPTION_FILE, "perception", weights, header)
    with pytest.raises(ValueError, match="is damaged"):
        load_perception(tmp_path)


def test_errors_are_zero_for_what_was_read_and_large_for_other_labels():
    perception = load_perception()
    frames = torch.from_numpy(make_vec(12, obs_mode="rgb").reset(seed=0)[0])
    read = perception.read(frames)
    labels = torch.cat(
        [v.round() if perception.fields[n][0] == "flags" else v for n, v in read.items()], 1
    )
    own, other = (
        measure_errors(perception, [Film(frames, each)])["fields"]
        for each in (labels, labels.roll(1, 0))
    )
    assert not any(any(field["error"]) for field in own.values())
    assert other["distance"]["error"][0] > other["distance"]["constant"][0] / 2 > 0
    assert other["look"]["error"][0] > 0


def test_a_resumed_fit_equals_one_that_never_stopped(recording, tmp_path):
    changes, calls = [*TINY_FIT, "replay_steps=600", "epochs=1"], iter(range(1000))
    how = {"changes": changes, "budget": Budget(steps=30), "device": "cpu"}
    fit_perception(recording, tmp_path / "whole", **how)
    stopped = fit_perception(
        recording, tmp_path / "parts", **how, should_stop=lambda: next(calls) > 20
    )
    assert stopped.steps < fit_perception(recording, tmp_path / "parts", **how).steps
    whole, parts = (load_perception(tmp_path / name).network for name in ("whole", "parts"))
    torch.testing.assert_close(whole.state_dict(), parts.state_dict(), atol=0, rtol=0)


def test_a_fit_joins_a_world_and_the_report_measures_it(cli, recording, tmp_path):
    world = shutil.copytree(BUNDLED["arena"], tmp_path / "world")
    words = ["fit", "perception", recording.folder, "--steps", 2, "--set", *TINY_FIT[2:]]
    assert "already has a perception" in cli(*words, "--out", world)
    (world / PERCEPTION_FILE).unlink()
    assert "fit perception" in cli("report", "--world", world, "--only", "perception")
    assert cli(*words, "--out", world)["steps"] == 2
    assert load_perception(world).sizes.channels == (8, 8)
    assert "differs in its painter" in cli(*words, "--out", world, "--painter", "arena-v1")
    assert "not a world" in cli(*words, "--out", tmp_path)
    assert "other moves" in cli("report", "--only", "perception", "--perception", "lair", "--quick")


@given(st.integers(0, 2**32), st.integers(1, 3), st.integers(1, 4), st.integers(1, 12))
def test_a_replay_gives_the_stacks_that_the_env_gave(seed, envs, count, size):
    rng, stack, stacks = np.random.default_rng(seed), Stack(count), []
    replay = FrameReplay(size, envs, (3 * count, 4, 4))
    for step in range(rng.integers(1, 20)):
        frames, starts = rng.integers(1, 256, (envs, 4, 4, 3), np.uint8), rng.random(envs) < 0.2
        stacks += list(stack.add(frames, starts).copy())
        numbers = step * envs + torch.arange(envs)
        replay.add(
            torch.from_numpy(frames).movedim(-1, 1), torch.from_numpy(starts), number=numbers
        )
    found, values = replay.take(replay.kept())
    assert values["number"].tolist() == list(range(len(stacks)))[-len(found) :]
    assert len(found) >= min(size, len(stacks))
    np.testing.assert_array_equal(found, stacks[-len(found) :])


def test_labels_alone_teach_the_encoder_and_the_model_stays_an_ordinary_one(tmp_path):
    env = small_env(16, image_size=32)
    labels = LabelLoss(env, epochs=8, **SMALL)
    model = PPO("CnnPolicy", env, n_steps=8, n_epochs=1, policy_kwargs=labels.policy_kwargs, seed=0)
    model.learn(1280, labels)
    assert type(model.rollout_buffer) is RolloutBuffer
    network, frames = model.policy.features_extractor.perception, torch.from_numpy(model._last_obs)
    true = labels.labeller(labels.simulation.state)
    at = network.places["distance"].start
    assert torch.stack([network(frames)[:, at], true[:, at]]).corrcoef()[0, 1] > 0.5

    before = network.patches.clone()
    model.learn(128).save(tmp_path / "model.zip")
    assert torch.equal(network.patches, before)
    loaded = PPO.load(tmp_path / "model.zip", env).learn(128, labels)
    assert not torch.equal(loaded.policy.features_extractor.perception.patches, before)


def test_ppo_updates_on_the_features_that_its_actions_came_from():
    class Check(BaseCallback):
        def _on_step(self):
            self.model.predict(255 - self.locals["new_obs"])  # as an EvalCallback would
            return True

        def _on_rollout_end(self):
            (batch,) = self.model.rollout_buffer.get()
            _, chances, _ = self.model.policy.evaluate_actions(
                batch.observations, batch.actions.flatten()
            )
            values = self.model.policy.predict_values(batch.observations).flatten()
            torch.testing.assert_close((chances, values), (batch.old_log_prob, batch.old_values))
            checked.append(batch.observations.dim())

    env, checked = small_env(max_episode_steps=3), []  # SB3 reads a truncated episode's last frame
    labels = LabelLoss(env, **SMALL)
    model = PPO("CnnPolicy", env, n_steps=8, batch_size=32, policy_kwargs=labels.policy_kwargs)
    model.learn(96, [Check(), labels])
    assert checked == [2] * 3


def test_dqn_gets_the_encoder_in_both_of_its_networks():
    env = small_env(task="crests")
    labels = LabelLoss(env, **SMALL)
    sizes = {"buffer_size": 64, "learning_starts": 8, "batch_size": 4}
    model = DQN("CnnPolicy", env, policy_kwargs=labels.policy_kwargs, **sizes).learn(64, labels)
    own, target = (net.features_extractor.perception for net in (model.q_net, model.q_net_target))
    assert own.has_learned
    assert "crest_offsets" in own.fields
    torch.testing.assert_close(own.state_dict(), target.state_dict())


def test_a_wrong_set_up_is_named():
    with pytest.raises(ValueError, match="make_sb3_env"):
        LabelLoss(make_vec_env("CartPole-v1"))
    with pytest.raises(ValueError, match="obs_mode='rgb'"):
        LabelLoss(make_sb3_env(2))
    labels = LabelLoss(env := small_env(), **SMALL)
    with pytest.raises(ValueError, match="channels"):
        LabelLoss(env, channels=[])
    with pytest.raises(ValueError, match="callback="):
        PPO("CnnPolicy", env, n_steps=16, policy_kwargs=labels.policy_kwargs).learn(8)
    assert "distance" not in LabelLoss(env, ignored_fields=["distance"]).labeller.fields
    for other, arguments, message in (
        (env, {}, "policy_kwargs"),
        (small_env(), labels.policy_kwargs, "another env"),
        (VecNormalize(env), labels.policy_kwargs, "uint8"),
    ):
        with pytest.raises(ValueError, match=message):
            PPO("MlpPolicy", other, n_steps=16, policy_kwargs=arguments).learn(8, labels)
