"""Any sequence of calls gives the same in kernels as in torch."""

import numpy as np
from helpers import EVERY_RULE, Staggered, make_vec
from hypothesis import given, settings
from hypothesis import strategies as st
from own_code import tire

from marionette_env.rules import resolve_rules

ROWS = 4
RULES = resolve_rules([*EVERY_RULE, tire])


def each_row(values):
    return st.lists(values, min_size=ROWS, max_size=ROWS).map(np.array)


CALLS = st.one_of(
    *[st.tuples(st.just("step"), each_row(st.integers(0, 16)))] * 4,
    st.tuples(st.just("reset"), each_row(st.booleans())),
    st.tuples(st.just("save"), st.integers(0, ROWS - 1)),
    st.tuples(st.just("restore"), st.integers(0, ROWS - 1)),
    st.tuples(st.sampled_from(["install", "remove"]), st.sampled_from(RULES)),
)


def replay(calls, **given):
    env = make_vec(ROWS, precision="float32", **given)
    seen, saved = [env.reset(seed=0)[0]], env.get_state(0)
    for call, value in calls:
        if call == "step":
            seen.append(np.column_stack(env.step(value)[:4]))
        elif call == "reset":
            seen.append(env.reset(options={"reset_mask": value})[0])
        elif call == "save":
            saved = env.get_state(value)
        elif call == "restore":
            seen.append(env.set_state(saved, value))
        elif call == "install":
            env.simulation.install_rule(value)
        else:
            env.simulation.remove_rule(value.name)
    return seen


@settings(max_examples=20)
@given(
    st.lists(CALLS, min_size=8, max_size=14),
    st.sampled_from(["learned", "game"]),
    st.sampled_from(["hunt", "crests", Staggered()]),
    st.sampled_from(["next_step", "same_step"]),
)
def test_kernels_and_torch_agree(calls, dynamics, task, mode):
    given = {"dynamics": dynamics, "task": task, "autoreset_mode": mode}
    for found, expected in zip(
        *(replay(calls, fused=f, **given) for f in (True, False)), strict=True
    ):
        np.testing.assert_allclose(found, expected, atol=5e-3, rtol=0)
