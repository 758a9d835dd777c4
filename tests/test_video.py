"""Video models: their clips, their contract, and that each row of their scorecard can fail."""

import itertools
import re
import runpy
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from marionette_env import check_video_model
from marionette_env.agents.collection import record
from marionette_env.bridge.bars import draw_bars, read_bars
from marionette_env.engine.settings import Settings
from marionette_env.engine.skeleton import SkeletonEngine
from marionette_env.fitting import VideoClips
from marionette_env.scorecard import make_leaderboard, plans, video
from marionette_env.scorecard.protocol import QUICK
from marionette_env.state.trees import take_rows
from marionette_env.tables import figure_at
from marionette_env.video import StateVideoModel
from marionette_env.video.probe import Probe
from marionette_env.video.protocol import CheckedVideoModel
from marionette_env.worlds.splits import in_split

EXAMPLES = Path(__file__).parents[1] / "examples"
BROKEN = runpy.run_path(str(EXAMPLES / "broken_video_models.py"))
STEPS, CALLS = 30, itertools.count()


class Still:
    def start(self, frames, actions):
        return frames[:, -1]

    def step(self, state, actions):
        return state, state


class Black(Still):
    def step(self, state, actions):
        return state, 0 * state


@pytest.fixture(scope="module")
def score(world, tmp_path_factory):
    sizes, tested = QUICK._replace(video_episodes=24, video_rollouts=6), in_split(world, "test")
    scenes = video.set_scenes(tested, sizes, tmp_path_factory.mktemp("scenes"))

    def call(model):
        checked = CheckedVideoModel(model, tested)
        return video.measure(checked, tested, Probe("arena", "arena"), scenes, STEPS)[0]

    return call


@pytest.fixture(scope="module")
def floor(score):
    return score(StateVideoModel("game", "game"))


# By model: its row, and a limit with the game on one side and that model on the other.
LIMITS = {
    "Melting": ("unreadable", 0.3),
    "Deaf": ("control", 0.4),
    "Drifting": ("dynamics.separation_m", 10),
    "Peaceful": ("dynamics.attacks_a_minute", 8),
    "Bleeding": ("dynamics.damage_without_attack", 0.3),
    "Harmless": ("dynamics.blows_that_hurt", 0.3),
    "Healing": ("persistence.health_rises", 0.2),
    "Undead": ("persistence.dead_gets_up", 0.15),
    "Regrowing": ("persistence.horns_grow_back", 0.3),
    "Fickle": ("persistence.look_changes", 0.3),
}


@pytest.mark.parametrize("name", LIMITS)
def test_a_broken_model_fails_its_row(score, floor, name):
    path, limit = LIMITS[name]
    broken, true = (figure_at(each, path)["value"] for each in (score(BROKEN[name]()), floor))
    assert min(broken, true) < limit < max(broken, true)
    is_lower = name in ("Deaf", "Peaceful", "Harmless")
    assert (broken < true) == is_lower


def test_noise_lowers_the_picture_quality_and_hides_nothing(score, floor):
    found = score(BROKEN["Grainy"]())
    assert found["picture"][0]["psnr"]["value"] < min(floor["picture"][0]["psnr"]["value"], 33)
    assert found["unreadable"]["value"] < 0.05
    assert found["persistence"]["health_rises"]["value"] < 0.05


