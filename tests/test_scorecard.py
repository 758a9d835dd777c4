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

from marionette_env import __version__
from marionette_env.agents import learner
from marionette_env.agents.evaluation import Episodes
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.game.lair import build_lair
from marionette_env.scorecard import faults, flat, motion, page, plans, policies
from marionette_env.scorecard.hunters import hunters
from marionette_env.scorecard.protocol import QUICK
from marionette_env.scorecard.provenance import true_world, weights_of
from marionette_env.worlds.folder import load_world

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


def test_the_command_writes_json_and_a_page_that_needs_no_other_file(cli, tmp_path, monkeypatch):
    out = tmp_path / "card"
    monkeypatch.setattr(plans, "QUICK", QUICK._replace(ranked_episodes=3, ppo_steps=512))
    card = cli("scorecard", "arena", "--dynamics", "game", "--quick", "--seeds", 2, "--out", out)
    assert (out / "ppo/policy.zip").read_bytes() != (out / "ppo-1/policy.zip").read_bytes()
    assert len(card["transfer"]["by_seed"]["game"]) == card["transfer"]["seeds"] == 2
    assert card["ranking"]["game"]["rank_correlation"]["value"] < 1
    assert json.loads((out / "scorecard.json").read_text()).items() >= card.items()
    assert (card["protocol"], card["split"]) == ("2-quick", "test")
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
    monkeypatch.setattr(plans, "_of_bodies", lambda *_: measures)
    monkeypatch.chdir(tmp_path)


def test_a_killed_scorecard_resumes_with_the_same_measures(cli, slider, tmp_path, monkeypatch):
    sizes = QUICK._replace(recorded_episodes=4, ranked_episodes=2, scored_episodes=2, ppo_steps=512)
    monkeypatch.setattr(plans, "QUICK", sizes)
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


def test_a_perfect_ranking_of_close_policies_lies_in_its_own_interval():
    rng = np.random.default_rng(0)
    returns = np.linspace(-1, 1, 32) + 0.01 * np.arange(16)[:, None]
    played = {str(at): [Episodes(own, own > 0)] * 2 for at, own in enumerate(returns)}
    found = policies.rank_correlation(played, rng)
    assert found["interval"][0] < 0.5
    assert found["value"] == found["interval"][1] == pytest.approx(1)


def test_intervals_over_three_seeds_cover_the_mean_of_all_seeds(monkeypatch):
    monkeypatch.setattr("marionette_env.agents.bootstrap.RESAMPLES", 20)
    rng, covered = np.random.default_rng(0), []
    for _ in range(200):
        wins = rng.random((3, 2, 500)) < rng.normal(0.6, 0.1, (3, 1, 1))
        played = [[Episodes(1.0 * each, each) for each in both] for both in wins]
        low, high = policies.over_seeds(played, "wins", rng)["game"]["win_rate"]["interval"]
        assert 0 <= low < high <= 1
        covered.append(low < 0.6 < high)
    assert np.mean(covered) > 0.9


def test_each_world_has_sixteen_hunters_of_different_tactics():
    arena, lair = (hunters(load_world(name)) for name in ("arena", "lair"))
    assert arena != lair
    assert all(len({tactics for tactics, _ in each.values()}) == 16 for each in (arena, lair))


def test_models_of_one_game_share_its_true_world(recording):
    worlds = (recording.world, load_world("lair"), build_lair(0.5), build_lair(0.6))
    names = [*map(true_world, worlds)]
    assert names[:2] == ["arena", "lair"]
    assert len({*names}) == 4


def labels(world, dynamics="learned", dataset=None):
    return plans.make_plan(plans.Request(world, dynamics, 0, "cpu", True, 1, None, dataset)).labels


def test_a_card_names_the_weights_the_data_and_the_version(cli, recording, tiny_preset, tmp_path):
    cli("dataset", "arena", "--minutes", 5, "--out", dataset := tmp_path / "data")
    cli("fit", "dynamics", dataset, "--out", tmp_path / "w", "--steps", 1, "--preset", tiny_preset)
    fitted, bundled, game = (
        labels(*each)["provenance"] for each in ([tmp_path / "w"], ["arena"], ["arena", "game"])
    )
    assert (fitted["dataset"]["name"], fitted["marionette"]) == ("arena-5", __version__)
    assert 0 < fitted["parameters"] < bundled["parameters"]
    assert len({each["weights_hash"] for each in (fitted, bundled, game)}) == 3
    assert game["dataset"] is game["parameters"] is None
    mine = "examples.broken_models:Frozen"
    assert labels("arena", mine)["provenance"]["dataset"] is None
    assert labels("arena", mine, dataset)["provenance"] == bundled | {"dataset": fitted["dataset"]}
    assert labels("arena", mine, recording.folder)["provenance"]["dataset"]["name"] is None
    with pytest.raises(ValueError, match="another game"):
        labels("lair", mine, dataset)
    with pytest.raises(ValueError, match="fitted to other recordings"):
        labels(tmp_path / "w", dataset=recording.folder)


def test_weights_are_found_in_lists_and_counted_once():
    layer, model = torch.nn.Linear(3, 2), BROKEN["Unbroken"]()
    model.parts, model.itself = {"layers": [layer, torch.nn.Sequential(layer)]}, model
    before = weights_of(model)
    assert before["parameters"] == 8
    layer.bias.data += 1
    assert weights_of(model)["weights_hash"] != before["weights_hash"]
