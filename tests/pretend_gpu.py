"""Gives meta tensors data, so that the code for a GPU runs, with real numbers, where there is none.

It also counts waits for the device, and stands in for CUDA graphs. Like a real one, a graph here
repeats the recorded operations on the same memory, and runs no Python.
"""

from contextlib import ExitStack, contextmanager
from unittest import mock

import torch
import torch._dynamo  # first, since it names the real Generator
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import (
    TorchDispatchMode,
    _disable_current_modes,
    _get_current_dispatch_mode,
)
from torch.utils._pytree import tree_map

from marionette_env.engine import builders
from marionette_env.engine.cuda import capture, graphs
from marionette_env.kernels import gpu

aten = torch.ops.aten
META, CPU = torch.device("meta"), torch.device("cpu")
COMPILE = torch.compile
FOREACH, FUSED = "torch.utils._foreach_utils._get", "torch.optim.optimizer._get"


def leaves(value):
    """This and ``mapped`` run for every operation, where torch's pytrees would be slow."""
    if isinstance(value, list | tuple):
        return [leaf for each in value for leaf in leaves(each)]
    return [value]


def mapped(function, value):
    if isinstance(value, list | tuple):
        return type(value)([mapped(function, each) for each in value])
    return function(value)


def is_on_device(value):
    return (
        value.is_meta
        if torch.is_tensor(value)
        else isinstance(value, torch.device) and value == META
    )


def laid_over(storage, like):
    empty = torch.empty(0, dtype=like.dtype, device=storage.device)
    return empty.set_(storage, like.storage_offset(), like.shape, like.stride())


def data_of(value):
    if not is_on_device(value):
        return value
    return laid_over(value.untyped_storage().data, value) if torch.is_tensor(value) else CPU


def on_device(value):
    if not torch.is_tensor(value):
        return value
    storage = torch.UntypedStorage(value.untyped_storage().nbytes(), device=META)
    storage.data = value.untyped_storage()
    return laid_over(storage, value)


class Device(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.waits, self.graphs_made, self.recorded = [], 0, None
        self.probe = capture.Probe(META)

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function.is_view or not any(map(is_on_device, leaves((*args, *kwargs.values())))):
            return function(*args, **kwargs)
        given, named = mapped(data_of, args), {k: mapped(data_of, v) for k, v in kwargs.items()}
        found = function(*given, **named)
        if function._schema.is_mutable:
            result, found = kwargs.get("out", args[0]) if found is not None else None, None
        else:
            result = found if kwargs.get("device") == CPU else mapped(on_device, found)
        if (
            self.probe.needs_host(function, args, result)
            and function is not aten.lift_fresh.default
        ):
            assert self.recorded is None, (
                f"{function} needs the host, and a graph is being recorded"
            )
            is_copy = function in (aten._to_copy.default, aten.copy_.default)
            is_prompt = (
                is_copy
                and is_on_device(result)
                and (kwargs.get("non_blocking") or args[2:] == (True,))
            )
            self.waits += [] if is_prompt else [function]
        if self.recorded is not None:
            self.recorded.append((function, given, named, found))
        return result

    def begin(self):
        self.recorded, self.graphs_made = [], self.graphs_made + 1

    def end(self):
        recorded, self.recorded, replays = self.recorded, None, []

        def replay():
            # Unlike CUDA's recording, this one ran the operations, and so counts as a replay.
            for function, given, named, kept in recorded if replays else ():
                found = function(*given, **named)
                for old, new in zip(leaves(kept), leaves(found), strict=False):
                    if torch.is_tensor(old):
                        old.copy_(new)
            replays.append(True)

        def unobserved():
            with torch._C._DisableTorchDispatch(), torch._C.DisableTorchFunction():
                replay()

        return unobserved


class Uploads(TorchFunctionMode):
    """Torch drops the numbers that it is given for a meta tensor before any operation sees them."""

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs = kwargs or {}
        if function in (torch.tensor, torch.as_tensor) and str(kwargs.get("device")) == "meta":
            if not is_on_device(args[0]):
                return function(*args, **kwargs | {"device": CPU}).to(META)
        elif function is torch.Tensor.new_tensor and args[0].is_meta:
            return torch.tensor(args[1], dtype=args[0].dtype).to(META)
        elif function in (torch.Tensor.__getitem__, torch.Tensor.__setitem__) and args[0].is_meta:
            index = args[1] if isinstance(args[1], tuple) else (args[1],)
            index = (torch.tensor(at) if isinstance(at, list | tuple) else at for at in index)
            args = (args[0], tuple(index), *args[2:])
        return function(*args, **kwargs)


class HostGenerator(torch.Generator):
    def __new__(cls, device=None):
        return super().__new__(cls)


def inductor(module, **options):
    """The real compiler. It makes code for the CPU of what was traced for the device."""

    @contextmanager
    def on_the_host():
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            yield

    with on_the_host():
        for node in module.graph.nodes:
            node.args, node.kwargs = tree_map(data_of, (tuple(node.args), dict(node.kwargs)))
            if node.op == "get_attr":
                constant = getattr(module, node.target)
                delattr(module, node.target)  # it may be a Parameter
                setattr(module, node.target, data_of(constant))
        module.recompile()
    compiled = on_the_host()(COMPILE(module, **options))

    def run(*tensors):
        recorded = getattr(_get_current_dispatch_mode(), "recorded", None)
        with on_the_host():
            given = tree_map(data_of, tensors)
            found = compiled(*given)
            if recorded is not None:
                recorded.append((compiled, given, {}, found))
            return tree_map(on_device, found)

    return run


@contextmanager
def pretend_gpu(compiler=None):
    """Use ``device="meta"`` inside. ``compiler`` takes the place of ``torch.compile``."""
    device = Device()

    @contextmanager
    def graph_maker(_):
        try:
            yield device
        finally:
            device.recorded = None

    def make_graphs(where, obstacle, not_compiled):
        obstacle = None if where == META and "device is meta" in obstacle else obstacle
        return graphs.Graphs(where, obstacle, None if compiler else not_compiled)

    def compiled(function, tensors, real=graphs._compiled):
        """Without data: the tracer would see how it is attached."""
        with _disable_current_modes():
            return real(function, tensors)

    with ExitStack() as stack:
        for context in (
            mock.patch.object(capture, "graph_maker", graph_maker),
            mock.patch.object(builders, "Graphs", make_graphs),
            mock.patch.object(graphs, "_compiled", compiled),
            mock.patch.object(torch, "compile", compiler),
            mock.patch.object(torch, "Generator", HostGenerator),
            mock.patch(f"{FOREACH}_foreach_kernels_supported_devices", return_value=["meta"]),
            mock.patch(f"{FUSED}_fused_kernels_supported_devices", return_value=["meta", "cpu"]),
            gpu.without_triton(),
            Uploads(),
            device,
        ):
            stack.enter_context(context)
        yield device
