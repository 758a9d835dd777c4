"""Replays an engine's work as CUDA graphs, and falls back to eager torch where it cannot."""

import sys
import warnings
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import Any

import torch
from torch import Tensor

from marionette_env.engine.cuda.capture import Probe, Recorder, observed_by
from marionette_env.isolation import exact_convolutions
from marionette_env.state import trees

Work = Callable[[Any], Any]
"""From one tree of tensors to another, with no other effect."""
Step = Callable[[Any, Tensor], tuple[Any, Any]]
"""From a state and its actions to the next state and a tree of results."""

MOST_KEPT = 8  # graphs, each with its own copies of the state
COMPILE_AFTER = 1000  # replays of one graph: compiling can take minutes, and few repay that
# Compiled code rounds differently, which now and then changes a sampled move.
LEAST_AGREEMENT, TOLERANCE, PIXEL_TOLERANCE = 0.98, 0.02, 2.0


class Graphs:
    """``obstacle`` is the reason to use no graph, and ``not_compiled`` to compile none, if there is
    one."""

    def __init__(
        self, device: torch.device, obstacle: str | None, not_compiled: str | None = None
    ) -> None:
        self.device, self.obstacle, self.not_compiled = device, obstacle, not_compiled
        self.outside: set[str | None] = set()  # the authors of stages that run between graphs
        self._replays: dict[Hashable, _Replay] = {}

    @torch.no_grad()
    def run(
        self, name: Hashable, step: Step, state: Any, given: Tensor, compiles: bool = True
    ) -> tuple[Any, Any]:
        """``step(state, given)``. Steps of the same ``name`` must do the same. The first call with
        each layout of tensors waits for the device, as does the one that compiles."""
        if self.obstacle:
            return step(state, given)

        def work(tree: dict[str, Any]) -> dict[str, Any]:
            return dict(zip(("state", "result"), step(tree["state"], tree["given"]), strict=True))

        done = self._run(name, work, {"state": state, "given": given}, compiles)
        return done["state"], done["result"]

    def _run(self, name: Hashable, work: Work, given: Any, compiles: bool) -> Any:
        layout = trees.named_tensors(given).items()
        key = (name, frozenset((path, each.shape, each.dtype) for path, each in layout))
        replay = self._replays.pop(key, None) or self._record(work, given)
        if replay is None:
            return work(given)
        if compiles and replay.uses >= COMPILE_AFTER and not replay.is_compiled:
            replay = self._compile(work, given) or replay
        self._replays[key] = replay
        if len(self._replays) > MOST_KEPT:
            del self._replays[next(iter(self._replays))]
        replay.uses += 1
        return replay(given)

    def describe(self) -> tuple[str, str]:
        """How steps are launched, and why if there is a quicker way."""
        if self.obstacle:
            return "eager", self.obstacle
        if any(replay.is_compiled for replay in self._replays.values()):
            return "compiled graph", ""
        return "graph", self.not_compiled or f"it is compiled after {COMPILE_AFTER:,} replays"

    def _record(self, work: Work, given: Any) -> "_Replay | None":
        work(given)  # whatever is set up at first use is no part of the graph
        with Probe(self.device) as probe, observed_by(probe):
            expected = work(given)
        self._keep_outside(dict(reversed(probe.found)))
        if self.obstacle:
            return None
        replay = _checked_replay(work, given, expected, self.device, self.outside, compiles=False)
        if isinstance(replay, _Replay):
            return replay
        self._give_up(replay)
        return None

    def _compile(self, work: Work, given: Any) -> "_Replay | None":
        if self.not_compiled:
            return None
        replay = _checked_replay(work, given, work(given), self.device, (), compiles=True)
        if isinstance(replay, _Replay):
            return replay
        self.not_compiled = replay
        warnings.warn(f"Marionette's CUDA graph is not compiled, since {replay}.", stacklevel=2)
        return None

    def _keep_outside(self, operations: dict[str | None, str]) -> None:
        if None in operations:
            self._give_up(f"the step calls torch's {operations[None]}, which needs the host")
        elif operations.keys() - self.outside and not self.obstacle:
            self.outside |= operations.keys()
            self.not_compiled = "; ".join(
                f"{author} calls torch's {name}, which needs the host"
                for author, name in operations.items()
            )
            warnings.warn(
                f"{self.not_compiled}, so it runs outside the CUDA graph, which is slower. Avoid "
                "item(), nonzero(), masks as indices, and tensors made from lists.",
                stacklevel=2,
            )

    def _give_up(self, reason: str) -> None:
        if not self.obstacle:
            self.obstacle, self._replays = reason, {}
            warnings.warn(
                f"Marionette steps without a CUDA graph, which is slower, since {reason}. "
                "cuda_graph=False does the same without this warning.",
                stacklevel=2,
            )


