"""`marionette learn`: its budget, its folder, its kinds of env, and that it learns."""

import os
import shutil
import signal
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import flat_envs
import gymnasium as gym
import numpy as np
import pytest
import torch
from flat_envs import LIMIT, Bench, Slider
from helpers import TINY_LEARN, make, same_tensors
from stable_baselines3 import PPO
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from marionette_env import learn
from marionette_env.agents import evaluate, load_policy, record_env, runs, score_policy
from marionette_env.agents.learning.rounds import split_by_blocks
from marionette_env.engine.settings import Settings
from marionette_env.flat import FlatRecording, load_flat_world
from marionette_env.flat.learned import LearnedFlatEngine

SLIDER = "flat_envs:Slider-v0"
SMALL = [
    *TINY_LEARN,
    *("fit_steps=60", "updates=80", "num_envs=64", "horizon=4", "gamma=0.9", "learning_rate=5e-3"),
    *("hidden_sizes=[32,32]", "model.width=32", "model.judge_width=32", "model.least_steps=200"),
]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def command(cli):
    def call(env, steps, *more, out="run"):
        return cli("learn", env, "--real-steps", steps, "--out", out, "--set", *TINY_LEARN, *more)

    return call


def tiny(env, steps=150, out="run", changes=(), **more):
    return learn(env, steps, out, changes=[*TINY_LEARN, *changes], **more)


def steps_of(run):
    return FlatRecording(Path(run, "recording")).transitions


def real_return(learned):
    world = learned.folder / "world"
    return evaluate(learned, world=world, dynamics="game", episodes=10).mean_return


@pytest.mark.parametrize(("env", "least"), [("Slider", 0.85), ("Stepper", 0.8)])
def test_it_learns(env, least):
    learned = learn(f"flat_envs:{env}-v0", 400, changes=SMALL)
    assert real_return(learned) > least * LIMIT
    assert np.mean(learned.real_returns) == pytest.approx(learned.model_return, rel=0.1)


def test_it_learns_a_known_reward_rather_than_the_envs():
    def keep_left(observation, action, next_observation):
        return 2 - (next_observation[:, 0] + 0.5).abs()

    learn(SLIDER, 400, "run", task=keep_left, changes=SMALL)
    assert steps_of("run").observations[-20:, 0].median() == pytest.approx(-0.5, abs=0.15)
    for call in (lambda: learn(SLIDER, 500, "run"), lambda: score_policy("run")):
        with pytest.raises(ValueError, match="Pass task= again"):
            call()
    assert score_policy("run", 1, task=keep_left).by_place["learned"].mean_return > 1.5 * LIMIT


def test_it_leaves_an_ordinary_run_world_and_recording(cli, command):
    figures = command(SLIDER, 250)
    assert figures["real_steps"] == len(steps_of("run")) == 250
    assert figures["mean_return"] == pytest.approx(np.mean(figures["real_returns"]))
    shutil.move("run", "moved")
    assert cli("evaluate", "moved", "--dynamics", "game", "--episodes", 2)["mean_return"] > 0
    assert "Warning" not in cli.stderr
    assert cli("evaluate", "planner", "--world", "moved/world", "--episodes", 1)["real_steps"]
    assert cli("report", "--world", "moved/world")["checked_steps"] == 50
    assert make(world="moved/world").action_space == Slider.action_space
    assert "run of `marionette learn`" in cli("train", "--out", "moved")
    curves = EventAccumulator("moved/tensorboard").Reload()
    assert [each.step for each in curves.Scalars("model/value")] == [100, 200]
    assert 200 < curves.Scalars("real/return")[-1].step <= 250

    seen, policy = steps_of("moved").observations.numpy()[-5:], load_policy("moved")
    assert np.allclose(policy.predict(seen, deterministic=True)[0], steps_of("moved").actions[-5:])
    assert np.allclose(
        PPO.load("moved/policy.zip").predict(seen, deterministic=True)[0],
        steps_of("moved").actions[-5:],
    )


def test_the_model_is_checked_on_steps_that_it_never_learned_from():
    tiny(SLIDER, 250)
    held_out = load_flat_world("run/world").samples.held_out
    assert runs.read_any_run(Path("run")).steps_done == 200
    assert same_tensors(held_out, steps_of("run").between(200, 250))
    assert held_out.observations[0, 1] == 0  # from a reset


@pytest.mark.parametrize("steps", [100, 137, 1000])
def test_a_step_keeps_its_use_as_the_data_grows(steps):
    before, after = split_by_blocks(steps, steps), split_by_blocks(3 * steps, 4 * steps)
    assert sorted(torch.cat(before).tolist()) == list(range(steps))
    assert not torch.isin(before.fitted, torch.cat(after[1:])).any()
    assert all(map(len, before))


