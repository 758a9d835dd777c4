"""Opens an .npz or HDF5 file as arrays by name, which are read only when asked for."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.typing import ArrayLike

from marionette_env.data.importers.npz import MAX_ARRAY_BYTES, array_sizes, open_npz, read_array
from marionette_env.engine.memory import check_total

INSTALL = 'Install it with: pip install "marionette-env[minari]"'
COPIES = 1.25  # of the data, that an import needs at its peak


class ArrayFile(Mapping[str, np.ndarray]):
    def __init__(self, read: Callable[[str], ArrayLike], sizes: Mapping[str, int | None]) -> None:
        """``sizes`` is in bytes, and None for a group of HDF5."""
        self._read, self._sizes = read, sizes

    def __getitem__(self, key: str) -> np.ndarray:
        if (size := self._sizes[key]) is None:
            raise ValueError(f"key {key!r} is a group, and a flat world needs one array")
        if size > MAX_ARRAY_BYTES:
            raise ValueError(f"key {key!r} is over the limit of 4 GiB; split the file")
        values = np.asarray(self._read(key))
        if values.dtype.kind not in "biuf":
            raise ValueError(f"{key} must hold numbers")
        return values

    def __contains__(self, key: object) -> bool:
        return key in self._sizes

    def __iter__(self) -> Iterator[str]:
        return iter(self._sizes)

    def __len__(self) -> int:
        return len(self._sizes)

    def check_fits(self, keys: Iterable[str]) -> None:
        """Before any of them is read."""
        check_memory(sum(self._sizes[key] or 0 for key in keys))


def check_memory(data_bytes: int) -> None:
    remedy = "Split it, and import each piece into a recording of its own."
    check_total(COPIES * data_bytes, torch.device("cpu"), "it", remedy)


@contextmanager
def open_arrays(path: Path) -> Iterator[ArrayFile]:
    if path.suffix.lower() == ".npz":
        with open_npz(path) as file:
            yield ArrayFile(partial(read_array, file), array_sizes(file))
        return
    try:
        import h5py
    except ImportError:
        raise ValueError(f"reading HDF5 needs h5py. {INSTALL}") from None
    try:
        with h5py.File(path, "r") as hdf5:
            sizes = {key: getattr(hdf5.get(key), "nbytes", None) for key in hdf5}
            yield ArrayFile(hdf5.__getitem__, sizes)
    except OSError:
        raise ValueError("it is cut short, or is neither HDF5 nor named .npz") from None
