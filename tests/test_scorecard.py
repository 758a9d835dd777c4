import json
import re
import runpy
import shutil
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pytest
import torch

from marionette_env.agents import learner
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.scorecard import card as scoring
from marionette_env.scorecard import faults, flat, motion, page, policies
from marionette_env.scorecard.protocol import QUICK

BROKEN = runpy.run_path(str(Path(__file__).parents[1] / "examples/broken_models.py"))


def measures(dynamics, recording):
    settings, rng = Settings(dynamics=dynamics, device="cpu"), np.random.default_rng(0)
    model, game = SkeletonEngine(settings), SkeletonEngine(replace(settings, dynamics="game"))
    sizes = QUICK._replace(rollout_frames=100)
    return {
        "error": motion.measure_error(model, recording, rng)[-1]["joint_error_m"]["value"],
        "obedience": motion.measure_obedience(model, game, recording, rng)["value"],
        "attacks": faults.measure_faults(settings, sizes, rng)["attacks_a_minute"]["value"],
    }


@pytest.mark.parametrize(
    ("name", "failed"),
    [
        ("Unbroken", set()),
        ("Frozen", {"error", "obedience"}),
        ("Deaf", {"error", "obedience"}),
        ("Peaceful", {"attacks"}),
    ],
)
def test_a_broken_model_fails_its_own_rows_and_no_others(recording, name, failed):
    found = measures(BROKEN[name](), recording)
    passes = {
        "error": found["error"] < 0.03,
        "obedience": found["obedience"] > 0.8,
        "attacks": found["attacks"] > 5,
    }
    assert {row for row, passed in passes.items() if not passed} == failed, found


def test_the_command_writes_json_and_a_page_that_needs_no_other_file(cli, tmp_path):
    out = tmp_path / "card"
    card = cli("scorecard", "arena", "--dynamics", "game", "--quick", "--out", out)
    assert json.loads((out / "scorecard.json").read_text()).items() >= card.items()
    assert (card["protocol"], card["split"]) == ("1-quick", "test")
    # The game is a perfect model of itself.
    assert card["obedience"]["value"] == 1
    assert card["ranking"]["rank_correlation"]["value"] == pytest.approx(1)
    assert card["ranking"]["win_rate_error"]["value"] == card["transfer"]["gap"]["value"] == 0
    assert re.findall(r'(?:src|href)="(.{10})', (out / "scorecard.html").read_text()) == [
        "data:image"
    ]
    page.write_page(tmp_path / "page.html", card | {"dynamics": "<script>"})
    assert "<script>" not in (tmp_path / "page.html").read_text()
    said = cli("scorecard", "arena", "--dynamics", "game", "--quick", "--out", out)
    assert f"{out} holds a finished scorecard" in said


def test_a_world_with_no_game_is_refused(cli, duets, tmp_path):
    assert "no game" in cli("scorecard", duets / "world", "--out", tmp_path / "card")
    assert not (tmp_path / "card").exists()


def interrupt(*_):
    raise KeyboardInterrupt


@pytest.fixture
def stubbed(monkeypatch, tmp_path):
    """In a folder of its own. One measure draws a number, and the next is interrupted."""
    measures = {"first": lambda rng: rng.random(), "transfer": interrupt}
    monkeypatch.setattr(scoring, "_of_bodies", lambda *_: measures)
    monkeypatch.chdir(tmp_path)


def test_a_killed_scorecard_resumes_with_the_same_measures(cli, slider, tmp_path, monkeypatch):
    sizes = QUICK._replace(recorded_episodes=4, ranked_episodes=2, scored_episodes=2, ppo_steps=512)
    monkeypatch.setattr(scoring, "QUICK", sizes)
    monkeypatch.chdir(tmp_path)
    command, kills = ["scorecard", slider, "--quick", "--allow-import"], []

    def with_a_copy_first(measure):
        """The folder as a kill at that moment leaves it."""

        def call(*arguments):
            kills.append(shutil.copytree("scorecard", tmp_path / f"kill{len(kills)}/scorecard"))
            return measure(*arguments)

        return call

    with monkeypatch.context() as patched:
        patched.setattr(flat, "measure_ranking", with_a_copy_first(flat.measure_ranking))
        patched.setattr(policies, "play_episodes", with_a_copy_first(policies.play_episodes))
        whole = cli(*command)
    monkeypatch.setattr(flat, "measure_error", interrupt)
    for folder in kills[:2]:  # before the ranking, and after PPO's last checkpoint
        monkeypatch.chdir(folder.parent)
        assert cli(*command) | {"seconds": 0} == whole | {"seconds": 0}
        assert [path.name for path in folder.parent.iterdir()] == ["scorecard"]
        assert {path.name for path in folder.iterdir()} == {
            "ppo",
            "scorecard.html",
            "scorecard.json",
        }
        monkeypatch.setattr(learner, "new_model", interrupt)


@pytest.mark.usefixtures("stubbed")
def test_a_folder_of_another_scorecard_is_refused_or_passed_over(cli, tmp_path):
    assert "same command to resume" in cli("scorecard", "arena")
    saved = (tmp_path / "scorecard/progress.json").read_bytes()
    others = {
        "world": ["lair"],
        "dynamics": ["arena", "--dynamics", "game"],
        "seed": ["arena", "--seed", 1],
        "protocol": ["arena", "--quick"],
    }
    for name, words in others.items():
        assert f"differs in its {name}" in cli("scorecard", *words, "--out", "scorecard")
    for _ in range(2):
        cli("scorecard", *others["seed"])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["scorecard", "scorecard-2"]
    assert (tmp_path / "scorecard/progress.json").read_bytes() == saved


@pytest.mark.usefixtures("stubbed")
def test_a_users_model_that_changed_is_not_resumed(cli, tmp_path, monkeypatch):
    source = (Path(__file__).parents[1] / "examples/broken_models.py").read_text()
    (tmp_path / "refitted.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    model = (module := import_module("refitted")).Unbroken()
    module.model, model.weights = model, torch.zeros(2)
    command = ["scorecard", "arena", "--dynamics", "refitted:model", "--out", "card"]
    cli(*command)
    assert "same command to resume" in cli(*command)
    model.weights += 1
    assert "code or weights" in cli(*command)
    model.weights -= 1
    (tmp_path / "refitted.py").write_text(f"{source}\nEDITED = True")
    assert "code or weights" in cli(*command)
