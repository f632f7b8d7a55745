"""Where the work runs, and the line that tells how far it is."""

import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import timedelta
from pathlib import Path
from typing import Any

from sb3_double.replay.memory import available_memory
from sb3_double.study.errors import StudyError
from sb3_double.study.processes import Work, run_locally
from sb3_double.study.slurm import run_on_slurm

Status = Callable[[], tuple[str, float]]
"""Gives the progress in words, and as a fraction."""


@dataclass(frozen=True)
class Launcher:
    """:param slurm: submitit's parameters, or None for local processes"""

    jobs: int | None = None
    slurm: dict[str, Any] | None = None
    device: str = "auto"
    threads: int = 1

    def peak_memory(self, needs: Sequence[int]) -> int:
        return sum(sorted(needs, reverse=True)[: self.jobs or 1])

    def launch(self, works: Sequence[Work], needs: Sequence[int], root: Path, status: Status) -> None:
        """:param needs: the bytes that each work needs"""
        if not works:
            return
        progress = _Progress(status)
        try:
            if self.slurm is not None:
                limit = {"array_parallelism": self.jobs} if self.jobs else {}
                parameters = {"cpus_per_task": self.threads} | self.slurm | limit
                run_on_slurm(works, root, parameters, max(needs), progress.show)
                return
            if (needed := self.peak_memory(needs)) > (available := available_memory()):
                raise StudyError(
                    f"With full buffers, --jobs {self.jobs or 1} needs {needed / 1e9:.1f} GB, but only "
                    f"{available / 1e9:.1f} GB is available. Lower --jobs or buffer_size."
                )
            run_locally(works, self.jobs or 1, progress.show)
        finally:
            progress.close()


class _Progress:
    """One line that rewrites itself on a terminal, and a line now and then in a file."""

    def __init__(self, status: Status) -> None:
        self._status, self._is_terminal = status, sys.stdout.isatty()
        self._shown_at, self._line = -float("inf"), ""
        self._first: tuple[float, float] | None = None

    def show(self) -> None:
        if (now := time.monotonic()) - self._shown_at < (1 if self._is_terminal else 30):
            return
        words, fraction = self._status()
        if self._first is None or fraction < self._first[1]:
            self._first = now, fraction
        line = f"{fraction:.0%}: {words}"
        if (gained := fraction - self._first[1]) > 0:
            line += f", about {timedelta(seconds=round((now - self._first[0]) * (1 - fraction) / gained))} left"
        if self._is_terminal:
            print("\r" + line.ljust(len(self._line)), end="", flush=True)
        elif line != self._line:
            print(line, flush=True)
        self._shown_at, self._line = now, line

    def close(self) -> None:
        if self._is_terminal and self._line:
            print()
