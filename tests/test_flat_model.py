"""What a flat world's model finds out about an env, and how true it then is."""

import flat_envs
import numpy as np
import pytest
import torch
from gymnasium import spaces
from helpers import fit_flat, make_vec
from hypothesis import given
from hypothesis import strategies as st

from marionette_env.agents.flat_view import View
from marionette_env.fitting import Budget, fit_dynamics
from marionette_env.fitting.flat import kinds
from marionette_env.fitting.flat.splitting import split_steps
from marionette_env.flat import FlatRecording, Transitions, load_flat_world
from marionette_env.flat.encoding import Variables
from marionette_env.flat.source import Source

STEPS = 2000
RNG = np.random.default_rng(0)
WALK, TICKS = RNG.normal(size=STEPS + 1).cumsum(), np.arange(STEPS + 1)
ROUND = (0.3 * WALK + 0.1 * TICKS) / (2 * np.pi)  # in turns


def variables_of(*columns, **corrections):
    """Of one episode, in a Box that says nothing."""
    table, none = torch.tensor(np.stack(columns, 1)).float(), torch.zeros(STEPS, dtype=bool)
    data = Transitions(table[:-1], none.long(), none.float(), table[1:], ~none, none, none)
    source = Source.of("it", spaces.Box(-np.inf, np.inf, (len(columns),)), spaces.Discrete(2), None)
    return kinds.find_variables(data, source, corrections), table


@pytest.mark.parametrize(
    ("columns", "expected"),
    [
        ([WALK], "continuous"),
        ([RNG.random(STEPS + 1)], "continuous"),
        ([RNG.choice([-1, 1], STEPS + 1) + 0.01 * RNG.normal(size=STEPS + 1)], "continuous"),
        ([360 * (ROUND % 1)], "angle, with a period of 360"),
        ([np.sin(2 * np.pi * ROUND), np.cos(2 * np.pi * ROUND)], "angle, as a cosine and a sine"),
        ([0.02 * TICKS], "clock"),
        ([TICKS % 24], "clock, with a period of 24"),
        ([np.cos(TICKS / 9), np.sin(TICKS / 9)], "clock, as a cosine and a sine"),
        ([0 * TICKS + 0.1], "constant"),
        ([WALK.mean() < WALK], "flag"),
        ([(10 * WALK).round()], "integer"),
        ([RNG.integers(5, size=STEPS + 1)], "integer, 5 values"),
        ([RNG.choice([0.1, 0.5, 7], STEPS + 1)], "category, 3 values"),
        (np.eye(4)[RNG.integers(4, size=STEPS + 1)].T, "category, one-hot, 4 values"),
    ],
    ids=lambda each: each if isinstance(each, str) else "",
)
def test_a_columns_kind_is_found_and_its_values_are_kept(columns, expected):
    found, table = variables_of(WALK[::-1], *columns)
    assert [each.described() for each in found] == ["continuous", expected]
    own = Variables(found)
    torch.testing.assert_close(own.write(own.read(table)), table)
    if found[1].is_exact:
        ticked = own.write(own.wrapped(own.read(table[:-1]) + own.tick))
        torch.testing.assert_close(ticked[:, 1:], table[1:, 1:], atol=1e-5, rtol=0)


@given(st.integers(-12, 3), st.floats(-3, 3))
def test_kinds_do_not_depend_on_units(exponent, offset):
    found, _ = variables_of(*(10.0**exponent * (x + offset) for x in (WALK, ROUND % 1, TICKS / 7)))
    assert [each.kind for each in found] == ["continuous", "angle", "clock"]


def test_a_kind_can_be_corrected_unless_the_data_contradicts_it():
    assert variables_of(WALK.round(), observation="continuous")[0][0].described() == "continuous"
    (pair,), _ = variables_of(np.cos(TICKS / 9), np.sin(TICKS / 9), observation="angle")
    assert pair.described() == "angle, as a cosine and a sine"
    for corrections, message in [({"0": "integer"}, "holds fractions"), ({"x": "flag"}, "Unknown")]:
        with pytest.raises(ValueError, match=message):
            variables_of(WALK, **corrections)


@pytest.mark.parametrize("steps", [400, 60_000])
def test_one_long_episode_with_a_single_event_is_fitted_from_its_start(steps, tmp_path):
    rows = torch.arange(steps)
    seen = torch.stack([torch.arange(steps + 1.0).sin(), 20.5 + (torch.arange(steps + 1) > 210)], 1)
    rewards = (rows == steps - 7).float()
    data = Transitions(
        seen[:-1], rows % 2, rewards, seen[1:], rows >= 0, rows < 0, rows == steps - 1
    )
    source = Source.of("it", spaces.Box(-np.inf, np.inf, (2,)), spaces.Discrete(2), None)
    FlatRecording.create(tmp_path / "steps", source).add(data)
    changes = ["probe_steps=1", "width=8", "batch_size=8192" if steps > 400 else "batch_size=64"]
    fit = fit_dynamics(tmp_path / "steps", tmp_path / "w", changes=changes, budget=Budget(steps=12))
    assert fit.trust["verdict"] != "sound"
    assert 0 in split_steps(data).fitted


