import signal
import subprocess
import sys
import time
from dataclasses import replace
from itertools import pairwise

import pytest
from helpers import make_vec

from marionette_env.agents import runs
from marionette_env.agents.evaluation import wilson_interval
from marionette_env.agents.seeds import MAX_EPISODES, Use, first_row_seed
from marionette_env.cli.main import COMMANDS, main
from marionette_env.configs import load_preset
from marionette_env.data import Recording
from marionette_env.worlds.folder import save_world

SHORT_RUN = ["--num-envs", "8", "--episodes", "2"]


@pytest.mark.parametrize("command", [module.__name__.split(".")[-1] for module in COMMANDS])
def test_help_has_an_example(command, capsys):
    command = {"importing": "import"}.get(command, command)  # a keyword cannot name a module
    with pytest.raises(SystemExit):
        main([command, "--help"])
    assert f"marionette {command}" in capsys.readouterr().out.split("example:")[1]


def test_train_resume_evaluate_and_record_a_policy(cli, tmp_path, world):
    run = tmp_path / "run"
    first = cli("train", "--out", run, "--seed", 4, "--steps", 256, *SHORT_RUN)
    assert (first["steps"], first["learned"]["episodes"], first["game"]["episodes"]) == (256, 2, 2)
    assert list((run / "tensorboard").glob("events.*"))
    stored = runs.read_run(run)
    assert (stored.world_hash, stored.precision) == (world.hash, make_vec(1).precision)
    assert "seed 4, not 5" in cli("train", "--out", run, "--seed", 5)

    assert cli("train", "--out", run, "--steps", 384, "--episodes", 1)["steps"] == 384
    score = cli("evaluate", run, "--dynamics", "game", "--episodes", 3)
    assert (score["episodes"], score["success_rate"]) == (3, 0)
    cli("record", "--out", tmp_path / "played", "--episodes", 2, "--players", run, "idle=1")
    assert {e.info["player"] for e in Recording(tmp_path / "played")} == {str(run), "idle"}

    (run / "policy.zip").write_bytes(b"junk")
    assert "policy.zip is damaged" in cli("evaluate", run)


def test_any_preset_value_can_be_set_by_flag(cli, tmp_path):
    changes = ["gamma=0.5", "hidden_sizes=[8]", "env.task=crests", "env.frame_skip=30"]
    cli("train", "--out", tmp_path, "--steps", 16, *SHORT_RUN, "--set", *changes)
    run = runs.read_run(tmp_path)
    assert (run.ppo.gamma, run.ppo.hidden_sizes, run.env.task, run.env.frame_skip) == (
        0.5,
        (8,),
        "crests",
        30,
    )
    assert "Did you mean 'gamma'" in cli("train", "--out", tmp_path, "--set", "gama=0.9")
    assert "gamma 0.5, not 0.9" in cli("train", "--out", tmp_path, "--set", "gamma=0.9")
    assert "Cannot read --set" in cli("train", "--out", tmp_path, "--set", "gamma")
    assert "reads observations of shape" in cli("evaluate", tmp_path, "--task", "hunt")


def test_the_bundled_policy_wins_in_both_worlds(cli):
    scores = cli("evaluate", "pretrained", "--episodes", 40)
    assert min(scores[name]["success_rate"] for name in ("learned", "game")) > 0.85
    assert not scores["worlds_disagree"]


def test_evaluate_says_when_the_worlds_disagree(world, tmp_path, capsys):
    still = {
        name: 0 * each if name.startswith("beat_tables") else each
        for name, each in world.weights.items()
    }
    save_world(replace(world, weights=still), tmp_path)
    assert main(["evaluate", "scripted", "--world", str(tmp_path), "--episodes", "96"]) == 0
    assert "points less often in the model" in capsys.readouterr().out


