from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import HUNTER, MONSTER, Duel, frames_of, make_vec, random_actions, separations
from hypothesis import given
from hypothesis import strategies as st

from marionette_env.rules import (
    DEFAULT_RULES,
    ArenaBoundsRule,
    BoneLengthsRule,
    Rule,
    SeparationCapRule,
    TriggerRule,
    resolve_rules,
)


def deepest_joint(env, steps=60):
    face, deepest = env.unwrapped, 0.0
    env.reset(seed=0)
    for actions in random_actions(steps, env.num_envs):
        env.step(actions)
        points = np.concatenate([face.joints()[name] for name in ("monster", "hunter")], 1)
        deepest = max(deepest, (face.ground_height(points[..., ::2]) - points[..., 1]).max())
    return deepest


def test_no_joint_goes_under_the_ground(dynamics):
    assert deepest_joint(make_vec(48, dynamics=dynamics)) < 1e-3
    assert deepest_joint(make_vec(48, dynamics=dynamics, rules=())) > 0.1


def test_bodies_do_not_pass_through_each_other(world):
    assert Duel(world).run(6, "forward").run(12, "dodge_forward").state.roots[0, HUNTER, 2] > 3.6
    assert Duel(world, rules=()).run(14, "forward").state.roots[0, HUNTER, 2] < 2.5


def test_bodies_at_one_spot_are_parted(world):
    roots = Duel(world, x=0, z=0).run(1).state.roots[0]
    assert float((roots[MONSTER] - roots[HUNTER]).norm()) == pytest.approx(1.2, abs=0.01)


@pytest.mark.parametrize(("rules", "on_top"), [(("terrain_collider",), False), ((), True)])
def test_a_cliff_cannot_be_walked_up(world, rules, on_top):
    heights = torch.zeros_like(world.heights)
    heights[:, 24:60] = 2.0  # from z = 12 m on
    duel = Duel(world, z=9, rules=rules, heights=heights).run(40, "back")
    assert bool(duel.state.roots[0, HUNTER, 2] > 12) == on_top


def test_the_collider_leaves_a_jump_alone(world):
    assert Duel(world, z=15).run(21, monster="pounce").state.roots[0, MONSTER, 1] > 1.0


def test_the_collider_runs_last_and_a_rule_is_held_once():
    rules = resolve_rules(["terrain_collider", "body_collision", "terrain_collider"])
    assert [rule.name for rule in rules] == ["body_collision", "terrain_collider"]


class Drift(Rule):
    def apply(self, state, previous, world):
        return replace(state, roots=state.roots + torch.tensor([0.5, 0, 0]))


def test_what_a_rule_changes_is_written_back_into_the_root_step(world):
    state = Duel(world, z=20, rules=(Drift(),)).run(1).state
    torch.testing.assert_close(state.pose[0, 0], torch.tensor([0.5, 0, 0]))
    torch.testing.assert_close(state.repair[0, MONSTER], torch.tensor([0.5, 0, 0]))


@pytest.mark.parametrize(("command", "monster"), [("dodge_back", "idle"), ("idle", "pounce")])
def test_the_collider_changes_no_frame_of_a_roll_or_jump_on_flat_ground(world, command, monster):
    free, held = (Duel(world, z=20, rules=rules) for rules in ((), ("terrain_collider",)))
    for _ in range(40):
        roots = [duel.run(1, command, monster).state.roots for duel in (free, held)]
        torch.testing.assert_close(*roots, atol=0.03, rtol=0)


def test_past_the_cap_each_body_moves_half_the_excess(world):
    state = Duel(world, z=10).state
    roots = SeparationCapRule(6).apply(state, state, Duel(world).world).roots[0]
    torch.testing.assert_close(roots[:, 2], torch.tensor([2.0, 8.0]), atol=1e-3, rtol=0)


def test_the_limits_hold_from_the_first_frame_whatever_runs_after_them(dynamics):
    rules = (SeparationCapRule(5), ArenaBoundsRule(4), Drift(), *DEFAULT_RULES)
    env = make_vec(48, dynamics=dynamics, rules=rules)
    frames = frames_of(env, np.full((20, 48), env.commands.index("back")))
    assert 4.99 < separations(frames).max() <= 5
    centre = frames.ledger.facts["arena_centre"][:, :, None]
    assert 3.99 < (frames.roots[..., ::2] - centre).norm(dim=-1).max() <= 4


def test_the_cap_holds_without_dragging_a_body_up_a_cliff(world):
    heights = torch.zeros_like(world.heights)
    heights[:, 100:] = heights[:, :7] = 2.0  # the monster's ledge ends at z = 3.5 m
    duel = Duel(world, z=5.5, rules=("separation_cap", "terrain_collider"), heights=heights)
    duel.state.headings[0, MONSTER] = np.pi
    states = [duel.run(1, monster="run").state for _ in range(40)]
    assert 5.9 < max(map(separations, states)) <= 6
    assert max(state.roots[0, HUNTER, 1] for state in states) < 0.7


def test_a_body_put_past_the_cap_is_back_within_a_frame():
    env = make_vec(32, rules=(*DEFAULT_RULES, "separation_cap"), frame_skip=1)
    env.reset(seed=0)
    env.edit("monster.x += 30")
    env.step(np.zeros(32, int))
    assert separations(env.simulation.state).max() <= 6


