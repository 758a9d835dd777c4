import copy
import pickle
from dataclasses import replace

import gymnasium as gym
import imageio_ffmpeg
import numpy as np
import pytest
import torch
from gymnasium.utils.env_checker import check_env
from helpers import HUNTER, Staggered, make, make_vec, play, random_actions, same_tensors

from marionette_env import make_sb3_env, wrappers
from marionette_env.data import Recording
from marionette_env.rules import Rule, register_rule, with_facts
from marionette_env.rules.registry import RULES
from marionette_env.wrappers import ApplyRule, RecordEpisodes, RecordVideo, TerrainCollider

FACES = {
    "BodyCollision": ("body_collision", {}),
    "TerrainCollider": ("terrain_collider", {"max_slope": 0.2}),
    "SeparationCap": ("separation_cap", {"max_distance": 4.0}),
    "BoneLengths": ("bone_lengths", {}),
    "ArenaBounds": ("arena_bounds", {"radius": 2.0}),
    "Trigger": ("trigger", {"when": "frame > 5", "effect": "hunter.health -= 10"}),
    "ForceMoves": ("force_moves", {"body": "monster", "moves": "slam"}),
    "ScriptPath": ("script_path", {"body": "hunter", "path": [[0, 0.1], [0, 0.3]]}),
    "Autopilot": ("autopilot", {}),
}


class Tiring(Rule):
    def initial_facts(self, state, world):
        return {"effort": torch.zeros(state.rows, device=state.device)}

    def apply(self, state, previous, world):
        state.ledger.health[:, HUNTER] -= 1
        return with_facts(state, {"effort": state.ledger.facts["effort"] + 1})


@pytest.mark.parametrize("wrapper", FACES)
def test_a_wrapper_is_its_named_rule_in_every_face(wrapper):
    (name, arguments), actions = FACES[wrapper], np.ones((14, 2), int)

    def wrap(env):
        return getattr(wrappers, wrapper)(env, **arguments)

    free, named = make_vec(2, rules=()), make_vec(2, rules=[{"rule": name, **arguments}])
    batch, single = wrap(make_vec(2, rules=())), wrap(make(rules=()))
    venv = make_sb3_env(2, rules=(), wrappers=[wrap], seed=0, device="cpu")
    assert isinstance(batch, gym.vector.VectorWrapper)
    assert isinstance(single, gym.Wrapper)
    venv.reset()
    for env in (free, named, batch, single):
        env.reset(seed=0)
    expected = play(named, actions)
    assert np.abs(play(free, actions) - expected).max() > 1e-3
    np.testing.assert_array_equal(play(batch, actions), expected)
    np.testing.assert_array_equal(play(venv, actions), expected)
    np.testing.assert_allclose(play(single, actions[:, 0]), expected[:, 0], atol=5e-3)


def test_a_wrapper_replaces_its_rule_and_survives_copies_and_specs():
    env = TerrainCollider(make(), max_slope=2.0)
    venv = make_sb3_env(2, wrappers=[lambda envs: TerrainCollider(envs, 2.0)])
    for each in (
        env,
        copy.deepcopy(env),
        pickle.loads(pickle.dumps(env)),
        gym.make(env.spec),
        venv,
    ):
        rules = each.unwrapped.simulation.engine.chain.rules
        assert (len(rules), rules[-1].max_slope) == (2, 2.0)


@pytest.mark.filterwarnings("ignore:.*different from the unwrapped")
def test_a_stack_of_wrappers_passes_gymnasiums_checker():
    env = wrappers.Trigger(wrappers.SeparationCap(make(task="crests")), "distance < 4", "met")
    check_env(ApplyRule(wrappers.ArenaBounds(env), Tiring()), skip_render_check=True)


def test_sb3_gives_every_rows_corrections_on_request():
    venv = make_sb3_env(2, wrappers=[wrappers.BoneLengths], full_info=True)
    venv.reset()
    assert all(info["correction_bone_lengths"] > 0 for info in venv.step(np.ones(2))[-1])


