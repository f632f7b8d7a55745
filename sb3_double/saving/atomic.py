"""Replaces a file in one step, so that a crash leaves the old one or the new one."""

import contextlib
import errno
import glob
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import psutil
import tenacity

_ANYONE_WRITES = stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH
# Windows refuses to replace a file while a reader or a virus scanner has it open.
_patiently = tenacity.retry(
    retry=tenacity.retry_if_exception_type(PermissionError),
    wait=tenacity.wait_exponential(0.01, max=0.5),
    stop=tenacity.stop_after_delay(30),
    reraise=True,
)


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    path = path.resolve()  # write through a link, and on the file system where the file is
    with _partial_file(path) as file:
        yield file
        file.flush()
        try:
            os.fsync(file.fileno())
        except OSError as error:
            if error.errno not in (errno.EINVAL, errno.ENOTSUP):  # some shares cannot
                raise
        file.close()
        _patiently(os.replace)(file.name, path)


def require_writable(path: str | os.PathLike[str]) -> None:
    """Raise now the error that saving to `path` would raise later. This makes the folder, but no file."""
    with _partial_file(Path(path).resolve()):
        pass


@contextlib.contextmanager
def _partial_file(path: Path) -> Iterator[IO[bytes]]:
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}, which is a folder.")
    if path.exists() and not path.is_file():
        raise OSError(f"Cannot save to {path}, which is no ordinary file.")
    # Replacing asks only for the folder's permission, and would ignore the file's.
    if path.exists() and not (os.access(path, os.W_OK) and path.stat().st_mode & _ANYONE_WRITES):
        raise PermissionError(errno.EACCES, "Cannot save to a write-protected file", str(path))
    partial = path.with_name(f".{path.name}.{threading.get_ident()}.{os.getpid()}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open("wb")
    except OSError as error:
        raise OSError(error.errno, f"Cannot save in that folder ({error.strerror})", str(path)) from error
    try:
        with file:
            with contextlib.suppress(OSError):  # there is no old file, or the share has no modes
                shutil.copymode(path, partial)
            _remove_leftovers(path)
            yield file
    finally:
        partial.unlink(missing_ok=True)


def _remove_leftovers(path: Path) -> None:
    """A killed save cannot clean up, and a buffer's remains are gigabytes."""
    live_threads = {str(threading.get_ident()), *(str(thread.ident) for thread in threading.enumerate())}
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        thread, pid = leftover.name.split(".")[-3:-1]
        # In a container, the killed process often had this one's id.
        is_stale_own = pid == str(os.getpid()) and thread not in live_threads
        if is_stale_own or (pid.isdigit() and not psutil.pid_exists(int(pid))):
            with contextlib.suppress(OSError):  # it may be another user's
                leftover.unlink()
