"""Which device "auto" takes, on a machine that is made to seem to have a GPU."""

import importlib
import sys
from contextlib import contextmanager
from pathlib import Path
from unittest import mock

import pytest
import torch
from helpers import make, make_vec
from torch.backends import cudnn

from marionette_env import make_sb3_env
from marionette_env.agents import learner
from marionette_env.engine.devices import choose_device
from marionette_env.engine.settings import Settings
from marionette_env.isolation import exact_convolutions, isolated
from marionette_env.kernels import gpu


@pytest.fixture
def has_a_gpu(monkeypatch):
    for name, answer in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)
    monkeypatch.setattr(gpu, "_is_installed", lambda: True)


@pytest.mark.parametrize(
    ("settings", "least"),
    [
        ({}, 2048),
        ({"dynamics": "game"}, 8192),
        ({"dynamics": "own_code:Model"}, 64),
        ({"obs_mode": "control"}, 256),
        ({"obs_mode": "rgb", "dynamics": "game"}, 256),
        ({"obs_mode": "state+rgb"}, 16),
    ],
)
def test_auto_takes_the_gpu_from_the_documented_number_of_envs(has_a_gpu, world, settings, least):
    (below, reason), (at, _) = (
        choose_device(Settings(**settings), world, rows) for rows in (least - 1, least)
    )
    assert (below.type, at.type) == ("cpu", "cuda")
    assert f"from {least:,} envs" in reason


@pytest.mark.parametrize(
    ("settings", "kind"),
    [
        ({"obs_mode": "rgb"}, "cpu"),
        ({"obs_mode": "control"}, "cpu"),
        ({"obs_mode": "state+rgb", "dynamics": "game"}, "cpu"),
        ({}, "cuda"),
        ({"obs_mode": "rgb", "painter": "own_code:Inverter"}, "cuda"),
        ({"obs_mode": "control", "dynamics": "own_code:Glide"}, "cuda"),
    ],
)
def test_without_triton_pictures_stay_on_the_cpu_unless_a_network_may_be_large(
    has_a_gpu, monkeypatch, world, settings, kind
):
    monkeypatch.setattr(gpu, "_is_installed", lambda: False)
    device, reason = choose_device(Settings(**settings), world, 10_000)
    assert device.type == kind
    assert ("Triton is not installed" in reason) == (kind == "cpu")


@contextmanager
def precision_of(owner, precision):
    """Monkeypatch cannot undo these settings, which are no attributes."""
    before, owner.fp32_precision = owner.fp32_precision, precision
    try:
        yield
    finally:
        owner.fp32_precision = before


@pytest.mark.parametrize(
    ("owner", "precision"),
    [(torch.backends, "tf32"), (cudnn.conv, "ieee"), (cudnn.rnn, "ieee")],
    ids=["all", "convolutions", "recurrent layers"],
)
def test_exact_convolutions_change_one_setting_and_restore_it(monkeypatch, owner, precision):
    monkeypatch.setattr(cudnn, "deterministic", True)
    monkeypatch.setattr(cudnn, "benchmark", True)

    def read():
        return (
            cudnn.conv.fp32_precision,
            cudnn.rnn.fp32_precision,
            cudnn.deterministic,
            cudnn.benchmark,
        )

    with precision_of(owner, precision):
        before = read()
        with exact_convolutions(torch.device("cuda")):
            assert read() == ("ieee", *before[1:])
        assert read() == before


def test_products_follow_torchs_global_precision_again_after_a_call():
    products = torch.backends.cuda.matmul
    with precision_of(products, "none"), precision_of(torch.backends, "tf32"):
        assert isolated(lambda: products.fp32_precision)() == "ieee"
        assert products.fp32_precision == "tf32"
        torch.backends.fp32_precision = "ieee"
        assert products.fp32_precision == "ieee"


def test_make_gpu_takes_every_other_figure_before_it_compiles(monkeypatch, tmp_path):
    monkeypatch.syspath_prepend(Path(__file__).parents[1] / "benchmarks")
    monkeypatch.setattr(sys, "argv", ["gpu.py", "--device", "cpu", "--out", f"{tmp_path}/out"])
    script, started = importlib.import_module("gpu"), []

    def start(name, *_):
        started.append(name)
        part = mock.Mock(finish=lambda deadline: {"status": "completed"})
        part.name = name
        return part

    monkeypatch.setattr(script, "Part", start)
    assert not script.main()
    assert started[-1] == "compiled"
    assert started == sorted(started, key=lambda name: "compile" in name)
    monkeypatch.setattr(script.gpu_parts, "rate", mock.Mock())
    for part in (script.gpu_parts.states, script.gpu_parts.pictures):
        assert [way for figures in part("cpu", tmp_path) for way in figures] == ["eager", "graph"]


def test_torch_output_keeps_the_gpu_and_int8_keeps_the_cpu(has_a_gpu, world):
    assert choose_device(Settings(), world, 1, gives_tensors=True)[0].type == "cuda"
    assert choose_device(Settings(cuda_graph=True), world, 1)[0].type == "cuda"
    assert choose_device(Settings(precision="int8"), world, 2**16)[0].type == "cpu"


def test_a_single_env_stays_on_the_cpu_and_says_why(has_a_gpu):
    entry = make(device="auto").unwrapped.execution_plan()[-1]
    assert (entry["stage"], entry["runs_in"]) == ("device", "cpu")
    assert "there are 1" in entry["reason"]


def test_the_learners_device_is_chosen_apart(has_a_gpu):
    states, pixels = (make_sb3_env(2, obs_mode=mode) for mode in ("state", "control"))
    assert pixels.device.type == states.device.type == "cpu"
    assert [learner.policy_device(env) for env in (states, pixels)] == ["cpu", "cuda:0"]
    assert learner.policy_device(states, "cuda") == "cuda:0"


def test_meta_tensors_are_refused_where_values_are_needed(cli):
    with pytest.raises(ValueError, match="output='torch'"):
        make_vec(2, device="meta").reset()
    assert "hold no data" in cli("evaluate", "idle", "--device", "meta")
