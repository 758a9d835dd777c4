"""The model of a machine's log: its episodes, its free runs, and the policies that train in it."""

import csv
import runpy
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from gymnasium import spaces
from helpers import make, make_vec
from pretend_gpu import pretend_gpu

from marionette_env import Snapshot
from marionette_env.agents import load_policy, train
from marionette_env.agents.planner import Planner
from marionette_env.engine.settings import Settings
from marionette_env.fitting import Budget, fit_dynamics
from marionette_env.flat import FlatRecording, import_csv, load_flat_world
from marionette_env.trust import check_goal, predict

log = runpy.run_path(str(Path(__file__).parents[1] / "examples/tank_log.py"))["log"]
ROLES = {"observations": "level", "inputs": "demand", "actions": "pump", "time": "time"}
SMALL = ["members=2", "width=16", "judge_width=16", "batch_size=128", "probe_steps=5"]
SMALL_RUN = {"steps": 256, "num_envs": 4, "episodes": 2}


def steady(observation, action, next_observation):
    return -abs(next_observation["level"] - 2) - 0.01 * action["pump"]


def fitted(folder, table, steps=5, history=4, **roles):
    recording = import_csv(table, folder / "steps", **ROLES | roles, episode_steps=30)
    changes = [*SMALL, f"history={history}"]
    fit_dynamics(recording, folder / "world", changes=changes, budget=Budget(steps=steps))
    return folder / "world"


@pytest.fixture(scope="module")
def tank(tmp_path_factory):
    return fitted(tmp_path_factory.mktemp("tank"), log(1500, 0), steps=60)


def test_episodes_begin_at_recorded_moments_and_meet_the_recorded_inputs(tank, tmp_path):
    data, envs = FlatRecording(tank.parent / "steps").transitions, make_vec(16, world=tank)
    played = []
    for pump in (0, 3):
        envs.reset(seed=0)
        envs.get_state().save(tmp_path / "saved")
        envs.set_state(Snapshot.load(tmp_path / "saved"))
        state = envs.simulation.state
        steps = state.memory["log_step"].clone()
        assert state.observation.equal(data.observations[steps])
        assert state.memory["values"][:, 3].equal(data.observations[steps - 4])
        played.append([envs.step(np.full(16, pump)) for _ in range(30)])
        assert played[-1][-1][3].all()
        assert not played[-1][-2][3].any()
    assert len(steps.unique()) > 10
    shut, full = (np.stack([each[0] for each in own], 1) for own in played)
    np.testing.assert_array_equal(shut[..., 1], full[..., 1])
    assert (full[:, 10, 0] > shut[:, 10, 0] + 0.3).all()
    lasts = data.times[(steps + 29).clamp(max=len(data) - 1)] == data.times[steps] + 29
    np.testing.assert_array_equal(shut[lasts, -1, 1], data.next_observations[steps[lasts] + 29, 1])


def test_past_the_end_of_the_log_the_inputs_are_forecast(tank):
    envs = make_vec(
        8, world=tank, max_episode_steps=800, temperature=0.5, rules=["bounds:index=0,low=0,high=4"]
    )
    envs.reset(seed=0)
    demands = [envs.step(np.ones(8, int))[0][:, 1] for _ in range(750)]
    assert (envs.simulation.state.memory["log_step"] == -1).any()
    assert np.isfinite(demands).all()
    assert np.ptp(demands[-10:], axis=0).all()


