import json
import re
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
from hypothesis import given
from hypothesis import strategies as st

from marionette_env.agents import runs
from marionette_env.agents.bootstrap import estimate, interquartile_mean, resampled
from marionette_env.agents.comparison import ComparisonConfig
from marionette_env.agents.comparison.page import write_page
from marionette_env.agents.comparison.summary import finding
from marionette_env.agents.comparison.trial import Trial
from marionette_env.configs import load_preset
from marionette_env.engine.settings import Settings

SMALL = ["--steps", 64, "--seeds", 2, "--episodes", 2, "--arms", "state", "control", "--set"]
SMALL += ["shared.num_envs=2", "shared.env.frame_skip=50", "shared.env.image_size=16"]


def is_alive(process):
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def test_a_killed_comparison_resumes_and_reports(cli, tmp_path):
    out = tmp_path / "out"
    command = [sys.executable, "-m", "marionette_env.cli", "compare", "--out", out, "--jobs", 2]
    with subprocess.Popen(map(str, [*command, *SMALL]), stderr=subprocess.DEVNULL) as process:
        while not list(out.glob("*/*/scores.json")) and process.poll() is None:
            time.sleep(0.05)
        workers = psutil.Process(process.pid).children()
        process.kill()
    while any(map(is_alive, workers)):
        time.sleep(0.05)
    assert not (out / "report.html").exists()
    scored = next(out.glob("*/*/scores.json"))
    written = (scored.parent / "policy.zip").stat().st_mtime_ns

    results = cli("compare", "--out", out, "--jobs", 1)
    assert (scored.parent / "policy.zip").stat().st_mtime_ns == written
    assert json.loads((out / "results.json").read_text())["arms"] == results["arms"]
    for name, arm in results["arms"].items():
        assert [(run["seed"], run["steps_done"]) for run in arm["runs"]] == [(0, 64), (1, 64)]
        returns = [run["scores"]["game"]["returns"] for run in arm["runs"]]
        assert arm["worlds"]["game"]["return"]["value"] == pytest.approx(np.mean(returns))
        assert arm["runs"][0]["curve"]
        assert runs.read_run(out / name / "seed-1").env.obs_mode == name
        assert list((out / name / "seed-1" / "tensorboard").glob("events.*"))
    sources = re.findall(r'(?:src|href)="(.{10})', (out / "report.html").read_text())
    assert sorted(sources) == ["data:image"] * 2 + ["data:video"] * 2

    results["arms"]["state"]["settings"]["env"]["world"] = "<script>"
    write_page(out, results, {})
    assert "<script>" not in (out / "report.html").read_text()
    assert "budget of 64 steps, not 128" in cli("compare", "--out", out, "--steps", 128)
    assert "gamma" in cli("compare", "--out", out, "--set", "shared.gamma=0.5")


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--arms", "paintd"], "Did you mean 'painted'"),
        (["--arms", "state", "state"], "twice"),
        (["--arms", "../up"], "arms"),
        (["--set", "arm.game.gama=0.5", "--arms", "game"], "Did you mean 'gamma'"),
        (["--set", "shared.steps=5"], "top level"),
        (["--set", "shared.env.look=dunes", "--arms", "new-look"], "holds a look out"),
        (["--set", "shared.env.image_size=32", "--arms", "painted"], "Arm 'painted'"),
        (["--ray", "--jobs", 2], "Leave out --jobs"),
    ],
)
def test_a_bad_comparison_is_refused_before_any_work(cli, tmp_path, words, message):
    assert message in cli("compare", "--out", tmp_path / "out", *words)
    assert not (tmp_path / "out").exists()


def test_an_arm_has_its_own_learner_and_is_scored_on_the_look_that_it_never_saw(tmp_path):
    config = load_preset("compare", None, ComparisonConfig)
    own, preset = load_preset("ppo", "pixels-taught", runs.Preset), config.preset("new-look")
    assert config.preset("taught") == own
    assert config.preset("state").steps == config.steps > own.steps
    assert config.model_copy(update={"steps": 8}).preset("taught").steps == 8
    trial = Trial(tmp_path, "new-look", 0, preset.ppo, Settings(**preset.env), 1, "cpu")
    assert (trial.env.look, trial.env.excluded_looks) == (None, ("embers",))
    assert trial.settings().look == "embers"


@pytest.mark.parametrize(
    ("wins", "words"),
    [
        ({"state": 0.9, "a": 0.5, "b": 0.6}, "pixels won 60.0% (b, trained in 2.00 minutes) and"),
        ({"state": 0.9, "a": 0.5}, "states were clearly ahead."),
        ({"state": 0.5, "a": 0.9}, "pixels were clearly ahead."),
        ({"state": 0.9, "a": 0.88, "new": 0.95}, "no clear difference; on a look that"),
        ({"new": 0.1}, "on a new look from pixels won 10.0%"),
    ],
)
def test_the_finding_follows_the_scores(wins, words):
    arms = {
        name: {
            "settings": {
                "env": {
                    "obs_mode": "state" if name == "state" else "rgb",
                    "excluded_looks": ["embers"] * (name == "new"),
                }
            },
            "worlds": {
                "game": {"success_rate": {"value": rate, "interval": (rate - 0.03, rate + 0.03)}}
            },
            "runs": [{"seconds": 120}],
        }
        for name, rate in wins.items()
    }
    assert words in finding({"arms": arms, "seeds": 3})


def test_the_interquartile_mean_drops_outliers():
    assert interquartile_mean(np.array([-100, 1, 2, 3, 4, 5, 6, 900.0])) == 3.5


@given(st.integers(0, 2**32), st.integers(1, 6))
def test_an_interval_stays_within_the_scores_and_spans_the_seeds_differences(seed, seeds):
    rng = np.random.default_rng(seed)
    scores = np.arange(seeds)[:, None] + 0.01 * rng.random((seeds, 5))
    low, high = estimate(resampled(scores, rng))["interval"]
    assert scores.min() <= low < high <= scores.max()
    assert (high - low > 0.5) == (seeds > 1)
