import json
import math
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
GRU = ROOT / "examples/gru_dynamics.py"
OTHERS = ("broken_models", "broken_video_models", "video_diffusion", "salsa_takes", "tank_log")
NOT_AGENTS = {GRU, *map(GRU.with_stem, OTHERS)}
AGENTS = sorted({*GRU.parent.glob("*.py")} - NOT_AGENTS)


@pytest.mark.parametrize("path", AGENTS, ids=lambda path: path.stem)
def test_an_example_runs(path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(path), "3" if path.stem == "planner" else "300"])
    runpy.run_path(str(path), run_name="__main__")
    assert math.isfinite(float(capsys.readouterr().out.split(":")[1].split()[0]))


def test_the_gru_is_fitted_checked_trained_in_and_scored(tmp_path, monkeypatch, capfd):
    monkeypatch.chdir(tmp_path)
    flags = "--steps 64 --num-envs 4 --episodes 2 --json"
    runpy.run_path(str(GRU))["main"](hours=0.02, fit_steps=5, train_flags=flags)
    printed = capfd.readouterr().out
    scores = json.loads(printed[printed.index("{") :])
    assert scores["learned"]["episodes"] == scores["game"]["episodes"] == 2
    assert scores["learned"]["mean_separation"] != scores["game"]["mean_separation"]
