"""What the tests of CUDA graphs share."""

import numpy as np
from helpers import random_actions
from pretend_gpu import pretend_gpu

PLAIN = {"precision": "float32", "fused": False, "frame_skip": 2}
ACTIONS = random_actions(7, 3)


def on_both(script, compiler=None):
    """``script(device)`` must give the same on the CPU and on the stand-in."""
    expected = script("cpu")
    with pretend_gpu(compiler) as gpu:
        found = script("meta")
    np.testing.assert_equal(found, expected)
    return gpu


def launches(env):
    return env.unwrapped.execution_plan()[-1]


def reads_a_value(state, previous, world):
    if state.frame.max().item() % 3 == 0:
        state.roots[:, 1, 0] += 0.5
    return state


def recorded(device):
    """Settings with which a user's code goes into the graph."""
    return {"device": device, "cuda_graph": device != "cpu"} | PLAIN
