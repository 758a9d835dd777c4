"""Variables that libraries read on import. Workers and the processes of tests inherit them."""

import os
from pathlib import Path

DEFAULTS = {
    # One folder, so that an installed copy of the package finds the checkout's kernels.
    "NUMBA_CACHE_DIR": str(Path(__file__).parents[1] / ".numba_cache"),
    # A thread that spins while it waits takes its core from another worker.
    "OMP_WAIT_POLICY": "PASSIVE",
    "OPENBLAS_NUM_THREADS": "1",
}
os.environ.update(DEFAULTS | dict(os.environ))

STARTUP = str(Path(__file__).with_name("startup"))
os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [os.environ.get("PYTHONPATH"), STARTUP]))
