"""The kernels against the plain float32 torch path."""

import multiprocessing
import re
from collections import namedtuple
from dataclasses import replace

import numba
import numpy as np
import pytest
import torch
from helpers import (
    EVERY_RULE,
    Staggered,
    frames_of,
    make,
    make_vec,
    play,
    random_actions,
    same_tensors,
)
from hypothesis import given
from hypothesis import strategies as st
from own_code import tire
from parity import assert_kernels_equal_torch, side_by_side
from release.episodes import CASES

from marionette_env.agents.crest_runner import CrestRunner
from marionette_env.engine import builders, memory
from marionette_env.kernels import matmul, tiles
from marionette_env.kernels.activations import arctangent
from marionette_env.kernels.jit import kernel
from marionette_env.kernels.lane_memory import gather_runs, load, store, store_where
from marionette_env.kernels.lanes import LANES, floor, select
from marionette_env.precision import has_fast_int8, processor_has
from marionette_env.rules import DEFAULT_RULES
from marionette_env.state.trees import take_rows
from marionette_env.tasks import TASKS

Workspace = namedtuple("Workspace", "product quantised ranges")
HAS_INT8 = has_fast_int8(torch.device("cpu"))
needs_int8 = pytest.mark.skipif(not HAS_INT8, reason="needs AVX-512 VNNI")
PRECISIONS = ["float32", pytest.param("int8", marks=needs_int8)]


def test_in_float32_the_kernels_give_what_torch_gives(dynamics):
    met = assert_kernels_equal_torch(48, 60, wounded=True, dynamics=dynamics)
    events = {"ledger.landed", "ledger.enraged", "ledger.broken", "is_success"}
    assert events | {f"correction_{rule}" for rule in DEFAULT_RULES} <= met


@pytest.mark.parametrize("case", [name for name in CASES if not name.endswith("default")])
def test_so_do_those_of_each_rule_and_task(case):
    met, rule = assert_kernels_equal_torch(12, 10, **CASES[case]), case.partition("-")[2]
    moves_a_body = rule in ("separation_cap", "arena_bounds", "script_path", "terrain_collider")
    assert not moves_a_body or any(name.startswith(f"correction_{rule}") for name in met)


@pytest.mark.parametrize(
    "task", [kind(time_limit_frames=10) for kind in TASKS.values()], ids=list(TASKS)
)
def test_so_do_all_rules_together_up_to_a_time_limit(task):
    assert "over" in assert_kernels_equal_torch(12, 5, task=task, rules=EVERY_RULE, temperature=0)


def test_so_do_those_of_crests_through_to_the_gate():
    met = assert_kernels_equal_torch(6, 80, task="crests", dynamics="game", player=CrestRunner)
    assert {"crests", "is_success"} <= met


def test_so_do_kernels_between_stages_in_torch():
    rules = (*DEFAULT_RULES, tire, "separation_cap")
    assert "over" in assert_kernels_equal_torch(12, 8, task=Staggered(), rules=rules)


def test_so_do_those_of_a_blind_model(cli, recording, tiny_preset, tmp_path):
    words = ["--preset", tiny_preset, "--set", "sees_other=false", "--steps", 3]
    cli("fit", "dynamics", recording.folder, "--out", tmp_path / "blind", *words)
    assert "pose" in assert_kernels_equal_torch(5, 4, world=tmp_path / "blind")


@pytest.mark.parametrize("precision", ["bfloat16", pytest.param("int8", marks=needs_int8)])
def test_lower_precision_moves_a_joint_by_millimetres(precision):
    pairs = list(side_by_side(24, 20, precision, wounded=True))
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
    np.testing.assert_array_equal(seen[:, 101], play(single, actions[:, 101]))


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


@pytest.mark.parametrize("int8", [False, True])
def test_a_tile_keeps_its_sums_in_registers(int8):
    """On the stack, their speed would differ from one process to the next."""
    if int8 and not has_fast_int8(torch.device("cpu")):
        pytest.skip("AVX2 has too few registers for it")
    tile = tiles.make_tile(tiles.TILE_ROWS, int8)
    compiled = numba.njit(lambda a, b, c, n: tile(a, n, b, n, c, n, (1, 0, 0)))
    compiled.compile((numba.intp,) * 4)
    (assembly,) = compiled.inspect_asm().values()
    assert re.search(r"%[yz]mm", assembly) or not processor_has("avx2")
    assert not re.search(r"%[yz]mm\d+, -?\d*\(%r[sb]p\)", assembly)


@kernel
def _on_lanes(table, values, out):
    y, x = load(values, 0), load(values, LANES)
    store(out[0], 0, arctangent(y, x))
    lines, columns = floor(abs(y)), floor(abs(x))
    store(out[1], 0, table[1, lines, columns])
    runs = gather_runs(table, 3, lines)
    for at in range(4):
        store(out[2 + at], 0, runs[at])
    store_where((y < x) & ~(x > 5), out[6], 0, select(y >= 0, -x, 7))


@given(st.integers(0, 2**32))
def test_lanes_give_what_numpy_gives(seed):
    rng, out = np.random.default_rng(seed), np.zeros((7, LANES), np.float32)
    table, (y, x) = rng.random((2, 9, 10), np.float32), rng.uniform(-8, 8, (2, LANES)).astype("f4")
    _on_lanes(table, np.concatenate([y, x]), out)
    lines, columns = np.abs([y, x]).astype(int)
    chosen = np.where((y < x) & (x <= 5), np.where(y >= 0, -x, 7), 0)
    runs = [table.ravel()[3 + at + lines] for at in range(4)]
    np.testing.assert_allclose(
        out, [np.arctan2(y, x), table[1, lines, columns], *runs, chosen], atol=1e-6
    )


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
    monkeypatch.setattr(builders, "has_fast_int8", lambda _: False)
    assert make_vec(1).precision == "float32"
    with pytest.raises(ValueError, match="needs a processor with"):
        make_vec(1, precision="int8")
    with pytest.raises(ValueError, match="Did you mean 'float32'"):
        make_vec(1, precision="float23")


def test_a_batch_too_large_for_memory_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "free_bytes", lambda _: 2e9)
    with pytest.raises(
        ValueError, match=r"1,000,000 envs need about \d\d\.\d GB .* 2.00 GB are free"
    ):
        make_vec(1_000_000)
    make_vec(20_000)
    with pytest.raises(ValueError, match=r"Use at most .* envs"):
        make_vec(20_000, obs_mode="control", image_size=128)


def test_a_containers_memory_limit_counts(tmp_path):
    (tmp_path / "memory.stat").write_text("anon 400\nfile 500\n")
    for limit, expected in (("1000\n", True), ("max\n", False)):
        (tmp_path / "memory.max").write_text(limit)
        assert (memory.free_bytes(torch.device("cpu"), tmp_path) == 600) == expected
