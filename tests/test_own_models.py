"""A user's dynamics, painter, task and rule, as objects and by "module:name"."""

import json
import pickle
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import frames_of, make, make_vec, play, random_actions
from own_code import Brief, Glide, Inverter, glide_with

from marionette_env import Snapshot, check_dynamics, make_sb3_env
from marionette_env.agents.planner import Planner
from marionette_env.dynamics import Choice, sample_moves
from marionette_env.fitting import TrainingClips
from marionette_env.tasks import Field

SHORT_RUN = ["--steps", 64, "--num-envs", 4, "--episodes", 2]


@pytest.mark.parametrize("fused", [True, False])
def test_the_bodies_go_where_the_model_says(fused):
    env = make_vec(3, dynamics=Glide(), rules=(), fused=fused)
    frames, speed = frames_of(env, random_actions(5, 3)), 0
    for at in range(1, 21):
        speed = 0.8 * speed + 0.001 * frames.ledger.move[at]
        travel = frames.roots[at, ..., 0] - frames.roots[at - 1, ..., 0]
        torch.testing.assert_close(travel, speed, atol=1e-5, rtol=0)
    torch.testing.assert_close(env.simulation.state.memory["speed"], speed)
    assert speed.min() > 0


def test_snapshots_pickles_and_partial_resets_carry_its_memory(tmp_path):
    env, actions = make_vec(3, dynamics="own_code:Glide"), random_actions(4, 3)
    env.reset(seed=0)
    first = play(env, actions)
    env.get_state().save(tmp_path / "saved")
    twin, later = pickle.loads(pickle.dumps(env)), play(env, actions)
    np.testing.assert_array_equal(play(twin, actions), later)
    env.set_state(Snapshot.load(tmp_path / "saved"))
    env.reset(seed=0, options={"reset_mask": np.array([True, False, False])})
    mixed = play(env, actions)
    np.testing.assert_array_equal(mixed[:, 0], first[:, 0])
    np.testing.assert_array_equal(mixed[:, 1:], later[:, 1:])
    with pytest.raises(ValueError, match="Glide"):
        make_vec(3).set_state(env.get_state())


def test_rules_pixels_and_sb3_work_with_it():
    rules = ["separation_cap:max_distance=3", "own_code:tire"]
    venv = make_sb3_env(2, dynamics=Glide(), rules=rules, obs_mode="state+rgb", device="cpu")
    venv.reset()
    seen = venv.step(np.array([1, 2]))[0]
    state = venv.simulation.state
    assert (state.roots[:, 0, ::2] - state.roots[:, 1, ::2]).norm(dim=-1).max() < 3.001
    assert state.ledger.stamina[:, 1].max() < 5
    assert seen["rgb"].std() > 10


@pytest.mark.parametrize("live", ["own_code:Glide", "game"])
def test_the_planner_plans_in_it(live):
    calls = []

    class Watched(Glide):
        def choose(self, state, *others):
            calls.append(state.rows)
            return super().choose(state, *others)

    env = make(dynamics=Watched() if live != "game" else live)
    planner = Planner(env, candidates=8, horizon=2, dynamics=Watched() if live == "game" else None)
    seen = env.reset(seed=0)[0]
    for _ in range(2):
        seen = env.step(planner.predict(seen)[0])[0]
    assert 8 in calls


def spoil(tensor):
    return tensor.index_fill(0, torch.tensor([1]), torch.nan)


@pytest.mark.parametrize("fused", [True, False])
@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"offsets": lambda m: m.offsets[:, :-1]}, "offsets as .* which must be"),
        ({"travel": lambda m: m.travel.double()}, "travel as .*float64"),
        ({"turns": lambda m: m.turns.numpy()}, "turns as"),
        ({"altitude": lambda m: spoil(m.altitude)}, "NaN or infinity in altitude, in env 1"),
        ({"memory": lambda m: {"speed": spoil(m.turns)}}, r"NaN .* memory\['speed'\]"),
        ({"memory": lambda m: {}}, r"a memory with the keys \[\]"),
    ],
)
def test_a_wrong_result_names_the_class_and_takes_no_step(changes, message, fused):
    env = make_vec(3, dynamics=glide_with(**changes), fused=fused)
    env.reset(seed=0)
    with pytest.raises(ValueError, match=f"Dynamics 'Faulty' gave {message}"):
        env.step([0, 0, 0])
    assert not env.simulation.state.frame.any()


