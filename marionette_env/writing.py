"""The ways to write a file or a folder that lose nothing to a kill, a full disk or a second writer.

Work in progress lies in hidden scratch folders, each beside a lock. The system frees a lock when
its process dies, so the next writer knows what has been abandoned, and removes it.
"""

import errno
import itertools
import os
import secrets
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import lru_cache
from pathlib import Path

import psutil
from filelock import FileLock, Timeout

from marionette_env.checks import raise_if_interrupted
from marionette_env.wording import significant

LOCK_FILE = ".marionette.lock"
SCRATCH_PREFIX = ".marionette-scratch-"
NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
FULL_BYTES = 2**16  # a disk with less left explains any failure to write


@contextmanager
def locked(folder: Path) -> Iterator[None]:
    """Refuses a second writer of ``folder``. A new folder that stays empty is removed again."""
    holds_files(folder)
    missing = [each for each in (folder, *folder.parents) if not each.exists()]
    try:
        with _explained(folder), _held(folder / LOCK_FILE) as is_ours:
            if not is_ours:
                raise ValueError(
                    f"Another command is writing {folder}. Wait for it, or choose another --out."
                )
            _remove_abandoned(folder)
            yield
    finally:
        with suppress(OSError):
            for each in missing:
                each.rmdir()


@contextmanager
def new_folder(folder: Path, last: str | None = None, flag: str = "--out") -> Iterator[Path]:
    """As ``staged``, for a folder that must be empty and has no other writer."""
    check_empty(folder, flag)
    with locked(folder), staged(folder, last) as place:
        check_empty(folder, flag)
        yield place


@contextmanager
def staged(folder: Path, last: str | None = None) -> Iterator[Path]:
    """Yield a scratch folder, whose content moves into ``folder`` if the block finishes.

    The file ``last`` moves last, so that it can mark the folder as whole.
    """
    with _explained(folder), scratch(folder) as place:
        yield place
        try:
            _move_content(place, folder, last)
        except KeyboardInterrupt:  # or else old and new files would be mixed
            _move_content(place, folder, last)
            raise


@contextmanager
def atomic_path(path: Path) -> Iterator[Path]:
    """Yield a temporary path that replaces ``path`` only if the block finishes."""
    if path.is_dir():
        raise ValueError(f"{path} is a folder. Give the path of a file.")
    with _explained(path), scratch(path.parent) as place:
        yield place / path.name
        (place / path.name).replace(path)


@contextmanager
def scratch(parent: Path) -> Iterator[Path]:
    """Yield a hidden, empty folder in ``parent``, which lasts as long as the block."""
    place = parent.absolute() / f"{SCRATCH_PREFIX}{secrets.token_hex(8)}"
    with _held(_lock_of(place)):
        _remove_abandoned_once(place.parent)
        place.mkdir()
        try:
            yield place
        finally:
            shutil.rmtree(place, ignore_errors=True)


@contextmanager
def claim(folder: Path, pattern: str, first: int = 0) -> Iterator[Path]:
    """Yield the first path ``pattern.format(number)`` that no file or other process has."""
    for number in itertools.count(first):
        if (path := folder / pattern.format(number)).exists():
            continue
        with _explained(path), _held(_lock_of(folder / f"{SCRATCH_PREFIX}{path.name}")) as is_ours:
            if is_ours and not path.exists():
                yield path
                return


def holds_files(folder: Path) -> bool:
    """Whether ``folder`` has visible content. A file in its place is an error."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"{folder} is a file. Give the path of a folder.")
    return folder.is_dir() and any(not item.name.startswith(".") for item in folder.iterdir())


def check_empty(folder: Path, flag: str = "--out") -> None:
    if holds_files(folder):
        raise ValueError(f"{folder} is not empty. Choose another {flag}, or delete it first.")


def check_room(folder: Path, size: int, purpose: str) -> None:
    if size > (free := shutil.disk_usage(folder).free):
        raise ValueError(
            f"{purpose} need {significant(size / 1e6)} MB in {folder}, and "
            f"{significant(free / 1e6)} MB are free. Free some space, or choose a place on "
            "another disk."
        )


def check_growth(folder: Path, size: int) -> None:
    """Fails as writing ``size`` more bytes to a file in ``folder`` would, for a library that
    crashes if a write fails."""
    if size > shutil.disk_usage(folder).free:
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
    limit = psutil.Process().rlimit(psutil.RLIMIT_FSIZE)[0] if psutil.LINUX else -1
    if 0 <= limit < size + max((each.stat().st_size for each in folder.rglob("*")), default=0):
        raise OSError(errno.EFBIG, os.strerror(errno.EFBIG))


@contextmanager
def _held(path: Path) -> Iterator[bool]:
    """Yields whether the lock was free, and so is now held."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with ExitStack() as releasing:
        is_ours = False
        with suppress(Timeout):
            releasing.enter_context(FileLock(path, timeout=0, thread_local=False))
            is_ours = True
        try:
            yield is_ours
        finally:
            if is_ours:
                with suppress(OSError):  # on Windows, releasing removes it
                    path.unlink()


def _lock_of(place: Path) -> Path:
    return place.with_name(f"{place.name}.lock")


def _remove_abandoned(parent: Path) -> None:
    """A folder is made only once its lock is held, so one whose lock is free has been left."""
    for place in filter(Path.is_dir, list(parent.glob(f"{SCRATCH_PREFIX}*"))):
        with suppress(OSError), _held(_lock_of(place)) as is_ours:
            if is_ours:
                shutil.rmtree(place)


_remove_abandoned_once = lru_cache(256)(_remove_abandoned)  # a recording has very many files


def _move_content(source: Path, target: Path, last: str | None) -> None:
    for path in sorted(source.iterdir(), key=lambda path: path.name == last):
        path.replace(target / path.name)


@contextmanager
def _explained(target: Path) -> Iterator[None]:
    """Errors name ``target``, and not the scratch file that stands in for it."""
    try:
        yield
    except Exception as error:
        raise_if_interrupted(error)
        number, name = getattr(error, "errno", None), str(getattr(error, "filename", ""))
        if number is None and not isinstance(error, ValueError) and _is_full(target):
            number = errno.ENOSPC  # some libraries report it in words of their own
        if number in NO_ROOM or (number and (SCRATCH_PREFIX in name or LOCK_FILE in name)):
            remedy = "Free some space, or choose" if number in NO_ROOM else "Choose"
            cause = f"Cannot write {target}: {os.strerror(number)}. {remedy} another place."
            raise OSError(number, cause) from None
        raise


def _is_full(path: Path) -> bool:
    existing = next(each for each in (path, *path.absolute().parents) if each.exists())
    return shutil.disk_usage(existing).free < FULL_BYTES
