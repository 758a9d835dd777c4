import flat_envs
import pytest
import torch

from marionette_env.agents.flat_collection import record_env
from marionette_env.flat import FlatRecording
from marionette_env.flat.real_env import RealEnv

SLIDER = "flat_envs:Slider-v0"


def assert_steps_stay_in_their_episodes(data):
    counted = (data.next_observations - data.observations)[data.has_next, 1]
    assert (counted == 1).all()
    assert (data.observations[data.begins, 1] == 0).all()
    assert (data.observations[~data.begins, 1] > 0).all()


@pytest.mark.parametrize("player", ["random", "ppo", "flat_envs:to_the_goal"])
def test_a_recording_has_the_steps_asked_for_and_tells_deaths_from_time_limits(
    cli, tmp_path, player
):
    figures = cli(
        "record",
        "--env",
        SLIDER,
        "--players",
        player,
        "--steps",
        500,
        "--seed",
        0,
        "--out",
        tmp_path,
    )
    data = FlatRecording(tmp_path).transitions
    assert figures["steps"] == len(data) == 500
    assert_steps_stay_in_their_episodes(data)
    assert torch.equal(data.terminated, data.next_observations[:, 0].abs() > 1)
    assert (data.ends & ~data.terminated & (data.observations[:, 1] == flat_envs.LIMIT - 1)).any()
    moved = (data.next_observations - data.observations)[:, :1]
    torch.testing.assert_close(moved, 0.2 * data.actions)


def test_a_seed_repeats_a_recording_and_appending_gives_other_episodes(cli, tmp_path):
    for out, more in (("a", []), ("b", []), ("b", ["--append"])):
        cli("record", "--env", SLIDER, "--steps", 50, "--seed", 0, "--out", tmp_path / out, *more)
    first, both = (FlatRecording(tmp_path / out).transitions.observations for out in "ab")
    assert torch.equal(both[:50], first)
    assert not torch.equal(both[50:], first)
    words = ["record", "--steps", 5, "--out", tmp_path / "a", "--env"]
    assert "is not empty" in cli(*words, SLIDER)
    assert "not of CartPole-v1" in cli(*words, "CartPole-v1", "--append")


def test_an_env_that_truncates_itself_gives_the_time_limit(cli, tmp_path):
    figures = cli(
        "record", "--env", "flat_envs:HomeMade-v0", "--steps", 52, "--seed", 0, "--out", tmp_path
    )
    assert figures["max_episode_steps"] == FlatRecording(tmp_path).source.max_episode_steps == 5


def test_a_failed_recording_can_be_tried_again_and_a_bool_is_an_action(cli, tmp_path):
    words = ["record", "--env", "CartPole-v1", "--steps", 20, "--out", tmp_path, "--players"]
    assert "bad action" in cli(*words, "flat_envs:to_the_goal")
    assert cli(*words, "flat_envs:by_the_angle")["steps"] == 20


def test_data_of_an_env_with_other_arguments_is_warned_of(tmp_path):
    recording = record_env(str(tmp_path), "Pendulum-v1", 5)
    with pytest.warns(UserWarning, match="cannot tell the two apart"):
        recording.check_source(RealEnv("Pendulum-v1", {"g": 2.0}).source())


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--env", "flat_envs:Picture-v0"], "an image in 'observation': Box(0, 255, (8, 8, 3)"),
        (["--env-args", "g=2"], "arguments of --env"),
        (["--env", "flat_envs:Panel-v0"], "action space Dict("),
        (["--env", "flat_envs:Broken-v0"], "observation with NaN"),
        (["--env", "Pendulm-v1"], "Did you mean: `Pendulum`"),
        (["--env", SLIDER, "--players", "scripted"], "Choose from: random, ppo"),
        (["--env", SLIDER, "--players", "builtins:list"], "of type list"),
        (["--env", SLIDER, "--hours", 1], "--hours does not go with --env"),
        (["--steps", 5], "--steps is for --env"),
    ],
)
def test_what_cannot_be_recorded_is_refused_by_name(cli, tmp_path, words, message):
    assert message in cli("record", "--out", tmp_path / "out", *words)
