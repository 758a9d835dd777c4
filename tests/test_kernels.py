"""The kernels against the plain float32 torch path."""

import multiprocessing
from collections import namedtuple
from dataclasses import replace

import numpy as np
import pytest
import torch
from helpers import frames_of, make, make_vec, play, random_actions, same_tensors
from hypothesis import given
from hypothesis import strategies as st

from marionette_env.agents.baselines import NoisyPolicy
from marionette_env.engine import parts
from marionette_env.envs import capacity
from marionette_env.kernels import matmul, tiles
from marionette_env.kernels.jit import kernel
from marionette_env.precision import has_fast_int8
from marionette_env.rules import DEFAULT_RULES
from marionette_env.state.rows import named_tensors, take_rows

Workspace = namedtuple("Workspace", "product quantised ranges")
HAS_INT8 = has_fast_int8(torch.device("cpu"))
needs_int8 = pytest.mark.skipif(not HAS_INT8, reason="needs AVX-512 VNNI")
PRECISIONS = ["float32", pytest.param("int8", marks=needs_int8)]


def side_by_side(rows, steps, precision="float32", **settings):
    """Each step's results and state in the tuned path, and in the plain one from the same state."""
    tuned = make_vec(rows, precision=precision, **settings)
    plain = make_vec(rows, precision="float32", fused=False, **settings)
    tuned.reset(seed=0)
    seen, player = tuned.edit("monster.health = 110", rows=slice(0, None, 2)), NoisyPolicy(tuned)
    for _ in range(steps):
        actions = player.predict(seen)[0]
        plain.set_state(tuned.get_state())
        pair = []
        for env in (plain, tuned):
            seen, *rest, info = env.step(actions)
            results = (
                dict(zip(("seen", "reward", "over", "cut"), (seen, *rest), strict=True)) | info
            )
            state = env.simulation.state
            # The memory of a row that has ended is never read.
            memory = {name: each[~state.ended] for name, each in state.memory.items()}
            pair.append(results | named_tensors(replace(state, memory=memory)))
        yield pair


@pytest.mark.parametrize(
    "settings",
    [{}, {"task": "crests", "temperature": 0.7, "rules": (*DEFAULT_RULES, "separation_cap")}],
    ids=["whole step", "between torch rules"],
)
def test_in_float32_the_kernels_give_what_torch_gives(dynamics, settings):
    met = set()
    for plain, tuned in side_by_side(48, 25 if settings else 60, dynamics=dynamics, **settings):
        assert plain.keys() == tuned.keys()
        for name, expected in plain.items():
            found, expected = np.asarray(tuned[name]), np.asarray(expected)
            assert found.dtype == expected.dtype, name
            tolerance = 0.01 if "controls" in name else 2e-3  # those are in degrees
            np.testing.assert_allclose(found, expected, atol=tolerance, rtol=0, err_msg=name)
            met |= {name} if found.any() else set()
    events = {"ledger.landed", "ledger.enraged", "ledger.broken", "is_success"}
    assert settings or events | {f"correction_{rule}" for rule in DEFAULT_RULES} <= met


@pytest.mark.parametrize("precision", ["bfloat16", pytest.param("int8", marks=needs_int8)])
def test_lower_precision_moves_a_joint_by_millimetres(precision):
    pairs = list(side_by_side(24, 20, precision))
    gaps = torch.cat([(a["pose"] - b["pose"]).norm(dim=-1).mean(1) for a, b in pairs])
    assert 1e-5 < gaps.median() < 5e-3
    assert gaps.quantile(0.98) < 0.01
    assert pairs[0][1]["pose"].dtype == torch.float32


@pytest.mark.parametrize("precision", PRECISIONS)
def test_a_row_is_the_same_to_the_bit_in_any_batch_on_any_threads(precision, dynamics):
    settings, actions = {"precision": precision, "dynamics": dynamics}, random_actions(12, 113)
    batch, single = make_vec(113, **settings), make(**settings)
    batch.reset(seed=0), single.reset(seed=101)
    torch.set_num_threads(3)
    try:
        seen = play(batch, actions)
    finally:
        torch.set_num_threads(1)
    # The last field is the task's, which is worked out in torch.
    np.testing.assert_array_equal(seen[:, 101, :-1], play(single, actions[:, 101])[:, :-1])


