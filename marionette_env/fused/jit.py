"""How kernels are compiled."""

import logging
import zlib
from pathlib import Path
from typing import Any

import numpy as np
from numba import extending
from numba.core import event

from marionette_env.threads import cached_kernel

# Kernels allocate nothing, so they do without reference counts, which would be most of their time.
_OPTIONS: dict[str, Any] = {"error_model": "numpy", "_nrt": False}
helper = extending.register_jitable(**_OPTIONS)
inlined = extending.register_jitable(forceinline=True, **_OPTIONS)
kernel = cached_kernel(**_OPTIONS, no_cfunc_wrapper=True)
variable: Any = np.intp  # around a constant argument, which would compile a helper of its own
intrinsic: Any = extending.intrinsic

_SOURCES = ("fused/*", "game/fused*", "rules/*", "dynamics/*", "state/*", "bridge/camera")


class _Notice(event.Listener):
    """Explains the one long wait, which would otherwise look like a hang."""

    def on_start(self, happening: Any) -> None:
        function = happening.data["dispatcher"].py_func
        if (
            function.__module__.startswith("marionette_env.")
            and function.__name__ == "advance_rows"
        ):
            logging.getLogger("marionette_env").warning(
                "Marionette is compiling its CPU kernels. This takes about 20 s, once; "
                "fused=False does without them."
            )

    def on_end(self, happening: Any) -> None:
        pass


event.register("numba:compile", _Notice())


def source_digest() -> str:
    """Numba renews a cached kernel only when its own file or its arguments' types change. So this
    digest of all the files that kernels draw on is made part of a type."""
    package = Path(__file__).parent.parent
    files = sorted(path for pattern in _SOURCES for path in package.glob(f"{pattern}.py"))
    return f"{zlib.crc32(b''.join(path.read_bytes() for path in files)):08x}"


SOURCE_MARK = (f"source_{source_digest()}", "?")  # a field for a record that a kernel takes
