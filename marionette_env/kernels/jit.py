"""How kernels are compiled and cached."""

import logging
import sys
import warnings
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import extending
from numba.core import event
from numba.core.caching import FunctionCache, IndexDataCacheFile

from marionette_env.kernels.digests import digest, kernel_digest, signature_digest, source_digest

# Kernels allocate nothing, so they do without reference counts, which would be most of their time.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}

helper = extending.register_jitable(**OPTIONS)
inlined = extending.register_jitable(forceinline=True, **OPTIONS)
variable: Any = np.intp  # around a constant argument, which would compile a helper of its own
intrinsic: Any = extending.intrinsic
_obstacles: list[str] = []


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
    """Names each file after all that its machine code depends on, and after nothing else.

    So checkouts can share a folder, and processes that compile at once cannot mix their files up.
    A damaged file or a full disk costs only the time to compile.
    """

    def __init__(self, function: Callable, options: Mapping[str, Any]) -> None:
        super().__init__(function)
        self.function, self.options, self.sources = function, options, source_digest()
        shared = numba.config.CACHE_DIR  # type: ignore[attr-defined]
        self.folder = Path(shared, "marionette") if shared else Path(self.cache_path)
        self.folder.mkdir(exist_ok=True)

    def _index_key(self, signature: Any, codegen: Any) -> Any:
        """Numba calls this before each use of ``_cache_file``."""
        code = self.sources, kernel_digest((self.function, self.options))
        versions = sys.implementation.cache_tag, numba.__version__, np.__version__
        key = digest(code, versions, signature_digest(signature), codegen.magic_tuple())
        name = f"{self.function.__qualname__.rpartition('.')[2]}-{key}"
        self._cache_file = IndexDataCacheFile(str(self.folder), name, key)
        return signature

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


def cached(compiled: Any, function: Callable, options: Mapping[str, Any] = OPTIONS) -> Any:
    """Makes Numba's wrapper of ``function`` keep its machine code on disk."""
    with suppress(RuntimeError, OSError):  # no folder can be written to
        compiled._cache = _Cache(function, options)
    return compiled


def kernel(function: Callable, options: Mapping[str, Any] = OPTIONS) -> Any:
    every: Any = {"nogil": True, "no_cfunc_wrapper": True, **options}
    return cached(numba.njit(function, **every), function, every)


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
