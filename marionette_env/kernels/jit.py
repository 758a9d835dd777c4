"""How kernels are compiled and cached."""

import logging
import zlib
from collections.abc import Callable
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
import numpy as np
from numba import extending
from numba.core import event

# Kernels allocate nothing, so they do without reference counts, which would be most of their time.
OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
SOURCES = "kernels state terrain worlds rules tasks bridge dynamics painter game engine"

helper = extending.register_jitable(**OPTIONS)
inlined = extending.register_jitable(forceinline=True, **OPTIONS)
variable: Any = np.intp  # around a constant argument, which would compile a helper of its own
intrinsic: Any = extending.intrinsic


@cache
def source_digest(package: Path = Path(__file__).parent.parent) -> str:
    """Of every file that a kernel can draw on."""
    files = sorted(path for name in SOURCES.split() for path in package.glob(f"{name}/*.py"))
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in files)):08x}"


def cached(compiler: Callable, function: Callable, **options: Any) -> Any:
    """``function`` as Numba's ``compiler`` gives it, kept on disk."""
    # Numba watches only the function's own file, but finds its cache by this name.
    function.__qualname__ += f"_{source_digest()}"
    try:
        return compiler(cache=True, **options)(function)
    except RuntimeError:  # no folder can be written to, so each process compiles its own
        return compiler(**options)(function)


kernel: Any = partial(cached, numba.njit, nogil=True, no_cfunc_wrapper=True, **OPTIONS)


class _Notice(event.Listener):
    """Explains the one long wait, which would otherwise look like a hang."""

    is_given = False

    def on_start(self, happening: Any) -> None:
        module = happening.data["dispatcher"].py_func.__module__
        if not self.is_given and (module or "").startswith("marionette_env."):
            self.is_given = True
            logging.getLogger("marionette_env").warning(
                "Marionette is compiling CPU kernels. This can take a minute, once; "
                "fused=False does without them."
            )

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Notice())