def test_a_free_run_sees_no_later_observation_and_is_written_as_csv(cli, tank, tmp_path):
    table = log(400, 1).dropna()[:150]
    blind = table.assign(level=table["level"].where(np.arange(150) < 9, 0.123))
    true, hidden = (import_csv(t, tmp_path / n, **ROLES) for n, t in (("a", table), ("b", blind)))
    run = predict(tank, true, warm_up=9)
    np.testing.assert_array_equal(predict(tank, hidden, warm_up=9).predicted, run.predicted)
    assert run.errors["level"] < 0.5 * run.holding_errors["level"]
    assert (run.fitted_share, [*run.errors]) == (0, ["level"])
    assert predict(tank, tank.parent / "steps").fitted_share == pytest.approx(0.8, abs=0.01)

    for _ in range(2):
        found = cli("predict", tank, true.folder, "--out", tmp_path / "run.csv", "--warm-up", 9)
    written = pd.read_csv(tmp_path / "run.csv")
    free = written[written["warm_up"] == 0]
    assert (len(written), free["step"].min()) == (true.step_count(), 9)
    assert (written["demand"] == written["demand_predicted"]).all()
    error = np.sqrt(((free["level"] - free["level_predicted"]) ** 2).mean())
    assert error == pytest.approx(found["errors"]["level"], rel=1e-3)


def test_predict_refuses_what_would_mislead_or_lose_a_file(cli, tank, tmp_path):
    steps, out = tank.parent / "steps", tmp_path / "log.csv"
    slower = import_csv(log(400, 1), tmp_path / "slower", **ROLES, step=120)
    renamed = import_csv(
        log(400, 1), tmp_path / "other", **ROLES | {"observations": "demand", "inputs": "level"}
    )
    assert "--step of 120 s" in cli("predict", tank, slower.folder, "--out", out)
    assert "['demand', 'level']" in cli("predict", tank, renamed.folder, "--out", out)
    assert "Lower --warm-up" in cli("predict", tank, steps, "--out", out, "--warm-up", 9999)
    assert "no model of an env" in cli("predict", "arena", steps, "--out", out)
    out.write_text("time,level\n")
    assert "is no prediction" in cli("predict", tank, steps, "--out", out)
    assert out.read_text() == "time,level\n"


def test_predict_works_for_a_gymnasium_env(slider):
    run = predict(slider, slider.parent / "steps")
    assert sum(run.errors.values()) < 0.5 * sum(run.holding_errors.values())


def test_names_stay_text_in_the_page_and_the_csv(cli, tmp_path):
    names = {"level": "=cmd|<script>$x_{$", "demand": "step", "pump": '<b>"{}'}
    roles = {role: names.get(name, name) for role, name in ROLES.items()}
    world = fitted(tmp_path, log(400, 0).rename(columns=names), **roles)
    assert cli("report", "--world", world)["has_reward"] is False
    assert "<script>" not in (page := (world / "report.html").read_text())
    assert "<b>" not in page
    predict(world, tmp_path / "steps", tmp_path / "run.csv")
    header = next(csv.reader((tmp_path / "run.csv").read_text().splitlines()))
    assert header[1:4] == ["step_", "warm_up", "'" + names["level"]]


def test_with_no_reward_train_says_how_to_give_one(cli, tank, tmp_path):
    assert "next_observation['level']" in cli("train", "--world", tank, "--out", tmp_path / "run")
    assert not (tmp_path / "run").exists()
    assert "--task" in cli("evaluate", "random", "--world", tank)
    assert "reward" not in {each["column"] for each in cli("report", "--world", tank)["findings"]}
    with pytest.raises(ValueError, match="Did you mean 'level'"):
        make(world=tank, task=lambda seen, action, following: seen["levle"])


def test_a_policy_trains_and_plans_under_a_reward_of_named_columns(tank, tmp_path):
    trained = train(tmp_path, world=tank, task=f"{__name__}:steady", **SMALL_RUN)
    assert -15 < trained.scores.data_return < -1
    assert load_policy(tmp_path).predict(np.float32([2, 30]), episode_start=True)[0] in range(4)
    env = make(world=tank, task=steady)
    seen = env.reset(seed=0)[0]
    action = Planner(env, candidates=4, horizon=2).predict(seen)[0]
    following, reward, *_ = env.step(action)
    assert reward == pytest.approx(-abs(following[0] - 2) - 0.01 * action)