class UnknownMove(Glide):
    def choose(self, state, draws, temperature):
        choice = super().choose(state, draws, temperature)
        return replace(choice, moves=choice.moves + 99)


class BlownUp(Glide):
    def choose(self, state, draws, temperature):
        logits = [spoil(torch.zeros(state.rows, len(body.moves))) for body in self.world.bodies]
        return Choice(sample_moves(logits, draws, temperature, self.world), notes=0.8)


class KeepsACount(Glide):
    count = 0

    def choose(self, *given):
        self.count += 1
        return replace(super().choose(*given), notes=0.5 + 0.4 * np.sin(self.count))


def test_the_checker_passes_a_sound_model():
    assert check_dynamics("own_code:Glide", task="crests", device="cpu") is None


@pytest.mark.parametrize(
    ("model", "message"),
    [
        (UnknownMove(), "a move that the body lacks"),
        (BlownUp(), "NaN logits, in env 1"),
        (KeepsACount(), "does not replay from a snapshot"),
        (glide_with(turns=lambda m: torch.rand_like(m.turns)), "global generator"),
        (glide_with(travel=lambda m: m.travel - m.travel.mean(0)), "depend on the others"),
        (glide_with(turns=lambda m: m.turns + 0.01 * len(m.turns)), "depend on the others"),
        (glide_with(offsets=lambda m: 100 * m.offsets), "metres and radians"),
    ],
    ids=["move", "logits", "hidden state", "noise", "batch mean", "batch size", "units"],
)
def test_the_checker_finds_a_broken_contract(model, message):
    with pytest.raises(ValueError, match=f"'{type(model).__name__}' .*{message}"):
        check_dynamics(model, device="cpu")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"dynamics": "no_such_module:Net"}, "'no_such_module:Net'.*ModuleNotFoundError"),
        ({"dynamics": "own_code:Missing"}, "'own_code:Missing'.*AttributeError"),
        ({"dynamics": "own_code:needs_a_path"}, "called with no arguments"),
        ({"dynamics": "tests/own_code.py:Glide"}, "looks like a path"),
        ({"dynamics": Glide}, r"Give an object: Glide\(\)"),
        ({"dynamics": Inverter()}, "'Inverter'.*initial_memory"),
        ({"painter": "own_code:Glide", "obs_mode": "rgb"}, "'Glide'.*paint"),
        ({"painter": Inverter(), "obs_mode": "rgb"}, "paints 32 pixels"),
        ({"task": "own_code:Glide"}, "of type Glide"),
        ({"rules": ["own_code:NOT_CODE"]}, "of type int"),
        ({"rules": ["own_code:tire:rate=2"]}, "name a function that makes the rule"),
        ({"rules": [{"rule": "own_code:tire"}]}, "module:name alone"),
    ],
)
def test_what_cannot_be_used_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        make(**settings)


def test_a_painter_sees_the_control_image_and_its_last_picture():
    control = make_vec(2, obs_mode="control", image_size=32)
    painted = make_vec(2, obs_mode="rgb", image_size=32, painter="own_code:Inverter")
    control.reset(seed=0), painted.reset(seed=0)
    drawn, seen = (play(env, random_actions(3, 2)) for env in (control, painted))
    np.testing.assert_array_equal(seen[:, :, 8:-1], 255 - drawn[:, :, 8:-1])  # below the bars
    assert seen[:, 0, -1, -1, 0].tolist() == [2, 3, 4]


def test_a_wrong_picture_names_the_painter():
    class Floating(Inverter):
        def paint(self, control, *_):
            return control / 255

    with pytest.raises(ValueError, match=r"Painter 'Floating' gave .*float32"):
        make(obs_mode="rgb", image_size=32, painter=Floating()).reset()


