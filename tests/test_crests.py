import json
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import HUNTER, frames_of, make_vec

from marionette_env.agents import runs
from marionette_env.agents.evaluation import evaluate
from marionette_env.cli.main import main
from marionette_env.engine.settings import Settings
from marionette_env.metrics.persistence import measure_persistence
from marionette_env.rules import DEFAULT_RULES
from marionette_env.tasks import PropKind


def staged(world, crests, rows=1, **settings):
    """On flat ground, with the gate 3 m ahead of the hunter, ``crests`` underfoot, the rest far."""
    flat = replace(world, heights=torch.zeros_like(world.heights))
    env = make_vec(rows, task="crests", world=flat, dynamics="game", **settings)
    env.force_moves("monster", "idle", repeat=True)
    env.reset(seed=[1] * rows)
    snapshot = env.get_state()
    state, facts = snapshot.state, snapshot.state.ledger.facts
    state.roots[:] = torch.tensor([[0, 0, 500.0], [0, 0, 0]])
    state.camera_yaw[:] = state.headings[:] = facts["gate_heading"][:] = 0
    facts["gate_xz"][:] = torch.tensor([0, 3.0])
    facts["crest_xz"][:] = -50 * (torch.arange(5) >= crests)[:, None]
    env.set_state(snapshot)
    return env


@pytest.mark.parametrize("crests", [0, 4, 5])
@pytest.mark.parametrize("command", ["forward", "dodge_forward"])
def test_only_five_crests_let_the_hunter_through(world, crests, command):
    env = staged(world, crests)
    for _ in range(8):
        seen, _, terminated, _, info = env.step([env.commands.index(command)])
        if terminated:
            break
    assert info["crests"] == crests
    assert seen[0, env.observation_fields["gate_open"]] == info["is_success"] == (crests == 5)
    assert (env.simulation.state.roots[0, HUNTER, 2] >= 3) == (crests == 5)


def test_going_round_an_open_gate_is_no_way_out(world):
    env = staged(world, 5)
    env.step([0])
    env.edit("hunter.x = 2.6")
    frames = frames_of(env, np.ones((8, 1), int), seed=None)
    assert frames.roots[-1, 0, HUNTER, 2] > 5
    assert not frames.ended.any()


def test_the_observation_gives_the_nearest_crest_along_the_commands_axes(world):
    env = staged(world, 0)
    snapshot = env.get_state()
    snapshot.state.ledger.facts["crest_xz"][0, 3] = torch.tensor([2.0, 0])
    nearest = env.observation_fields["crest_offsets"].start
    assert env.set_state(snapshot)[0, nearest : nearest + 2].tolist() == [2, 0]
    rewards = [env.step([env.commands.index("left")])[1][0] for _ in range(3)]
    assert min(rewards[:2]) > 0
    assert sum(rewards) > 1


@pytest.mark.parametrize("view", ["control", "game", "painted"])
def test_crests_and_the_gate_show_in_every_view(world, view):
    env = staged(world, 0, rows=3)
    snapshot = env.get_state()
    snapshot.state.ledger.facts["crest_xz"][1, 0] = torch.tensor([-1.5, 0.5])
    snapshot.state.ledger.facts["gate_open"][2] = True
    env.set_state(snapshot)
    plain, *changed = env.render_rows(view=view).astype(int)
    for picture in changed:
        assert 10 < (np.abs(picture - plain).max(-1) > 30).sum() < 800


def test_a_crest_behind_a_hill_is_hidden(world):
    counts = []
    for ridge in (0.0, 6.0):
        env = staged(world, 0, rows=2)
        env.world.heights[:, 14:18] = ridge  # from z = 7 m to 9 m
        snapshot = env.get_state()
        snapshot.state.ledger.facts["crest_xz"][1, 0] = torch.tensor([-4.0, 12])
        hilly = make_vec(2, task="crests", world=replace(env.world), dynamics="game")
        hilly.set_state(replace(snapshot, world_hash=hilly.world.hash))
        counts.append((np.diff(hilly.render_rows(view="control"), axis=0) != 0).sum())
    assert counts[0] > counts[1] == 0


def test_one_seed_gives_one_layout_in_both_worlds():
    layouts = []
    for dynamics in ("learned", "game"):
        env = make_vec(16, task="crests", dynamics=dynamics)
        env.reset(seed=3)
        layouts.append(env.simulation.skeleton_engine.task.props(env.simulation.state, env.world))
    assert torch.equal(layouts[0].xz, layouts[1].xz)
    assert layouts[0].kind[0].tolist() == [PropKind.GATE_SHUT] + [PropKind.PICKUP] * 5
    assert len(layouts[0].heading[:, 0].unique()) == 16


def test_the_scripted_player_gets_out(dynamics):
    settings = Settings(task="crests", dynamics=dynamics, device="cpu")
    assert evaluate("scripted", settings, episodes=24).success_rate > 0.8


def test_a_preset_names_the_task_and_rules(tmp_path, capsys):
    preset = tmp_path / "mine.toml"
    preset.write_text(
        'steps = 64\nnum_envs = 4\n[env]\ntask = "crests"\nframe_skip = 20\n'
        'rules = [{rule = "trigger", when = "frame > 30", effect = "hunter.health = 0"}]'
    )
    assert main(f"train --out {tmp_path}/run --preset {preset} --episodes 2 --json".split()) == 0
    assert json.loads(capsys.readouterr().out)["game"]["mean_seconds"] == 31 / 20
    assert runs.read_run(tmp_path / "run").env.task == "crests"


def audit(task, rules=DEFAULT_RULES, rows=96):
    settings = Settings(task=task, rules=rules, device="cpu")
    return measure_persistence(settings, rows, frames=1, first_seed=0)["promises"]


@pytest.mark.parametrize("task", ["hunt", "crests"])
def test_consequences_last_under_random_play(task):
    promises = audit(task)
    assert len(promises) == {"hunt": 4, "crests": 7}[task]
    assert all(counts["tested"] > 0 == counts["violations"] for counts in promises.values())


def test_the_audit_notices_every_broken_promise(world):
    def cheat(state, previous, world):
        fresh, ledger = world.moves.fresh_ledger(state.rows), state.ledger
        if state.frame[0] % 10 == 0:
            ledger.health[:], ledger.broken[:], ledger.facts["gate_open"][:] = 0, True, True
        elif state.frame[0] % 10 == 1:
            ledger.health, ledger.broken, ledger.potions = fresh.health, fresh.broken, fresh.potions
            ledger.facts["gate_open"][:], ledger.stamina[:], ledger.potions[:] = False, 0, 0
        elif state.frame[0] % 10 == 2:
            ledger.move[:, HUNTER], ledger.phase[:, HUNTER] = 9, 0
            ledger.potions[:, HUNTER], ledger.facts["crest_taken"][:] = 3, state.frame[0] > 300
        return state

    assert all(counts["violations"] for counts in audit("crests", [cheat], rows=2).values())
