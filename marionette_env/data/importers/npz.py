"""Reads .npz files within a size limit and without unpickling. Callers add the file to an error."""

import zipfile
import zlib
from contextlib import suppress
from pathlib import Path

import numpy as np
from numpy.lib.npyio import NpzFile

MAX_ARRAY_BYTES = 4 * 2**30
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, MemoryError)


def open_npz(path: Path) -> NpzFile:
    with suppress(*DAMAGE):
        # Mapped, so that a misnamed .npy file is refused without being read.
        if isinstance(file := np.load(path, mmap_mode="r", allow_pickle=False), NpzFile):
            return file
    raise ValueError("it is cut short or is no .npz file")


def array_sizes(file: NpzFile) -> dict[str, int]:
    """In bytes, by key, without reading any."""
    assert file.zip, "the file is open"
    return {each.filename.removesuffix(".npy"): each.file_size for each in file.zip.infolist()}


def read_array(file: NpzFile, key: str) -> np.ndarray:
    if array_sizes(file)[key] > MAX_ARRAY_BYTES:
        raise ValueError(f"key {key!r} is over the limit of 4 GiB; split the file")
    try:
        return np.asarray(file[key])
    except DAMAGE as error:
        if "pickle" in str(error):
            raise ValueError(f"key {key!r} holds Python objects, which are never loaded") from None
        raise ValueError(f"key {key!r} is damaged") from None
