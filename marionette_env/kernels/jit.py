"""How kernels are compiled and cached."""

import logging
import warnings
import zlib
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import extending
from numba.core import event
from numba.core.caching import FunctionCache

# Kernels allocate nothing, so they do without reference counts, which would be most of their time.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
SOURCES = "kernels state terrain worlds rules tasks bridge dynamics painter game engine"

helper = extending.register_jitable(**OPTIONS)
inlined = extending.register_jitable(forceinline=True, **OPTIONS)
variable: Any = np.intp  # around a constant argument, which would compile a helper of its own
intrinsic: Any = extending.intrinsic
_obstacles: list[str] = []


@cache
def source_digest(package: Path = Path(__file__).parent.parent) -> str:
    """Of every file that a kernel can draw on."""
    files = sorted(path for name in SOURCES.split() for path in package.glob(f"{name}/*.py"))
    files.append(package / "precision.py")
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in files)):08x}"


class CannotCompile(RuntimeError):
    pass


def obstacle() -> str | None:
    """The reason why no kernel can run in this process, if there is one."""
    if numba.config.DISABLE_JIT:  # type: ignore[attr-defined]
        give_up("NUMBA_DISABLE_JIT is set")
    return _obstacles[0] if _obstacles else None


def give_up(reason: str) -> None:
    if not _obstacles:
        _obstacles.append(reason)
        warnings.warn(f"Marionette runs in torch, which is slower, since {reason}.", stacklevel=2)


def runs_on(device: Any) -> bool:
    return device.type == "cpu" and obstacle() is None


class _Cache(FunctionCache):
    """A damaged file or a full disk costs only the time to compile."""

    def load_overload(self, *arguments: Any) -> Any:
        try:
            return super().load_overload(*arguments)
        except Exception:
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, *arguments: Any) -> None:
        try:
            super().save_overload(*arguments)
        except Exception as error:
            _say_once(
                f"Marionette cannot keep its compiled kernels ({getattr(error, 'strerror', '')}), "
                "so each process compiles them. Set NUMBA_CACHE_DIR to a folder with room."
            )


def cached(compiled: Any, function: Callable) -> Any:
    """Makes Numba's wrapper of ``function`` keep its machine code on disk."""
    # Numba watches only the function's own file, but finds its cache by this name.
    function.__qualname__ += f"_{source_digest()}"
    with suppress(RuntimeError, OSError):  # no folder can be written to
        compiled._cache = _Cache(function)
    return compiled


def kernel(function: Callable, options: Mapping[str, Any] = OPTIONS) -> Any:
    every: Any = {"nogil": True, "no_cfunc_wrapper": True, **options}
    return cached(numba.njit(function, **every), function)


@cache
def _say_once(text: str) -> None:
    logging.getLogger("marionette_env").warning(text)


class _Notice(event.Listener):
    """Explains the one long wait, which would otherwise look like a hang."""

    def on_start(self, happening: Any) -> None:
        module = happening.data["dispatcher"].py_func.__module__
        if (module or "").startswith("marionette_env."):
            _say_once(
                "Marionette is compiling CPU kernels. This can take a minute, once; "
                "fused=False does without them."
            )

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Notice())