class _Replay:
    """A graph reads and writes fixed tensors, so what it is given and gives is copied."""

    def __init__(
        self, work: Work, given: Any, like: Any, recorder: Recorder, compiles: bool
    ) -> None:
        self.given, self.recorder = trees.map_tensors(_fresh_copy, given), recorder
        self.is_compiled, self.uses = compiles, 0

        def on_leaves(*tensors: Tensor) -> list[Tensor]:
            return trees.leaves(work(trees.with_leaves(given, tensors)))

        tensors = trees.leaves(self.given)
        body = _compiled(on_leaves, tensors) if compiles else on_leaves
        self.results = trees.with_leaves(like, recorder.record(partial(body, *tensors)))
        # A compiled graph reads tensors that only its function holds. Keeping ``work`` would make
        # a cycle with the engine, and a dropped graph would live on until a collection.
        self._constants = body if compiles else None

    def __call__(self, given: Any) -> Any:
        trees.copy_all(self.given, given)
        self.recorder.replay()
        results = trees.map_tensors(_empty_like, self.results)
        trees.copy_all(results, self.results)
        return results


def _checked_replay(
    work: Work,
    given: Any,
    expected: Any,
    device: torch.device,
    outside: Collection[str | None],
    compiles: bool,
) -> _Replay | str:
    """Or else the reason why there is none."""
    try:
        with exact_convolutions(device):
            replay = _Replay(work, given, expected, Recorder(device, set(outside)), compiles)
        agreement = _agreement(replay(given), expected)
    except Exception as error:  # drivers, compilers and users' code fail in ways without number
        cause = " ".join(str(error).split())  # Inductor gives it on a later line
        return f"{'compiling' if compiles else 'recording'} failed: {cause:.200}"
    if agreement < LEAST_AGREEMENT:
        return f"its first replay differed from an eager step in {1 - agreement:.0%} of the envs"
    return replay


def _compiled(function: Callable[..., list[Tensor]], tensors: list[Tensor]) -> Callable:
    """Traced as it runs, so that the compiler meets torch's operations and none of our Python."""
    from torch.fx.experimental.proxy_tensor import make_fx

    print(
        "Marionette is compiling a step for the GPU. This can take minutes, once; fused=False "
        "does without it.",
        file=sys.stderr,
    )
    compiled = torch.compile(make_fx(function)(*tensors), fullgraph=True, dynamic=False)
    compiled(*tensors)
    return compiled


def _agreement(found: Any, expected: Any) -> float:
    """The share of rows that are alike in every tensor."""

    def alike(one: Tensor, other: Tensor) -> Tensor:
        one, other = one[:, None].flatten(1), other[:, None].flatten(1)
        if one.dtype == torch.uint8:
            return (one.float() - other).abs().mean(1) <= PIXEL_TOLERANCE
        if one.is_floating_point():
            return one.isclose(other, TOLERANCE, TOLERANCE, equal_nan=True).all(1)
        return (one == other).all(1)

    rows = torch.stack(trees.leaves(trees.map_tensors(alike, found, expected))).all(0)
    return float(rows.float().mean())


_empty_like = partial(torch.empty_like, memory_format=torch.contiguous_format)
_fresh_copy = partial(torch.clone, memory_format=torch.contiguous_format)
