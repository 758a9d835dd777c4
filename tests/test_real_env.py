"""The real env is dear, and it is the user's: one copy, its own ways, and every step counted."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import flat_envs
import gymnasium as gym
import numpy as np
import pytest
import torch
from flat_envs import Bench
from gymnasium import spaces
from gymnasium.vector import AutoresetMode
from helpers import fit_flat, make, make_vec, same_tensors

from marionette_env import make_sb3_env, storage
from marionette_env.agents.evaluation import evaluate
from marionette_env.agents.flat_collection import record_env
from marionette_env.cli.main import main
from marionette_env.flat import FlatRecording, load_flat_world, recording
from marionette_env.flat.source import Source

SLIDER = "flat_envs:Slider-v0"
TINY = ["--steps", 1, "--set", "probe_steps=1", "width=8", "members=2"]


def world_of(cli, folder, env, steps=300):
    record_env(folder / "steps", f"flat_envs:{env}-v0", steps, seed=0)
    cli("fit", "dynamics", folder / "steps", "--out", folder / "world", *TINY)
    return folder / "world"


@pytest.fixture(scope="module")
def talkative(tmp_path_factory):
    return fit_flat(tmp_path_factory.mktemp("talkative"), "flat_envs:Talkative-v0", 1)


def test_the_random_policy_and_the_env_draw_their_own_numbers(cli, tmp_path, monkeypatch):
    steps, step = [], flat_envs.Gusty.step

    def spy(env, action):
        before = env.seen[0]
        result = step(env, action)
        steps.append((action[0], result[0][0] - before - 0.02 * action[0]))
        return result

    monkeypatch.setattr(flat_envs.Gusty, "step", spy)
    world = world_of(cli, tmp_path, "Gusty")
    assert abs(np.corrcoef(np.transpose(steps))[0, 1]) < 0.2
    steps.clear()
    evaluate("random", world=world, dynamics="game", episodes=1)
    assert abs(np.corrcoef(np.transpose(steps))[0, 1]) < 0.6


def test_a_second_recording_has_new_episodes_and_says_its_seed(cli, tmp_path):
    def record(out, *more):
        figures = cli("record", "--env", SLIDER, "--steps", 50, "--out", tmp_path / out, *more)
        return figures["seed"], FlatRecording(tmp_path / out).transitions

    (seed, first), (_, second) = record("a"), record("b")
    assert first.observations[0, 0] != second.observations[0, 0]
    assert same_tensors(first, record("c", "--seed", seed)[1])


def test_a_fit_uses_a_repeated_episode_once_and_ignores_the_order(cli, tmp_path):
    for name, steps, seed in (("a", 600, 0), ("copy", 600, 0), ("b", 400, 1)):
        record_env(tmp_path / name, SLIDER, steps, seed=seed)

    def fit(*names):
        out = tmp_path / "-".join(("world", *names))
        cli("fit", "dynamics", *(tmp_path / name for name in names), "--out", out, *TINY)
        return load_flat_world(out).hash, "each is used once" in cli.stderr

    both, warns = fit("a", "b")
    assert not warns
    assert fit("b", "a") == (both, False)
    assert fit("copy", "b", "a") == (both, True)


def test_every_command_opens_one_copy_closes_it_and_counts_its_steps(cli, tmp_path):
    def counted(*words):
        before, figures = Bench.steps, cli(*words)
        assert (cli.status, Bench.open) == (0, 0), figures
        assert figures["real_steps"] == Bench.steps - before
        return figures["real_steps"]

    steps, world, run = (tmp_path / name for name in ("steps", "world", "run"))
    players = ["--players", "random", "ppo", "flat_envs:to_the_goal"]
    assert (
        counted("record", "--env", "flat_envs:Bench-v0", "--steps", 300, *players, "--out", steps)
        == 300
    )
    assert counted("fit", "dynamics", steps, "--out", world, *TINY) == 0
    assert counted("report", "--world", world) == 0
    train = ["train", "--world", world, "--out", run, "--steps", 64, "--num-envs", 2, "--episodes"]
    assert counted(*train, 0) == 0
    assert counted(*train, 3) > 0
    assert "3 episodes, or up to 90 steps" in cli.stderr
    assert counted("evaluate", "planner", "--world", world, "--episodes", 2) > 0
    assert counted("scorecard", world, "--quick", "--out", tmp_path / "card") > 0
    with pytest.raises(AssertionError, match="in use"):
        cli("evaluate", run, "--episodes", 2, "--real-envs", 2)
    assert Bench.open == 0
    failing = ["flat_envs:of_two_minds", "--world", world, "--dynamics", "game"]
    assert "bad action" in cli("evaluate", *failing)
    assert Bench.open == 0


def test_more_copies_give_the_same_score_and_take_no_more_steps(slider):
    scores = [
        evaluate(flat_envs.to_the_goal, world=slider, dynamics="game", episodes=5, real_envs=count)
        for count in (1, 3)
    ]
    assert scores[0] == scores[1]
    assert scores[0].real_steps == 5 * flat_envs.LIMIT


@pytest.mark.parametrize(("env", "length"), [("Terminating", 1100), ("Truncating", 1200)])
@pytest.mark.parametrize("steps", [300, 2500])
def test_an_env_with_no_registered_limit_keeps_its_own_length(cli, tmp_path, env, length, steps):
    world = world_of(cli, tmp_path, env, steps)
    assert FlatRecording(tmp_path / "steps").transitions.rewards.sum() == steps // length
    assert load_flat_world(world).source.max_episode_steps == (length if steps > length else 1000)
    score = evaluate("random", world=world, dynamics="game", episodes=1)
    assert (score.mean_steps, score.mean_return, score.cut_at) == (length, 1, None)
    assert make(world=world, dynamics="game").spec.max_episode_steps is None


def test_scoring_cuts_an_env_that_never_ends_and_says_so(cli, tmp_path):
    score = evaluate(
        "random", world=world_of(cli, tmp_path, "Endless"), dynamics="game", episodes=1
    )
    assert (score.mean_steps, score.cut_at, score.real_steps) == (1000, 1000, 11_000)


def test_the_single_env_gives_just_what_the_env_does_for_any_action(talkative):
    ours, true = make(world=talkative, dynamics="game"), gym.make("Talkative-v0")
    assert ours.reset()[1] == {"is_seeded": False}
    np.testing.assert_equal(*(each.reset(seed=1, options={"look": 3}) for each in (ours, true)))
    for action in (np.float32([0.1]), np.array([0.123456789012]), [3], np.array([-2.5, 7])):
        np.testing.assert_equal(ours.step(action), true.step(action))


@pytest.mark.parametrize("mode", AutoresetMode)
def test_the_vector_env_gives_the_infos_of_gymnasiums_own(talkative, mode):
    ours = make_vec(2, world=talkative, dynamics="game", autoreset_mode=mode)
    true = gym.make_vec("Talkative-v0", 2, "sync", vector_kwargs={"autoreset_mode": mode})
    np.testing.assert_equal(ours.reset(seed=0), true.reset(seed=0))
    for _ in range(12):
        found, expected = (each.step(np.array([[1.0], [0.1]])) for each in (ours, true))
        assert gym.utils.env_checker.data_equivalence(found, expected)
        if mode is AutoresetMode.DISABLED and (ended := expected[2]).any():
            np.testing.assert_equal(*(e.reset(options={"reset_mask": ended}) for e in (ours, true)))


def test_sb3_gets_each_envs_info(talkative):
    envs = make_sb3_env(2, world=talkative, dynamics="game", seed=0)
    envs.set_options({"level": 2})
    envs.reset()
    assert envs.reset_infos == [{"is_seeded": True, "level": 2}] * 2
    info = envs.step(np.float32([[0.5], [-0.5]]))[3][1]
    assert info == {"action": [-0.5], "type": "float32", "sensors": {"heat": 1}}


@pytest.mark.parametrize(
    ("env", "message"),
    [
        ("OldReset", "OldReset-v0 has the reset() of the old Gym"),
        ("BareReset", "BareReset-v0 has the reset() of the old Gym"),
        ("OldStep", "OldStep-v0 has the step() of the old Gym"),
        ("UnlimitedOldStep", "step() returns five values"),
        ("Normalised", "wrapped in NormalizeObservation"),
        ("NormalisedReward", "wrapped in NormalizeReward"),
        ("Stamped", "column 1 of the observations"),
        ("Fixed", "real_steps"),
    ],
)
def test_what_cannot_be_recorded_truly_is_refused_by_name(cli, tmp_path, env, message):
    assert message in cli(
        "record", "--env", f"flat_envs:{env}-v0", "--steps", 200, "--out", tmp_path
    )


@pytest.mark.parametrize(
    "space",
    [
        spaces.Box(0, np.inf, (2,), np.int64),
        spaces.Box(-np.inf, np.inf, (2,), np.int64),
        spaces.Box(-np.inf, 7, (2,), np.int32),
        spaces.Box(0, 65535, (2,), np.uint16),
        spaces.Box(np.float32([-np.inf, 0.1]), np.float32([3, np.inf])),
    ],
    ids=str,
)
def test_a_box_is_stored_as_it_is(space):
    stored = Source.of("it", space, spaces.Discrete(2), None).model_dump_json()
    found = Source.model_validate_json(stored).observation.space()
    assert found.dtype == space.dtype
    for name in ("low", "high", "bounded_below", "bounded_above"):
        np.testing.assert_array_equal(getattr(found, name), getattr(space, name))


@pytest.mark.parametrize("failure", ["SIGKILL", "SIGHUP"])
def test_a_signal_loses_no_step_and_the_recording_goes_on(cli, tmp_path, failure):
    words = ["record", "--out", tmp_path, "--env", "flat_envs:Failing-v0", "--steps"]
    ended = subprocess.run(
        [sys.executable, "-m", "marionette_env.cli", *words, "1000"],
        cwd=Path(__file__).parent,
        env=os.environ | {"FAILURE": failure},
        capture_output=True,
        text=True,
    )
    assert ("holds 499 steps" in ended.stderr) == (failure == "SIGHUP")
    kept = FlatRecording(tmp_path).transitions
    assert (len(kept), kept.ends[-1]) == (499, True)
    assert cli(*words, 100, "--append")["steps"] == 599
    assert same_tensors(FlatRecording(tmp_path).transitions.between(0, 499), kept)


def test_nor_does_an_error_or_a_reward_beyond_float32(cli, tmp_path, monkeypatch):
    words = ["record", "--env", "flat_envs:Failing-v0", "--steps", 1000, "--out"]
    for failure, message in (("error", "The simulator is gone"), ("reward", "a reward of 1e+39")):
        monkeypatch.setenv("FAILURE", failure)
        assert message in cli(*words, tmp_path / failure)
        assert "holds 499 steps" in cli.stderr
        assert "had taken 500 steps" in cli.stderr
        assert len(FlatRecording(tmp_path / failure).transitions) == 499


def test_nor_does_ctrl_c_while_a_part_is_written_or_a_row_cut_off(cli, tmp_path, monkeypatch):
    def interrupt(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr(recording, "PART_BYTES", 2000)
    whole = record_env(tmp_path / "whole", SLIDER, 200, seed=0)
    assert len(whole.paths) > 2
    assert torch.equal(whole.transitions.begins, whole.transitions.observations[:, 1] == 0)
    monkeypatch.setattr(storage, "write_tensors", interrupt)
    cli("record", "--env", SLIDER, "--steps", 200, "--seed", 0, "--out", tmp_path / "cut")
    (path,), count = FlatRecording(tmp_path / "cut").paths, whole.part_steps
    assert f"holds {count} steps" in cli.stderr
    path.write_bytes(path.read_bytes()[:-1])
    found = FlatRecording(tmp_path / "cut").transitions.observations
    assert torch.equal(found, whole.transitions.observations[: count - 1])


def test_ctrl_c_ends_the_scoring_of_a_run_at_once(talkative, tmp_path, monkeypatch):
    steps, step = [], flat_envs.Talkative.step

    def interrupted(env, action):
        steps.append(action)
        if len(steps) == 3:
            signal.raise_signal(signal.SIGINT)
        return step(env, action)

    monkeypatch.setattr(flat_envs.Talkative, "step", interrupted)
    words = f"train --world {talkative} --out {tmp_path} --allow-import --steps 8 --num-envs 2"
    assert main([*words.split(), "--set", "rollout_steps=4", "batch_size=8"]) == 130
    assert len(steps) == 3