def test_bodies_start_inside_an_arena_with_a_fixed_centre():
    env = make_vec(16, rules=[{"rule": "arena_bounds", "radius": 8, "centre": [-40, 3]}])
    env.reset(seed=0)
    state = env.simulation.state
    assert (state.roots[..., ::2] - torch.tensor([-40, 3])).norm(dim=-1).max() <= 8
    assert separations(state).min() > 5.9


@given(st.integers(0, 2**31), st.floats(0.001, 0.3))
def test_bones_get_their_lengths_back_and_keep_their_directions(world, seed, noise):
    state = Duel(world).state
    bent = state.pose + noise * torch.randn(
        state.pose.shape, generator=torch.Generator().manual_seed(seed)
    )
    pose = BoneLengthsRule().prepare(world).apply(replace(state, pose=bent), state, world).pose
    for name, lengths in world.rest_lengths.items():
        child, parent = world.skeleton.bones[name].T
        before, after = (each[0, child] - each[0, parent] for each in (bent, pose))
        torch.testing.assert_close(after.norm(dim=-1), lengths, atol=1e-4, rtol=0)
        assert torch.cosine_similarity(before, after).min() > 0.999


def test_a_repair_reaches_the_networks_history():
    def stoop(state, previous, world):
        state.pose[:, 1:54] *= torch.where(state.frame == 1, 0.5, 1.0)[:, None, None]
        return state

    plain, repaired = (
        frames_of(make_vec(2, rules=rules), np.zeros((1, 2), int)) for rules in ((), (stoop,))
    )
    assert (plain.pose[2] - repaired.pose[2]).abs().max() > 0.01


def test_info_says_how_far_each_rule_moved_a_body():
    env = make_vec(4, rules=(Drift(), "bone_lengths", "arena_bounds"))
    env.reset(seed=0)
    info = env.step(np.zeros(4, int))[-1]
    np.testing.assert_allclose(info["correction_Drift"], 4 * 0.5, atol=1e-4)
    assert ((info["correction_bone_lengths"] > 0) & (info["correction_bone_lengths"] < 0.5)).all()
    assert not info["correction_arena_bounds"].any()


@pytest.mark.parametrize(("once", "potions"), [(True, 1), (False, 3)])
@pytest.mark.parametrize("as_text", [True, False])
def test_a_trigger_sets_a_lasting_fact_and_applies_its_effect(as_text, once, potions):
    def refill(state, world):
        state.ledger.potions[:, HUNTER].add_(1).clamp_(max=3)
        return state

    when = "hunter.health < 50" if as_text else lambda state, _: state.ledger.health[:, 1] < 50
    rule = TriggerRule(when, "hurt", "hunter.potions += 1" if as_text else refill, once)
    env, idle = make_vec(2, rules=[rule]), np.zeros(2, int)
    env.reset(seed=0)
    env.edit("hunter.potions = 0")
    env.edit("hunter.health = 40", rows=[1])
    assert env.step(idle)[-1]["trigger_hurt"].tolist() == [False, True]
    assert env.simulation.state.ledger.potions[:, HUNTER].tolist() == [0, potions]
    env.edit("hunter.health = 100")
    snapshot = env.get_state()
    assert env.step(idle)[-1]["trigger_hurt"].tolist() == [False, True]
    env.reset()
    assert not env.step(idle)[-1]["trigger_hurt"].any()
    env.set_state(snapshot)
    assert env.step(idle)[-1]["trigger_hurt"].tolist() == [False, True]


def test_a_triggers_effect_is_rewarded_in_the_same_step():
    kill = {"rule": "trigger", "when": ["frame >= 2", "hunter.move == guard"]}
    env = make_vec(2, rules=[kill | {"effect": "monster.health -= 1000"}])
    env.reset(seed=0)
    _, rewards, terminated, *_ = env.step([env.commands.index("guard"), 0])
    assert (rewards.tolist(), terminated.tolist()) == ([15, 0], [True, False])


@pytest.mark.parametrize(
    ("rule", "message"),
    [
        ("seperation_cap", "Did you mean 'separation_cap'"),
        ("separation_cap:max_distanse=3", "Did you mean 'max_distance'"),
        ("separation_cap:max_distance=nan", "must be a number from"),
        ("separation_cap:max_distance", "Cannot read the rule"),
        ({"max_distance": 3}, "names no rule"),
        ({"rule": "arena_bounds", "centre": 3}, "must be a pair"),
        ("trigger", "missing a required argument: 'when'"),
        ({"rule": "trigger", "when": "frame > 3"}, "would do nothing"),
        ({"rule": "trigger", "when": "hunter.helth < 3", "fact": "a"}, "mean 'hunter.health'"),
        ({"rule": "trigger", "when": "exit()", "fact": "a"}, "Cannot read 'exit"),
        ({"rule": "trigger", "when": "frame > x", "fact": "a"}, "must be a number"),
        ({"rule": "trigger", "when": "frame > 1", "effect": "frame = 0"}, "quantity to set"),
        (Drift, r"Give an object: Drift\(\)"),
        (lambda state: state, r"must take \(state, previous, world\)"),
    ],
)
def test_a_rule_that_cannot_run_is_refused_as_the_env_is_made(rule, message):
    with pytest.raises(ValueError, match=message):
        make_vec(1, rules=[rule])
