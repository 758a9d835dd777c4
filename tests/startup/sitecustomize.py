"""Python runs this first in each process that a test starts.

The collector would spend a fifth of a short process's time on the objects of torch and Numba.
"""

import atexit
import gc

gc.set_threshold(100_000)
atexit.register(gc.freeze)
