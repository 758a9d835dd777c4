"""The boundary at which a caller's global torch settings stop.

Every public way into the package is ``@isolated``. Inside, torch has its defaults: float32, tensors
on the CPU unless a device is named, no autocast, no inference mode, and exact matrix products.
"""

import inspect
import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from functools import cache, wraps
from operator import attrgetter
from pathlib import Path
from typing import Any, TypeVar

import torch
from torch.overrides import has_torch_function

Wrapped = TypeVar("Wrapped", bound=Callable)

_backends: Any = torch.backends
_PRODUCTS = (_backends.mkldnn.matmul, _backends.mkldnn.conv, _backends.cuda.matmul)
_EXACT, _precision_of = {"none", "ieee"}, attrgetter("fp32_precision")
_FORKED_WITHOUT_EXEC = 0x40  # among a Linux process's flags
_IMPORTED_IN = os.getpid()
_callers_threads: ContextVar[int | None] = ContextVar("callers_threads", default=None)


def isolated(target: Wrapped) -> Wrapped:
    """Decorates a function, or a class: its constructor and its own public methods."""
    if inspect.isclass(target):
        for name, member in list(vars(target).items()):
            is_entry = not name.startswith("_") or name in ("__init__", "__setstate__")
            if is_entry and inspect.isfunction(member):
                setattr(target, name, isolated(member))
        return target

    @wraps(target)
    def call(*arguments: Any, **named: Any) -> Any:
        if _has_defaults():
            return target(*arguments, **named)
        with _defaults():
            return target(*arguments, **named)

    return call  # type: ignore[return-value]


@contextmanager
def exact_convolutions(device: torch.device) -> Iterator[None]:
    """By default cuDNN rounds float32 to 10 bits."""
    with ExitStack() as restoring:
        if device.type == "cuda":
            convolutions = _backends.cudnn.conv
            restoring.callback(setattr, convolutions, "fp32_precision", convolutions.fp32_precision)
            convolutions.fp32_precision = "ieee"
        yield


def usable_threads() -> int:
    """As many as the caller has given torch."""
    return _callers_threads.get() or torch.get_num_threads()


def is_forked() -> bool:
    """Whether this process is a copy of another, which may have used torch's threads or CUDA."""
    return os.getpid() != _IMPORTED_IN or _was_forked_before_import()


@cache
def _was_forked_before_import() -> bool:
    with suppress(OSError):
        flags = Path("/proc/self/stat").read_bytes().rpartition(b")")[2].split()[6]
        return bool(int(flags) & _FORKED_WITHOUT_EXEC)
    return False


def _has_defaults() -> bool:
    return (
        torch.get_default_dtype() is torch.float32
        and not torch.is_inference_mode_enabled()
        and not torch.is_autocast_enabled("cpu")
        and not torch.is_autocast_enabled("cuda")
        # A default device is a function mode, and asking for any mode is far quicker.
        and not (has_torch_function((0,)) and torch.get_default_device().type != "cpu")
        and _EXACT.issuperset(map(_precision_of, _PRODUCTS))
        and not (is_forked() and torch.get_num_threads() > 1)
    )


def _restore_precision(products: Any, precision: str) -> None:
    """One that was inherited from ``torch.backends.fp32_precision`` must go on following it."""
    products.fp32_precision = "none"
    if products.fp32_precision != precision:
        products.fp32_precision = precision


@contextmanager
def _defaults() -> Iterator[None]:
    with ExitStack() as restoring:
        restoring.callback(torch.set_default_dtype, torch.get_default_dtype())
        torch.set_default_dtype(torch.float32)
        if torch.is_inference_mode_enabled():
            restoring.enter_context(torch.inference_mode(False))
        for device in filter(torch.is_autocast_enabled, ("cpu", "cuda")):
            restoring.callback(torch.set_autocast_enabled, device, True)
            torch.set_autocast_enabled(device, False)
        if torch.get_default_device().type != "cpu":
            restoring.enter_context(torch.device("cpu"))
        for each in (each for each in _PRODUCTS if each.fp32_precision not in _EXACT):
            restoring.callback(_restore_precision, each, each.fp32_precision)
            each.fp32_precision = "ieee"
        # OpenMP would wait for ever for the parent's threads. The kernels start their own.
        if is_forked() and (threads := torch.get_num_threads()) > 1:
            restoring.callback(_callers_threads.reset, _callers_threads.set(threads))
            restoring.callback(torch.set_num_threads, threads)
            torch.set_num_threads(1)
        yield
