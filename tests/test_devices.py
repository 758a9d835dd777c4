"""Which device "auto" takes, on a machine that is made to seem to have a GPU."""

import pytest
import torch
from helpers import make, make_vec

from marionette_env import make_sb3_env
from marionette_env.agents import learner
from marionette_env.engine.devices import choose_device
from marionette_env.engine.settings import Settings


@pytest.fixture
def has_a_gpu(monkeypatch):
    for name, answer in {"is_available": True, "device_count": 1, "current_device": 0}.items():
        monkeypatch.setattr(torch.cuda, name, lambda answer=answer: answer)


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
