"""What the commands do is one call in Python, and the calls take what users really give them."""

import pytest

from marionette_env.agents import evaluate, record, record_env, score_policy, train
from marionette_env.fitting import Budget, fit_dynamics
from marionette_env.scorecard import report_model, report_text

TINY = {"steps": 8, "num_envs": 2, "changes": ["rollout_steps=4", "batch_size=8"]}


def test_each_call_takes_the_result_of_the_one_before(tmp_path):
    steps = record_env(tmp_path / "steps", "flat_envs:Slider-v0", 300, "random", seed=0)
    world = tmp_path / "world"
    assert fit_dynamics(steps, world, changes="probe_steps=1", budget=Budget(steps=2)).steps == 2
    assert f"on {steps.folder}" in report_text(report_model(world, recordings=steps))
    trained = train(tmp_path / "run", world=world, episodes=2, allow_import=True, **TINY)
    again = score_policy(tmp_path / "run", 2, allow_import=True)
    assert again.by_place.keys() == {"learned", "game"}
    assert again == trained.scores


def test_players_that_are_only_named_share_a_recording(tmp_path):
    made = record(tmp_path, players=["idle", "random"], episodes=2, task="hunt", device="cpu")
    assert {episode.info["player"] for episode in made} == {"idle", "random"}


@pytest.mark.parametrize(
    ("call", "arguments", "cause"),
    [
        (record, {"episodes": 1.5}, "episodes must be a whole number"),
        (record, {"episodes": 0}, "episodes must be a whole number"),
        (record, {"hours": -1}, "hours must be a number above 0"),
        (record, {"episodes": 1, "task": "crests"}, "Leave out task"),
        (record, {"settings": 3}, "Name the other arguments"),
        (evaluate, {"settings": 3}, "Name the other arguments"),
        (train, {"episodes": -1}, "episodes must be a whole number from 0"),
        (train, {"real_envs": 0}, "real_envs must be a whole number"),
        (train, {"gamma": 0.9}, r'changes=\["gamma=VALUE"\]'),
        (train, {"changes": {"gamma": 0.9}}, "not a dict"),
        (fit_dynamics, {"out": "unused", "budget": 2}, r"Budget\(minutes=2\)"),
    ],
)
def test_a_mistaken_argument_is_refused_before_any_work(call, arguments, cause, tmp_path):
    with pytest.raises((TypeError, ValueError), match=cause):
        call(tmp_path / "out", **arguments)
    assert not (tmp_path / "out").exists()