def test_a_large_batch_gives_what_small_ones_do(slider):
    centres = load_flat_world(slider).model.groups[0].centres
    features = torch.randn(300, 3, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        torch.testing.assert_close(
            centres(features), torch.cat([*map(centres, features.split(50))], 1)
        )


def run(world, actions, steps, rows=500, **settings):
    """Each step's results, with no reset."""
    env = make_vec(rows, world=world, **settings)
    env.reset(seed=0)
    return [env.step(np.broadcast_to(actions, env.action_space.shape)) for _ in range(steps)]


@pytest.fixture(scope="module")
def gamble(tmp_path_factory):
    return fit_flat(tmp_path_factory.mktemp("gamble"), "flat_envs:Gamble-v0", 300, recorded=12000)


def test_random_rewards_endings_and_jumps_keep_their_true_means_and_rates(gamble):
    for action, worth in enumerate((0.1, 0.3)):
        ((seen, rewards, terminated, *_),) = run(gamble, action, 1, 20_000)
        assert rewards.mean() == pytest.approx(worth, abs=0.03)
        assert terminated.mean() == pytest.approx(0.05, abs=0.012)
        assert (seen > 1).mean() == pytest.approx(0.04, abs=0.012)
        assert seen[seen < 1].std() == pytest.approx(0.1, rel=0.15)
    ((seen, *_),) = run(gamble, 0, 1, temperature=0)
    assert seen.mean() == pytest.approx(0.04 * 3, abs=0.04)


@pytest.fixture(scope="module")
def heater(tmp_path_factory):
    return fit_flat(tmp_path_factory.mktemp("heater"), "flat_envs:Heater-v0", 200)


def test_history_an_outside_input_and_a_deadline_are_found_and_obeyed(heater):
    layout = load_flat_world(heater).layout
    assert (layout.history, layout.deadline) == (2, flat_envs.LIMIT)
    assert {each.name: each.is_input for each in layout.variables} == {"heat": False, "wind": True}
    off, on = (run(heater, push, flat_envs.LIMIT, 20) for push in (290.0, 300.0))
    for cold, warm in zip(off, on, strict=True):
        np.testing.assert_array_equal(cold[0]["wind"], warm[0]["wind"])
    gains = [1e6 * (b[0]["heat"] - a[0]["heat"]).mean() for a, b in zip(off, on, strict=True)]
    np.testing.assert_allclose(gains[:4], [0, 0, 2, 3], atol=0.1)
    assert [step[2].mean() for step in on] == [0] * (flat_envs.LIMIT - 1) + [1]
    assert on[-1][1].mean() > 80 > 0 > on[-2][1].mean()


def test_the_policy_sees_in_the_real_env_what_the_fit_saw_and_learns_in_any_units(
    cli, heater, tmp_path
):
    data, view = (
        FlatRecording(heater.parent / "steps").transitions,
        View.of(load_flat_world(heater)),
    )
    memory = view.encoder.first_memory(data.observations[:1])
    for row in torch.arange(5)[:, None]:
        torch.testing.assert_close(memory, view.encoder.memory_at(data, row, data.times))
        memory = view.encoder.remembered(memory, data.observations[row], data.actions[row])
    sizes = ["--steps", 20_000, "--num-envs", 32, "--episodes", 20, "--set", "batch_size=256"]
    quick = ["critic_steps=0", "learning_rate=3e-3", "gamma=0.9", "hidden_sizes=[32]"]
    trained = cli("train", "--world", heater, "--out", tmp_path, *sizes, *quick)
    assert trained["random_return"] == pytest.approx(trained["data_return"], abs=2)
    assert trained["game"]["mean_return"] > trained["data_return"] + 5
    assert trained["game"]["mean_return"] == pytest.approx(trained["learned"]["mean_return"], abs=2)


def test_a_markov_env_gets_no_history_and_inputs_can_be_named(cli, slider, heater, tmp_path):
    assert not load_flat_world(slider).layout.has_memory
    words = ["fit", "dynamics", heater.parent / "steps", "--steps", 1, "--set", "probe_steps=1"]
    fitted = cli(*words, "--out", tmp_path / "named", "--inputs", "heat")
    assert ["outside" in each["kind"] for each in fitted["columns"]] == [True, False]
    assert "Did you mean 'wind'" in cli(*words, "--out", tmp_path / "other", "--inputs", "wnd")
