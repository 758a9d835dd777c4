"""A log means what its writer meant, or is refused by name."""

import json
import sys
from dataclasses import replace
from functools import partial

import flat_envs
import gymnasium as gym
import logs
import minari
import numpy as np
import pytest
from gymnasium.vector import AutoresetMode
from hypothesis import given, settings
from hypothesis import strategies as st
from logs import assert_holds, clean, renamed, through_a_vector_env, without
from stable_baselines3 import SAC

from marionette_env.engine import memory
from marionette_env.flat import FlatRecording, recording
from marionette_env.flat.importing import import_minari, import_transitions

SLIDER, NEXT = "flat_envs:Slider-v0", "next_observations"
LIMIT = 20
next_step = partial(through_a_vector_env, mode=AutoresetMode.NEXT_STEP)
same_step = partial(through_a_vector_env, mode=AutoresetMode.SAME_STEP)


def next_step_without_next(episodes):
    """It goes on for one row after the last episode, which shows the final observation."""
    log = without(next_step([*episodes, episodes[0]]), NEXT)
    return {key: values[: -len(episodes[0])] for key, values in log.items()}


# By name: how it is written, and whether it holds the episodes' final observations.
LAYOUTS = {
    "clean": (clean, True),
    "other names": (
        lambda e: renamed(clean(e), terminals="terminated", timeouts="truncated"),
        True,
    ),
    "no next": (lambda e: without(clean(e), NEXT), False),
    "no timeouts": (lambda e: without(clean(e), "timeouts"), True),
    "timeouts at every end": (logs.timeouts_at_every_end, True),
    "NaN at the ends": (logs.nan_at_the_ends, False),
    "half full": (lambda e: logs.padded(clean(e), 50), True),
    "half full, no next": (lambda e: logs.padded(without(clean(e), NEXT), 50), False),
    "next step": (next_step, True),
    "next step, no next": (next_step_without_next, True),
    "same step": (same_step, False),
    "same step, with final_obs": (partial(same_step, uses_final=True), True),
    "disabled": (partial(through_a_vector_env, mode=AutoresetMode.DISABLED), True),
    "steps by envs": (lambda e: logs.side_by_side(logs.in_two(e)), True),
    "steps by envs, next step": (lambda e: logs.side_by_side(logs.in_two(e, next_step)), True),
    "episodes by steps": (lambda e: logs.side_by_side([clean([one]) for one in e], 0), True),
    "SB3's buffer": (logs.sb3_buffer, True),
    "d3rlpy 1": (logs.d3rlpy_1, True),
    "d3rlpy 2": (logs.d3rlpy_2, False),
    "imitation": (logs.imitation, True),
    "Stable Baselines": (logs.stable_baselines, False),
}


@pytest.fixture
def read(tmp_path_factory):
    def import_log(log, env=None, suffix=".npz", **options):
        folder = tmp_path_factory.mktemp("log")
        path = logs.save(folder / f"log{suffix}", log)
        return import_transitions(path, folder / "out", env, **options)

    return import_log


@pytest.fixture(scope="module")
def cartpole():
    return logs.played("CartPole-v1", 60, max_episode_steps=30)


@pytest.fixture(scope="module")
def pendulum():
    return logs.played("Pendulum-v1", 12)


