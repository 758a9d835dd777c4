"""A flat world that is fitted from an earlier one, and a run that goes on in it."""

from pathlib import Path

import numpy as np
import pytest
import torch

from marionette_env.agents import load_policy, record_env, runs
from marionette_env.flat import FlatRecording, load_flat_world

SLIDER = "flat_envs:Slider-v0"
TINY = ["probe_steps=1", "width=8", "members=2"]
SHORT = ["--num-envs", 4, "--episodes", 0, "--set", "rollout_steps=8", "clone_updates=200"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def fit(cli):
    def call(out, *recordings, start=None, steps=1, changes=TINY):
        more = ["--start-from", start] if start else []
        return cli(
            "fit", "dynamics", *recordings, "--out", out, "--steps", steps, *more, "--set", *changes
        )

    return call


def rows_of(observations):
    return set(map(tuple, observations.tolist()))


def test_a_refit_goes_on_from_the_weights(fit, slider):
    own = load_flat_world(slider)
    record_env("more", SLIDER, 500, seed=5)
    data = record_env("test", SLIDER, 500, seed=6).transitions

    def reward_error(name, **start):
        fit(name, slider.parent / "steps", "more", changes=["probe_steps=1"], **start)
        model = load_flat_world(name).model
        step = model.begin(data.observations, data.actions, {})
        rewards, _ = model.judge(step, data.next_observations, data.terminated, None)
        return (rewards - data.rewards).abs().median()

    assert reward_error("warm", start=slider) < 0.2 * reward_error("cold")
    assert load_flat_world("warm").ancestors == (own.hash,)


def test_no_step_that_an_ancestor_was_fitted_to_is_held_out(fit):
    for seed in range(3):
        record_env(f"steps-{seed}", SLIDER, 400, seed=seed)
    fit("first", "steps-0")
    fit("second", "steps-1", start="first")  # without the first's recording
    fit("third", "steps-2", "steps-1", "steps-0", start="second")
    fit("afresh", "steps-2", "steps-1", "steps-0")
    samples = {
        name: load_flat_world(name).samples for name in ("first", "second", "third", "afresh")
    }
    fitted = rows_of(samples["first"].visited) | rows_of(samples["second"].visited)
    held_out = samples["third"].held_out
    assert not fitted & rows_of(held_out.observations)
    assert fitted & rows_of(samples["afresh"].held_out.observations)
    assert len(held_out) == 120
    assert held_out.times.equal(held_out.observations[:, 1].long())


def test_a_wrong_start_is_refused(fit, slider, recording):
    record_env("steps", SLIDER, 200, seed=0)
    record_env("swings", "Pendulum-v1", 200, seed=0)
    fit("first", "steps")
    assert "Choose another --out" in fit("first", "steps", start="first")
    assert "no model of a Gymnasium env" in fit("out", "steps", start="steps")
    assert "model of Slider-v0" in fit("out", "swings", start="first")
    assert "width is 8" in fit("out", "steps", start="first", changes=["width=9"])
    assert "for recordings of an env" in fit("out", recording.folder, start="first")
    fit("second", "steps", start="first")
    assert "differs in its start_from" in fit("second", "steps")


@pytest.mark.parametrize("history", [0, 2])
def test_a_run_goes_on_in_a_refitted_world(cli, fit, history):
    record_env("steps", SLIDER, 600, "flat_envs:to_the_goal", seed=0)
    record_env("more", SLIDER, 600, seed=1)
    fit("first", "steps")
    fit("second", "steps", "more", start="first", changes=[*TINY, f"history={history}"])
    fit("stranger", "steps", "more")
    seen = FlatRecording("steps").transitions.observations.numpy()

    def train(world, steps):
        return cli("train", "--world", world, "--out", "run", "--steps", steps, *SHORT)

    def actions():
        policy = load_policy("run")
        return np.array([policy.predict(x, None, x[1] == 0, True)[0] for x in seen[:100]])

    train("first", 32)
    before = actions()
    assert "fitted with --start-from" in train("stranger", 64)
    assert train("second", 64)["steps"] == 64
    assert runs.read_run(Path("run")).world_hash == load_flat_world("second").hash
    # Only the critic has learned so far.
    assert np.abs(actions() - before).mean() < 0.02 < before.std()
    assert cli("train", "--out", "run", "--steps", 96, "--episodes", 0)["steps"] == 96


def test_a_choice_that_new_data_shows_can_be_taken(cli, fit):
    stepper = "flat_envs:Stepper-v0"
    record_env("steps", stepper, 300, "flat_envs:never_back", seed=0)
    record_env("more", stepper, 300, seed=1)
    fit("first", "steps")
    fit("second", "steps", "more", start="first")
    chances = []
    for world, steps in (("first", 32), ("second", 64)):
        cli("train", "--world", world, "--out", "run", "--steps", steps, *SHORT)
        policy = runs.load_policy("run").policy
        seen = torch.zeros(1, *policy.observation_space.shape)
        chances.append(policy.get_distribution(seen).distribution.probs[0, 0].item())
    assert chances[0] < 1e-9 < 1e-3 < chances[1]
