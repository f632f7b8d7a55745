"""Where the work runs, and the line that tells how far it is."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from rich.progress import Progress

from sb3_double.replay.memory import available_memory
from sb3_double.study.launch.processes import Work, run_locally
from sb3_double.validation import InputError

Status = Callable[[], tuple[str, float]]
"""Gives the progress in words, and as a fraction."""


@dataclass(frozen=True)
class Launcher:
    """:param slurm: submitit's parameters, or None for local processes"""

    jobs: int | None = None
    slurm: dict[str, object] | None = None
    device: str = "auto"
    threads: int = 1

    def peak_memory(self, needs: Sequence[int]) -> int:
        return sum(sorted(needs, reverse=True)[: self.jobs or 1])

    def launch(self, works: Sequence[Work], needs: Sequence[int], root: Path, status: Status) -> None:
        """:param needs: the bytes that each work needs"""
        if not works:
            return
        with _progress(status) as show_progress:
            if self.slurm is not None:
                from sb3_double.study.launch.slurm import run_on_slurm  # submitit is made for Linux

                limit = {"array_parallelism": self.jobs} if self.jobs else {}
                parameters = {"cpus_per_task": self.threads} | self.slurm | limit
                run_on_slurm(works, root, parameters, max(needs), show_progress)
                return
            if (needed := self.peak_memory(needs)) > (available := available_memory()):
                raise InputError(
                    f"With full buffers, --jobs {self.jobs or 1} needs {needed / 1e9:.1f} GB, but only "
                    f"{available / 1e9:.1f} GB is available. Lower --jobs or buffer_size."
                )
            run_locally(works, self.jobs or 1, show_progress)


@contextlib.contextmanager
def _progress(status: Status) -> Iterator[Callable[[], None]]:
    """A bar on a terminal, and a line now and then in a file."""
    due = -math.inf

    def show() -> None:
        nonlocal due
        if (now := time.monotonic()) < due:
            return
        with contextlib.suppress(PermissionError):  # Windows refuses to open a record while a worker replaces it
            words, fraction = status()
            # The status of a large study takes a while, which must stay a small share of the time.
            due = now + max(1 if bar.console.is_interactive else 30, 50 * (time.monotonic() - now))
            bar.update(task, description=words, completed=fraction, refresh=True)
            if not bar.console.is_interactive:
                print(f"{fraction:.0%}: {words}", flush=True)

    bar = Progress(auto_refresh=False, speed_estimate_period=3600)
    task = bar.add_task("", total=1)
    with bar if bar.console.is_interactive else contextlib.nullcontext():
        yield show
