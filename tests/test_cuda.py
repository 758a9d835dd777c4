import numpy as np
import pytest
import torch
from helpers import make_vec, play, random_actions

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")


def test_the_gpu_agrees_with_the_cpu(dynamics):
    cpu, gpu = (make_vec(8, dynamics=dynamics, device=device) for device in ("cpu", "cuda"))
    cpu.reset(seed=0), gpu.reset(seed=0)
    actions = random_actions(5, 8)
    np.testing.assert_allclose(play(gpu, actions), play(cpu, actions), atol=0.01)
    np.testing.assert_allclose(
        cpu.set_state(gpu.get_state()), gpu.set_state(gpu.get_state()), atol=1e-3
    )


def test_bad_actions_on_the_gpu_are_flagged():
    env = make_vec(2, device="cuda", output="torch")
    env.reset(seed=0)
    assert env.step(torch.tensor([1, 99], device="cuda"))[4]["invalid_action"].tolist() == [
        False,
        True,
    ]


@pytest.mark.parametrize("obs_mode", ["control", "rgb"])
def test_pictures_on_the_gpu_agree_with_the_cpu(obs_mode, dynamics):
    cpu, gpu = (
        make_vec(4, obs_mode=obs_mode, dynamics=dynamics, device=device)
        .reset(seed=0)[0]
        .astype(int)
        for device in ("cpu", "cuda")
    )
    assert np.abs(cpu - gpu).mean() < 1.5