def test_a_rule_cannot_silently_lose_to_the_tasks_own():
    with pytest.raises(ValueError, match="The task has a rule named"):
        wrappers.Trigger(make(task="crests"), "frame > 3", "gate_open")
    with pytest.raises(ValueError, match="both keep the fact"):
        wrappers.Trigger(make(task="crests"), "frame > 3", "gate_heading")


def test_functions_of_one_name_do_not_replace_each_other():
    def drain(body):
        def rule(state, previous, world):
            state.ledger.health[:, body] -= 1
            return state

        return rule

    first = drain(0)
    env = ApplyRule(make(rules=[first, drain(1), first]), drain(1))
    for _ in range(2):
        env = wrappers.Trigger(env, lambda state, _: state.frame > 0, effect="monster.health -= 10")
    env.reset(seed=0)
    env.step(0)
    assert env.unwrapped.get_state().state.ledger.health.tolist() == [[296, 92]]


def test_recorders_see_nothing_of_a_step_that_raised(tmp_path):
    env = RecordEpisodes(make(rules=[lambda s, *_: None if s.frame[0] == 7 else s]), tmp_path)
    env.reset(seed=0)
    env.step(0)
    with pytest.raises(ValueError, match="returned NoneType"):
        env.step(0)
    env.close()
    assert Recording(tmp_path).frame_counts() == [5]


def test_sb3_edits_only_the_chosen_rows():
    venv = make_sb3_env(2)
    venv.reset()
    venv.env_method("edit", "monster.health = 50", indices=[1])
    assert venv.get_state().state.ledger.health[:, 0].tolist() == [320, 50]
    with pytest.raises(ValueError, match="whole batch"):
        venv.env_method("force_moves", "hunter", "guard", indices=[0])


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda v: replace(v, reward=v.reward[:, None]), r"reward is a tensor of shape \(2,\)"),
        (lambda v: replace(v, terminated=v.reward), "terminated is a bool tensor"),
        (lambda v: replace(v, reward=v.reward / 0), "reward of NaN"),
    ],
)
def test_a_faulty_task_is_named(spoil, message):
    class Faulty(Staggered):
        def judge(self, *arguments):
            return spoil(super().judge(*arguments))

    env = make_vec(2, task=Faulty())
    env.reset(seed=0)
    with pytest.raises(ValueError, match=f"Task 'Faulty' .*{message}"):
        env.step([0, 0])


def test_a_wrapper_refuses_another_env():
    with pytest.raises(ValueError, match="needs an env from"):
        TerrainCollider(gym.make("CartPole-v1"))


def test_a_users_rule_may_write_in_place_and_is_part_of_snapshots():
    env = ApplyRule(make(), Tiring())
    env.reset(seed=0)
    assert env.step(0)[1] == pytest.approx(-4 * 0.04)
    snapshot, twin = env.unwrapped.get_state(), copy.deepcopy(env)
    env.step(0)
    env.unwrapped.set_state(snapshot)
    for each in (env, twin):
        each.step(0)
        assert each.unwrapped.get_state().state.ledger.facts["effort"].tolist() == [8]


def test_a_registered_rule_can_be_named_and_two_lambdas_are_two_rules(monkeypatch):
    monkeypatch.setitem(RULES, "tiring", None)
    register_rule("tiring", Tiring)
    env = make_vec(1, rules=["tiring", lambda s, p, w: s, lambda s, p, w: replace(s)])
    assert len(env.simulation.engine.chain.rules) == 3
    with pytest.raises(ValueError, match="built-in"):
        register_rule("trigger", Tiring)


@pytest.mark.parametrize(
    ("spoil", "message"),
    [
        (lambda s: replace(s, roots=s.roots / (s.frame != 7)[:, None, None]), "NaN or infinity"),
        (lambda s: s.ledger.stamina.fill_(torch.nan) is None or s, "NaN or infinity in env 0"),
        (lambda s: replace(s, pose=s.pose[:, :5]), r"pose as float32 \(2, 5, 3\)"),
        (lambda s: replace(s, roots=s.roots.double()), "roots as .*float64"),
        (lambda s: replace(s, roots=s.roots.numpy()), "roots as ndarray"),
        (lambda s: with_facts(s, {"new": s.frame}), "added ledger.facts.new"),
        (lambda s: replace(s, terrain=s.terrain + 10**9), "terrain or look out of range"),
        (lambda s: None, "returned NoneType"),
    ],
)
def test_a_faulty_rule_is_named_and_the_step_is_not_taken(spoil, message):
    def faulty(state, previous, world):
        return spoil(state) if state.frame[0] == 7 else state

    env = ApplyRule(make_vec(2), faulty)
    env.reset(seed=0)
    env.step([1, 1])
    before = env.unwrapped.get_state().state
    with pytest.raises(ValueError, match=f"Rule 'faulty' .*{message}"):
        env.step([1, 1])
    assert same_tensors(before, env.unwrapped.get_state().state)