@pytest.mark.parametrize("layout", LAYOUTS)
@settings(max_examples=12)
@given(
    deaths=st.lists(st.integers(4, LIMIT - 5), min_size=1, max_size=8),
    timeouts=st.sampled_from([4, 9]),
    size=st.integers(1, 5),
    discrete=st.booleans(),
    unit=st.sampled_from([1, 1e-7, 1e5]),
    seed=st.integers(0, 1000),
)
def test_generated_episodes_import_back_to_themselves(
    tmp_path_factory, layout, deaths, timeouts, size, discrete, unit, seed
):
    rng, folder = np.random.default_rng(seed), tmp_path_factory.mktemp("log")
    lengths = rng.permutation([*deaths, *[LIMIT] * timeouts])
    episodes = logs.generated(rng, lengths, lengths < LIMIT, size, discrete, unit)
    write, knows_finals = LAYOUTS[layout]
    suffix = ".npz" if layout == "imitation" or (seed % 2 and layout != "d3rlpy 2") else ".h5"
    found = import_transitions(logs.save(folder / f"log{suffix}", write(episodes)), folder / "out")
    assert_holds(found.transitions, episodes, knows_finals)
    assert found.source.max_episode_steps == LIMIT


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("env", ["cartpole", "pendulum"])
def test_so_do_those_of_real_envs(request, read, layout, env):
    (write, knows_finals), episodes = LAYOUTS[layout], request.getfixturevalue(env)
    if (layout, env) == ("Stable Baselines", "cartpole"):  # it cannot show a fall in the last step
        episodes = [replace(e, terminated=len(e) < 30) for e in episodes]
    found = read(write(episodes), suffix=".h5" if layout == "d3rlpy 2" else ".npz")
    assert_holds(found.transitions, episodes, knows_finals)


@pytest.mark.parametrize("write", [next_step, same_step])
def test_with_no_rewards_the_observations_show_the_autoreset(read, cartpole, write):
    episodes = [replace(each, rewards=0 * each.rewards) for each in cartpole]
    assert_holds(read(write(episodes)).transitions, episodes, write is next_step)


def test_an_autoreset_that_the_data_does_not_show_is_asked_for(read):
    rng = np.random.default_rng(0)
    episodes = [
        logs.Episode(np.float32(rng.normal(size=(11, 2))), np.ones(10, int), np.zeros(10), False)
        for _ in range(10)
    ]
    with pytest.raises(ValueError, match="Add --autoreset next_step"):
        read(next_step(episodes))
    assert_holds(read(next_step(episodes), autoreset="next_step").transitions, episodes)
    assert_holds(read(same_step(episodes), autoreset="same_step").transitions, episodes, False)


@pytest.mark.parametrize("keys", [(), (NEXT,)])
@pytest.mark.parametrize("write", [clean, next_step])
def test_the_rows_of_envs_that_take_turns_are_sorted(read, pendulum, keys, write):
    stacked = logs.side_by_side([write(pendulum[at : at + 4]) for at in (0, 4, 8)])
    log = {key: values.reshape(-1, *values.shape[2:]) for key, values in stacked.items()}
    found = read(without(log, *keys))
    assert "3 envs in turn" in found.notes[0]
    if keys and write is next_step:
        assert (found.transitions.ends.sum(), len(found.transitions)) == (12, 12 * 200 - 3)
    else:
        assert_holds(found.transitions, pendulum, not keys)


@pytest.mark.parametrize("keys", [(), (NEXT,)])
def test_timeouts_a_row_late_are_moved(read, pendulum, keys):
    log = without(clean(pendulum), *keys)
    log["timeouts"] = np.append(False, log["timeouts"][:-1])
    assert_holds(read(log).transitions, pendulum, not keys)


@pytest.mark.parametrize("env", [None, "Pendulum-v1"])
def test_resets_with_no_flag_are_found_at_the_time_limit(read, pendulum, env):
    assert_holds(read(without(clean(pendulum), NEXT, "timeouts"), env).transitions, pendulum, False)


def test_resets_with_no_flag_at_any_step_are_found_or_refused(read):
    rng = np.random.default_rng(0)
    lengths = rng.integers(30, 60, 12)
    episodes = logs.generated(rng, lengths, np.arange(12) % 3 > 0)
    assert_holds(read(without(clean(episodes), NEXT, "timeouts")).transitions, episodes, False)
    log = without(clean([replace(each, terminated=False) for each in episodes]), NEXT, "timeouts")
    with pytest.raises(ValueError, match=f"with no flag, first after row {lengths[0] - 1}"):
        read(log)
    assert read(log, autoreset="disabled").transitions.ends.sum() == 1


