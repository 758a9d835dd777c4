import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import HUNTER, MONSTER, Duel, make_engine

from marionette_env.cli.main import main
from marionette_env.dynamics.features import Encoder
from marionette_env.engine.settings import Settings
from marionette_env.metrics import accuracy, obedience
from marionette_env.metrics.free_play import drift_figures
from marionette_env.metrics.gauge import Gauge
from marionette_env.metrics.rollouts import endless_play, roll_out
from marionette_env.scorecard import report_model, report_text
from marionette_env.scorecard.plots import PLOTS
from marionette_env.state.trees import clone, named_tensors


def deaf(world):
    """The model with its tokens cut off from PoseGPT."""
    cut = ("beat_tables", "pose_gpt.beats")
    weights = {n: w * 0 if n.startswith(cut) else w for n, w in world.weights.items()}
    return replace(world, weights=weights)


def test_control_is_measured_from_motion_so_a_deaf_model_fails(world, recording):
    found = []
    for each in (world, deaf(world)):
        rng = np.random.default_rng(0)
        ratio = accuracy.measure_controllability(make_engine(each), recording, 8, rng)["both"][
            "ratio"
        ]
        shares = obedience.measure_obedience(Settings(world=each, device="cpu"), recording, 3, rng)
        found.append((ratio, *(shares[body]["performed"] for body in ("monster", "hunter"))))
    assert all(np.greater(found[0], (2, 0.8, 0.8)))
    assert all(np.less(found[1], (1.1, 0.3, 0.3)))


def test_the_gauge_reads_faults_of_known_size(world):
    duel = Duel(world).run(6)
    frames = [clone(duel.state) for _ in range(4)]
    gauge = Gauge(world, duel.world)
    before = drift_figures(gauge.of_rollouts(frames), world)
    frames[0].roots[0, HUNTER, 1] -= 0.4
    for number, state in enumerate(frames):
        state.roots[0, MONSTER, 2] -= 0.1 * number
        state.roots[0, MONSTER, 1] += 0.01
        state.pose[0, 54:] *= 1.1
    after = drift_figures(gauge.of_rollouts(frames), world)
    assert (before["penetration"], after["penetration"]) == (0, 0.25)
    assert after["greatest_separation_m"] == pytest.approx(4.8)
    assert after["monster"]["foot_skate_m_per_s"] == pytest.approx(2.0)
    assert after["monster"]["hover_m"] - before["monster"]["hover_m"] == pytest.approx(
        0.01, abs=1e-5
    )
    assert after["hunter"]["bone_error"] == pytest.approx(0.1, abs=1e-3)


def test_a_rollout_that_diverges_is_counted_and_is_read_only_until_then(world):
    def fling_the_first(state, previous, world):
        pose = state.pose.clone()
        pose[(state.frame > 5) & (state.seed == first)] *= 1e4
        return replace(state, pose=pose)

    settings = Settings(dynamics="game", device="cpu")
    first = endless_play(settings, 2, 0).state.seed[0]
    play = endless_play(settings, 2, 0, [fling_the_first])
    states = roll_out(play.engine, play.state, torch.zeros(3, 2, dtype=torch.long), held_frames=4)
    readings = Gauge(world).of_rollouts(states)
    assert readings.diverged.tolist() == [True, False]
    assert readings.played().plays.sum(0).tolist() == [5, 12]
    assert drift_figures(readings, world)["hunter"]["bone_error"] < 1e-3


@pytest.mark.parametrize("sees_other", [True, False])
def test_a_blind_model_reads_nothing_of_where_the_other_body_is(world, sees_other):
    duel = Duel(world).run(3)
    moved = clone(duel.state)
    moved.roots[0, MONSTER, 0] += 5
    moved.camera_yaw += 1
    encoder = Encoder(duel.world, (3.0, 0.5), sees_other)
    here, there = (named_tensors(encoder.encode(state)) for state in (duel.state, moved))
    assert all(torch.equal(here[name], there[name]) for name in here) != sees_other


def test_a_report_in_python_checks_its_options_and_leaves_no_folder(tmp_path):
    with pytest.raises(ValueError, match="persistence"):
        report_model(only=["speed"], out=tmp_path / "report")
    assert not (tmp_path / "report").exists()


def test_the_report_writes_its_table_json_and_plots(tmp_path, capsys):
    arguments = f"report --quick --only experiments --out {tmp_path} --device cpu".split()
    assert main(arguments) == 0
    text = capsys.readouterr().out
    assert text == (tmp_path / "report.txt").read_text()
    assert all(words in text for words in ("21.2 m", "its own game, data", "state+rgb"))
    stored = json.loads((tmp_path / "report.json").read_text())
    assert (f"{report_text(stored)}\n", stored["paper"]["separation: free"]) == (text, "21.2 m")
    figures = stored["experiments"]
    assert figures["drift"]["conditions"]["all"]["greatest_separation_m"] <= 6
    assert all((tmp_path / f"{name}.png").stat().st_size > 5000 for name in PLOTS)
    assert main(arguments) == 2
