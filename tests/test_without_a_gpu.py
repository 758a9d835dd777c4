"""What the GPU needs of a step, shown on tensors without data, under the tracer, and on the CPU."""

import numpy as np
import pytest
import torch
from helpers import EVERY_RULE, make_vec, random_actions
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

from marionette_env.painter import network
from marionette_env.state.trees import clone, named_tensors


class OnlyOnTheDevice(TorchDispatchMode):
    """Meta tensors refuse to give a value or a shape that depends on one. This also refuses what a
    CUDA graph cannot hold: a tensor that comes from the host, or goes to it."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        tensors = [each for each in tree_leaves((args, kwargs, result)) if torch.is_tensor(each)]
        if any(each.is_meta for each in tensors):
            assert all(each.is_meta or each.dim() == 0 for each in tensors), function
            self.calls.append((function, [each.shape for each in tensors]))
        return result


class NoListsAsTensors(TorchFunctionMode):
    """On a GPU a list is copied from the host, which a meta tensor does not show."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, target = function.__name__, (kwargs or {}).get("device")
        if name in ("__getitem__", "__setitem__") and args[0].is_meta:
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            assert not any(isinstance(part, list | tuple | np.ndarray) for part in index)
        assert name != "new_tensor"
        assert name not in ("tensor", "as_tensor") or str(target) != "meta"
        return function(*args, **kwargs or {})


def keep_still(state, previous, world):
    return state


@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"autoreset_mode": "same_step", "max_episode_steps": 5, "dynamics": "game"},
        {"task": "crests", "rules": (*EVERY_RULE, keep_still)},
        {"obs_mode": "state+rgb", "task": "crests"},
        {"obs_mode": "rgb", "dynamics": "game", "image_size": 8},
    ],
    ids=lambda settings: "-".join(settings) or "default",
)
def test_a_step_with_its_autoreset_never_touches_the_host(settings):
    env = make_vec(3, device="meta", output="torch", frame_skip=1, **settings)
    actions, modes = torch.zeros(3, dtype=torch.long, device="meta"), []
    env.reset()
    for _ in range(2):
        with NoListsAsTensors(), OnlyOnTheDevice() as mode:
            results = env.step(actions)
            env.action_masks()
        modes.append(mode)
    assert all(each.is_meta for each in tree_leaves(results))
    assert modes[0].calls == modes[1].calls != []


@pytest.mark.parametrize(
    "stray",
    [
        lambda state: state.frame.sum().item(),
        lambda state: state.ended.nonzero(),
        lambda state: state.roots + torch.ones(3),
        lambda state: state.roots + torch.tensor([1, 2, 3], device=state.device),
        lambda state: state.roots[:, [0]],
    ],
)
def test_that_check_catches_a_stray_use_of_the_host(stray):
    env = make_vec(
        3, device="meta", output="torch", rules=[lambda state, *_: (stray(state), state)[1]]
    )
    actions = torch.zeros(3, dtype=torch.long, device="meta")
    env.reset()
    with (
        pytest.raises((AssertionError, RuntimeError, NotImplementedError)),
        NoListsAsTensors(),
        OnlyOnTheDevice(),
    ):
        env.step(actions)


@pytest.mark.parametrize(
    "settings", [{"task": "crests", "rules": EVERY_RULE}, {"dynamics": "game"}]
)
def test_the_frame_traces_as_one_graph(settings):
    env = make_vec(3, fused=False, frame_skip=1, **settings)
    env.reset(seed=0)
    simulation, graphs = env.simulation, []

    def frame(state, commands):
        following, outcome = simulation.engine.step(state, commands, can_sync=False)
        return {
            "state": following,
            "outcome": outcome,
            "seen": simulation.engine.observe(following)[1],
        }

    def keep(graph, _):
        graphs.append(graph)
        return graph

    torch.compiler.reset()
    traced, state = torch.compile(frame, fullgraph=True, backend=keep), simulation.state
    for commands in torch.from_numpy(random_actions(3, 3)):
        expected = frame(clone(state), commands)
        found = traced(clone(state), commands)
        torch.testing.assert_close(named_tensors(found), named_tensors(expected), rtol=0, atol=1e-3)
        state = clone(expected["state"])
    assert len(graphs) == 1


def test_an_eager_state_step_keeps_to_its_number_of_operations():
    env = make_vec(1024, device="meta", output="torch")
    actions = torch.zeros(1024, dtype=torch.long, device="meta")
    env.reset()
    env.step(actions)
    with OnlyOnTheDevice() as mode:
        env.step(actions)
    assert 0 < sum(not function.is_view for function, _ in mode.calls) <= 3000


def test_a_graph_is_refused_on_the_cpu():
    with pytest.raises(ValueError, match="needs device='cuda'"):
        make_vec(2, output="torch", cuda_graph=True)


def test_the_painters_dense_look_up_of_ids_skips_id_zero_as_the_sparse_one_does():
    control, table = (
        torch.zeros(1, 2, 4, 3, dtype=torch.uint8),
        torch.arange(4 * 256.0).view(4, 256, 1),
    )
    control[0, 0, 1, 1], control[0, 1, 0, 1] = 7, 9
    assert network._codes_of_all(control, table).flatten().tolist() == [256 + 7 + 512 + 9, 0]
