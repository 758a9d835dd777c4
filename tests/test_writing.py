"""No work is lost to a second writer, a full disk, Ctrl-C or a kill."""

import shutil
import zipfile
from types import SimpleNamespace

import numpy as np
import pytest
from captures import write_duets
from helpers import make, make_vec, run_commands, run_python, same_tensors

from marionette_env import writing
from marionette_env.cli.common import without_repeats
from marionette_env.data import Recording
from marionette_env.progress import progress_bar
from marionette_env.rules import Rule
from marionette_env.wrappers import RecordEpisodes


def everything_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*"))


@pytest.fixture
def writers(recording, tmp_path_factory):
    """Every command that writes a folder, less its --out."""
    takes = write_duets(tmp_path_factory.mktemp("takes"), 1)
    return [
        ["record", "--append", "--episodes", 1],
        ["train", "--steps", 64, "--num-envs", 4, "--episodes", 1],
        ["compare", "--preset", "quick"],
        ["fit", "dynamics", recording.folder, "--steps", 1],
        ["fit", "painter", recording.folder, "--steps", 1],
        ["import", "bvh", takes],
        ["export", "arrays", recording.folder],
        ["export", "bvh", recording.folder],
        ["report", "--quick", "--only", "dynamics"],
    ]


def test_a_second_writer_of_a_folder_is_refused(writers, tmp_path):
    with writing.locked(tmp_path / "out"):
        results = run_commands(*([*words, "--out", tmp_path / "out"] for words in writers))
    for words, (status, said) in zip(writers, results, strict=True):
        assert (status, "Another command is writing" in said) == (2, True), (words, said)
    assert everything_in(tmp_path) == []


def test_record_overwrites_nothing_that_an_env_adds_meanwhile(cli, tmp_path, monkeypatch):
    env, add = RecordEpisodes(make(dynamics="game"), tmp_path), Recording.append

    def add_after_the_env(self, episode, first=None):
        if first is not None:
            env.reset(seed=0), env.step(1), env.reset()
        add(self, episode, first)

    monkeypatch.setattr(Recording, "append", add_after_the_env)
    assert cli("record", "--out", tmp_path, "--append", "--episodes", 2)["episodes"] == 4
    assert Recording(tmp_path).frame_counts().count(5) == 2


def test_a_disk_without_room_is_named_and_old_files_stay(writers, tmp_path):
    videos = [tmp_path / "film.mp4", tmp_path / "film.gif"]
    for path in videos:
        path.write_text("the old one")
    films = [["rollout", "--panels", "control", "--seconds", 3, "--out", path] for path in videos]
    folders = [[*writers[at], "--out", tmp_path / f"out{at}"] for at in (0, 1, 3, 5, 6, 7)]
    results = run_commands(*films, *folders, limits={"RLIMIT_FSIZE": 8000})
    for words, (status, said) in zip(films + folders, results, strict=True):
        assert (status, f"Cannot write {words[-1]}" in said) == (2, True), (words, said)
    assert [path.read_text() for path in videos] == ["the old one"] * 2
    assert not [name for name in everything_in(tmp_path) if ".marionette" in name]


def test_a_minari_export_without_room_stops_before_hdf5_can_crash(recording, tmp_path):
    words = ["export", "minari", recording.folder, "--out", tmp_path / "datasets"]
    ((status, said),) = run_commands(words, limits={"RLIMIT_FSIZE": 3 * 10**6})
    assert (status, "Cannot write" in said, everything_in(tmp_path)) == (2, True, [])


def test_a_fit_says_at_once_how_much_scratch_space_it_needs(cli, recording, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6))
    said = cli("fit", "dynamics", recording.folder, "--out", tmp_path / "w", "--preset", "small")
    megabytes = float(said.split(" need ")[1].split()[0])
    assert megabytes == pytest.approx(0.8e-3 * sum(recording.frame_counts()), rel=0.1)
    assert "1.00 MB are free" in said


@pytest.mark.parametrize("command", [5, 6], ids=["import", "export"])
def test_ctrl_c_inside_a_zip_file_stops_the_command(cli, writers, command, tmp_path, monkeypatch):
    opening, left_open = zipfile.ZipFile.open, []

    def interrupted(self, name, mode="r", **options):
        left_open.append(opening(self, name, mode, **options))
        raise KeyboardInterrupt  # before the caller has it, so that closing the zip fails too

    monkeypatch.setattr(zipfile.ZipFile, "open", interrupted)
    cli(*writers[command], "--out", tmp_path / "out")
    assert (cli.status, everything_in(tmp_path)) == (130, [])
    left_open[0].close()


def test_the_next_writer_removes_what_a_killed_one_left(cli, recording, tmp_path):
    script = """
        import os, sys, numpy
        from pathlib import Path
        from marionette_env import writing
        from marionette_env.viewing.video import open_video
        out = Path(sys.argv[1])
        with writing.new_folder(out / "takes") as folder, open_video(out / "a.mp4", (8, 8), 20):
            (folder / "half.npz").touch()
            os.kill(os.getpid(), 9)
    """
    assert run_python(script, tmp_path).returncode == -9
    assert len(everything_in(tmp_path)) > 4
    with writing.scratch(tmp_path) as in_use:
        cli("export", "arrays", recording.folder, "--out", tmp_path / "takes", "--episodes", 0)
        run_commands(
            ["rollout", "--panels", "control", "--seconds", 0.1, "--out", tmp_path / "b.gif"]
        )
        assert in_use.is_dir()
    assert everything_in(tmp_path) == ["b.gif", "takes", "takes/episode-00000.npz"]


class InterruptsAReset(Rule):
    is_armed = False

    def initial_facts(self, state, world):
        if self.is_armed:
            raise KeyboardInterrupt
        return {}

    def apply(self, state, previous, world):
        return state


@pytest.mark.parametrize(("mode", "steps"), [("same_step", 0), ("next_step", 1)])
def test_ctrl_c_in_an_autoreset_leaves_the_step_untaken(mode, steps):
    rule = InterruptsAReset()
    env = make_vec(2, rules=[rule], autoreset_mode=mode, max_episode_steps=1)
    env.reset(seed=0)
    for _ in range(steps):
        env.step([1, 1])
    before, rule.is_armed = env.get_state(), True
    with pytest.raises(KeyboardInterrupt):
        env.step(np.ones(2, int))
    assert same_tensors(env.get_state().state, before.state)


def test_a_log_gets_a_line_of_progress_now_and_then(capsys, monkeypatch):
    assert len(list(progress_bar(range(1000), "quick", delay=0))) == 1000
    assert capsys.readouterr().err == ""
    monkeypatch.setattr("marionette_env.progress.LOG_SECONDS", 1e-9)
    list(progress_bar(range(3), "slow"))
    said = capsys.readouterr().err
    assert "\r" not in said
    assert [line[:5] for line in said.splitlines()] == ["slow:"] * 3


def test_one_warning_stands_for_all_files_that_share_it():
    said = [f"{at}.bvh: it has {at} frames." for at in range(100)] + ["b.bvh: other.", "Plain."]
    expected = ["0.bvh: it has 0 frames. The same goes for 99 more.", "b.bvh: other.", "Plain."]
    assert without_repeats(said) == expected
