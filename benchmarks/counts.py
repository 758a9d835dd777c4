"""Counts what a step would ask of a GPU, with no GPU, and prints JSON.

Eager operations are counted on meta tensors. For a compiled step, Inductor lowers and fuses the
traced step for a pretended H100, and stops before it generates code. That uses torch's private
interfaces, so it may need mending for another version of torch.
"""

import argparse
import json
import sys
from contextlib import ExitStack
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import gymnasium as gym
import numpy as np
import torch
from torch._functorch.aot_autograd import aot_export_module
from torch._inductor import compile_fx
from torch._inductor.debug import DebugContext
from torch._inductor.decomposition import select_decomp_table
from torch._inductor.graph import GraphLowering
from torch._inductor.scheduler import NopKernelSchedulerNode
from torch._inductor.virtualized import V
from torch._subclasses import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.fx.node import map_aggregate
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

import marionette_env
from marionette_env.agents.timing import spread_episodes
from marionette_env.state import trees

META, CUDA = torch.device("meta"), torch.device("cuda", 0)
H100 = SimpleNamespace(
    name="H100",
    gcnArchName="H100",
    major=9,
    minor=0,
    multi_processor_count=132,
    max_threads_per_multi_processor=2048,
    regs_per_multiprocessor=65536,
    warp_size=32,
    total_memory=80 * 2**30,
)
INTERFACE = "torch._dynamo.device_interface.CudaInterface"
PRETENDED = {
    "torch.cuda.get_device_properties": H100,
    f"{INTERFACE}.get_device_properties": H100,
    f"{INTERFACE}.Worker.get_device_properties": H100,
    "torch.cuda.get_device_capability": (9, 0),
    "torch.cuda.current_device": 0,
    "torch.cuda._lazy_init": None,
    "torch._inductor.scheduler.has_triton": True,
}


class Counter(TorchDispatchMode):
    """Bytes are each operation's inputs and outputs. Views launch nothing, and are left out."""

    operations = size = 0

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        result = function(*args, **kwargs or {})
        if not function.is_view:
            tensors = filter(torch.is_tensor, tree_leaves((args, kwargs, result)))
            self.operations += 1
            self.size += sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors)
        return result


def count(rows, **settings):
    env = gym.make_vec(marionette_env.ENV_ID, rows, device="meta", output="torch", **settings)
    actions, graphs = torch.zeros(rows, dtype=torch.long, device=META), env.simulation.engine.graphs
    env.reset()
    with mock.patch.object(graphs, "run", wraps=graphs.run) as run:
        env.step(actions)
    with Counter() as eager:
        env.step(actions)
    _, step, state, taken = run.call_args.args
    given = {"state": state, "actions": taken}

    def work(tree):
        return dict(zip(("state", "result"), step(tree["state"], tree["actions"]), strict=True))

    inputs, outputs = trees.leaves(given), trees.leaves(work(given))
    traced = make_fx(lambda *each: trees.leaves(work(trees.with_leaves(given, each))))(*inputs)
    kernels, size = scheduled(traced, inputs)
    # A replay copies its inputs in and its results out, with one launch for each type.
    copies = sum(len({each.dtype for each in side}) for side in (inputs, outputs))
    size += 2 * sum(each.nbytes for each in inputs + outputs)
    return {
        "eager_operations": eager.operations,
        "eager_mb_per_env": eager.size / rows / 1e6,
        "compiled_launches": kernels + copies,
        "compiled_mb_per_env": size / rows / 1e6,
    }


def scheduled(traced, inputs):
    """The kernels that Inductor would launch, and the bytes that they read and write."""
    # A CPU build cannot rewrite a graph for CUDA, so it stays on meta tensors until it is lowered.
    constants = traced.graph.find_nodes(op="get_attr")
    inputs = [*inputs, *(getattr(traced, node.target) for node in constants)]
    for number, node in enumerate(constants):
        with traced.graph.inserting_after(traced.graph.find_nodes(op="placeholder")[-1]):
            node.replace_all_uses_with(traced.graph.placeholder(f"constant_{number}"))
        traced.graph.erase_node(node)
    for node in traced.graph.nodes:
        node.meta.clear()
    traced.graph.set_codegen(torch.fx.CodeGen())
    module = torch.fx.GraphModule({}, traced.graph)
    module, _ = aot_export_module(
        module, inputs, trace_joint=False, decompositions=select_decomp_table()
    )

    def propagate(place):
        fakes = [
            torch.empty_strided(t.shape, t.stride(), dtype=t.dtype, device=place(t.device))
            for t in inputs
        ]
        for node in module.graph.nodes:
            node.meta.clear()
            node.args, node.kwargs = map_aggregate((node.args, node.kwargs), place)
        compile_fx.fake_tensor_prop(module, fakes)
        return fakes

    with ExitStack() as stack:
        for name, answer in PRETENDED.items():
            stack.enter_context(mock.patch(name, return_value=answer))
        mode = stack.enter_context(FakeTensorMode(allow_non_fake_inputs=True))
        stack.enter_context(V.set_fake_mode(mode))
        compile_fx.view_to_reshape(module)
        propagate(lambda value: value)
        compile_fx._recursive_post_grad_passes(module, is_inference=True)
        fakes = propagate(on_cuda)
        lowering = GraphLowering(module, fakes, is_inference=True)
        stack.enter_context(V.set_graph_handler(lowering))
        stack.enter_context(V.set_debug_handler(DebugContext()))
        stack.enter_context(V.set_extern_kernel_nodes([]))
        lowering.run(*fakes)
        lowering.init_wrapper_code()
        lowering._update_scheduler()
        nodes = [n for n in lowering.scheduler.nodes if type(n) is not NopKernelSchedulerNode]
        return len(nodes), sum(node.get_read_write_buffers_sizes() for node in nodes)


def on_cuda(value):
    return CUDA if isinstance(value, torch.device) and value == META else value


def waits_under_sb3(rows, steps=12):
    """On the tests' stand-in for a GPU, in steps after its graphs are made."""
    sys.path.append(str(Path(__file__).parents[1] / "tests"))
    from pretend_gpu import pretend_gpu

    with pretend_gpu() as gpu:
        env, totals, ended = marionette_env.make_sb3_env(rows, seed=0, device="meta"), [], 0
        env.reset()
        spread_episodes(env.simulation)
        for _ in range(steps):
            ended += env.step(np.zeros(rows, int))[2].sum()
            totals.append(len(gpu.waits))
    return {"most_waits": int(np.diff(totals[steps // 2 :]).max()), "episodes_ended": int(ended)}


@torch.no_grad()
def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--num-envs", type=int, default=1024)
    rows = parser.parse_args().num_envs
    figures = {
        "num_envs": rows,
        "torch": torch.__version__,
        "state": count(rows),
        "painted": count(rows, obs_mode="rgb"),
        "painted, same-step autoreset": count(rows, obs_mode="rgb", autoreset_mode="same_step"),
        "sb3": waits_under_sb3(rows),
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    main()
