"""Steps the kernels and plain float32 torch from the same states."""

from dataclasses import replace

import numpy as np
from helpers import make_vec

from marionette_env.agents.baselines import NoisyPolicy
from marionette_env.state.trees import named_tensors


def side_by_side(rows, steps, precision="float32", wounded=False, player=None, **settings):
    """Each step's results and state, in torch and in kernels. Without a player, it acts at random.

    With ``wounded``, half of the monsters are near their end, and a noisy player fights them.
    """
    tuned = make_vec(rows, precision=precision, **settings)
    plain = make_vec(rows, precision="float32", fused=False, **settings)
    assert [entry["runs_in"] for entry in tuned.execution_plan()].count("kernels") > 5
    seen, _ = tuned.reset(seed=0)
    if wounded:
        seen, player = tuned.edit("monster.health = 110", rows=slice(0, None, 2)), NoisyPolicy
    policy = player and player(tuned)
    tuned.action_space.seed(0)
    for _ in range(steps):
        actions = policy.predict(seen)[0] if policy else tuned.action_space.sample()
        plain.set_state(tuned.get_state())
        pair = []
        for env in (plain, tuned):
            seen, *rest, info = env.step(actions)
            results = dict(zip(("seen", "reward", "over", "cut"), (seen, *rest), strict=True))
            state = env.simulation.state
            # The memory of a row that has ended is never read.
            memory = {name: each[~state.ended] for name, each in state.memory.items()}
            pair.append(results | info | named_tensors(replace(state, memory=memory)))
        yield pair


def assert_kernels_equal_torch(rows, steps, **settings):
    """Gives the names of the results that were ever other than zero."""
    met = set()
    for plain, tuned in side_by_side(rows, steps, **settings):
        assert plain.keys() == tuned.keys()
        for name, expected in plain.items():
            found, expected = np.asarray(tuned[name]), np.asarray(expected)
            assert found.dtype == expected.dtype, name
            tolerance = 0.01 if "controls" in name else 2e-3  # those are in degrees
            np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0, err_msg=name)
            met |= {name} if found.any() else set()
    return met


def assert_all_runs_in_kernels_as_in_torch(world):
    assert {entry["runs_in"] for entry in make_vec(1, world=world).execution_plan()} == {"kernels"}
    assert "pose" in assert_kernels_equal_torch(6, 6, world=world)
