import json
import pickle
from itertools import groupby

import numpy as np
import pytest
import torch
from helpers import HUNTER, MONSTER, frames_of, make, make_vec, random_actions, same_tensors

from marionette_env.cli.main import main
from marionette_env.data import Recording
from marionette_env.state.trees import take_rows
from marionette_env.wrappers import Autopilot


def idle(steps, rows):
    return np.zeros((steps, rows), int)


def started(frames, world, body, row=0):
    """The names of the moves that began after the first frame."""
    tokens = frames.ledger.move[1:, row, body][frames.ledger.phase[1:, row, body] == 0]
    return [world.bodies[body].move_names[token] for token in tokens]


def test_forced_moves_come_in_turn_and_then_the_body_is_released(world, dynamics):
    env = make_vec(2, dynamics=dynamics)
    env.force_moves("monster", ["hop_back:2", 3])
    env.force_moves("hunter", [["left:3", "guard"], ["heavy"]])
    frames = frames_of(env, np.full((24, 2), env.commands.index("back")))
    assert started(frames, world, MONSTER)[:3] == ["hop_back", "hop_back", "turn_left"]
    assert started(frames, world, HUNTER)[:3] == ["left", "guard", "back"]
    assert started(frames, world, HUNTER, row=1)[:2] == ["heavy", "back"]
    assert (
        len(next(list(run) for _, run in groupby(frames.ledger.move[1:, 0, HUNTER].tolist()))) == 3
    )


def test_a_forced_move_must_still_be_paid_for(world):
    env = make_vec(1, dynamics="game")
    env.force_moves("hunter", "heavy", repeat=True)
    env.force_moves("monster", "idle", repeat=True)
    frames = frames_of(env, idle(34, 1))
    assert started(frames, world, HUNTER)[:6] == ["heavy"] * 4 + ["idle", "heavy"]
    assert frames.ledger.stamina.min() >= 0


def test_branches_from_one_snapshot_can_be_forced_and_released(world):
    env = make_vec(1)
    env.reset(seed=0)
    snapshot, futures = env.get_state(), []
    for moves in (None, "slam", "bite", None):
        env.force_moves("monster", moves)
        env.set_state(snapshot)
        futures.append(frames_of(pickle.loads(pickle.dumps(env)), idle(5, 1), seed=None))
    assert [started(each, world, MONSTER)[0] for each in futures[1:3]] == ["slam", "bite"]
    assert same_tensors(futures[0], futures[3])


@pytest.mark.parametrize("change", ["command", "forced move"])
def test_two_runs_are_identical_up_to_the_frame_at_which_they_differ(dynamics, change):
    actions = np.concatenate([random_actions(5, 3) % 9, idle(8, 3)])
    first, second = make_vec(3, dynamics=dynamics), make_vec(3, dynamics=dynamics)
    one = frames_of(first, actions).pose
    if change == "command":
        actions[5, 1] = first.commands.index("dodge_back")
        other = frames_of(second, actions).pose
    else:
        before = frames_of(second, actions[:5]).pose
        second.force_moves("hunter", [[], ["dodge_back"], []])
        other = torch.cat([before[:-1], frames_of(second, actions[5:], seed=None).pose])
    assert torch.equal(one[:21], other[:21])
    assert not torch.equal(one[21, 1], other[21, 1])
    assert torch.equal(one[:, ::2], other[:, ::2])


def test_a_root_follows_its_script_from_where_it_stood(dynamics):
    env, path = make_vec(2, dynamics=dynamics, rules=()), np.arange(1, 9)[:, None] * [-0.2, 0]
    env.reset(seed=0)
    env.step([1, 1])
    env.script_path("monster", path, face_travel=True)
    frames = frames_of(env, idle(3, 2), seed=None)
    way = frames.roots[:, :, MONSTER, ::2] - frames.roots[0, :, MONSTER, ::2]
    np.testing.assert_allclose(way[1:9], np.stack([path] * 2, 1), atol=1e-4)
    np.testing.assert_allclose(frames.headings[8, :, MONSTER], -np.pi / 2, atol=1e-3)
    assert (way[-1] - way[8]).abs().max() < 0.5