def test_a_slow_step_shows_among_the_slowest(score, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("marionette_env.metrics.timer.clock", lambda: now[0])

    class Slow(Still):
        def step(self, state, actions):
            now[0] += 0.01 if round(now[0] * 100) % 25 else 0.51
            return state, state

    found = score(Slow())
    assert found["real_time"]["slowest_ms"] == pytest.approx(510)
    assert 20 < found["real_time"]["frames_per_second"]["value"] < 50
    assert found["control"]["value"] < 0.3
    assert found["dynamics"]["attacks_a_minute"]["value"] < 8


def test_black_frames_fail_every_share_and_end_nothing(score):
    found = score(Black())
    assert found["seconds_of_play"]["value"] == STEPS / 5
    assert {each["value"] for each in found["persistence"].values()} == {1}
    assert found["unreadable"]["value"] == found["dynamics"]["too_far"]["value"] == 1
    assert found["control"]["value"] == found["policy"]["win_rate"]["value"] == 0
    assert found["policy"]["return"]["value"] == pytest.approx(-4)
    assert found["dynamics"]["separation_m"] is None
    assert found["control"]["interval"][1] > 0.2  # six rollouts prove little


def test_clips_of_other_scenes_do_not_pass_for_control(score, recording):
    frames, actions = VideoClips(recording).sample(2000, 3)

    class Replay(Still):
        """At each new action, it cuts to a clip in which that one is held."""

        def step(self, state, given):
            is_held = (actions == given[:, None, None]).all(-1).float()
            again = given == self.last
            self.last = given.where(~again, -1)
            return state, frames[is_held.argmax(1), 1 + again.long()]

        def start(self, frames, actions):
            self.last = torch.full((len(frames),), -1)

    assert score(Replay())["control"]["value"] < 0.3


def test_the_checker_warns_of_frames_in_another_scale():
    with pytest.warns(UserWarning, match="from 0 to 255"):
        check_video_model(Black(), steps=1)


@given(st.lists(st.floats(0, 1), min_size=3, max_size=3), st.integers(0, 8))
def test_bars_are_read_back_through_noise(world, shares, noise):
    ledger = world.moves.fresh_ledger(1)
    ledger.health *= torch.tensor(shares[:2])
    ledger.stamina *= shares[2]
    picture = draw_bars(torch.zeros(1, 64, 64, 3, dtype=torch.uint8), ledger, world)
    draws = torch.randn(picture.shape, generator=torch.Generator().manual_seed(0))
    read, misfit = read_bars((picture + noise * draws).clamp(0, 255).byte())
    assert read[0].tolist() == pytest.approx(shares, abs=0.006)
    assert misfit.max() < noise + 4


def test_a_clip_has_the_frames_that_the_game_shows_after_its_actions(tmp_path):
    recording = record(tmp_path, episodes=1, players="random")
    clips, episode = VideoClips(recording), recording[0]
    frames, actions = clips.sample(1, -(-len(episode) // 4))
    game = SkeletonEngine(Settings(dynamics="game", obs_mode="rgb", device="cpu"))
    state = game.start(episode.frames.seed[:1], episode.frames.episode[:1])
    state.ledger.health = take_rows(episode.frames, slice(1)).ledger.health
    for step in range(12):
        assert (game.observe(state)[1].float() - frames[:, step]).abs().mean() < 0.1
        state, _ = game.step(state, actions[:, step])
    with pytest.raises(ValueError, match="shorter clips"):
        clips.sample(1, 1000)


def test_clips_refuse_recordings_with_no_pictures_or_other_steps(duets, tmp_path):
    with pytest.raises(ValueError, match="with a game"):
        VideoClips(duets)
    with pytest.raises(ValueError, match="default frame_skip"):
        VideoClips(record(tmp_path, episodes=1, players="random", frame_skip=1))


@pytest.mark.parametrize(
    ("result", "words"),
    [
        (lambda x: (x, x / 255), "float32 (7, 64, 64, 3), which must be a uint8"),
        (lambda x: (x, x.movedim(-1, 1)), "uint8 (7, 3, 64, 64)"),
        (lambda x: (x, x.numpy()), "ndarray"),
        (lambda x: x, "must give a pair"),
        (lambda x: (x, x.squeeze()), "uint8 (64, 64, 3)"),
        (lambda x: x.missing, "failed in step()"),
        (lambda x: (x, x.roll(1, 0) // 2 + x.roll(-1, 0) // 2), "depend on the others"),
        (
            lambda x: (x, x + next(CALLS) % 7 * 3),
            "same start",
        ),
    ],
)
def test_the_checker_names_the_class_and_its_fault(result, words):
    class Mine(Still):
        def step(self, state, actions):
            return result(state)

    with pytest.raises(ValueError, match=f"Video model 'Mine' .*{re.escape(words)}"):
        check_video_model(Mine(), steps=1)


def test_the_example_fits_resumes_and_is_scored_and_ranked(cli, recording, tmp_path, monkeypatch):
    source = (EXAMPLES / "video_diffusion.py").read_text()
    assert len(source.splitlines()) <= 200
    smaller = source.replace("(96, 128, 160)", "(32, 32)").replace("RATE = 32,", "RATE = 2,")
    (tmp_path / "rival.py").write_text(smaller)
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(plans, "QUICK", QUICK._replace(video_rollouts=2, video_steps=5))
    rival, data = runpy.run_path("rival.py"), shutil.copytree(recording.folder, "data")
    for path in sorted(Path(data).glob("episodes/*"))[2:]:
        path.unlink()
    rival["main"](data, minutes=0.005)
    before = rival["load"]().places
    rival["fit"](VideoClips(data), minutes=0.05)
    assert not torch.equal(rival["load"]().places, before)

    words, noise = ["scorecard", "arena", "--quick", "--video-model"], torch.get_rng_state()
    ours = cli(*words, "painted", "--out", "ours")
    assert torch.equal(noise, torch.get_rng_state())
    theirs = cli(*words, "rival:load", "--dataset", data, "--out", "theirs")
    assert (theirs["starts_from"], ours["starts_from"]) == ("frames", "state")
    assert theirs["provenance"]["parameters"] == sum(
        p.numel() for p in rival["load"]().parameters()
    )
    assert theirs["game"] | {"real_time": 0} == ours["game"] | {"real_time": 0}
    assert {*re.findall(r'src="(.{10})', Path("ours/scorecard.html").read_text())} == {
        "data:image",
        "data:video",
    }
    rows = make_leaderboard(["theirs", "ours"], "board")
    assert [row.get("scorecard") for row in rows] == ["ours", "theirs", None]
    assert rows[-1]["control"] == ours["game"]["control"]["value"]


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["painted", "--seeds", 3], "Leave out --seeds"),
        (["test_video:Still", "--dynamics", "game"], "goes only with"),
        (["painted", "--dataset", "absent"], "No recording"),
        (["paint"], "Did you mean 'painted'"),
        (["pathlib:Path"], "no method start()"),
    ],
)
def test_a_request_that_makes_no_sense_leaves_no_folder(cli, tmp_path, flags, words):
    assert words in cli("scorecard", "arena", "--out", tmp_path / "card", "--video-model", *flags)
    assert not (tmp_path / "card").exists()