def test_the_budget_is_hard_and_a_larger_one_goes_on(command, monkeypatch):
    monkeypatch.setattr(Bench, "steps", 0)
    first = command("flat_envs:Bench-v0", 173)
    kept = steps_of("run")
    assert (Bench.steps, Bench.open) == (173, 0)
    for steps in (173, 150):
        assert command("flat_envs:Bench-v0", steps)["real_returns"] == first["real_returns"]
    assert Bench.steps == 173
    assert command("flat_envs:Bench-v0", 174)["real_returns"] == first["real_returns"]
    assert command("flat_envs:Bench-v0", 400)["new_real_steps"] == 226
    assert Bench.steps == 400
    assert same_tensors(kept, steps_of("run").between(0, 173))
    assert len(steps_of("run").observations[steps_of("run").begins].unique(dim=0)) > 400 / LIMIT


@pytest.mark.parametrize("fails_at", [50, 150, 230])
def test_it_resumes_after_the_env_raises(fails_at):
    class Flaky(Slider):
        steps = 0

        def step(self, action):
            self.steps += 1
            if self.steps == fails_at:
                raise ConnectionError("The simulator is gone.")
            return super().step(action)

    env = gym.wrappers.TimeLimit(Flaky(), LIMIT)
    with pytest.raises(ConnectionError) as raised:
        tiny(env, 250)
    assert f"holds {fails_at - 1} real steps" in raised.value.__notes__[0]
    assert tiny(env, 250).real_steps == env.unwrapped.steps == 250
    assert len(steps_of("run")) == 249
    assert len(load_flat_world("run/world").samples.held_out) >= 49


def test_it_resumes_after_a_kill(command):
    words = ["learn", "flat_envs:Failing-v0", "--real-steps", "700", "--out", "run", "--set"]
    own = os.environ | {"FAILURE": "SIGKILL", "PYTHONPATH": str(Path(__file__).parent)}
    killed = subprocess.run(
        [sys.executable, "-m", "marionette_env.cli", *words, *TINY_LEARN], env=own
    )
    assert killed.returncode == -signal.SIGKILL
    kept = steps_of("run")
    assert command("flat_envs:Failing-v0", 700)["new_real_steps"] == 200
    assert len(kept) == 499
    assert same_tensors(kept, steps_of("run").between(0, 499))


def test_it_starts_from_recordings_at_no_cost(command):
    record_env("earlier", SLIDER, 300, seed=0)
    assert command(SLIDER, 50, "--start-from", "earlier")["real_steps"] == 50
    assert load_flat_world("run/world").survey.steps == 340
    assert command(SLIDER, 100)["new_real_steps"] == 50  # the run remembers them
    assert load_flat_world("run/world").survey.steps == 380
    assert len(steps_of("run")) == 100
    record_env("earlier", SLIDER, 200, seed=1, append=True)
    command(SLIDER, 150)
    world = load_flat_world("run/world")
    assert (world.survey.steps, world.ancestors) == (620, ())
    assert "is of Slider-v0" in command("Pendulum-v1", 200, "--start-from", "earlier", out="other")
    assert not Path("other").exists()


@pytest.mark.parametrize("env", [*flat_envs.SHAPED, "Heater", "Notched", "HomeMade", "Endless"])
def test_it_takes_every_kind_of_env(env):
    real = gym.make(f"{env}-v0")
    learned = tiny(f"flat_envs:{env}-v0", 260, changes=["model.history=2"] * (env == "Heater"))
    action, _ = learned.predict(real.reset(seed=0)[0], episode_start=True)
    assert real.action_space.contains(action)
    assert len(steps_of("run")) == 260


def test_a_new_policy_takes_over_an_episode_with_its_history(monkeypatch):
    from marionette_env.agents.flat_view import View

    times, shown = [], View.shown

    def spy(view, columns, memory):
        if len(columns) == 1:
            times.append(int(memory["time"]))
        return shown(view, columns, memory)

    monkeypatch.setattr(View, "shown", spy)
    tiny("flat_envs:Heater-v0", 300, changes=["model.history=2", "round_steps=[33,33]"])
    assert times[:200] == steps_of("run").times[100:].tolist()


def test_a_round_can_wait_for_the_end_of_an_episode():
    pauses = []
    changes = ["whole_episodes=true", "round_steps=[33,33]"]
    tiny(SLIDER, 300, changes=changes, after_round=lambda steps, _: pauses.append(steps - 1))
    assert len(pauses) > 2
    assert steps_of("run").ends[pauses].all()


