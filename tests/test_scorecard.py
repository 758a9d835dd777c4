import json
import re
import runpy
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.scorecard import conduct, motion, page
from marionette_env.scorecard.protocol import QUICK

BROKEN = runpy.run_path(str(Path(__file__).parents[1] / "examples/broken_models.py"))


def measures(dynamics, recording):
    settings, rng = Settings(dynamics=dynamics, device="cpu"), np.random.default_rng(0)
    model, game = SkeletonEngine(settings), SkeletonEngine(replace(settings, dynamics="game"))
    sizes = QUICK._replace(rollout_frames=100)
    return {
        "error": motion.measure_error(model, recording, rng)[-1]["joint_error_m"]["value"],
        "obedience": motion.measure_obedience(model, game, recording, rng)["value"],
        "attacks": conduct.measure_conduct(settings, sizes, rng)["attacks_a_minute"]["value"],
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
    assert str(out) in cli("scorecard", "arena", "--quick", "--out", out)


def test_a_world_with_no_game_is_refused(cli, duets, tmp_path):
    assert "no game" in cli("scorecard", duets / "world", "--out", tmp_path / "card")
    assert not (tmp_path / "card").exists()
