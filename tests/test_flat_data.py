import flat_envs
import gymnasium as gym
import h5py
import minari
import numpy as np
import pytest
import torch
from helpers import same_tensors
from hypothesis import given
from hypothesis import strategies as st
from stable_baselines3 import DQN, SAC

from marionette_env.agents.flat_collection import record_env
from marionette_env.flat import FlatRecording
from marionette_env.flat.importing import import_transitions
from marionette_env.flat.source import Source

SLIDER = "flat_envs:Slider-v0"


def log_of(lengths, deaths):
    """Observations are (episode, step), so that a step across two episodes shows."""
    seen = np.array([(e, t) for e, length in enumerate(lengths) for t in range(length)], float)
    last = np.diff(seen[:, 0], append=-1) != 0
    dies = np.array(deaths)[seen[:, 0].astype(int)]
    return {
        "observations": seen,
        "next_observations": seen + np.array([0, 1]),
        "actions": np.linspace(-1, 1, len(seen))[:, None],
        "rewards": seen[:, 1],
        "terminals": last & dies,
        "timeouts": last & ~dies,
    }


def assert_steps_stay_in_their_episodes(data):
    counted = (data.next_observations - data.observations)[data.has_next, 1]
    assert (counted == 1).all()
    assert (data.observations[data.begins, 1] == 0).all()
    assert (data.observations[~data.begins, 1] > 0).all()


@pytest.mark.parametrize("player", ["random", "ppo", "flat_envs:to_the_goal"])
def test_a_recording_has_the_steps_asked_for_and_tells_deaths_from_time_limits(
    cli, tmp_path, player
):
    figures = cli("record", "--env", SLIDER, "--players", player, "--steps", 500, "--out", tmp_path)
    data = FlatRecording(tmp_path).transitions
    assert figures["steps"] == len(data) == 500
    assert_steps_stay_in_their_episodes(data)
    assert torch.equal(data.terminated, data.next_observations[:, 0].abs() > 1)
    assert (data.ends & ~data.terminated & (data.observations[:, 1] == flat_envs.LIMIT - 1)).any()
    moved = (data.next_observations - data.observations)[:, :1]
    torch.testing.assert_close(moved, 0.2 * data.actions)


def test_a_seed_repeats_a_recording_and_appending_gives_other_episodes(cli, tmp_path):
    for out, more in (("a", []), ("b", []), ("b", ["--append"])):
        cli("record", "--env", SLIDER, "--steps", 50, "--out", tmp_path / out, *more)
    first, both = (FlatRecording(tmp_path / out).transitions.observations for out in "ab")
    assert torch.equal(both[:50], first)
    assert not torch.equal(both[50:], first)
    words = ["record", "--steps", 5, "--out", tmp_path / "a", "--env"]
    assert "is not empty" in cli(*words, SLIDER)
    assert "not of CartPole-v1" in cli(*words, "CartPole-v1", "--append")


def test_an_env_that_truncates_itself_gives_the_time_limit(cli, tmp_path):
    figures = cli("record", "--env", "flat_envs:HomeMade-v0", "--steps", 52, "--out", tmp_path)
    assert figures["max_episode_steps"] == FlatRecording(tmp_path).source.max_episode_steps == 5


def test_a_failed_recording_can_be_tried_again_and_a_bool_is_an_action(cli, tmp_path):
    words = ["record", "--env", "CartPole-v1", "--steps", 20, "--out", tmp_path, "--players"]
    assert "bad action" in cli(*words, "flat_envs:to_the_goal")
    assert cli(*words, "flat_envs:by_the_angle")["steps"] == 20


def test_data_of_an_env_with_other_arguments_is_warned_of(tmp_path):
    recording = record_env(str(tmp_path), "Pendulum-v1", 5)
    with pytest.warns(UserWarning, match="cannot tell the two apart"):
        recording.check_source(Source.of_env("Pendulum-v1", {"g": 2.0}))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({}, None),
        ({"actions": np.full(120, 3.0)}, "100% of the actions are outside"),
        ({"terminals": np.arange(120) % 60 != 59}, "in the order of play"),
        ({"timeouts": None, "truncations": np.zeros(120)}, "ignored: truncations"),
    ],
)
def test_a_suspect_log_is_imported_with_a_warning(cli, tmp_path, changes, message):
    log = log_of([30] * 4, [False] * 4) | changes
    np.savez(tmp_path / "log.npz", **{key: v for key, v in log.items() if v is not None})
    cli("import", "transitions", tmp_path / "log.npz", "--env", SLIDER, "--out", tmp_path / "out")
    assert cli.status == 0
    assert message in cli.stderr if message else "Warning" not in cli.stderr


