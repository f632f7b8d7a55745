"""Replaces a file in one step, so that a crash leaves the old one or the new one."""

import contextlib
import glob
import os
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import IO

import psutil


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[IO[bytes]]:
    path = path.resolve()  # write through a link, and on the file system where the file is
    if path.is_dir():
        raise IsADirectoryError(f"Cannot save to {path}, which is a folder.")
    path.parent.mkdir(parents=True, exist_ok=True)
    _remove_leftovers(path)
    partial = path.with_name(f".{path.name}.{threading.get_ident()}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        if path.exists():
            shutil.copymode(path, partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def _remove_leftovers(path: Path) -> None:
    """A killed save cannot clean up, and a buffer's remains are gigabytes."""
    live_threads = {str(thread.ident) for thread in threading.enumerate()}
    for leftover in path.parent.glob(f".{glob.escape(path.name)}.*.partial"):
        thread, pid = leftover.name.split(".")[-3:-1]
        # In a container, the killed process often had this one's id.
        is_stale_own = pid == str(os.getpid()) and thread not in live_threads
        if is_stale_own or (pid.isdigit() and not psutil.pid_exists(int(pid))):
            leftover.unlink(missing_ok=True)
