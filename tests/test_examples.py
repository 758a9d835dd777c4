import json
import math
import re
import runpy
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
GRU = ROOT / "examples/gru_dynamics.py"
AGENTS = sorted({*GRU.parent.glob("*.py")} - {GRU, GRU.with_name("broken_models.py")})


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


def test_the_page_on_your_own_model_runs(recording):
    page = (
        (ROOT / "docs/own-model.md").read_text().replace("recordings/mine", str(recording.folder))
    )
    names = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", page, re.DOTALL)), names)
    assert names["envs"].reset(seed=0)[0].shape == (8, 64, 64, 3)
    for name, size in re.findall(r"`features\.(\w+)` \| (\d+) in the arena", page):
        assert getattr(names["batch"].features, name).shape == (64, 12, int(size))
