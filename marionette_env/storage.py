"""Versioned files that are written atomically and read without unpickling."""

import hashlib
import json
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TextIO

import chardet
import safetensors
import safetensors.torch
from torch import Tensor

from marionette_env import migrations
from marionette_env.writing import atomic_path

FORMAT_VERSIONS = {
    "world": 1,
    "painter": 2,
    "perception": 1,
    "recording": 1,
    "episode": 1,
    "run": 1,
    "policy": 1,
    "comparison": 1,
    "comparison-results": 1,
    "scores": 1,
    "snapshot": 1,
    "fit": 1,
    "datasets": 1,
    "scorecard": 1,
    "scorecard-progress": 1,
    "transitions": 2,
    "flat-world": 2,
}
MAX_TEXT_BYTES = 16 * 2**20
MAX_TENSOR_BYTES = 8 * 2**30


def check_size(path: Path, limit: int) -> None:
    if not path.is_file():
        raise ValueError(f"{path} is missing. Check the path, or restore the file from a copy.")
    if (size := path.stat().st_size) > limit:
        raise ValueError(f"{path} has {size:,} bytes; the limit for such a file is {limit:,}.")


def open_text(
    path: Path, limit: int = MAX_TEXT_BYTES, encodings: Iterable[str] | None = None
) -> TextIO:
    """For every text file, in whatever encoding it was saved. Line ends are left as they are.

    ``encodings`` are those that it may have.
    """
    check_size(path, limit)
    with path.open("rb") as file:
        found = chardet.detect(
            file.read(MAX_TEXT_BYTES),
            max_bytes=MAX_TEXT_BYTES,
            encoding_era=chardet.EncodingEra.MODERN_WEB,  # or else plain ASCII can pass for UTF-7
            include_encodings=encodings,
        )
    return path.open(encoding=found["encoding"], errors="backslashreplace", newline="")


def read_text(path: Path) -> str:
    with open_text(path) as file:
        return file.read()


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def write_json(path: Path, kind: str, content: Mapping[str, Any]) -> None:
    with atomic_path(path) as partial:
        partial.write_text(json.dumps(_stamp(kind, content), indent=1) + "\n", encoding="utf-8")


def read_json(path: Path, kind: str) -> dict[str, Any]:
    return _unstamp(path, kind, read_text(path))


def write_tensors(
    path: Path, kind: str, tensors: Mapping[str, Tensor], header: Mapping[str, Any] | None = None
) -> None:
    packed = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in tensors.items()}
    metadata = {"marionette": json.dumps(_stamp(kind, header or {}))}
    with atomic_path(path) as partial:
        partial.write_bytes(safetensors.torch.save(packed, metadata))


@contextmanager
def open_tensors(path: Path, kind: str) -> Iterator[tuple[Any, dict[str, Any]]]:
    """Yield a lazy safetensors reader and the file's header."""
    check_size(path, MAX_TENSOR_BYTES)
    try:
        with safetensors.safe_open(path, framework="pt") as file:
            yield file, _unstamp(path, kind, (file.metadata() or {}).get("marionette", "{}"))
    except safetensors.SafetensorError as error:
        raise _damaged(path, error) from None


def read_tensors(path: Path, kind: str) -> tuple[dict[str, Tensor], dict[str, Any]]:
    with open_tensors(path, kind) as (file, header):
        names = sorted(set(file.keys()) - migrations.UNUSED_TENSORS.get(kind, set()))
        # Cloned, so that the result outlives any later change to the mapped file.
        return {name: file.get_tensor(name).clone() for name in names}, header


def read_checked(path: Path, kind: str, sha256: str | None, index: str) -> dict[str, Tensor]:
    """The tensors of a world's file, whose checksum is in the file named ``index``."""
    tensors, _ = read_tensors(path, kind)
    if file_hash(path) != sha256:
        raise ValueError(
            f"{path} is damaged or belongs to another world: its checksum is not the one in "
            f"{index}. Restore the folder from a copy, or fit it again."
        )
    return tensors


def stamps(paths: Iterable[Path]) -> tuple[tuple[int, int], ...]:
    """A key for a cache, which changes when any of the files does."""
    stats = [path.stat() for path in paths if path.exists()]
    return tuple((stat.st_size, stat.st_ctime_ns) for stat in stats)


def _damaged(path: Path, cause: Exception) -> ValueError:
    return ValueError(f"{path} is damaged ({cause}). Restore it from a copy, or make it again.")


def _stamp(kind: str, content: Mapping[str, Any]) -> dict[str, Any]:
    return {"format": f"marionette-{kind}", "version": FORMAT_VERSIONS[kind], **content}


def _unstamp(path: Path, kind: str, text: str) -> dict[str, Any]:
    try:
        content = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise _damaged(path, error) from None
    if not isinstance(content, dict) or content.pop("format", None) != f"marionette-{kind}":
        raise ValueError(f"{path} is not a Marionette {kind} file. Check the path.")
    if (version := content.pop("version", None)) not in range(1, FORMAT_VERSIONS[kind] + 1):
        raise ValueError(
            f"{path} has {kind} format version {version!r}, and this release reads up to version "
            f"{FORMAT_VERSIONS[kind]}. Upgrade marionette-env."
        )
    return migrations.upgraded(kind, content)