@pytest.mark.parametrize(("algorithm", "env"), [(SAC, "Pendulum-v1"), (DQN, "CartPole-v1")])
def test_any_sb3_zip_can_be_recorded(cli, tmp_path, algorithm, env):
    algorithm("MlpPolicy", env, buffer_size=1).save(tmp_path / "agent.zip")
    words = [
        "record",
        "--players",
        tmp_path / "agent.zip",
        "--steps",
        20,
        "--out",
        tmp_path / "out",
    ]
    assert "The policy" in cli(*words, "--env", SLIDER)
    assert cli(*words, "--env", env)["steps"] == 20


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--env", "flat_envs:Picture-v0"], "observation space Box(0, 255, (8, 8, 3)"),
        (["--env", "FrozenLake-v1"], "observation space Discrete(16)"),
        (["--env", "flat_envs:Buttons-v0"], "action space MultiBinary(3)"),
        (["--env", "flat_envs:Broken-v0"], "observation with NaN"),
        (["--env", "Pendulm-v1"], "Did you mean: `Pendulum`"),
        (["--env", SLIDER, "--players", "scripted"], "choose from: random, ppo"),
        (["--env", SLIDER, "--players", "builtins:list"], "of type list"),
        (["--env", SLIDER, "--hours", 1], "--hours does not go with --env"),
        (["--steps", 5], "--steps is for --env"),
    ],
)
def test_what_cannot_be_recorded_is_refused_by_name(cli, tmp_path, words, message):
    assert message in cli("record", "--out", tmp_path / "out", *words)


@given(
    episodes=st.lists(st.tuples(st.integers(2, 6), st.booleans()), min_size=1, max_size=5),
    form=st.sampled_from(["whole", "no next", "autoreset", "both flags"]),
)
def test_no_imported_step_spans_two_episodes_and_only_deaths_terminate(
    tmp_path_factory, episodes, form
):
    folder, (lengths, deaths) = tmp_path_factory.mktemp("log"), zip(*episodes, strict=True)
    log = log_of(lengths, deaths)
    if form == "no next":
        del log["next_observations"]
    elif form == "autoreset":
        log["next_observations"][:-1] = log["observations"][1:]
    elif form == "both flags":
        log["terminals"] |= log["timeouts"]
    np.savez(folder / "log.npz", **log)
    data = import_transitions(folder / "log.npz", folder / "out").transitions
    assert_steps_stay_in_their_episodes(data)
    assert data.terminated[data.ends].tolist() == list(deaths)
    assert len(data) >= sum(lengths) - deaths.count(False)


def test_hdf5_and_npz_give_the_same_and_spaces_come_from_the_data_or_the_env(cli, tmp_path):
    log = log_of([5, 9, 9, 3], [True, False, False, False])
    np.savez(tmp_path / "log.npz", **log)
    with h5py.File(tmp_path / "log.hdf5", "w") as file:
        file.update({key: v.astype("f4").reshape(len(v), -1) for key, v in log.items()})
        file["infos/qpos"] = [1, 2]
    alone = cli("import", "transitions", tmp_path / "log.npz", "--out", tmp_path / "a")
    known = cli(
        "import", "transitions", tmp_path / "log.hdf5", "--out", tmp_path / "b", "--env", SLIDER
    )
    assert (alone["env"], alone["max_episode_steps"]) == (None, 9)
    assert (known["env"], known["max_episode_steps"]) == ("Slider-v0", flat_envs.LIMIT)
    assert same_tensors(*(FlatRecording(tmp_path / out).transitions for out in "ab"))
    np.savez(tmp_path / "log.npz", **log | {"actions": np.arange(26) % 4})
    source = import_transitions(tmp_path / "log.npz", tmp_path / "c").source
    assert source.action.space() == gym.spaces.Discrete(4)


def test_without_timeouts_the_envs_time_limit_is_no_death(cli, tmp_path):
    log = log_of([flat_envs.LIMIT, 7, flat_envs.LIMIT], [True] * 3)
    del log["timeouts"]
    np.savez(tmp_path / "log.npz", **log)
    figures = cli(
        "import", "transitions", tmp_path / "log.npz", "--out", tmp_path / "a", "--env", SLIDER
    )
    assert (figures["episodes"], figures["terminations"]) == (3, 1)
    assert "no timeouts" in cli.stderr


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.zeros(9)}, "rewards has 9 rows, but observations has 10"),
        ({"rewards": np.r_[np.zeros(9), np.nan]}, "rewards has NaN or infinity in row 9"),
        ({"observations": np.zeros((10, 2, 2))}, "observations has shape (10, 2, 2)"),
        ({"actions": np.zeros((10, 3))}, "actions has shape (10, 3)"),
        ({"terminals": np.full(10, 0.5)}, "terminals must hold only 0 and 1"),
        ({"actions": np.array([{}] * 10)}, "never loaded"),
        ({"actions": None}, "no key 'actions'"),
    ],
)
def test_a_bad_log_is_refused_by_name(cli, tmp_path, changes, message):
    log = log_of([4, 6], [True, False]) | changes
    np.savez(tmp_path / "log.npz", **{key: v for key, v in log.items() if v is not None})
    words = ["import", "transitions", tmp_path / "log.npz", "--env", SLIDER]
    assert message in cli(*words, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
def test_a_minari_dataset_brings_its_env(cli, tmp_path, monkeypatch):
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    env = minari.DataCollector(gym.make("Slider-v0"))
    for push in (1, 0):
        env.reset(seed=0)
        while not any(env.step(np.float32([push]))[2:4]):
            pass
    dataset = env.create_dataset("test/slider-v0")
    for out, name in {"a": "test/slider-v0", "b": tmp_path / "minari/test/slider-v0"}.items():
        figures = cli("import", "minari", name, "--out", tmp_path / out)
        assert (figures["steps"], figures["terminations"]) == (dataset.total_steps, 1)
        assert figures["env"] == "Slider-v0"
        assert_steps_stay_in_their_episodes(FlatRecording(tmp_path / out).transitions)
    assert "minari download" in cli("import", "minari", "test/none-v0", "--out", tmp_path / "c")
