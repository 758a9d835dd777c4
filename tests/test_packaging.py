"""The built wheel, used from outside the checkout."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
SOURCES = ("marionette_env", "agents", "configs", "wrappers")


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    scratch = tmp_path_factory.mktemp("wheel")
    for name in SOURCES:
        shutil.copytree(ROOT / name, scratch / "source" / name)
    for name in ("setup.py", "pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, scratch / "source")
    pip = [
        sys.executable,
        "-m",
        "pip",
        "install",
        "--no-deps",
        "--no-index",
        "--no-build-isolation",
    ]
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", scratch]
    subprocess.run([*build, scratch / "source"], check=True, capture_output=True)
    subprocess.run([*pip, "--target", scratch / "site", *scratch.glob("*.whl")], check=True)
    shutil.rmtree(scratch / "source")
    return scratch / "site"


def run_outside(installed, folder, *words):
    environment = os.environ | {"PYTHONPATH": str(installed), "OMP_NUM_THREADS": "1"}
    return subprocess.check_output([sys.executable, *words], cwd=folder, env=environment, text=True)


def test_only_one_top_level_name_is_installed(installed, tmp_path):
    assert {path.parent.name for path in installed.glob("*/__init__.py")} == {"marionette_env"}
    script = "from marionette_env import agents, configs, wrappers as w\n"
    script += "print(agents.__file__, configs.__file__, w.__file__)"
    assert run_outside(installed, tmp_path, "-c", script).count(str(installed)) == 3


def test_train_works_with_the_bundled_weights(installed, tmp_path):
    flags = ["--steps", "128", "--num-envs", "8", "--episodes", "1"]
    printed = run_outside(installed, tmp_path, installed / "bin/marionette", "train", *flags)
    assert "Win rate in the model:" in printed
    assert "Win rate in the game:" in printed
    assert (installed / "marionette_env/agents/hunt.safetensors").is_file()