def test_on_autopilot_the_hunter_acts_and_actions_are_ignored():
    runs = [frames_of(Autopilot(make_vec(8)), a) for a in (idle(10, 8), random_actions(10, 8))]
    assert same_tensors(*runs)
    assert len(runs[0].ledger.move[..., HUNTER].unique()) > 4
    with pytest.raises(ValueError, match="no ActionGPT"):
        Autopilot(make(dynamics="game"))


def test_temperature_sets_how_varied_the_monsters_choices_are(dynamics):
    env, kinds = make_vec(128, dynamics=dynamics, temperature=0), []
    env.reset(seed=0)
    for _ in range(3):
        env.step(idle(1, 128)[0])
    snapshot = env.get_state([5] * 128)
    snapshot.state.seed[:] = torch.arange(128)
    for temperature in (0, 1, 100):
        env.set_temperature(temperature)
        env.set_state(snapshot)
        env.step(idle(1, 128)[0])
        kinds.append(env.simulation.state.ledger.move[:, MONSTER].bincount().max())
    assert kinds[0] == 128 > kinds[1] > kinds[2]


def test_edits_show_at_once_and_play_goes_on():
    env = make_vec(2)
    start, fields = env.reset(seed=0)[0], env.observation_fields
    seen = env.edit("monster.health = 80", "hunter.stamina -= 500", "horns.broken = true", rows=1)
    np.testing.assert_array_equal(seen[0], start[0])
    assert [seen[1, fields[name]][0] for name in ("health", "stamina", "broken")] == [0.25, 0, 1]
    assert env.step([0, 0])[0][:, fields["enraged"]].tolist() == [[0], [1]]


def test_the_dead_get_up_only_if_they_are_given_health(world):
    env = make_vec(2, task="crests")
    env.reset(seed=0)
    env.edit("monster.health = 0")
    env.step([0, 0])
    env.edit("monster.health = 100", rows=1)
    env.step([0, 0])
    moves = env.simulation.state.ledger.move[:, MONSTER]
    assert [world.bodies[MONSTER].move_names[move] for move in moves] == ["dead", "idle"]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda env: env.force_moves("monstr", "slam"), "Did you mean 'monster'"),
        (lambda env: env.force_moves("monster", "dead"), "Unknown move of the monster 'dead'"),
        (lambda env: env.force_moves("monster", [99]), "tokens are 0 to 18"),
        (lambda env: env.force_moves("monster", [1.5]), "must be a name"),
        (lambda env: env.force_moves("monster", "slam:0"), "count must be"),
        (lambda env: env.force_moves("monster", [[1], [2], [3]]), "scripts for 3 envs"),
        (lambda env: env.script_path("hunter", [[0, 0, 0]]), r"got shape \(1, 3\)"),
        (lambda env: env.script_path("hunter", [[0, np.nan]]), "holds NaN"),
        (lambda env: env.set_temperature(-1), "temperature must be"),
        (lambda env: env.edit("hunter.health = 5", "hunter.helth = 5"), "Did you mean"),
        (lambda env: env.edit("hunter.x = 1e9"), "out of range"),
    ],
)
def test_bad_control_is_refused_and_changes_nothing(call, message):
    env = make_vec(2)
    env.reset(seed=0)
    before, settings = env.get_state().state, env.simulation.settings
    with pytest.raises(ValueError, match=message):
        call(env)
    assert same_tensors(before, env.get_state().state)
    assert (env.simulation.settings, len(env.simulation.engine.chain.rules)) == (settings, 2)


def test_rollout_takes_the_same_controls(world, tmp_path, capsys):
    arguments = f"rollout --out {tmp_path}/a.gif --record {tmp_path}/r --panels control --size 32"
    arguments += " --seconds 2 --autopilot --temperature 0.5 --force monster slam --rules --json"
    arguments += " --path hunter 0.5:-1,0 1:-1,2 --edit 1.5 monster.health=50 --device cpu"
    assert main(arguments.split()) == 0
    assert json.loads(capsys.readouterr().out)["frames"] == 41
    frames = take_rows(Recording(tmp_path / "r")[0].frames, (slice(None), None))
    assert started(frames, world, MONSTER) == ["slam"]
    way = frames.roots[[10, 20], 0, HUNTER, ::2] - frames.roots[0, 0, HUNTER, ::2]
    np.testing.assert_allclose(way, [[-1, 0], [-1, 2]], atol=1e-4)
    assert frames.ledger.health[29, 0, MONSTER] > 200 > frames.ledger.health[30, 0, MONSTER]
