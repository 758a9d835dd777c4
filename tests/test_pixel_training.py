import shutil
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from stable_baselines3 import PPO

from marionette_env import make_sb3_env
from marionette_env.agents import learner, ppo, runs
from marionette_env.agents.pretrained import load_pretrained
from marionette_env.agents.stacking import StackedFrames
from marionette_env.configs import load_preset
from marionette_env.data import Recording
from marionette_env.engine.settings import Settings

TINY = ["--steps", 64, "--num-envs", 2, "--episodes", 1, "--set", "env.frame_skip=40"]


def pixel_preset(name="pixels", **changes):
    return load_preset("ppo", name, runs.Preset, **changes).ppo


def test_a_pixel_run_is_trained_resumed_scored_and_recorded(cli, tmp_path):
    run = tmp_path / "run"
    cli("train", "--out", run, "--obs-mode", "control", *TINY)
    stored = runs.read_run(run)
    assert (stored.env.obs_mode, stored.ppo) == (
        "control",
        pixel_preset("pixels-labelled", steps=64, num_envs=2),
    )
    assert runs.load_policy(run).observation_space.shape == (9, 64, 64)

    assert cli("train", "--out", run, "--steps", 128, "--episodes", 1)["steps"] == 128
    curve = runs.read_run(run).curve
    assert curve[: len(stored.curve)] == stored.curve != curve
    assert "obs_mode 'control', not 'rgb'" in cli("train", "--out", run, "--obs-mode", "rgb")

    assert "--obs-mode rgb or control" in cli("evaluate", run, "--obs-mode", "state")
    assert "reads states" in cli("evaluate", "scripted", "--obs-mode", "rgb")
    other = ["--obs-mode", "rgb", "--dynamics", "game", "--episodes", 1]
    assert cli("evaluate", run, *other)["episodes"] == 1
    assert "trained on control images, and is shown rgb" in cli.stderr

    cli("record", "--out", tmp_path / "played", "--episodes", 2, "--players", run, "idle")
    assert {each.info["player"] for each in Recording(tmp_path / "played")} == {str(run), "idle"}


def test_a_users_file_changes_the_preset_that_suits_its_observations(tmp_path):
    (tmp_path / "mine.toml").write_text('gamma = 0.5\n[env]\nobs_mode = "control"')
    chosen = runs.choose_preset(str(tmp_path / "mine.toml"), [], {})
    assert (chosen.ppo, chosen.env["obs_mode"]) == (
        pixel_preset("pixels-labelled", gamma=0.5),
        "control",
    )
    assert runs.choose_preset("pixels-long", [], {}).ppo.gamma == pixel_preset().gamma


def test_a_player_stacks_frames_as_training_did():
    config = pixel_preset(num_envs=3, frame_stack=3)
    env = make_sb3_env(3, seed=0, obs_mode="control", image_size=16, max_episode_steps=4)
    model = learner.untrained_model(env, config, seed=0)
    player, stacked, starts = StackedFrames(model), model.env.reset(), None
    for _ in range(7):
        commands, _ = player.predict(np.moveaxis(stacked[:, -3:], 1, 3), episode_start=starts)
        assert np.array_equal(player.stack, stacked)
        stacked, _, starts, _ = model.env.step(commands)


def test_only_the_learner_sees_weighted_penalties():
    config = pixel_preset(penalty_weights=(0.0, 2.0), penalty_steps=400)
    plain, weighted = (make_sb3_env(2, seed=0, frame_skip=20) for _ in range(2))
    weighted = learner.as_learnt_from(weighted, config, steps_done=100)
    plain.reset(), weighted.reset()
    penalties = 0
    for step in range(61):
        _, true, dones, _ = plain.step(np.zeros(2, int))
        _, seen, _, infos = weighted.step(np.zeros(2, int))
        assert seen == pytest.approx(true * (100 + 2 * step) / 200)
        penalties += (true < 0).sum()
        for row in np.flatnonzero(dones):
            assert infos[row]["episode"]["r"] == pytest.approx(-4)
    assert penalties


def test_image_features_ignore_the_colour_of_a_band_of_sky():
    env = make_sb3_env(4, seed=0, obs_mode="control", image_size=32)
    model = learner.new_model(env, pixel_preset(num_envs=4), seed=0)
    features = model.policy.features_extractor.eval()
    frames = torch.from_numpy(model.env.reset()).float()
    tinted, marked = frames.clone(), frames.clone()
    tinted[:, 0, :8] += 50
    marked[:, 0, :8, :8] += 50
    assert torch.allclose(features(tinted), features(frames), atol=1e-3)
    assert not torch.allclose(features(marked), features(frames), atol=1e-2)


def test_a_run_is_scored_in_its_own_precision_and_warns_of_another_painter(
    cli, tmp_path, monkeypatch
):
    cli("train", "--out", tmp_path, "--obs-mode", "rgb", "--precision", "float32", *TINY)
    precisions = []

    def evaluate(player, settings, *_):
        precisions.append(settings.precision)
        raise ValueError

    monkeypatch.setattr("marionette_env.agents.scoring.evaluate", evaluate)
    assert "painter" not in cli("evaluate", tmp_path)
    runs.write_run(tmp_path, runs.read_run(tmp_path).model_copy(update={"painter_hash": "0"}))
    assert "with another painter" in cli("evaluate", tmp_path, "--precision", "auto")
    assert precisions == ["float32", "auto"]


