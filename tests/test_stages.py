"""Which stages run in kernels, and what a user's torch code meets between them."""

import copy
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import EVERY_RULE, Staggered, make, make_vec, play, random_actions, same_tensors
from hypothesis import given
from hypothesis import strategies as st
from own_code import Glide, Inverter, tire

from marionette_env.rules import DEFAULT_RULES, SeparationCapRule
from marionette_env.state.trees import clone
from marionette_env.state.world_state import WorldState
from marionette_env.tasks import TASKS


def in_torch(env):
    plan = env.unwrapped.execution_plan()
    assert all(bool(entry["reason"]) == (entry["runs_in"] == "torch") for entry in plan)
    return {entry["stage"]: entry["reason"] for entry in plan if entry["runs_in"] == "torch"}


@pytest.mark.parametrize("task", TASKS)
def test_every_built_in_rule_and_task_has_kernels(task, dynamics):
    rules = EVERY_RULE if dynamics == "game" else (*EVERY_RULE[:-1], "autopilot")
    assert in_torch(make(task=task, rules=rules, dynamics=dynamics)) == {}


class HalfCap(SeparationCapRule):
    pass


@pytest.mark.parametrize(
    ("settings", "stages", "reason"),
    [
        ({"rules": [*DEFAULT_RULES, tire]}, ["rule tire"], "torch alone"),
        ({"rules": [HalfCap()]}, ["rule separation_cap", "rule separation_cap: hold"], "HalfCap"),
        ({"task": Staggered()}, ["task Staggered", "observation: the task's"], "Staggered"),
        ({"dynamics": Glide()}, ["dynamics: choose", "dynamics: move"], "Glide"),
        ({"precision": "bfloat16"}, ["dynamics: choose", "dynamics: move"], "bfloat16"),
        ({"painter": Inverter(), "obs_mode": "rgb", "image_size": 32}, ["painter"], "Inverter"),
    ],
    ids=["rule", "subclass", "task", "dynamics", "precision", "painter"],
)
def test_only_what_lacks_kernels_runs_in_torch_and_says_why(settings, stages, reason):
    slow = in_torch(make(**settings))
    assert list(slow) == stages
    assert all(reason in each for each in slow.values())


def test_both_ways_run_the_same_stages_and_the_plan_follows_changes():
    env, plain = make_vec(2), in_torch(make_vec(2, fused=False))
    assert list(plain) == [entry["stage"] for entry in env.execution_plan()]
    assert set(plain.values()) == {"fused=False"}
    env.simulation.install_rule(tire)
    assert list(in_torch(env)) == ["rule tire"]


def test_bench_prints_the_plan(cli):
    found = cli("bench", "--num-envs", 2, "--seconds", 0.05, "--device", "cpu", "--plain")
    assert found["execution_plan"] == make_vec(2, fused=False).execution_plan()


@pytest.mark.parametrize("rows", [2, 300], ids=["small", "large enough to reuse memory"])
def test_states_that_a_rule_keeps_never_change(rows):
    kept, copies = [], []

    def keep(state, previous, world):
        kept.extend([state, previous])  # unread, so their tensors are not made yet
        return state

    def read(state, previous, world):
        copies.extend(clone(each) for each in (state, previous))
        return state

    env = make_vec(rows, rules=[keep, read])
    env.reset(seed=0)
    kept.clear(), copies.clear()
    play(env, random_actions(3, rows))
    assert len(kept) == 24
    assert all(map(same_tensors, kept, copies))


def test_a_rule_is_given_an_ordinary_state():
    def inspect(state, previous, world):
        assert isinstance(state, WorldState)
        for made in (replace(state), copy.deepcopy(state), pickle.loads(pickle.dumps(state))):
            assert type(made) is WorldState
            assert same_tensors(made, state)
        return state

    env = make(rules=[inspect])
    env.reset(seed=0)
    assert env.step(1)[-1]["correction_inspect"] == 0


def in_place(state):
    state.ledger.stamina.mul_(0.5)


def by_assignment(state):
    state.ledger.stamina = state.ledger.stamina * 0.5


def through_data(state):
    state.ledger.stamina.data = state.ledger.stamina * 0.5


def as_a_strided_view(state):
    state.ledger = replace(state.ledger, stamina=(state.ledger.stamina.T * 0.5).contiguous().T)


@pytest.mark.parametrize("edit", [in_place, by_assignment, through_data, as_a_strided_view])
def test_any_way_to_edit_a_state_takes_effect(edit):
    def rule(state, previous, world):
        edit(state)
        previous.ledger.health.zero_()  # a copy, so it has none
        return state

    seen = []
    for fused in (True, False):
        env = make_vec(3, rules=[rule], precision="float32", fused=fused)
        env.reset(seed=0)
        seen.append(play(env, random_actions(2, 3)))
    np.testing.assert_allclose(*seen, atol=2e-3)
    assert seen[0][-1][:, env.observation_fields["stamina"]].max() < 0.1


@pytest.fixture(scope="module")
def largest_batch():
    env = make_vec(230)
    env.reset(seed=0)
    return env.step(np.ones(230, int))[0]


@given(st.integers(1, 230), st.integers(1, 5), st.booleans())
def test_spans_cover_every_env_once(largest_batch, rows, threads, between_torch):
    env = make_vec(rows, rules=[*DEFAULT_RULES, *[lambda state, *_: state] * between_torch])
    env.reset(seed=0)
    torch.set_num_threads(threads)
    try:
        seen = env.step(np.ones(rows, int))[0]
    finally:
        torch.set_num_threads(1)
    np.testing.assert_array_equal(seen, largest_batch[:rows])
