"""Runs each page's Python and shell examples in order, shortened, in an empty folder."""

import importlib
import re
import runpy
import shlex
import sys
from functools import partial
from pathlib import Path
from types import ModuleType

import numpy as np
import pytest
from captures import bvh_text, dance, write_duets
from helpers import TINY_LEARN

from marionette_env.cli.main import build_parser, main
from marionette_env.fitting import TrainingClips
from marionette_env.scorecard import plans, report

ROOT = Path(__file__).parent.parent
BLOCK = re.compile(r"^```(python|sh)\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    path.relative_to(ROOT).as_posix()
    for path in sorted([*ROOT.glob("*.md"), *ROOT.glob("docs/**/*.md")])
    if BLOCK.search(path.read_text())
]
SHORTER = {
    "train": "--steps 8 --num-envs 2 --episodes 1 --set rollout_steps=4 batch_size=8",
    "evaluate": "--episodes 1",
    "compare": "--steps 8 --seeds 1 --episodes 1 --arms state --jobs 1",
    "rollout": "--seconds 2 --size 64",
    "fit": "--steps 2",
    "learn": f"--set {' '.join(TINY_LEARN)}",
    "report": "--quick",
    "scorecard": "--quick",
}
QUICKER = {
    plans: {
        **{"recorded_episodes": 4, "ranked_episodes": 1, "scored_episodes": 2, "ppo_steps": 512},
        **{"video_rollouts": 2, "video_steps": 5},
    },
    report: {
        "recorded_episodes": 4,
        "segments": 8,
        "attacks": 8,
        "stability_rollouts": 4,
        "stability_frames": 200,
    },
}
# These need a screen, a cluster, a large download or a corpus. Other tests run them on stand-ins.
ONLY_PARSED = {"play", "--ray", "--photoreal", "wildworld", "torchrun", "accelerate"}
SETTING_UP = ("python -m venv", "source .venv", "pip install", "ray start")


def clone_salsa():
    (folder := Path("Auto_Conditioned_RNN_motion/train_data_bvh/salsa")).mkdir(parents=True)
    for number in range(1, 31):
        phase = number % 15 + 0.8 * (number > 15)
        (folder / f"{number:02}.bvh").write_text(bvh_text(*dance(600, 60, phase), fps=120))


def write_log():
    angles, steps = np.linspace(0, 6, 400), np.arange(1, 401)
    np.savez(
        "log.npz",
        observations=np.column_stack([np.cos(angles), np.sin(angles), np.full(400, 0.3)]),
        actions=np.zeros((400, 1)),
        rewards=-(angles**2),
        terminals=steps < 0,
        timeouts=steps % 200 == 0,
    )


def write_tank_log():
    runpy.run_path(str(ROOT / "examples/tank_log.py"), run_name="__main__")


BROUGHT_BY_THE_READER = {
    "git clone": clone_salsa,
    "log.npz": write_log,
    "csv tank.csv": write_tank_log,
    "bvh takes": partial(write_duets, Path("takes"), 3, 300),
}


def run_marionette(words, line):
    if ONLY_PARSED & {*line.split()}:
        build_parser().parse_args(words)
        return
    if words[0] == "record":
        words = shlex.split(re.sub(r"--hours \d+", "--hours 0.02", shlex.join(words)))
        words += ["--steps", "1000"] if "--env" in words else ["--jobs", "1"]
    if "recordings/tank" in words and words[0] == "fit":
        words += ["--set", "probe_steps=5"]
    if "pixels-taught" in words:
        words += ["--set", "teacher_steps=1"]
    assert main([*words, *SHORTER.get(words[0], "").split()]) == 0, line


def run_line(line, monkeypatch):
    match shlex.split(line, comments=True):
        case ["marionette", *words]:
            run_marionette(words, line)
        case ["torchrun" | "accelerate", *words]:
            run_marionette(words[words.index("marionette_env.cli") + 1 :], line)
        case ["make", target, *_]:
            assert f"\n{target}:" in (ROOT / "Makefile").read_text()
        case ["python", "examples/gru_dynamics.py"]:
            pass  # test_examples.py runs it
        case ["python", script, *words] if script.startswith("examples/"):
            monkeypatch.setattr(sys, "argv", [script, *words])
            runpy.run_path(str(ROOT / script), run_name="__main__")
        case _:
            assert line.startswith((*SETTING_UP, "git clone")), f"Nothing here can run: {line}"


@pytest.mark.manual
@pytest.mark.parametrize("page", PAGES)
def test_the_examples_of_a_page_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(ROOT)  # as in a clone, for `import examples`
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    for module, sizes in QUICKER.items():
        monkeypatch.setattr(module, "QUICK", module.QUICK._replace(**sizes))
    readers_code = ModuleType("readers_code")
    for name in ("readers_code", "my_model", "my_task"):
        monkeypatch.setitem(sys.modules, name, readers_code)
    for language, text in BLOCK.findall((ROOT / page).read_text()):
        for mention, write in BROUGHT_BY_THE_READER.items():
            if mention in text:
                write()
        if language == "python":
            text = re.sub(r"learn\([\d_]+", "learn(1", text)
            text = re.sub(r"real_steps=\d+", f"real_steps=150, changes={TINY_LEARN}", text)
            exec(re.sub(r"episodes=\d+", "episodes=2", text), vars(readers_code))
        else:
            for line in text.replace("\\\n", " ").splitlines():
                run_line(line, monkeypatch)


def test_a_wrong_example_fails(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    for line in ("marionette evaluate nobody", "make nothing", "marionete train"):
        with pytest.raises(AssertionError):
            run_line(line, monkeypatch)


def test_the_sizes_of_the_features_are_as_stated(recording):
    batch = TrainingClips(recording.folder).sample(clips=2, frames=3)
    page = (ROOT / "docs/reference/models.md").read_text()
    sizes = re.findall(r"`features\.(\w+)` \| (\d+) in the arena", page)
    assert sizes
    for name, size in sizes:
        assert getattr(batch.features, name).shape == (2, 3, int(size))


PUBLIC = (
    "agents agents.comparison data data.importers dynamics exporters fitting flat painter rules "
    "scorecard tasks video wrappers"
)


@pytest.mark.parametrize("package", ["", *PUBLIC.split()])
def test_every_public_class_and_function_is_in_the_reference(package):
    pages = "".join(path.read_text() for path in ROOT.glob("docs/reference/**/*.md"))
    listed = set(re.findall(r"^::: .*\.(\w+)$", pages, re.MULTILINE))
    module = importlib.import_module(f"marionette_env.{package}".rstrip("."))
    public = {name for name in module.__all__ if callable(getattr(module, name))}
    assert public
    assert public <= listed