def test_a_policy_in_training_has_no_past_at_an_episodes_start(tank):
    encoder, data = (
        load_flat_world(tank).model.encoder,
        FlatRecording(tank.parent / "steps").transitions,
    )
    memory = encoder.first_memory(data.observations[[50]])
    for steps in range(7):
        row = torch.tensor([50 + steps])
        whole = encoder.memory_at(data, row, data.times)
        torch.testing.assert_close(encoder.since(whole, data.observations[row], row - 50), memory)
        memory = encoder.remembered(memory, data.observations[row], data.actions[row])


@pytest.mark.parametrize(
    ("reward", "column"),
    [
        (steady, None),
        (lambda o, a, n: n["level"], None),
        (lambda o, a, n: -((n["level"] - 2.1) ** 2) - 0.001 * n["demand"].abs(), None),
        (lambda o, a, n: -(o["level"] - 3.5).abs(), "level"),
        (lambda o, a, n: (n["level"] > 3.5).float(), "level"),
        (lambda o, a, n: 0 * n["level"], "reward"),
    ],
)
def test_a_goal_that_the_log_never_shows_is_unsound(tank, reward, column):
    found = check_goal(load_flat_world(tank), Settings(task=reward))
    assert [(each["level"], each["column"]) for each in found] == [("unsound", column)] * bool(
        column
    )


def test_a_logged_reward_is_learned_and_a_switch_among_continuous_actions_stays_whole(
    cli, tmp_path
):
    table = log(400, 0).assign(dial=lambda t: np.sin(np.arange(len(t))), pay=lambda t: -t["pump"])
    world = fitted(tmp_path, table, history=0, actions=["pump", "dial"], reward="pay")
    env = make(world=world)
    for pump in (1.8, 2.3):
        env.reset(seed=0)
        assert env.step(np.float32([pump, 0]))[1] == pytest.approx(-2, abs=0.05)
    assert cli("report", "--world", world)["replay"]["length"]["recorded_mean"] <= 30
    train(tmp_path / "run", world=world, **SMALL_RUN)
    action = load_policy(tmp_path / "run").predict(np.float32([2, 30]))[0]
    assert (action % 1 == 0).tolist() == [True, False]

    unpaid = import_csv(table, tmp_path / "unpaid", **ROLES | {"actions": ["pump", "dial"]})
    with pytest.raises(ValueError, match="has no reward"):
        fit_dynamics([tmp_path / "steps", unpaid], tmp_path / "both")


@pytest.mark.filterwarnings("error:.*CUDA graph")
def test_a_gpu_replays_the_inputs_in_a_graph(tank):
    def script(device):
        envs = make_vec(3, world=tank, device=device, fused=False, max_episode_steps=3)
        envs.reset(seed=0)
        return [envs.step(np.ones(3, int))[0] for _ in range(6)]

    expected = script("cpu")
    with pretend_gpu() as gpu:
        np.testing.assert_allclose(script("meta"), expected, rtol=1e-5)
    assert gpu.graphs_made == 1


def test_logs_that_show_other_values_of_an_action_work_together(tank, tmp_path):
    table, steps = log(400, 1), tank.parent / "steps"
    fewer = import_csv(table.assign(pump=table["pump"].clip(1, 2)), tmp_path / "fewer", **ROLES)
    halves = import_csv(table.assign(pump=table["pump"] * 1.5), tmp_path / "halves", **ROLES)
    assert len(predict(tank, fewer).predicted) == fewer.step_count()
    with pytest.raises(ValueError, match="knows only the whole numbers from 0 to 3"):
        predict(tank, halves)
    for other, space in ((fewer, spaces.Discrete(4)), (halves, spaces.Box(0, 4.5, (1,)))):
        out = other.folder.with_suffix(".world")
        fit_dynamics([steps, other], out, changes=SMALL, budget=Budget(steps=1))
        assert make(world=out).action_space == space
