"""The env in other processes, under a caller's torch settings, and where Numba is hampered."""

import shutil
import subprocess
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest
import torch
from helpers import make, make_vec, play, random_actions, run_python

import marionette_env
from marionette_env.agents.planner import Planner
from marionette_env.engine import devices
from marionette_env.fitting.process_group import launched_group
from marionette_env.tasks import Hunt
from marionette_env.worlds.folder import BUNDLED, load_world
from marionette_env.wrappers import BoneLengths

PACKAGE = Path(marionette_env.__file__).parent


@pytest.mark.parametrize("method", ["fork", "spawn", "forkserver"])
def test_workers_of_a_parent_that_has_used_its_threads(method):
    script = """
        import sys, gymnasium as gym, numpy as np, torch
        from stable_baselines3.common.env_util import make_vec_env
        from stable_baselines3.common.vec_env import SubprocVecEnv
        torch.set_num_threads(2)
        torch.rand(2**20).sin().sum()
        name, given = "marionette_env:Marionette-v0", {"device": "cpu", "obs_mode": "control"}
        # First, so that the package is imported only after the fork.
        venv = SubprocVecEnv([lambda: gym.make(name, **given)], sys.argv[1])
        venv.seed(0), venv.reset()
        first = venv.step(np.ones(1, int))[0]
        venv.close()
        for mode, more in (("async", {"context": sys.argv[1]}), ("sync", {})):
            envs = gym.make_vec(name, 2, mode, more, **given)
            envs.reset(seed=0)
            assert np.array_equal(envs.step(np.ones(2, int))[0][0], first[0])
            envs.close()
        print(torch.get_num_threads())
    """
    done = run_python(script, method)
    assert done.stdout == "2\n", done.stderr


def test_a_forked_child_of_a_cuda_process_gets_the_cpu_or_a_remedy(monkeypatch):
    def fail():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess")

    for name, stand_in in {
        "is_available": lambda: True,
        "device_count": lambda: 1,
        "init": fail,
    }.items():
        monkeypatch.setattr(torch.cuda, name, stand_in)
    monkeypatch.setattr(devices, "is_forked", lambda: True)
    assert devices.resolve_device("auto").type == "cpu"
    with pytest.raises(ValueError, match="'spawn'"):
        devices.resolve_device("cuda")


def test_more_processes_than_gpus_are_refused(cli, tmp_path, monkeypatch):
    assert "--device cuda." in cli("record", "--out", tmp_path, "--ray", "--device", "cuda:1")
    for name, value in {"WORLD_SIZE": "2", "LOCAL_WORLD_SIZE": "2", "LOCAL_RANK": "0"}.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with pytest.raises(ValueError, match="--nproc-per-node 1"):
        launched_group(torch.device("cuda"))


@contextmanager
def changed(getter, setter, value):
    before = getter()
    setter(value)
    try:
        yield
        assert getter() == value
    finally:
        setter(before)


CALLERS = {
    "autocast": lambda: torch.autocast("cpu"),
    "inference mode": torch.inference_mode,
    "float64": lambda: changed(torch.get_default_dtype, torch.set_default_dtype, torch.float64),
    "default device": lambda: torch.device("meta"),
    "fast products": lambda: changed(
        torch.get_float32_matmul_precision, torch.set_float32_matmul_precision, "medium"
    ),
    "deterministic": lambda: changed(
        torch.are_deterministic_algorithms_enabled, torch.use_deterministic_algorithms, True
    ),
}


def session(world, fused):
    env = BoneLengths(make_vec(2, world=world, obs_mode="state+rgb", task="crests", fused=fused))
    core = env.unwrapped
    env.reset(seed=0)
    seen = env.step([1, 9])[0]
    futures = core.rollout(core.get_state(), [[1, 2]]).observations
    plan = Planner(env, candidates=8, horizon=1, rounds=1).predict(seen)[0]
    return env, [
        *seen.values(),
        futures,
        plan,
        core.render_rows(0, "game"),
        core.joints()["hunter"],
    ]


@pytest.fixture(scope="module", params=[True, False], ids=["kernels", "torch"])
def usual(request):
    return request.param, session("arena", request.param)[1]


