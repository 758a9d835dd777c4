import math
import runpy
import sys
from pathlib import Path

import pytest

EXAMPLES = sorted((Path(__file__).parent.parent / "examples").glob("*.py"))


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_an_example_runs(path, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", [str(path), "3" if path.stem == "planner" else "300"])
    runpy.run_path(str(path), run_name="__main__")
    assert math.isfinite(float(capsys.readouterr().out.split(":")[1].split()[0]))