def test_a_taught_run_trains_its_teacher_once_and_resumes(cli, tmp_path):
    sizes = [*TINY, "env.frame_skip=4", "env.image_size=16", "teacher_steps=1"]
    cli("train", "--out", tmp_path, "--preset", "pixels-taught", "--obs-mode", "control", *sizes)
    folder = tmp_path / runs.TEACHER_FOLDER
    teacher, first = runs.read_run(folder), runs.load_policy(tmp_path).policy
    assert teacher.env == replace(runs.read_run(tmp_path).env, obs_mode="state")
    assert runs.read_run(tmp_path).seconds >= teacher.seconds > 0

    assert cli("train", "--out", tmp_path, "--steps", 128, "--episodes", 1)["steps"] == 128
    later = runs.load_policy(tmp_path).policy
    assert runs.read_run(folder) == teacher
    assert not torch.equal(later.action_net.weight, first.action_net.weight)
    assert torch.equal(later.value_net.weight, first.value_net.weight)  # PPO would change it

    shutil.rmtree(folder)
    assert "Restore the teacher" in cli("train", "--out", tmp_path, "--steps", 256)
    assert runs.read_run(tmp_path).finished


def test_a_run_that_stopped_with_its_teacher_says_to_resume(tmp_path):
    env = Settings(obs_mode="control", image_size=16)
    ppo.train_run(tmp_path, pixel_preset(teacher_steps=10**6), env, should_stop=lambda: True)
    with pytest.raises(ValueError, match="no policy yet"):
        runs.load_policy(tmp_path)


def test_a_teacher_is_refused_for_states_before_anything_is_written(cli, tmp_path):
    assert "--obs-mode rgb" in cli("train", "--out", tmp_path / "run", "--set", "teacher_steps=1")
    assert not (tmp_path / "run").exists()


def test_lessons_pair_each_image_with_the_teachers_choice_in_the_same_state():
    config = pixel_preset(num_envs=2, frame_stack=1, teacher_steps=1, rollout_steps=5)
    seen, read = (
        make_sb3_env(2, seed=0, obs_mode=mode, image_size=16, max_episode_steps=4)
        for mode in ("control", "state")
    )
    teacher, pupil = load_pretrained(), learner.untrained_model(seen, config, seed=0)
    (lessons,) = learner.supervision(seen, config, teacher)
    _, callback = pupil._setup_learn(100, lessons)
    callback.on_training_start({}, {})
    images, states = [pupil._last_obs.copy()], [read.reset()]
    for action in range(5):
        new_obs, _, dones, _ = pupil.env.step(np.full(2, action))
        lessons._keep(new_obs, dones)
        images.append(new_obs.copy())
        states.append(read.step(np.full(2, action))[0])
    wanted = teacher.policy.get_distribution(torch.from_numpy(np.concatenate(states)))
    kept, values = lessons.replay.take(lessons.replay.kept())
    np.testing.assert_array_equal(kept, np.concatenate(images))
    assert torch.allclose(values["choices"], wanted.distribution.probs, atol=1e-4)


@pytest.mark.parametrize("label_epochs", [0, 4])
def test_a_pupil_learns_its_teachers_choice(label_epochs):
    sizes = {"num_envs": 4, "rollout_steps": 4, "batch_size": 8, "label_batch_size": 8}
    config = pixel_preset(**sizes, teacher_steps=1, label_epochs=label_epochs, learning_rate=0.01)
    env = make_sb3_env(4, seed=0, obs_mode="control", image_size=16)
    teacher = load_pretrained()
    teacher.policy.action_net.bias.data[3] = 1000
    pupil = learner.new_model(env, config, seed=0)
    pupil.learn(128, learner.supervision(env, config, teacher))
    assert pupil.predict(pupil.env.reset(), deterministic=True)[0].tolist() == [3] * 4


def test_after_imitation_only_the_reward_moves_the_actor():
    sizes = {"num_envs": 4, "rollout_steps": 4, "label_batch_size": 8, "label_epochs": 1}
    config = pixel_preset(**sizes, teacher_steps=1, imitation_steps=16, learning_rate=1e-30)
    env = make_sb3_env(4, seed=0, obs_mode="control", image_size=16)
    pupil, weights = learner.new_model(env, config, seed=0), []
    for _ in range(3):
        weights.append(pupil.policy.action_net.weight.clone())
        pupil.learn(
            16, learner.supervision(env, config, load_pretrained()), reset_num_timesteps=False
        )
    assert type(pupil) is PPO
    assert not torch.equal(weights[0], weights[1])
    assert torch.equal(weights[1], weights[2])


def test_a_labelled_run_plays_with_sb3_alone(cli, tmp_path):
    cli("train", "--out", tmp_path, "--obs-mode", "control", *TINY, "env.image_size=16")
    program = (
        "import sys; sys.modules['marionette_env'] = None; from stable_baselines3 import PPO; "
        "model = PPO.load(sys.argv[1]); model.predict(model.observation_space.sample())"
    )
    subprocess.run([sys.executable, "-c", program, tmp_path / "policy.zip"], check=True)


@pytest.mark.parametrize("change", ["gama=0.9", "env.frame_skip=1"])
def test_a_bad_change_to_the_teacher_leaves_nothing_behind(cli, tmp_path, change):
    words = ["--preset", "pixels-taught", "--set", f'teacher_changes=["{change}"]']
    assert "teacher_changes" in cli("train", "--out", tmp_path / "run", *words)
    assert not (tmp_path / "run").exists()