@pytest.mark.parametrize("caller", CALLERS)
def test_a_callers_torch_settings_change_nothing(usual, caller, tmp_path):
    world = shutil.copytree(BUNDLED["arena"], tmp_path / "world")  # so that nothing is cached
    with CALLERS[caller]():
        env, results = session(world, usual[0])
    for found, expected in zip(results, usual[1], strict=True):
        np.testing.assert_array_equal(found, expected, strict=True)
    env.unwrapped.simulation.state.ledger.health.mul_(0.5)  # no inference tensor
    env.step([1, 1])


STEP = """
    import gymnasium as gym, numpy as np, warnings
    warnings.simplefilter("always")
    env = gym.make("marionette_env:Marionette-v0", device="cpu", precision="float32", obs_mode=MODE)
    env.reset(seed=0)
    seen = env.step(1)[0]
    print(env.unwrapped.execution_plan()[0]["runs_in"], np.abs(seen.astype(float)).mean())
"""
BROKEN_INTRINSIC = """
    from llvmlite import ir
    ir.IRBuilder.call = None
"""


@pytest.mark.parametrize(
    ("before", "variables", "mode"),
    [("", {"NUMBA_DISABLE_JIT": "1"}, "rgb"), (BROKEN_INTRINSIC, {}, "control")],
    ids=["disabled", "cannot compile"],
)
def test_without_numba_it_runs_in_torch_with_one_warning(before, variables, mode, tmp_path):
    script = before + STEP.replace("MODE", repr(mode))
    done = run_python(script, NUMBA_CACHE_DIR=str(tmp_path), **variables)
    assert done.stderr.count("Marionette runs in torch") == 1, done.stderr
    env = make(precision="float32", obs_mode=mode)
    env.reset(seed=0)
    runs_in, mean = done.stdout.split()
    assert (runs_in, float(mean)) == ("torch", pytest.approx(env.step(1)[0].mean(), abs=0.1))


PRODUCT = """
    import numpy as np, torch
    from test_kernels import Workspace, matmul, multiply, tiles
    space = Workspace(*(np.zeros((1, 96), kind) for kind in ("f4", "u1", "f4")))
    layer = matmul.pack([(torch.ones(1, 64), torch.zeros(1), tiles.HAS_INT8)])
    multiply(layer, np.eye(1, 64, dtype="f4"), space)
    print(round(float(space.product[0, 0])), sum(multiply.stats.cache_hits.values()))
"""


def test_kernels_compile_without_avx_and_past_a_damaged_or_full_cache(tmp_path):
    def product(**options):
        done = run_python(PRODUCT, NUMBA_CACHE_DIR=str(tmp_path), NUMBA_ENABLE_AVX="0", **options)
        return done.stdout.strip(), done.stderr

    full, said = product(limits={"RLIMIT_FSIZE": 100})
    assert (full, said.count("cannot keep its compiled kernels")) == ("1 0", 1), said
    assert product()[0] == "1 0"
    for path in tmp_path.rglob("*.nbi"):
        path.write_bytes(b"")
    assert [product()[0], product()[0]] == ["1 0", "1 1"]


@pytest.mark.parametrize("method", ["judge", "observe", "props"])
def test_a_task_cannot_send_a_kernel_out_of_range(method):
    def spoil(self, state, *others):
        state.terrain[state.frame > 0] = 10**9
        return getattr(Hunt, method)(self, state, *others)

    env = make_vec(2, task=type("Spoiler", (Hunt,), {method: spoil})(), obs_mode="state+rgb")
    env.reset(seed=0)
    with pytest.raises(ValueError, match="terrain or look out of range"):
        play(env, random_actions(2, 2))


def test_a_world_works_with_windows_line_ends(tmp_path):
    world = shutil.copytree(BUNDLED["arena"], tmp_path / "world")
    for path in world.rglob("*.json"):
        path.write_bytes(path.read_bytes().replace(b"\n", b"\r\n"))
    assert load_world(world).hash == load_world("arena").hash
    seen = [make(world=each, obs_mode="rgb").reset(seed=0)[0] for each in (world, "arena")]
    np.testing.assert_array_equal(*seen)


def test_git_keeps_line_ends_whatever_the_platform(tmp_path):
    shutil.copy(PACKAGE.parent / ".gitattributes", tmp_path)
    (tmp_path / "run").write_bytes(b"a\nb\n")
    for command in ("init -q", "add run", "checkout-index --prefix=clone/ run"):
        git = ["git", "-c", "core.autocrlf=true", *command.split()]
        subprocess.run(git, cwd=tmp_path, check=True)
    assert (tmp_path / "clone/run").read_bytes() == b"a\nb\n"