def test_the_commands_train_score_film_and_report_in_it(cli, tmp_path):
    run, preset = tmp_path / "run", tmp_path / "mine.toml"
    preset.write_text('[env]\ntask = "own_code:Brief"\nrules = ["own_code:tire"]')
    trained = cli(
        "train", "--dynamics", "own_code:Glide", "--preset", preset, "--out", run, *SHORT_RUN
    )
    assert trained["learned"]["mean_return"] == trained["game"]["mean_return"] == 12
    assert trained["learned"]["mean_separation"] != trained["game"]["mean_separation"]
    assert cli("evaluate", run, "--episodes", 2, "--allow-import")["learned"] == trained["learned"]
    film = ["--painter", "own_code:Inverter", "--size", 32, "--out", tmp_path / "film.gif"]
    assert cli("rollout", run, "--allow-import", *film)["frames"] > 1
    report = cli("report", "--only", "dynamics", "--quick", "--dynamics", "own_code:Glide")
    assert report["model"] == "own_code:Glide"
    assert report["dynamics"]["tracking"]["hunter"]["joint_error_m"] > 0.05


@pytest.mark.parametrize("key", ["dynamics", "painter", "task", "rules"])
def test_a_stored_run_imports_nothing_unasked(cli, tmp_path, monkeypatch, key):
    run = tmp_path / "run"
    cli("train", "--out", run, *SHORT_RUN, "--task", "own_code:Brief")
    stored = json.loads((run / "run.json").read_text())
    stored["env"] |= {"task": None, key: ["stranger:x"] if key == "rules" else "stranger:x"}
    (run / "run.json").write_text(json.dumps(stored))
    (tmp_path / "stranger.py").write_text("open('imported', 'w').close()")
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    films = [["rollout", run]] * (key != "dynamics")  # a film's dynamics are never the run's
    for command in (["evaluate", run], ["train", "--out", run], *films):
        assert "stranger:x" in cli(*command)
        assert "--allow-import" in cli.stderr
    assert not (tmp_path / "imported").exists()
    cli("evaluate", run, "--allow-import", "--obs-mode", "rgb" if key == "painter" else "state")
    assert sys.modules.pop("stranger")


def test_a_command_shows_where_a_users_code_failed(cli, tmp_path, monkeypatch):
    said = cli("evaluate", "idle", "--episodes", 1, "--dynamics", "own_code:Careless")
    assert 'return int("a move")' in said
    (tmp_path / "unfinished.py").write_text("\nmissing_name")
    monkeypatch.syspath_prepend(tmp_path)
    said = cli("evaluate", "idle", "--task", "unfinished:Task")
    assert ('unfinished.py", line 2' in said, "Correct that module" in said) == (True, True)
    assert "Traceback" not in cli("evaluate", "idle", "--task", "own_code:Missing")


@pytest.mark.parametrize("fused", [True, False])
def test_a_nan_that_a_task_observes_is_named(fused):
    class Ratio(Brief):
        def observe(self, state, world):
            return {"ratio": Field(0 / (state.frame[:, None] - 4), 0, 1)}

    env = make(task=Ratio(), fused=fused)
    env.reset(seed=0)
    with pytest.raises(ValueError, match="'Ratio' observed NaN in 'ratio'"):
        env.step(0)


def test_a_run_that_is_played_in_another_task_gets_a_warning(cli, tmp_path):
    cli("train", "--out", tmp_path, *SHORT_RUN)
    assert "another task" not in cli.stderr
    cli("evaluate", tmp_path, "--episodes", 1, "--task", "keep_near")
    assert "trained in another task" in cli.stderr


def test_training_clips_are_runs_of_recorded_frames(recording):
    source = TrainingClips(recording.folder, seed=1)
    clips = source.sample(6, 5)
    assert clips.move.shape == clips.phase.shape == clips.free.shape == (6, 5, 2)
    episodes = [source.encoder.encode(episode.frames).motion for episode in recording]
    for clip in clips.features.motion:
        gaps = [(each.unfold(0, 5, 1).mT - clip).abs().amax((1, 2)).min() for each in episodes]
        assert min(gaps) < 0.01
    assert torch.equal(TrainingClips(recording, seed=1).sample(6, 5).move, clips.move)
    with pytest.raises(ValueError, match="clips"):
        source.sample(10**7, 100)
