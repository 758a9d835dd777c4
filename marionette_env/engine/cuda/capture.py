"""Records work on a GPU as CUDA graphs, around any stage of a frame that cannot be recorded."""

import copy
import gc
import threading
import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from types import SimpleNamespace
from typing import Any

import torch
from torch import Tensor
from torch.utils._python_dispatch import TorchDispatchMode

from marionette_env.state import trees
from marionette_env.state.stage import Frame

aten = torch.ops.aten
INDEXING = (aten.index.Tensor, aten.index_put_.default, aten.index_put.default)
NOT_OF_TENSORS = ("choice", "stream")  # of a frame's fields; only their own stages read them


class _Active(threading.local):
    observer: "Probe | Recorder | None" = None


_active = _Active()


def run_stage(author: str, run: Callable[[Frame], None], frame: Frame) -> None:
    if _active.observer is None:
        run(frame)
    else:
        _active.observer.stage(author, run, frame)


@contextmanager
def observed_by(observer: "Probe | Recorder") -> Iterator[None]:
    before, _active.observer = _active.observer, observer
    try:
        yield
    finally:
        _active.observer = before


class Probe(TorchDispatchMode):
    """Notes each operation that a graph cannot hold, since it needs the host, and whose it is."""

    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self.kind = device.type
        self.author: str | None = None  # of the stage that is running
        self.found: list[tuple[str | None, str]] = []

    def stage(self, author: str, run: Callable[[Frame], None], frame: Frame) -> None:
        self.author = author
        run(frame)
        self.author = None

    def __torch_dispatch__(
        self, function: Any, types: Any, args: Any = (), kwargs: Any = None
    ) -> Any:
        result = function(*args, **kwargs or {})
        if self.needs_host(function, args, result):
            self.found.append((self.author, function.__name__.partition(".")[0]))
        return result

    def needs_host(self, function: Any, args: Any, result: Any) -> bool:
        nested = (each if isinstance(each, list | tuple) else [each] for each in (*args, result))
        tensors = [each for some in nested for each in some if isinstance(each, Tensor)]
        away = [each for each in tensors if each.device.type != self.kind]
        if len(away) == len(tensors):
            return False
        if function in INDEXING:
            has_mask = any(each is not None and each.dtype == torch.bool for each in args[1])
            return has_mask or any(each.dim() for each in away)
        if function is aten.lift_fresh.default:  # a list or a number has become a tensor
            return self.kind != "cpu"
        reads = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*function.tags}
        is_copy = function in (aten._to_copy.default, aten.copy_.default)
        return bool(reads) or any(each.dim() or is_copy for each in away)


class Recorder:
    """Ends a graph before each stage by one of the authors ``outside``, and begins one after it."""

    def __init__(self, device: torch.device, outside: Collection[str | None]) -> None:
        self.device, self.outside = device, outside
        self._parts: list[Callable[[], None]] = []
        self._graphs: Any = None
        # The parts share this, and not the recorder, which would then be in a cycle.
        self._handed = SimpleNamespace(choice=None)

    def record(self, body: Callable[[], list[Tensor]]) -> list[Tensor]:
        """``body``'s results, which each replay writes again. Its inputs must stay in place."""
        with _without_collection(), graph_maker(self.device) as self._graphs:
            if not self.outside:
                body()  # so that libraries choose their algorithms before the capture
            with observed_by(self):
                self._graphs.begin()
                results = body()
                self._end_graph()
        return results

    def replay(self) -> None:
        for part in self._parts:
            part()

    def stage(self, author: str, run: Callable[[Frame], None], frame: Frame) -> None:
        if author not in self.outside:
            return run(frame)
        self._end_graph()
        before, handed = copy.copy(frame), self._handed

        def written() -> dict[str, Any]:
            after = copy.copy(before)
            after.choice = handed.choice
            run(after)
            handed.choice, old = after.choice, vars(before)
            new = {name: value for name, value in vars(after).items() if value is not old.get(name)}
            return {name: value for name, value in new.items() if name not in NOT_OF_TENSORS}

        fixed = trees.clone(written())
        vars(frame).update(trees.map_tensors(lambda each: each, fixed))
        self._parts.append(lambda: trees.copy_all(fixed, written()))
        return self._graphs.begin()

    def _end_graph(self) -> None:
        self._parts.append(self._graphs.end())
        self._parts[-1]()  # recording runs nothing, and the next stage needs real values


@contextmanager
def _without_collection() -> Iterator[None]:
    """The collector may destroy somebody's graph, which invalidates a capture."""
    with ExitStack() as leaving:
        if gc.isenabled():
            gc.disable()
            leaving.callback(gc.enable)
        yield


class CudaGraphs:
    """Graphs that share their memory, and so must be replayed in order.

    Torch frees cuBLAS's workspaces when other graphs are recorded or destroyed. Clearing them
    around a capture, as Inductor does, gives the graph one in its own pool, which nobody else uses.
    """

    def __init__(self) -> None:
        self.pool, self.open = torch.cuda.graph_pool_handle(), list[torch.cuda.CUDAGraph]()

    def begin(self) -> None:
        graph = torch.cuda.CUDAGraph()
        torch._C._cuda_clearCublasWorkspaces()
        graph.capture_begin(pool=self.pool, capture_error_mode="thread_local")
        self.open.append(graph)

    def end(self) -> Callable[[], None]:
        graph = self.open.pop()
        with ExitStack() as leaving, warnings.catch_warnings():
            leaving.callback(torch._C._cuda_clearCublasWorkspaces)
            warnings.filterwarnings("ignore", "The CUDA Graph is empty")
            graph.capture_end()
        return graph.replay


@contextmanager
def graph_maker(device: torch.device) -> Iterator[CudaGraphs]:
    with ExitStack() as leaving:
        leaving.enter_context(torch.cuda.device(device))
        torch.cuda.synchronize()
        torch.cuda.empty_cache()  # a graph cannot take memory that torch holds for others
        leaving.callback(torch.cuda.synchronize)
        leaving.enter_context(torch.cuda.stream(torch.cuda.Stream()))
        torch.cuda.current_blas_handle()  # a handle cannot be made during a capture
        graphs = CudaGraphs()
        try:
            yield graphs
        finally:
            if graphs.open:
                graphs.end()