def test_where_a_step_may_not_wait_a_nan_ends_its_row_and_shows_in_info():
    def faulty(state, previous, world):
        state.ledger.strain[0] = torch.nan
        return state

    env = make_vec(2, rules=[faulty])
    env.simulation.can_sync = False
    env.reset(seed=0)
    info = env.step([1, 1])[-1]
    assert (
        info["diverged"].tolist() == np.isnan(info["correction_faulty"]).tolist() == [True, False]
    )


@pytest.mark.parametrize("mode", ["next_step", "same_step"])
def test_recorded_episodes_are_those_that_were_played(mode, tmp_path):
    env = RecordEpisodes(make_vec(3, task=Staggered(), autoreset_mode=mode), tmp_path, rows=[0, 2])
    env.reset(seed=0)
    returns, running = {0: [], 2: []}, np.zeros(3)
    for actions in random_actions(12, 3):
        _, rewards, terminated, *_ = env.step(actions)
        running += rewards
        for row in np.flatnonzero(terminated):
            returns.get(row, []).append(running[row])
            running[row] = 0
    env.close()
    episodes = list(Recording(tmp_path))
    for row, expected in returns.items():
        whole = [e for e in episodes if (e.info["row"], e.info["ending"]) == (row, "terminated")]
        assert [float(e.rewards.sum()) for e in whole] == pytest.approx(expected)
        assert len(expected) > 1
    assert all(e.frames.frame.tolist() == list(range(len(e))) for e in episodes)
    assert {e.info["row"] for e in episodes} == {0, 2}


def test_no_played_frame_is_lost_or_overwritten(tmp_path):
    first, second = (RecordEpisodes(make(), tmp_path) for _ in range(2))
    for env in (first, second):
        env.reset(seed=0)
        last = env.step(1)[0]
    copy.deepcopy(first).step(1)
    first.unwrapped.force_moves("monster", "slam")
    first.step(1)
    first.unwrapped.edit("hunter.health = 5")
    first.step(1)
    for env in (first, first, second):
        env.close()
    episodes = list(Recording(tmp_path))
    assert [(len(e), int(e.frames.frame[0])) for e in episodes] == [(9, 0), (5, 8), (5, 0)]
    np.testing.assert_array_equal(episodes[2].frames.pose[-1].flatten(), last[:264])
    assert {e.info["ending"] for e in episodes} == {"cut"}


def test_recording_refuses_a_folder_of_other_files(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(ValueError, match="No recording at"):
        RecordEpisodes(make(), tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == ["thesis.txt"]


def test_videos_hold_every_frame_of_the_chosen_rows_and_change_nothing(tmp_path):
    (tmp_path / "row-1-episode-0.mp4").write_text("mine")
    plain, filmed = (make_vec(3, task=Staggered()) for _ in range(2))
    filmed = RecordVideo(
        filmed, tmp_path, 1, ["control", "game"], 32, episode_trigger=lambda n: n != 1
    )
    for env in (plain, filmed):
        env.reset(seed=0)
    np.testing.assert_array_equal(*(play(env, random_actions(11, 3)) for env in (plain, filmed)))
    filmed.close()
    assert (tmp_path / "row-1-episode-0.mp4").read_text() == "mine"
    videos = sorted(tmp_path.iterdir())[1:]
    assert [path.name for path in videos] == ["row-1-episode-1.mp4", "row-1-episode-2.mp4"]
    assert [imageio_ffmpeg.count_frames_and_secs(path)[0] for path in videos] == [12, 9]