def test_ctrl_c_saves_the_run(tmp_path):
    command = [sys.executable, "-m", "marionette_env.cli", "train", "--out", tmp_path, *SHORT_RUN]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as process:
        while not runs.is_run(tmp_path) and process.poll() is None:
            time.sleep(0.1)
        process.send_signal(signal.SIGINT)
        assert "to resume" in process.communicate()[1]
    assert process.returncode == 130
    assert runs.load_policy(tmp_path).num_timesteps == runs.read_run(tmp_path).steps_done > 0


def test_the_report_shows_the_errors_of_a_poor_model(cli, recording, tiny_preset, tmp_path):
    fit = cli(
        "fit",
        "dynamics",
        recording.folder,
        "--out",
        tmp_path,
        "--minutes",
        0.005,
        "--preset",
        tiny_preset,
    )
    assert fit["steps"] > 0
    report = cli("report", "--world", tmp_path, "--quick", "--only", "dynamics", "persistence")
    assert report["dynamics"]["tracking"]["hunter"]["root_error_1s_m"] > 0.15


def test_bench_counts_frames_and_steps(cli):
    figures = cli("bench", "--num-envs", 4, "--seconds", 0.1)
    assert figures["frames_per_second"] == 4 * figures["steps_per_second"] > 0
    assert min(figures["peak_memory_mb"], figures["startup_seconds"]) > 0
    cases = cli("bench", "--num-envs", 2, "--seconds", 0.1, "--load", "policy", "ppo")["cases"]
    assert [(case["load"], case["interface"]) for case in cases] == [
        ("policy", "sb3"),
        ("ppo", "sb3"),
    ]
    assert "envs need about" in cli(
        "bench", "--num-envs", 2**24, "--dynamics", "learned", "--plain"
    )


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["evaluate", "scriptd"], "Did you mean 'scripted'"),
        (["evaluate", "."], "No run at"),
        (["evaluate", "random", "--device", "cuda:99"], "CUDA GPUs"),
        (["train", "--out", "new", "--world", "nowhere"], "No world at"),
        (["train", "--out", "new", "--preset", "hnt"], "Did you mean 'hunt'"),
        (["train", "--out", "."], "not a run"),
        (["train", "--out", "notes.txt"], "is a file"),
        (["record", "--out", "new", "--players", "random=-1"], "above 0"),
        (["record", "--out", "new", "--players", "nobody"], "Unknown policy"),
        (["fit", "dynamics", "nothing", "--out", "new"], "No recording at"),
    ],
)
def test_bad_input_is_explained_and_writes_nothing(cli, words, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes.txt").write_text("mine")
    assert message in cli(*words)
    assert [path.name for path in tmp_path.iterdir()] == ["notes.txt"]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_users_preset_changes_only_what_it_names(tmp_path, encoding):
    (tmp_path / "mine.toml").write_bytes("gamma = 0.5\r\n".encode(encoding))
    mine = load_preset("ppo", str(tmp_path / "mine.toml"), runs.PPOConfig)
    assert mine == load_preset("ppo", None, runs.PPOConfig, gamma=0.5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gama = 0.5", "Did you mean 'gamma'"),
        ("gamma = 2", "gamma: .* got 2"),
        ("gamma =", "not TOML"),
    ],
)
def test_a_bad_preset_is_explained(tmp_path, text, message):
    (tmp_path / "mine.toml").write_text(text)
    with pytest.raises(ValueError, match=message):
        load_preset("ppo", str(tmp_path / "mine.toml"), runs.PPOConfig)


def test_seed_blocks_do_not_overlap():
    firsts = sorted(first_row_seed(use, seed) for use in Use for seed in (0, 1, 2**32 - 1))
    assert all(b - a >= MAX_EPISODES for a, b in pairwise(firsts))
    assert firsts[-1] + MAX_EPISODES < 2**63


def test_wilson_interval():
    assert wilson_interval(81, 263) == pytest.approx((0.2553, 0.3662), abs=1e-4)
