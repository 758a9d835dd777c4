"""Whether Triton kernels run, and how a formula becomes part of one."""

import ast
import inspect
import linecache
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from functools import cache
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor

TOLERANCE, MOST_DIFFERING = 0.05, 0.02  # a ray that grazes an edge may fall on either side
_obstacles: list[str] = []
_tried: set[tuple[str, torch.device]] = set()


def obstacle(device: torch.device) -> str | None:
    """The reason why no Triton kernel runs on ``device``, if there is one. On meta tensors they
    count as running, since only their shapes are needed."""
    if device.type == "cpu":
        return "Triton is for GPUs"
    if _obstacles:
        return _obstacles[0]
    return None if device.type == "meta" or _is_installed() else "Triton is not installed"


def runs_on(device: torch.device) -> bool:
    return obstacle(device) is None


def is_sound(name: str, device: torch.device, trial: Callable[[], Tensor]) -> bool:
    """Whether to use the kernel ``name``. On its first use, ``trial`` is run with Triton and
    without, and must give much the same ``(..., channels)``."""
    if runs_on(device) and device.type == "cuda" and (name, device) not in _tried:
        _tried.add((name, device))
        with without_triton():
            expected = trial()
        try:
            differing = float((~((trial() - expected).abs() < TOLERANCE)).any(-1).float().mean())
        except Exception as error:  # it needs a compiler, and a driver and GPU that it supports
            give_up(f"Triton's {name} failed: {str(error).strip():.200}")
        else:
            if differing > MOST_DIFFERING:
                give_up(f"Triton's {name} differs from torch's in {differing:.0%} of the pixels")
    return runs_on(device)


def give_up(reason: str) -> None:
    _obstacles.insert(0, reason)
    warnings.warn(f"Marionette draws in torch, which is slower, since {reason}.", stacklevel=2)


@contextmanager
def without_triton() -> Iterator[None]:
    _obstacles.append("it is switched off")
    try:
        yield
    finally:
        _obstacles.pop()


@cache
def _is_installed() -> bool:
    return find_spec("triton") is not None


def in_triton(formula: Callable, twins: Mapping[str, Any]) -> Any:
    """``formula`` as a Triton function, from the same source. The formulas that it calls are
    translated too, except for the names in ``twins``."""
    import triton

    names: dict[str, Any] = {"tl": triton.language, "__name__": formula.__module__}
    for name in formula.__code__.co_names:
        value = formula.__globals__.get(name)
        if name in twins:
            names[name] = twins[name]
        elif inspect.isfunction(value):
            names[name] = in_triton(value, twins)
        elif isinstance(value, int | float):
            names[name] = triton.language.constexpr(value)
        elif value is not None:
            names[name] = value
    definition: Any = ast.parse(inspect.getsource(formula)).body[0]
    definition.decorator_list, definition.returns = [], None
    for argument in definition.args.args:
        argument.annotation = None
    # Triton reads a function's source again, so that is kept where ``inspect`` looks for it.
    source, path = f"{ast.unparse(definition)}\n", f"<{formula.__module__}.{formula.__name__}>"
    linecache.cache[path] = (len(source), None, source.splitlines(keepends=True), path)
    exec(compile(source, path, "exec"), names)
    return triton.jit(names[formula.__name__])
