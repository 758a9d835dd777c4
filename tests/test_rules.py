import copy
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
import torch
from helpers import HUNTER, MONSTER, Duel, make, make_vec, play, random_actions

from marionette_env import make_sb3_env
from marionette_env.rules import Rule, resolve_rules
from marionette_env.wrappers import BodyCollision, TerrainCollider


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


def test_wrappers_give_what_the_rules_argument_gives():
    wrapped, plain = TerrainCollider(BodyCollision(make_vec(16, rules=()))), make_vec(16)
    assert isinstance(wrapped, gym.vector.VectorWrapper)
    for env in (wrapped, plain):
        env.reset(seed=0)
    np.testing.assert_array_equal(*(play(env, random_actions(30, 16)) for env in (wrapped, plain)))


def test_a_wrapper_replaces_its_rule_and_survives_copies_and_specs():
    env = TerrainCollider(make(), max_slope=2.0)
    venv = make_sb3_env(2, wrappers=[lambda envs: TerrainCollider(envs, 2.0)])
    for each in (env, copy.deepcopy(env), gym.make(env.spec), venv):
        rules = each.unwrapped.simulation.engine.rules
        assert (len(rules), rules[-1].max_slope) == (2, 2.0)


def test_a_wrapper_refuses_another_env():
    with pytest.raises(ValueError, match="needs an env from"):
        TerrainCollider(gym.make("CartPole-v1"))