def test_watching_or_an_idle_rule_changes_no_bit(dynamics):
    actions, envs = random_actions(20, 8), [make_vec(8, dynamics=dynamics) for _ in range(3)]
    envs[2].simulation.install_rule(lambda state, previous, world: state)
    envs[0].reset(seed=0)
    play(envs[0], actions)
    for env in envs[1:]:
        last = take_rows(frames_of(env, actions), -1)
        assert same_tensors(last, replace(envs[0].simulation.state, memory={}))


@kernel
def multiply(linears, source, space):
    matmul.multiply(linears, np.intp(0), source, len(source), space)


@given(st.integers(1, 30), st.integers(1, 5), st.integers(1, 70), st.booleans(), st.integers(0, 99))
def test_a_product_of_any_shape_is_numpys(rows, sixteens, outputs, int8, seed):
    rng, int8 = np.random.default_rng(seed), int8 and tiles.HAS_INT8
    weight, bias, source = (
        rng.normal(size=shape).astype("f4")
        for shape in ((outputs, 16 * sixteens), outputs, (rows, 16 * sixteens))
    )
    scales = 10.0 ** rng.integers(-3, 4, (rows, 1)).astype("f4")
    space = Workspace(*(np.zeros((rows, 96), kind) for kind in ("f4", "u1", "f4")))
    linears = matmul.pack([(torch.from_numpy(weight), torch.from_numpy(bias), int8)])
    multiply(linears, source * scales, space)
    errors = (space.product[:, :outputs] - bias) / scales - source @ weight.T
    assert np.abs(errors).max() < (0.7 if int8 else 1e-3)


@pytest.mark.skipif(not tiles.HAS_INT8, reason="needs int8 instructions")
@pytest.mark.parametrize("sign", [-1, 1])
def test_the_largest_bytes_and_weights_do_not_overflow(sign):
    source = np.ones((1, 64), "f4")
    source[0, 0] = 0
    space = Workspace(*(np.zeros((1, 96), kind) for kind in ("f4", "u1", "f4")))
    multiply(matmul.pack([(sign * torch.ones(1, 64), torch.zeros(1), True)]), source, space)
    assert space.product[0, 0] == pytest.approx(63 * sign, rel=1e-4)


def test_a_forked_process_can_step_on_threads():
    env = make_vec(48)
    env.reset(seed=0)
    torch.set_num_threads(2)
    try:
        env.step(np.ones(48, int))
        child = multiprocessing.get_context("fork").Process(
            target=env.step, args=[np.ones(48, int)]
        )
        child.start()
        child.join(60)
        child.kill()
    finally:
        torch.set_num_threads(1)
    assert child.exitcode == 0


def test_precision_is_detected_and_can_be_overridden(monkeypatch):
    assert make_vec(1).precision == ("int8" if HAS_INT8 else "float32")
    assert make_vec(1, precision="bfloat16").precision == "bfloat16"
    assert make_vec(1, fused=False).precision == "float32"
    monkeypatch.setattr(parts, "has_fast_int8", lambda _: False)
    assert make_vec(1).precision == "float32"
    with pytest.raises(ValueError, match="needs a processor with"):
        make_vec(1, precision="int8")
    with pytest.raises(ValueError, match="Did you mean 'float32'"):
        make_vec(1, precision="float23")


def test_a_batch_too_large_for_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(capacity, "free_bytes", lambda _: 2e9)
    with pytest.raises(
        ValueError, match=r"1,000,000 rows need about \d\d\.\d GB .* 2.0 GB are free"
    ):
        make_vec(1_000_000)
    make_vec(20_000)
    with pytest.raises(ValueError, match=r"Use at most .* rows"):
        make_vec(20_000, obs_mode="control", image_size=128)


def test_a_containers_memory_limit_counts(tmp_path):
    (tmp_path / "memory.stat").write_text("anon 400\nfile 500\n")
    for limit, expected in (("1000\n", True), ("max\n", False)):
        (tmp_path / "memory.max").write_text(limit)
        assert (capacity.free_bytes(torch.device("cpu"), tmp_path) == 600) == expected