def test_an_angle_that_wraps_is_no_reset(read):
    rng = np.random.default_rng(0)
    episodes = logs.generated(rng, [100] * 10, [False] * 10, size=1)
    episodes = [replace(each, seen=(each.seen + rng.uniform(0, 30)) % 30) for each in episodes]
    assert_holds(read(without(clean(episodes), NEXT)).transitions, episodes, False)


@pytest.mark.parametrize("keys", [(), (NEXT,), (NEXT, "timeouts")])
def test_play_that_goes_on_at_the_goal_is_no_start(read, keys):
    rng = np.random.default_rng(0)
    episodes, rows = logs.generated(rng, rng.integers(15, 30, 10), [True] * 10), []
    for each in episodes:
        rows += logs.rows_of(each)
        stays = [[each.seen[-1], each.actions[0], 1, each.seen[-1], True, False]] * (40 - len(each))
        rows += [*stays[:-1], [*stays[0][:5], True]]
    assert_holds(read(without(logs.as_arrays(rows), *keys)).transitions, episodes)


def test_a_buffer_that_begins_midway_gives_no_false_start(read, cartpole):
    log = {key: values[len(cartpole[0]) - 2 :] for key, values in clean(cartpole).items()}
    assert_holds(read(log).transitions, cartpole[1:])


def test_a_ring_buffer_is_put_in_order(read, pendulum):
    log = {key: np.roll(values[50:-70], 700, 0) for key, values in clean(pendulum).items()}
    last = pendulum[-1]
    cut = logs.Episode(last.seen[:131], last.actions[:130], last.rewards[:130], False)
    assert_holds(read(log).transitions, [*pendulum[1:-1], cut])
    buffer = renamed(without(logs.side_by_side([log, log]), NEXT), terminals="dones")
    with pytest.raises(ValueError, match="where it wrapped around"):
        read(buffer)


@pytest.mark.parametrize("write", [next_step_without_next, same_step])
def test_flags_that_came_with_their_observation_are_moved(read, pendulum, write):
    log = write(pendulum)
    log = without(log, NEXT, "terminals", "timeouts") | {"dones": np.roll(log["timeouts"], 1)}
    log["dones"][0] = False
    assert_holds(read(log, "Pendulum-v1").transitions, pendulum, write is not same_step)


def test_those_are_asked_about_where_they_might_be_ends_that_pay_nothing(read, cartpole):
    episodes = [each for each in cartpole if len(each) < 25]
    log = without(next_step_without_next(episodes), "timeouts")
    log["terminals"] = np.roll(log["terminals"], 1)
    with pytest.raises(ValueError, match="no flagged row has a reward"):
        read(log, "CartPole-v1")
    assert_holds(read(log, "CartPole-v1", autoreset="next_step").transitions, episodes)


def test_done_at_the_time_limit_is_no_termination_unless_the_log_can_tell(read, pendulum):
    done = clean(pendulum)["timeouts"]
    for log in (clean(pendulum), without(clean(pendulum), "timeouts")):
        for env in (None, "Pendulum-v1"):
            assert_holds(read(log | {"terminals": done}, env).transitions, pendulum)
    episodes = [replace(each, terminated=at == 3) for at, each in enumerate(pendulum)]
    assert_holds(read(clean(episodes) | {"timeouts": done}).transitions, episodes)


def test_d3rlpys_last_row_is_a_step_if_it_has_a_reward(read, cartpole):
    log = renamed(without(logs.timeouts_at_every_end(cartpole), NEXT), timeouts="episode_terminals")
    log["terminals"] |= np.roll(log["terminals"], -1)
    assert_holds(read(log).transitions, cartpole, False)


def test_sb3s_own_buffer_gives_the_envs_actions(read):
    env = gym.make("Pendulum-v1")
    taken = []
    env = gym.wrappers.TransformAction(env, lambda a: taken.append(a) or a, env.action_space)
    buffer = SAC("MlpPolicy", env, buffer_size=900, learning_starts=900).learn(450).replay_buffer
    keys = ("observations", NEXT, "actions", "rewards", "dones", "timeouts")
    data = read({key: getattr(buffer, key) for key in keys}, "Pendulum-v1").transitions
    np.testing.assert_allclose(data.actions, taken, atol=1e-5)
    assert (data.ends.sum(), data.terminated.sum()) == (3, 0)


