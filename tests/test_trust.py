"""The trust check passes a good model, and names the fault of each bad one."""

import copy
from dataclasses import replace

import numpy as np
import pytest
from helpers import fit_flat, make_vec
from test_second_release import RELEASE

from marionette_env.agents import score_policy
from marionette_env.flat import FlatRecording, load_flat_world
from marionette_env.trust import check_world
from marionette_env.trust.page import write_page


def found(figures, level):
    return {
        each["column"]: each["problem"] for each in figures["findings"] if each["level"] == level
    }


def test_a_good_model_is_sound_and_its_report_has_a_page(cli, slider, tmp_path):
    figures = cli("report", "--world", slider, "--out", tmp_path / "report")
    assert (figures["verdict"], figures["findings"]) == ("sound", [])
    assert figures["columns"][0]["at_horizon"]["skill"] > 0.95
    effect = figures["effects"][-1]
    assert effect["mean_shift"][0] > 1 > effect["mean_shift"][1] == 0
    assert (tmp_path / "report" / "report.html").read_text().count("<img") == 2
    assert "Verdict: sound" in (tmp_path / "report" / "report.txt").read_text()


@pytest.mark.parametrize(
    ("env", "arguments", "level", "column", "words"),
    [
        ("Heater", {"history": 0}, "unsound", "heat", "the model reads 0"),
        (
            "Slider",
            {"players": "flat_envs:to_the_goal"},
            "unsound",
            "action",
            "controller's habits",
        ),
        ("Slider", {"recorded": 300}, "doubtful", "all", "Only 30 steps"),
        ("Gamble", {}, "doubtful", "reward", "explains only"),
        ("Unpaid", {}, "unsound", "reward", "the same in every step"),
    ],
)
def test_inadequate_data_is_named(tmp_path, env, arguments, level, column, words):
    world = load_flat_world(fit_flat(tmp_path, f"flat_envs:{env}-v0", 50, **arguments))
    figures = check_world(world)
    named = [x for x in figures["findings"] if (x["level"], x["column"]) == (level, column)]
    assert any(words in each["problem"] and each["remedy"] for each in named)


@pytest.mark.parametrize(
    ("weight", "change", "column"),
    [
        ("reward.linear.bias", 0.5, "reward"),
        ("ending.usual", 100, "termination"),
        ("groups.0.centres.linear.bias", 3, "observation[0]"),
    ],
)
def test_a_model_that_is_made_wrong_is_unsound(slider, weight, change, column):
    world = load_flat_world(slider)
    weights = copy.deepcopy(world.weights)
    weights[weight] += change
    assert column in found(check_world(replace(world, weights=weights)), "unsound")


def test_an_action_that_the_data_lacks_is_masked_uncertain_and_never_learned(cli, tmp_path):
    world = fit_flat(tmp_path, "flat_envs:Stepper-v0", 100, players="flat_envs:never_back")
    assert "never -1" in found(cli("report", "--world", world), "doubtful")["action"]
    assert (world / "report.html").is_file()
    env = make_vec(2, world=world)
    env.reset(seed=0)
    assert env.action_masks().tolist() == [[False, True, True]] * 2
    assert (env.step([-1, 0])[4]["uncertainty"] > 1).tolist() == [True, False]
    sizes = ["--steps", 256, "--num-envs", 4, "--episodes", 0, "--set", "clone_updates=0"]
    assert cli("train", "--world", world, "--out", tmp_path / "run", *sizes)["verdict"] != "sound"
    words = ["--players", tmp_path / "run", "--steps", 200, "--out", tmp_path / "played"]
    cli("record", "--env", "flat_envs:Stepper-v0", *words)
    assert set(FlatRecording(tmp_path / "played").transitions.actions.tolist()) == {0, 1}


def test_a_policy_that_leaves_the_data_is_told_so(slider):
    def scores(policy, **settings):
        return score_policy(policy, 5, world=slider, dynamics="learned", **settings)

    endless = ["terminate_outside:index=0,high=99"]
    (finding,) = scores(lambda seen: np.float32([1]), rules=endless).findings
    assert (finding["level"], finding["column"]) == ("unsound", "observation[0]")
    assert not scores("flat_envs:to_the_goal").findings


def test_a_short_fit_and_a_real_env_that_disagrees_are_findings(cli, slider, tmp_path):
    words = ["fit", "dynamics", slider.parent / "steps", "--steps", 2, "--set", "probe_steps=1"]
    assert any(
        "least_steps" in x["problem"] for x in cli(*words, "--out", tmp_path / "w")["findings"]
    )
    sizes = ["--steps", 256, "--num-envs", 4, "--episodes", 10, "--task", "flat_envs:lavish_reward"]
    trained = cli("train", "--world", slider, "--out", tmp_path / "run", *sizes)
    assert (trained["verdict"], trained["findings"][0]["column"]) == ("unsound", "return")


def test_a_world_of_the_first_format_is_checked_and_never_sound():
    assert "0.2.0" in found(check_world(load_flat_world(RELEASE / "pendulum")), "doubtful")["all"]


def test_a_columns_name_stays_text_in_the_page(slider, tmp_path):
    world = load_flat_world(slider)
    figures = check_world(world)
    figures["columns"][0]["name"] = r"<script>$\nothing$"
    write_page(tmp_path / "page.html", "<b>", figures, world, world.samples.held_out)
    page = (tmp_path / "page.html").read_text()
    assert ("<script>" in page, "<b>" in page, "&lt;script&gt;" in page) == (False, False, True)
