"""Reads an .npz file key by key, within a size limit and without unpickling."""

import zipfile
import zlib
from collections.abc import Iterator, Mapping
from pathlib import Path

import numpy as np

MAX_ARRAY_BYTES = 4 * 2**30
DAMAGE = (zipfile.BadZipFile, zlib.error, EOFError, ValueError, NotImplementedError, MemoryError)


class NpzFile(Mapping[str, np.ndarray]):
    """Errors are ValueErrors that name the key, for the caller to add the file to."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            with zipfile.ZipFile(path) as archive:
                self.members = {m.filename.removesuffix(".npy"): m for m in archive.infolist()}
        except DAMAGE:
            raise ValueError("it is cut short or is no .npz file") from None

    def __getitem__(self, key: str) -> np.ndarray:
        member = self.members[key]
        if member.file_size > MAX_ARRAY_BYTES:
            raise ValueError(f"key {key!r} is over the limit of 4 GiB; split the take")
        try:
            with zipfile.ZipFile(self.path) as archive, archive.open(member) as file:
                return np.lib.format.read_array(file, allow_pickle=False)
        except DAMAGE as error:
            cause = (
                "holds Python objects, which are never loaded"
                if "pickle" in str(error)
                else "is damaged"
            )
            raise ValueError(f"key {key!r} {cause}") from None

    def __contains__(self, key: object) -> bool:
        return key in self.members

    def __iter__(self) -> Iterator[str]:
        return iter(self.members)

    def __len__(self) -> int:
        return len(self.members)
