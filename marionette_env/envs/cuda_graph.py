"""Replays the batch's step as a CUDA graph."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from marionette_env.envs.simulation import Simulation
from marionette_env.state import rows as trees

WARM_UP_RUNS = 3


def capture(body: Callable[[], Any], device: torch.device) -> Callable[[], Any]:
    """A function that does what ``body`` does, on the same tensors, and gives its results."""
    with torch.cuda.device(device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(WARM_UP_RUNS):
                body()
        torch.cuda.current_stream().wait_stream(stream)
        with torch.cuda.graph(graph, stream=stream):
            results = body()

    def replay() -> Any:
        graph.replay()
        return results

    return replay


class GraphedStep:
    """A graph reads and writes fixed tensors, so the state lives in those while it is in use.

    It is captured again when the rules or the temperature change.
    """

    actions: Tensor

    def __init__(self, simulation: Simulation, step: Callable[[Tensor], dict[str, Any]]) -> None:
        self.simulation, self.step = simulation, step
        self.settings: object = None

    def __call__(self, actions: Tensor) -> dict[str, Any]:
        simulation, current = self.simulation, self.simulation.state
        if self.settings is not simulation.settings or actions.dtype != self.actions.dtype:
            self.state, self.actions = trees.clone(current), actions.clone()
            try:
                self.replay = capture(self._body, simulation.device)
            finally:
                simulation.state = current
            self.settings = simulation.settings
        if current is not self.state:  # it was reset or restored
            trees.map_tensors(Tensor.copy_, self.state, current)
        self.actions.copy_(actions)
        results = trees.clone(self.replay())
        simulation.state = self.state
        return results

    def _body(self) -> dict[str, Any]:
        self.simulation.state = self.state
        # Cloned, since either may share tensors with the state that is about to be overwritten.
        results, following = (
            trees.clone(self.step(self.actions)),
            trees.clone(self.simulation.state),
        )
        trees.map_tensors(Tensor.copy_, self.state, following)
        return results

    def __reduce__(self) -> tuple:
        return GraphedStep, (self.simulation, self.step)
