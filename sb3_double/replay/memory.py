"""Refuses a buffer that could never fill, before the hours that it takes to find out."""

from pathlib import Path

import psutil

_CGROUP_ROOT = Path("/sys/fs/cgroup")
_OWN_CGROUPS = Path("/proc/self/cgroup")


def available_memory() -> int:
    """Bytes that this process can still take, within the limit of its container or cluster job."""
    used = psutil.Process().memory_info().rss
    return min([psutil.virtual_memory().available, *(limit - used for limit in _cgroup_limits())])


def _cgroup_limits() -> list[int]:
    files = []
    for line in _OWN_CGROUPS.read_text().splitlines() if _OWN_CGROUPS.exists() else []:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        # A limit on any ancestor holds too, and inside a container only the root is visible.
        for folder in (group, *group.parents):
            if not controllers:
                files.append(_CGROUP_ROOT / folder / "memory.max")
            elif "memory" in controllers.split(","):
                files.append(_CGROUP_ROOT / "memory" / folder / "memory.limit_in_bytes")
    limits = [file.read_text().strip() for file in files if file.exists()]
    return [int(limit) for limit in limits if limit != "max"]


def require_memory(needed: float, capacity: int) -> None:
    available = available_memory()
    if needed > available:
        raise MemoryError(
            f"A replay buffer of {capacity:,} transitions needs {needed / 1e9:.1f} GB when full, but only "
            f"{available / 1e9:.1f} GB is available. Lower buffer_size or, with images, pass compress_frames=True."
        )