def test_an_env_is_given_as_an_object_or_a_function(monkeypatch):
    monkeypatch.setattr(Bench, "open", 0)
    tiny(Bench, out=None)
    assert Bench.open == 0
    learned = tiny(Bench(), out=None)
    assert Bench.open == 1  # it is the caller's
    assert learned.folder == Path("runs/bench-2")
    assert load_flat_world(learned.folder / "world").dynamics_names == ["learned"]


def test_a_made_env_keeps_its_id_unless_it_is_wrapped():
    def source(env):
        return load_flat_world(tiny(env, out=None).folder / "world").source

    own = source(gym.make("Pendulum-v1", g=2.0, max_episode_steps=30))
    assert (own.env_id, own.max_episode_steps) == ("Pendulum-v1", 30)
    assert own.env_arguments == {"g": 2.0, "max_episode_steps": 30}
    wrapped = source(gym.wrappers.TransformReward(gym.make("Pendulum-v1"), abs))
    assert (wrapped.env_id, wrapped.max_episode_steps) == (None, 200)


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"steps": 100}, "Raise --real-steps"),
        ({"rules": ["bonds"]}, "bounds"),
        ({"task": "flat_envs:nothing"}, "nothing"),
        ({"inputs": ["weather"]}, "weather"),
        ({"changes": ["model.kinds={weather='angle'}"]}, "weather"),
        ({"changes": ["gama=0.9"]}, "gamma"),
        ({"start_from": "nowhere"}, "No recording"),
    ],
)
def test_bad_input_is_refused_before_any_real_step(more, message, monkeypatch):
    monkeypatch.setattr(Bench, "steps", 0)
    with pytest.raises(ValueError, match=message):
        tiny("flat_envs:Bench-v0", **more)
    assert (Bench.steps, Bench.open, Path("run").exists()) == (0, 0, False)


def test_a_run_is_resumed_only_with_its_own_env_and_settings(command):
    command(SLIDER, 150)
    assert "not Pendulum-v1" in command("Pendulum-v1", 200)
    assert "nan_at" in command(SLIDER, 200, "--env-args", "nan_at=99")
    for more in (("gamma=0.5",), ("--seed", 1), ("--rules",)):
        assert "--start-from run/recording" in command(SLIDER, 200, *more)
    assert "not a run" in command(SLIDER, 200, out="run/world")
    assert len(steps_of("run")) == 150
    with pytest.raises(ValueError, match="only one copy"):
        tiny(gym.make_vec("Pendulum-v1", 2))


def test_a_seed_repeats_a_run_and_leaves_the_callers_generator_alone():
    state = torch.get_rng_state()
    for out, seed in (("a", 3), ("b", 3), ("c", 4)):
        tiny(SLIDER, 250, out, seed=seed)
    assert same_tensors(steps_of("a"), steps_of("b"))
    assert not same_tensors(steps_of("a"), steps_of("c"))
    assert torch.get_rng_state().equal(state)


def imagined(world, push, position=0.0, **settings):
    engine = LearnedFlatEngine(Settings(world=world, temperature=0.0, **settings))
    seeds = torch.arange(engine.world.sizes.members)
    state = engine.start(seeds, 0 * seeds)
    state = replace(state, observation=torch.tensor([[position, 0.0]]).repeat(len(seeds), 1))
    actions = torch.full((len(seeds), 1), push, requires_grad=True)
    return engine, state, actions, engine.imagine(state, lambda _: actions, 2)


def test_imagined_steps_are_the_engines_and_have_its_gradients(slider):
    engine, state, actions, (states, rewards, _) = imagined(slider, 0.5)
    stepped, outcome = engine.step(state, actions.detach())
    torch.testing.assert_close(states[0].observation, stepped.observation, atol=0.01, rtol=0)
    torch.testing.assert_close(rewards[0], outcome.reward, atol=0.02, rtol=0)
    (slope,) = torch.autograd.grad(states[1].observation[:, 0].sum(), actions)
    torch.testing.assert_close(slope, torch.full_like(slope, 0.4), atol=0.02, rtol=0)


def test_a_rules_termination_and_a_users_code_pass_gradients_on(slider):
    def in_numpy(state, previous, world):
        return replace(state, observation=torch.from_numpy(state.observation.numpy().round(2)))

    rules = [in_numpy, "terminate_outside:index=0,high=0.99"]
    *_, actions, (_, _, endings) = imagined(slider, 0.25, 0.9, rules=rules)
    assert endings.mean(1).tolist() == [0, 1]
    assert torch.autograd.grad(endings.sum(), actions)[0].min() > 0