def test_a_column_that_float32_cannot_follow_is_named(read, pendulum):
    def with_clock(start):
        clock = start + np.arange(201.0)[:, None]
        return clean([replace(each, seen=np.hstack([each.seen, clock])) for each in pendulum])

    assert len(read(with_clock(1e4)).transitions) == 2400
    with pytest.raises(ValueError, match="column 3 of the observations changes by about 1 a step"):
        read(with_clock(1.7e9))


def test_spaces_come_from_the_data_or_the_env(read, cartpole):
    alone, known = (read(clean(cartpole), env).source for env in (None, "CartPole-v1"))
    assert (alone.env_id, alone.max_episode_steps) == (None, 30)
    assert (known.env_id, known.max_episode_steps) == ("CartPole-v1", 500)
    assert alone.action.space() == known.action.space() == gym.spaces.Discrete(2)


def test_an_episode_may_span_parts(read, pendulum, monkeypatch):
    monkeypatch.setattr(recording, "PART_BYTES", 40000)
    found = read(clean(pendulum))
    assert len(found.paths) > len(pendulum)
    assert_holds(found.transitions, pendulum)


def slider_log():
    rng = np.random.default_rng(0)
    return clean(logs.generated(rng, [14, 16], [True, False], size=2))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"rewards": np.zeros(9)}, "rewards has 9 rows, but observations has 30"),
        ({"rewards": np.r_[np.zeros(29), np.nan]}, "rewards has NaN or infinity in row 29"),
        ({"rewards": np.full(30, 1e39)}, "too large for float32"),
        ({"observations": np.zeros((30, 2, 2))}, "observations has shape (30, 2, 2)"),
        ({"actions": np.zeros((30, 3))}, "actions has shape (30, 3)"),
        ({"actions": np.r_[np.zeros(29), 3]}, "actions has one outside Box(-1.0, 1.0"),
        ({"terminals": np.full(30, 0.5)}, "terminals must hold only 0 and 1"),
        ({"terminals": ~slider_log()["terminals"]}, "terminals is 1 in the first row"),
        ({"actions": np.array([{}] * 30)}, "never loaded"),
        ({"actions": None}, "no key 'actions'"),
        ({"terminals": None}, "no key 'terminals'"),
        ({k: v[::-1] for k, v in slider_log().items()}, "in the order of play"),
    ],
)
def test_a_bad_log_is_refused_by_name(cli, tmp_path, changes, message):
    log = {key: values for key, values in (slider_log() | changes).items() if values is not None}
    words = ["import", "transitions", logs.save(tmp_path / "log.npz", log), "--env", SLIDER]
    assert message in cli(*words, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_normalised_observations_and_a_log_too_large_are_refused(read, pendulum, monkeypatch):
    log = clean([replace(each, seen=3 * each.seen) for each in pendulum])
    with pytest.raises(ValueError, match="of the observations are outside"):
        read(log, "Pendulum-v1")
    monkeypatch.setattr(memory, "TRIFLE_BYTES", 0)
    monkeypatch.setattr(memory, "free_bytes", lambda _: 1000)
    with pytest.raises(ValueError, match="Split it"):
        read(log)


def test_the_command_says_what_it_did_and_which_keys_it_ignored(cli, tmp_path, cartpole):
    path = logs.save(tmp_path / "log.npz", renamed(next_step(cartpole), next_observations="after"))
    figures = cli("import", "transitions", path, "--out", tmp_path / "out")
    assert figures["notes"] == ["Dropped 59 rows in which the env only reset itself."]
    assert figures["real_steps"] == 0
    assert "ignored: after" in cli.stderr


@pytest.fixture
def collect(tmp_path, monkeypatch):
    """Makes a Minari dataset of an episode for each push, and gives its folder."""
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))

    def write(env, pushes=(1, 0), **options):
        env = minari.DataCollector(env, **options)
        for seed, push in enumerate(pushes):
            env.reset(seed=seed)
            while not any(env.step(np.float32([push]))[2:4]):
                pass
        env.create_dataset("test/slider-v0")
        return tmp_path / "minari/test/slider-v0"

    return write


def edit_spec(folder, change):
    metadata = json.loads((path := folder / "data/metadata.json").read_text())
    spec = json.loads(metadata["env_spec"])
    path.write_text(json.dumps(metadata | {"env_spec": json.dumps(spec | change)}))


@pytest.mark.filterwarnings("ignore::UserWarning:minari")
class TestMinari:
    @pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
    def test_a_dataset_brings_its_env(self, cli, collect, tmp_path, data_format):
        folder = collect(gym.make("Slider-v0"), data_format=data_format)
        for out, name in {"a": "test/slider-v0", "b": folder}.items():
            figures = cli("import", "minari", name, "--out", tmp_path / out)
            assert (figures["env"], figures["terminations"]) == ("Slider-v0", 1)
        episodes = [
            logs.played("Slider-v0", seed + 1, lambda _, push=push: np.float32([push]))[seed]
            for seed, push in enumerate([1, 0])
        ]
        assert_holds(FlatRecording(tmp_path / "a").transitions, episodes)
        assert "minari download" in cli("import", "minari", "test/none-v0", "--out", tmp_path / "c")

    def test_a_termination_at_its_own_time_limit_is_kept(self, collect, tmp_path):
        length = len(logs.played("Slider-v0", 1, lambda _: np.float32([0.5]))[0])
        folder = collect(gym.make("Slider-v0", max_episode_steps=length), (0.5, 1))
        found = import_minari(str(folder), tmp_path / "out")
        assert found.transitions.terminated.sum() == 2
        assert found.source.max_episode_steps == length < flat_envs.LIMIT

    def test_rescaled_actions_are_refused(self, cli, collect, tmp_path):
        bounds = np.float32([-0.5]), np.float32([0.5])
        folder = collect(gym.wrappers.RescaleAction(gym.make("Slider-v0"), *bounds), (0.5, 0))
        words = ["import", "minari", folder, "--env", SLIDER, "--out", tmp_path / "out"]
        assert "register the env with that wrapper" in cli(*words)

    def test_arrow_names_its_extra(self, cli, collect, tmp_path, monkeypatch):
        folder = collect(gym.make("Slider-v0"), data_format="arrow")
        monkeypatch.setitem(sys.modules, "minari.dataset._storages.arrow_storage", None)
        assert "minari[arrow]" in cli("import", "minari", folder, "--out", tmp_path / "out")

    def test_code_that_it_names_is_imported_only_when_asked(
        self, cli, collect, tmp_path, monkeypatch
    ):
        (tmp_path / "named_by_a_dataset.py").write_text("scale = 1")
        monkeypatch.syspath_prepend(tmp_path)
        folder = collect(gym.make("Importer-v0"), (1, 0, 0, 0, 0))
        edit_spec(folder, {"kwargs": {"parts": [{"a": "named_by_a_dataset:scale"}]}})
        assert cli("import", "minari", folder, "--out", tmp_path / "a")["env"] is None
        assert "--allow-import" in cli.stderr
        assert "named_by_a_dataset" not in sys.modules
        words = ["import", "minari", folder, "--out", tmp_path / "b", "--allow-import"]
        assert cli(*words)["env"] == "Importer-v0"

        del sys.modules["named_by_a_dataset"]
        cli("fit", "dynamics", tmp_path / "b", "--out", world := tmp_path / "world", "--steps", 1)
        evaluate = ["evaluate", "random", "--world", world, "--episodes", 1]
        for words in (evaluate, ["train", "--world", world, "--out", tmp_path / "run"]):
            assert "named_by_a_dataset:scale" in cli(*words)
        with pytest.raises(ValueError, match="Import its module first"):
            gym.make("Marionette-v0", world=world, dynamics="game")
        assert "named_by_a_dataset" not in sys.modules
        assert cli(*evaluate, "--allow-import")["real_steps"] > 0
